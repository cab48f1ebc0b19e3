"""A step in state, and every change that it can go through. Each gives a new `StepState`.

    pending → running → done | skipped | partial | failed | rejected | waiting | blocked

`reopened` takes an unfinished step back to pending. Until then its `recovery` says how far the
tries to repair it have gone.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

from planloom.failures import DECLINED, REPAIRABLE_FAILURES, FailureCode
from planloom.plan.order import Tools, may_write
from planloom.plan.schema import Plan, Step
from planloom.plan.values import fingerprint, preview
from planloom.state import FINISHED, PlanState, Progress, RecoveryStatus, Status, StepState
from planloom.storage.records import Item

_NAMED = 20
_REPORTED = ("status", "preview", "items", "error", "failure", "internal")


def has_value(step: StepState) -> bool:
    return step["status"] in (*FINISHED, "partial")


def is_open(step: StepState) -> bool:
    """Whether the step is still this plan's to finish."""
    return step["status"] not in FINISHED and step.get("recovery") != "superseded"


def has_failed(step: StepState) -> bool:
    """By its own fault, and not another step's or a person's word."""
    return step.get("failure") in REPAIRABLE_FAILURES


def needs_recovery(step: StepState) -> bool:
    return has_failed(step) and "recovery" not in step


def is_given_up(step: StepState) -> bool:
    return step.get("recovery") in ("abandoned", "superseded")


def _without(step: StepState, *names: str) -> StepState:
    return cast(StepState, {name: value for name, value in step.items() if name not in names})


def progressed(step: StepState, progress: Progress) -> StepState:
    return {**_without(step, *_REPORTED), **progress}


def with_recovery(step: StepState, recovery: RecoveryStatus | None) -> StepState:
    return {**step, "recovery": recovery} if recovery else _without(step, "recovery")


def reopened(step: StepState, *, new_attempt: bool = False) -> StepState:
    """With `new_attempt` its failed calls are made anew. If it is `rekeyed`, all of them are."""
    new = with_recovery(progressed(step, {"status": "pending"}), None)
    if new_attempt:
        new["attempt"] = step.get("attempt", 0) + 1
    return new


def repaired(step: StepState, fields: Mapping[str, Any]) -> StepState:
    return cast(StepState, {**step, **fields})


def count_recovery(step: StepState) -> StepState:
    return {**step, "remedies": step.get("remedies", 0) + 1}


def step_key(node_run_id: str, step_id: str) -> str:
    """A place in the journal that holds none of the step's results from other runs of a node."""
    return f"{node_run_id}+{step_id}"


def rekeyed(step: StepState, node_run_id: str) -> StepState:
    return {**step, "key": step_key(node_run_id, step["id"])}


def abandoned_if(step: StepState, permanent: bool) -> StepState:
    """For a step that was stopped by another, or by a person."""
    return with_recovery(step, "abandoned" if permanent else None)


def blocked(error: str) -> Progress:
    return {"status": "blocked", "failure": "blocked", "error": error}


def status_for(code: FailureCode) -> Status:
    if code in DECLINED:
        return "rejected"
    return "blocked" if code in ("blocked", "budget") else "failed"


def with_runtime_fields(step: StepState, plan_id: str, node_run_id: str) -> StepState:
    """A step that was added through `update_state` lacks the fields that the runtime keeps."""
    if "key" in step:
        return step
    return {"status": "pending", "plan": plan_id, "key": step_key(node_run_id, step["id"]), **step}


def left_undone(step: StepState) -> StepState:
    """At the end of its turn."""
    unsettled = step["status"] in ("pending", "running", "waiting")
    return {**step, "status": "blocked"} if unsettled else step


def progress_of(items: list[Item], many: bool) -> Progress:
    """What a step's items add up to."""
    progress: Progress = {"items": len(items)} if many else {}
    open_items = [item for item in items if item.status not in FINISHED]
    if not open_items:
        return {**progress, "status": "done" if many else items[0].status}

    def weight(item: Item) -> int:
        kinds = (REPAIRABLE_FAILURES, ("budget",), DECLINED)
        return next((at for at, each in enumerate(kinds) if item.failure in each), len(kinds))

    worst = min(open_items, key=weight)
    statuses = {item.status for item in items}
    unsettled: list[Status] = [status for status in ("waiting", "pending") if status in statuses]
    progress["status"] = next(iter(unsettled), "partial" if "done" in statuses else worst.status)
    if worst.failure:
        progress |= {"failure": worst.failure, "error": worst.error}
    if worst.internal:
        progress["internal"] = True
    if worst.failure and many:
        progress["error"] = f"{unfinished_items(items)}: {preview(worst.error, 600)}"
    return progress


def unfinished_items(items: list[Item]) -> str:
    open_items = [item for item in items if item.status not in FINISHED]
    named = [item.name for item in open_items if item.failure and item.name]
    more = f" and {len(named) - _NAMED} more" if len(named) > _NAMED else ""
    which = f" ({', '.join(named[:_NAMED])}{more})" if named else ""
    return f"{len(open_items)} of {len(items)} items did not finish{which}"


def signature(step: Step) -> str:
    """The same for steps that do the same."""
    ignored = {"id", "title", "line"} | ({"after", "variables", "tools"} if step.code else set())
    return fingerprint(step.model_dump(exclude=ignored, exclude_defaults=True))


class NewSteps:
    """Makes the states of a plan's steps, which must come in the plan's order."""

    def __init__(self, plan_id: str, tools: Tools, known: Collection[str]) -> None:
        self._plan, self._tools = plan_id, tools
        self._known = set(known)
        self._written = False

    def add(self, step: Step) -> tuple[StepState, bool]:
        """Its state, and whether the step could start before the rest of the plan is known."""
        self._written |= may_write(step, self._tools)
        early = not self._written and self._known.issuperset(step.after)
        self._known.add(step.id)
        # The keys differ, so a read that was started early is never taken for one after a write.
        key = f"{self._plan}.{step.id}" if early else step_key(self._plan, step.id)
        state = {"id": step.id, **step.dump(), "status": "pending", "plan": self._plan, "key": key}
        return cast(StepState, state), early


def kept_steps(steps: Iterable[StepState], new_ids: Collection[str] = ()) -> list[StepState]:
    """The steps that a new plan builds on. It may plan a partial one anew under the same id."""
    return [
        with_recovery(step, "superseded") if step["status"] == "partial" else step
        for step in steps
        if has_value(step)
        and not (step["status"] == "partial" and step["id"] in new_ids)
        and not (step["status"] == "skipped" and "code" in step)
    ]


def plan_state(plan: Plan, plan_id: str, tools: Tools, old: PlanState) -> PlanState:
    kept = kept_steps(old["steps"], {step.id for step in plan.steps})
    new = NewSteps(plan_id, tools, [step["id"] for step in kept])
    fields: Any = plan.model_dump(
        include={"open", "todo", "criteria", "answer", "unmet"}, exclude_defaults=True
    )
    fields = {name: old.get(name) for name in ("criteria", "unmet") if old.get(name)} | fields
    state: PlanState = {"steps": kept + [new.add(step)[0] for step in plan.steps]} | fields
    return state


def without(plan: PlanState, *fields: str) -> PlanState:
    return cast(PlanState, {name: value for name, value in plan.items() if name not in fields})
