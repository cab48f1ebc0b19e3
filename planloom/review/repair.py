"""Recovering from a failed step: try it again, repair it, or redo what it was built on."""

import ast
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from planloom.calls.model import call_until_valid, exchange
from planloom.errors import PlanError
from planloom.failures import REPAIRABLE_FAILURES, BadReplyError
from planloom.llm.prompting import data, prompt
from planloom.llm.tokens import clip
from planloom.plan.order import may_write
from planloom.plan.python.compiler import source_of
from planloom.plan.python.syntax import free_names, parse_code
from planloom.plan.replies import read_json
from planloom.plan.schema import Plan, Step
from planloom.plan.validation import validate
from planloom.plan.values import as_text, compact, shape
from planloom.planning.feedback import fitted
from planloom.planning.validation import rules_for
from planloom.run import steps
from planloom.run.results import named_values
from planloom.run.run import Run
from planloom.state import FINISHED, StepState
from planloom.storage.records import Item, StepRecord

_REPAIRABLE = {"args", "literal", "python", "think", "for_each", "when", "check"}
_EVIDENCE = 6000


@dataclass(frozen=True)
class Recovery:
    failed: str
    target: str
    """The id of the step to change: the failed one, or an earlier one whose result was wrong."""
    fields: dict[str, Any] = field(default_factory=dict)
    why: str = ""


async def choose_recovery(run: Run, state: StepState) -> Recovery | None:
    """The cheapest recovery that may help, or None if only a new plan can."""
    step, failure, tried = Step.read(state), state["failure"], state.get("remedies", 0)
    writes, has_critic = may_write(step, run.scope.tools), run.agent.models.has("critic")
    if failure in ("outage", "refused", "repeat", "unmet") or (step.agent and failure == "error"):
        return None
    if step.code and (failure == "check" or (failure == "error" and run.can_replan)):
        return None
    unchecked = failure == "check" or (failure == "broken_check" and bool(step.think or step.agent))
    repeatable = run.scope.tools[step.tool].safe if step.tool else not step.python
    free = 1 if unchecked and repeatable else 0
    if tried >= free + (2 if unchecked else 1):
        return None
    again = Recovery(step.id, step.id) if free and not step.tool else None
    if tried < free:
        return Recovery(step.id, step.id)
    if again and not (step.names and has_critic):
        return again  # it stands on no other step, so the evidence is all that it needs
    # A write that was refused just as the planner wrote it calls for another plan, not a patch.
    refused_as_written = writes and failure == "error" and not step.item_names and run.can_replan
    planner_sees_it_anyway = refused_as_written or (run.plan.get("open") and run.has_planner)
    if not has_critic or planner_sees_it_anyway or (writes and run.under_review):
        return None
    try:
        system = prompt("repair_code" if step.code else "repair")
        messages = exchange(system, *await _evidence(run, state, step))
        name = f"{run.node_run_id}/repair/{step.id}"
        recovery: Recovery | None = await call_until_valid(
            run, "critic", name, messages, lambda text: _read(run, state, text)
        )
    except BadReplyError:
        recovery = None
    return recovery or again


def _ancestors(run: Run, step: Step) -> list[StepState]:
    """The nearest steps that it stands on, by reference or by coming after their writes."""
    by_id, tools = {state["id"]: state for state in run.steps}, run.scope.tools
    before = run.steps[: list(by_id).index(step.id)]
    wrote = [each["id"] for each in before[-5:] if step.tool and may_write(Step.read(each), tools)]
    found = [name for name in dict.fromkeys([*sorted(step.names), *wrote]) if name in by_id][-12:]
    for name in found:
        if len(found) < 12:
            found += sorted(Step.read(by_id[name]).names & by_id.keys() - {*found})
    return [state for state in before if state["id"] in found]


