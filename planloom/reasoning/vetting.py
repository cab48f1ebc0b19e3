"""Holding a new plan against the rules, and against what the turn has already been through."""

from collections.abc import Iterator

from planloom.errors import PlanError
from planloom.execution.agent import objection
from planloom.execution.asking import judge
from planloom.execution.failures import OWN_FAULTS
from planloom.execution.questions import Decisions
from planloom.execution.run import Run
from planloom.execution.turns import kept_steps
from planloom.llm.tokens import clip
from planloom.plan.order import may_write
from planloom.plan.schema import Plan, Step
from planloom.plan.templates import holes
from planloom.plan.validation import name_steps, plan_faults
from planloom.plan.values import fingerprint
from planloom.state import FINISHED, Entry

_MOST_THINKING = 12
_MOST_ALIKE = 100


def _body(step: Step) -> str:
    return fingerprint(step.model_dump(exclude={"id", "title"}, exclude_defaults=True))


def _new_steps(run: Run, plan: Plan, finished: dict[str, Entry]) -> Iterator[Step]:
    """Without those that only restate a finished step. After a write, a call is meant anew."""
    listed = {step.id for step in plan.steps}
    old = [Step.read(entry) for entry in finished.values()] if listed & finished.keys() else []
    restated: dict[str, str] = {}
    for step in old:
        if may_write(step, run.tools) and step.id not in listed:
            restated = {id: body for id, body in restated.items() if "tool" not in finished[id]}
        restated[step.id] = _body(step)
    wrote = False
    for step in plan.steps:
        if (
            step.again
            or (wrote and step.tool)
            or step.id not in restated
            or restated[step.id] != _body(step)
        ):
            wrote |= may_write(step, run.tools)
            yield step


async def vet(run: Run, plan: Plan) -> None:
    """Raise a PlanError with every fault. Steps that restate finished ones are dropped."""
    kept = kept_steps(run.steps)
    finished = {entry["id"]: entry for entry in kept if entry["status"] in FINISHED}
    plan.steps = [*_new_steps(run, plan, finished)]
    ids = {step.id for step in plan.steps}
    name_steps(plan.steps, ids | {entry["id"] for entry in kept}, len(kept) + 1)
    rules = run.rules({*finished, *(entry["id"] for entry in kept if entry["id"] not in ids)})
    faults = plan_faults(plan, rules) or [*_refusals(run, plan)]
    if (
        not faults
        and run.agent.checks.plan
        and (fault := await objection(run.agent.checks.plan, plan.dump()))
    ):
        faults = [f"the plan was refused: {fault}"]
    if faults:
        raise PlanError(*faults[:30])


def _known_calls(run: Run, plan: Plan) -> Iterator[tuple[Step, str]]:
    """The steps whose arguments are written out, each with the fingerprint of its call."""
    for step in plan.steps:
        if step.tool and step.for_each is None and not any(holes(step.args)):
            tool = run.tools[step.tool]
            yield step, tool.mark(tool.fit(step.args | step.literal))


def _refusals(run: Run, plan: Plan) -> Iterator[str]:
    if plan.open and run.settings.mode == "plan_once":
        yield "`open` is not allowed: plan the whole job"
    if not plan.steps and (plan.open or not run.steps):
        yield "every step has already run: use the results, or give new steps new ids"
    bodies = set(map(_body, plan.steps))
    for old in (*(r["steps"] for r in run.revisions if r["reason"] != "message"), run.steps):
        unfinished = [entry for entry in old if entry["status"] not in FINISHED]
        # An outage may be over by now. The limit of two failures for a call bounds that.
        failed = {entry.get("failure") for entry in unfinished} & {*OWN_FAULTS} - {"outage"}
        if failed and not _asked_for(run) and bodies == {_body(Step.read(e)) for e in unfinished}:
            yield "it repeats a plan that has failed: try another way, or reply with `unmet`"
            return
    for step, mark in _known_calls(run, plan):
        if mark in Decisions.of(run).refused:
            yield f"{step.id}: the user has turned this call down: leave it out"
        elif step is plan.steps[0] and run.books.failures[mark] >= 2:
            yield f"{step.id}: this call has already failed twice: try another way"


def _asked_for(run: Run) -> bool:
    note = run.turn["history"][-1]["note"] if run.turn["history"] else None
    return bool(note and note["reason"] in ("feedback", "message"))


def doubts(run: Run, plan: Plan) -> Iterator[str]:
    for step, mark in _known_calls(run, plan):
        made = run.ledger.made(mark) if not step.again else None
        if made and set(made.owner[::4]) <= run.plans:
            yield f"{step.id}: step {made.step} has made this write: leave it out, or add `again`"
    thinking = [step for step in plan.steps if step.think and step.for_each is None]
    bare = [step for step in thinking if not (step.check or step.done_when or step.returns)]
    if len(bare) == len(plan.steps) > 2 and not (run.inputs or run.steps):
        yield "this needs no plan: answer in plain text"
    elif len(thinking) > _MOST_THINKING:
        yield f"{len(thinking)} think steps are too fine: merge them, or use for_each"
    loose = [step.tool for step in plan.steps if step.tool and not step.names]
    if len(loose) > _MOST_ALIKE * len(set(loose)):
        yield f"{len(loose)} like steps are too fine: use for_each"


async def critique(run: Run, text: str) -> str | None:
    room = await run.session.room("critic")
    return await judge(
        run,
        "critic",
        f"{run.epoch}/critique",
        "Would this plan meet the goal, with nothing missing and nothing beyond what was asked?",
        f"Goal: {run.turn['goal']}",
        "Tools:\n" + clip("\n".join(tool.listing for tool in run.tools.values()), room // 3),
        f"Plan: {clip(text, room // 2)}",
    )
