"""The critic's ladder for a failed step: try again, repair it, or redo what it was built on."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from planloom.errors import PlanError
from planloom.execution.asking import ask_until, conversation
from planloom.execution.failures import OWN_FAULTS, BadReplyError
from planloom.execution.results import Item, call_value, items_of, step_key
from planloom.execution.run import Run
from planloom.llm.prompting import data, prompt
from planloom.llm.tokens import allowance, clip
from planloom.plan.order import may_write
from planloom.plan.replies import read_json
from planloom.plan.schema import PROGRESS, Plan, Step
from planloom.plan.validation import plan_faults
from planloom.plan.values import as_text, compact, shape
from planloom.state import FINISHED, Entry

_MENDABLE = {"args", "literal", "python", "think", "for_each", "when", "check"}
_EVIDENCE = 6000


@dataclass
class Remedy:
    failed: Entry
    target: Entry
    """The step to change: the failed one, or an earlier one whose result was wrong."""
    patch: dict[str, Any] = field(default_factory=dict)
    why: str = ""


def needs_remedy(entry: Entry) -> bool:
    settled = entry.get("spent") or entry.get("final")
    return entry.get("failure") in OWN_FAULTS and not settled


async def choose(run: Run, entry: Entry) -> Remedy | None:
    step, failure, tried = Step.read(entry), entry["failure"], entry.get("remedies", 0)
    writes = may_write(step, run.tools)
    has_critic = run.agent.models.has("critic") and not run.settings.small_model
    if failure in ("outage", "refused") or (step.agent and failure == "error"):
        return None
    unchecked = failure == "check" or (
        failure == "broken_check" and not step.tool and not step.python
    )
    repeatable = run.tools[step.tool].safe if step.tool else not step.python
    free = 1 if unchecked and repeatable else 0
    if tried >= free + (2 if unchecked else 1):
        return None
    again = Remedy(entry, entry) if free and not step.tool else None
    if tried < free:
        return Remedy(entry, entry)
    if again and not (step.names and has_critic):
        return again  # it stands on no other step, so the evidence is all that it needs
    # A write that was refused just as the planner wrote it calls for another plan, not a patch.
    refused_as_written = writes and failure == "error" and not step.item_names and run.can_replan
    planner_sees_it_anyway = refused_as_written or (run.plan.get("open") and run.has_planner)
    if not has_critic or planner_sees_it_anyway or (writes and run.under_review):
        return None
    try:
        messages = conversation(prompt("repair"), *await _evidence(run, entry, step))
        key = f"{run.epoch}/repair/{step.id}"
        remedy: Remedy | None = await ask_until(
            run, "critic", key, messages, lambda text: _read(run, entry, text)
        )
    except BadReplyError:
        remedy = None
    return remedy or again


def _ancestors(run: Run, step: Step) -> list[Entry]:
    """The nearest steps that it stands on, by reference or by coming after their writes."""
    by_id = {entry["id"]: entry for entry in run.steps}
    before = run.steps[: list(by_id).index(step.id)]
    wrote = [e["id"] for e in before[-5:] if step.tool and may_write(Step.read(e), run.tools)]
    found = [name for name in dict.fromkeys([*sorted(step.names), *wrote]) if name in by_id]
    for name in found:
        if len(found) < 12:
            found += sorted(Step.read(by_id[name]).names & by_id.keys() - {*found})
    return [by_id[name] for name in found]


async def _evidence(run: Run, entry: Entry, step: Step) -> list[str | None]:
    values, ancestors = run.values(), _ancestors(run, step)
    known = run.outside_values(step.names) | {e["id"]: values.get(e["id"]) for e in ancestors}
    failed = next((i for i in items_of(run.journal, entry) if i.failure in OWN_FAULTS), None)
    if failed and failed.result:
        record = run.journal[failed.result]
        known["the failed call's arguments"] = record.get("args")
        known["its result"] = call_value(run.journal, failed.result)
    texts = {name: as_text(value) for name, value in known.items()}
    room = min(await run.session.room("critic") // 2, _EVIDENCE)
    most = allowance(list(texts.values()), room)
    return [
        f"Goal: {clip(run.turn['goal'], room // 2)}" if run.turn["goal"] else None,
        "Earlier steps:\n"
        + clip("\n".join(compact(Step.read(e).dump()) for e in ancestors), room // 4)
        if ancestors
        else None,
        f"The failed step: {clip(compact(step.dump()), room // 2)}",
        f"Its tool: {run.tools[step.tool].listing}" if step.tool else None,
        f"Evidence: {data(entry['error'])}",
        "\n".join(
            f"{name} = {data(shown)}"
            + (f" of shape {data(shape(known[name]))}" if shown != text else "")
            for name, text in texts.items()
            if (shown := clip(text, most))
        ),
    ]


def _read(run: Run, failed: Entry, text: str) -> Remedy | None:
    reply = read_json(text)
    if not isinstance(reply, dict):
        raise ValueError("It must be a JSON object.")
    patch = reply["step"] if isinstance(reply.get("step"), dict) else reply
    if not (reply.keys() & {"step", "redo"} or patch.keys() & _MENDABLE):
        return None
    by_id = {entry["id"]: entry for entry in run.steps}
    target = by_id.get(as_text(reply.get("redo") or failed["id"]))
    if target is None or (target is not failed and target["status"] not in (*FINISHED, "partial")):
        raise ValueError("`redo` must name an earlier step that has a result.")
    if patch.get("tool", target.get("tool")) != target.get("tool"):
        return None  # another tool is another plan
    patch = {k: value for k, value in patch.items() if k in _MENDABLE and value != target.get(k)}
    if "check" in patch and not (
        target.get("failure") == "broken_check" and "result" in str(patch["check"])
    ):
        raise ValueError(
            "This check cannot be changed or dropped: mend the step, or reply `replan`."
        )
    if isinstance(patch.get("args"), dict) and target.get("tool") in run.tools:
        # Arguments that lack a required one are only those to change.
        required = run.tools[target["tool"]].schema.get("required", ())
        if set(required) - patch["args"].keys() - target.get("literal", {}).keys():
            patch["args"] = target.get("args", {}) | patch["args"]
    steps = [Step.read(entry | patch if entry is target else entry) for entry in run.steps]
    writes = [step.id for step in steps if may_write(step, run.tools)]
    affected = _dependents(run, target)
    if patch and run.under_review and not affected.isdisjoint(writes):
        return None  # it would change a write that a person has reviewed
    made = [id for id in writes if "preview" in by_id[id]]
    if target is not failed and any(a in affected and b not in affected for a, b in pairwise(made)):
        return None  # a write would be made again after one that the plan puts later
    rules = run.rules(set())
    if faults := [f for f in plan_faults(Plan(steps=steps), rules) if "`title`" not in f]:
        raise PlanError(*faults[:10])
    return Remedy(failed, target, patch, as_text(reply.get("why", "")))


def apply(run: Run, remedy: Remedy) -> None:
    failed, target, patch = remedy.failed, remedy.target, remedy.patch
    error = failed.get("error", "")
    failed["remedies"] = failed.get("remedies", 0) + 1
    kind = "redo" if target is not failed else "repair" if patch else "retry"
    run.emit("retry", id=target["id"], remedy=kind, error=remedy.why or error)
    target.update(patch)
    if target is not failed or patch.keys() & {"for_each", "when"}:
        _redo(run, target, f"{remedy.why} ({failed['id']} failed: {error})".strip())
    if patch.keys() != {"check"}:  # a mended check is held against the result that is there
        failed["attempt"] = failed.get("attempt", 0) + 1
    _reopen(failed)


def _reopen(entry: Entry) -> None:
    for name in PROGRESS.keys() - {"plan", "key", "attempt", "remedies"}:
        entry.pop(name, None)
    entry["status"] = "pending"


def _dependents(run: Run, target: Entry) -> set[str]:
    """The step and all that is built on it."""
    names = {entry["id"]: Step.read(entry).names for entry in run.steps}
    found = {target["id"]}
    while more := {id for id, used in names.items() if id not in found and used & found}:
        found |= more
    return found


def _redo(run: Run, target: Entry, why: str) -> None:
    """Run a step and only its dependents anew. Their writes are marked, and not undone."""
    tainted = _dependents(run, target)
    redone = [entry for entry in run.steps if entry["id"] in tainted]
    keys = {entry["key"] for entry in redone}
    for action in run.ledger:
        if action.status == "done" and not keys.isdisjoint(action.owner):
            action.stale = f"it was built on a wrong result of {target['id']}"
            run.ledger.note(action)
    drafts = [Item("failed", item.result, "check", why) for item in items_of(run.journal, target)]
    for entry in redone:
        entry["key"] = run.new_key(entry)
        _reopen(entry)
    told = {"items": [draft.dump() for draft in drafts], "progress": {"status": "pending"}}
    run.journal.note(step_key(target), told)