async def _evidence(run: Run, state: StepState, step: Step) -> list[str | None]:
    values, ancestors = named_values(run.journal, run.steps), _ancestors(run, step)
    names = {name.id for name in free_names(parse_code(step.code))} if step.code else step.names
    wanted = names if step.code else [each["id"] for each in ancestors]
    known = run.outside_values(names) | {name: values[name] for name in wanted if name in values}
    items = run.journal.step(state["key"]).items
    if result := next((item.result for item in items if item.failure in REPAIRABLE_FAILURES), None):
        known["the failed call's arguments"] = run.journal.call(result).args
        known["its result"] = run.journal.value(result)
    limit = min(await run.services.prompt_limit("critic") // 2, _EVIDENCE)
    views = {name: fitted(value, limit // len(known)) for name, value in known.items()}
    earlier = "\n".join(each.get("code") or compact(Step.read(each).dump()) for each in ancestors)
    tools = [run.scope.tools[name].listing for name in step.tools or filter(None, [step.tool])]
    return [
        f"Goal: {clip(run.turn['goal'], limit // 2)}" if run.turn["goal"] else None,
        f"Earlier steps:\n{clip(earlier, limit // 4)}" if ancestors else None,
        f"The failed step: {clip(source_of([step]) or compact(step.dump()), limit // 2)}",
        "Its tool: " + "\n".join(tools) if tools else None,
        f"Evidence: {data(state['error'])}",
        "\n".join(
            f"{name} = {data(text)}" + ("" if whole else f" of shape {data(shape(known[name]))}")
            for name, (text, whole) in views.items()
        ),
    ]


def _read(run: Run, failed: StepState, text: str) -> Recovery | None:
    reply = read_json(text)
    if not isinstance(reply, dict):
        raise ValueError("It must be a JSON object.")
    patch = reply["step"] if isinstance(reply.get("step"), dict) else reply
    if "code" in failed:
        return _repaired_code(run, failed, patch.get("code"))
    if not (reply.keys() & {"step", "redo"} or patch.keys() & _REPAIRABLE):
        return None
    by_id = {step["id"]: step for step in run.steps}
    target = by_id.get(as_text(reply.get("redo") or failed["id"]))
    if target is None or (target is not failed and target["status"] not in (*FINISHED, "partial")):
        raise ValueError("`redo` must name an earlier step that has a result.")
    if patch.get("tool", target.get("tool")) != target.get("tool") or "code" in target:
        return None  # another tool is another plan
    old = Step.read(target)
    patch = {k: v for k, v in patch.items() if k in _REPAIRABLE and v != old.dump().get(k)}
    broken = target.get("failure") == "broken_check"
    if "check" in patch and not (broken and "result" in str(patch["check"])):
        raise ValueError(
            "This check cannot be changed or dropped: repair the step, or reply `replan`."
        )
    if isinstance(patch.get("args"), dict) and old.tool and old.tool in run.scope.tools:
        # Arguments that lack a required one are only those to change.
        required = run.scope.tools[old.tool].schema.get("required", ())
        if set(required) - patch["args"].keys() - old.literal.keys():
            patch["args"] = old.args | patch["args"]
    writes = [s.id for s in _validated(run, target, patch) if may_write(s, run.scope.tools)]
    affected = _dependents(run.steps, target["id"])
    if patch and run.under_review and not affected.isdisjoint(writes):
        return None  # it would change a write that a person has reviewed
    made = [id for id in writes if "preview" in by_id[id]]
    if target is not failed and any(a in affected and b not in affected for a, b in pairwise(made)):
        return None  # a write would be made again after one that the plan puts later
    return Recovery(failed["id"], target["id"], patch, as_text(reply.get("why", "")))


def _repaired_code(run: Run, failed: StepState, code: Any) -> Recovery | None:
    if not isinstance(code, str) or not code.strip():
        return None
    planned, tools = _validated(run, failed, {"code": code}), run.scope.tools
    new = next(step for step in planned if step.id == failed["id"])
    if any(tools[name].writes for name in {*(new.tools or ())} - {*failed.get("tools", ())}):
        return None  # another write is another plan
    was_check, is_check = (
        isinstance(parse_code(c).body[-1], ast.Assert) for c in (failed["code"], code)
    )
    if was_check and not (is_check and any(free_names(parse_code(code)))):
        raise ValueError("A check cannot be dropped: correct it, or reply `replan`.")
    lost = {name for name in failed.get("tools", ()) if tools[name].writes} - {*(new.tools or ())}
    affected = _dependents(run.steps, new.id)
    reviewed = run.under_review and any(s.id in affected and may_write(s, tools) for s in planned)
    # Later statements that have already run could not have waited for what it now does.
    done = {step["id"] for step in run.steps if step["status"] in FINISHED}
    if lost or reviewed or any(step.id in done and new.id in step.after for step in planned):
        return None
    fields = {
        "code": code,
        "tools": new.tools or [],
        "variables": new.variables,
        "after": new.after,
    }
    return Recovery(new.id, new.id, fields)


def _validated(run: Run, target: StepState, patch: dict[str, Any]) -> list[Step]:
    planned = [Step.read({**step, **patch} if step is target else step) for step in run.steps]
    if wrong := validate(Plan(steps=planned), replace(rules_for(run, []), titles=False)):
        raise PlanError(*map(str, wrong[:10]))
    return planned


def _dependents(states: list[StepState], target: str) -> set[str]:
    """The step and all that is built on it."""
    names = {state["id"]: Step.read(state).names for state in states}
    found = {target}
    while more := {id for id, used in names.items() if id not in found and used & found}:
        found |= more
    return found


def apply_recovery(run: Run, states: list[StepState], recovery: Recovery) -> list[StepState]:
    """Report it and record it in the journal. Returns the steps as they are to run next."""
    by_id = {state["id"]: state for state in states}
    error, is_redo = by_id[recovery.failed].get("error", ""), recovery.target != recovery.failed
    kind = "redo" if is_redo else "repair" if recovery.fields else "retry"
    run.emit("retry", id=recovery.target, remedy=kind, error=recovery.why or error)
    target = by_id[recovery.target] = steps.repaired(by_id[recovery.target], recovery.fields)
    if (record := run.journal.plan(target["plan"])) and record.steps is not None:
        vetted = [*record.steps, steps.signature(Step.read(target))]
        run.journal.stage_plan(target["plan"], replace(record, steps=vetted))
    if is_redo or recovery.fields.keys() & {"for_each", "when"}:
        why = f"{recovery.why} ({recovery.failed} failed: {error})".strip()
        by_id |= _redone(run, list(by_id.values()), target, why)
    failed = by_id[recovery.failed]
    # A repaired check is held against the result that is there.
    failed = steps.reopened(failed, new_attempt=recovery.fields.keys() != {"check"})
    by_id[recovery.failed] = steps.count_recovery(failed)
    return list(by_id.values())


def _redone(run: Run, states: list[StepState], target: StepState, why: str) -> dict[str, StepState]:
    """Run a step and only its dependents anew. Their writes are marked, and not undone."""
    tainted = _dependents(states, target["id"])
    redone = [state for state in states if state["id"] in tainted]
    keys = {state["key"] for state in redone}
    run.ledger.mark_wrong_input(keys, f"it was built on a wrong result of {target['id']}")
    drafts = [Item("failed", i.result, "check", why) for i in run.journal.step(target["key"]).items]
    anew = {state["id"]: steps.reopened(steps.rekeyed(state, run.node_run_id)) for state in redone}
    run.journal.stage_step(anew[target["id"]]["key"], StepRecord({"status": "pending"}, drafts))
    return anew
