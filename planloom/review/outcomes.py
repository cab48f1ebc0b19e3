"""What a run achieved, as code can tell it from the steps and the journal."""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from planloom.faults import DECLINED, BudgetError
from planloom.plan.order import may_write
from planloom.plan.schema import Step
from planloom.plan.syntax import parse_code
from planloom.plan.values import compact, jsonable, preview
from planloom.run import steps
from planloom.run.context import Run
from planloom.run.ledger import relation
from planloom.run.targets import Target
from planloom.state import Outcome, OutcomeWrite, Revision, StepState
from planloom.storage.records import CallRecord, Write

_LISTED = 50


class Shortfall(NamedTuple):
    text: str
    public: str
    """The same without the text of a tool's exception, for the answer."""


def _writes(run: Run) -> list[Write]:
    """This turn's, and those of earlier turns that are still in doubt."""
    return [w for w in run.ledger.under(run.scope.origin) if not (w.carried and w.status == "made")]


def _for_outcome(write: Write) -> OutcomeWrite:
    shown = OutcomeWrite(step=write.step, tool=write.tool, args=jsonable(write.args))
    shown["status"] = "made" if write.status == "made" else "in_doubt"
    if problem := write.failed_check or write.wrong_input:
        shown["problem"] = problem
    if write.reused:
        shown["reused"] = True
    return shown


def _of_step(run: Run, step: StepState) -> Shortfall:
    why = "it needs a person's decision" if step["status"] == "waiting" else "it did not run"
    what = step.get("title") or step.get("tool") or ", ".join(step.get("tools", ()))
    head, error = f"{step['id']}{f' ({what})' if what else ''}", step.get("error", why)
    if not step.get("internal"):
        return Shortfall(f"{head}: {error}", f"{head}: {error}")
    items = run.journal.step(step["key"]).items
    public = steps.unfinished_items(items) if "items" in step else "a call failed"
    return Shortfall(f"{head}: {error}", f"{head}: {public}")


def _values(record: CallRecord) -> set[str]:
    return set(map(compact, record.args.values()))


def _made_up_for(run: Run, state: StepState, revision: Revision, calls: list[CallRecord]) -> bool:
    """Whether later work could take this step's place. The goal check judges whether it does."""
    step, failure = Step.read(state), state.get("failure")
    writes, calls_tools = (
        may_write(step, run.scope.tools),
        bool(step.tool or step.agent or step.tools),
    )
    failed = steps.has_failed(state) or failure in DECLINED
    if step.code and failure in ("reference", "broken_check", "arguments"):
        failed = False  # its code was wrong, and no tool has said no
    if not writes and not (failed and (calls_tools or failure == "check")):
        return True
    if failure == "repeat" and not _stops_at_failure(step):
        return True  # the planner was shown the earlier write, and has left this one out
    if step.code and writes:
        dropped = {each["key"] for each in revision["steps"]}
        since = [s for s in run.steps if s["status"] == "done" and s["key"] not in dropped]
        planned_again = [
            s for s in since if (run.journal.step(s["key"]).start or 0) >= revision["at"]
        ]
        if (
            {*(step.tools or ())}
            & {name for s in planned_again for name in s.get("tools", ())}
            & _writers(run)
        ):
            return True
    later = [call for call in calls if call.start >= revision["at"]]
    if calls_tools:
        later = [call for call in later if (call.write if writes else call.tool)]
        # What the old plan had yet to do anyway takes nothing's place.
        held = (each for each in revision["steps"] if each.get("failure") == "blocked")
        others = {name for each in held for name in (each.get("tool"), *each.get("tools", ()))}
        later = [
            call for call in later if call.tool not in others - {step.tool, *(step.tools or ())}
        ]
    items = run.journal.step(state["key"]).items
    records = [(item, run.journal.call(item.result)) for item in items if item.result]
    common = {v for item, record in records if item.status == "done" for v in _values(record)}
    touched = {value for call in later for value in _values(call)}
    lost = [_values(record) - common for item, record in records if item.status != "done"]
    return bool(later) and (not common or all(not each or each & touched for each in lost))


def _writers(run: Run) -> set[str]:
    return {name for name, tool in run.scope.tools.items() if tool.writes}


def _stops_at_failure(step: Step) -> bool:
    nodes = ast.walk(parse_code(step.code)) if step.code else ()
    return step.serial or any(isinstance(node, ast.For | ast.While) for node in nodes)


def _left_behind(run: Run) -> Iterator[StepState]:
    """Work that failed or was held back under an earlier plan, and that nothing has replaced."""
    revisions = run.state["revisions"]
    since = max((at for at, r in enumerate(revisions, 1) if r["reason"] == "message"), default=0)
    revisions = [r for r in revisions[since:] if r["reason"] in ("failure", "round", "feedback")]
    calls = [call for _, call in run.journal.calls() if not call.failure] if revisions else []
    for revision in revisions:
        for step in filter(steps.is_open, revision["steps"]):
            withdrawn = revision["reason"] == "feedback" and not steps.has_failed(step)
            if not (withdrawn or _made_up_for(run, step, revision, calls)):
                yield step


def _refused_for_good(run: Run) -> Iterator[Write]:
    """Writes that were refused in Python or under `allow_error`, and never made in another way."""
    depth, revisions = len(run.scope.origin), run.state["revisions"]
    own = [w for w in run.ledger if relation(run.scope.origin, w.origin)[0] == "same"]
    since = max((each["at"] for each in revisions if each["reason"] == "message"), default=0)
    refused = [w for w in own if w.status == "not_applied" and not w.carried and w.at >= since]
    if not refused:
        return
    dropped = (step for each in revisions for step in each["steps"])
    states = {(step["plan"], step["id"]): step for step in (*dropped, *run.steps)}
    reported = {(step["plan"], step["id"]) for step in run.steps if steps.is_open(step)}
    made = [write for write in own if write.status == "made" and not write.carried]
    last_named = {name: write.at for write in made for name in Target(write.args).names}
    # After a refusal the planner or a repair may correct the very thing that the call names.
    corrections = [write for write in made if not write.reused]
    for write in refused:
        site, tool = write.origin[depth], run.scope.tools.get(write.tool)
        step = states.get(site[:2], {})
        handled = "code" in step or step.get("allow_error")
        if not handled or site[:2] in reported or len(write.origin) > depth + 1:
            continue
        if not tool or tool.rerun or last_named.get(Target(write.args).first, -1) >= write.at:
            continue
        later = (w for w in corrections if w.at > write.at and w.tool == write.tool)
        if correction := next(
            (w for w in later if relation(w.origin, write.origin)[0] != "sibling"), None
        ):
            corrections.remove(correction)
        else:
            yield write


def shortfalls(run: Run) -> list[Shortfall]:
    """What code finds undone, apart from what a model has declared."""
    unfinished = [*filter(steps.is_open, run.steps), *_left_behind(run)]
    # A statement that neither calls nor checks is only the way to an answer.
    others = [s for s in unfinished if "code" not in s or "tools" in s or steps.has_failed(s)]
    unfinished = sorted(others or unfinished, key=lambda step: step.get("failure") == "blocked")
    found = [_of_step(run, step) for step in unfinished]
    writes = _writes(run)
    for write in writes:
        if write.safe or write.carried or run.ledger.is_replaced(write) and write.status != "made":
            continue
        if write.status != "made":
            head = f"{write.call} may or may not have taken effect"
            text = f"{head} ({write.error or 'the run was cut off'})"
            found.append(Shortfall(text, head if write.internal else text))
        elif write.wrong_input and not run.ledger.made_good(write):
            text = f"{write.call} was made, but {write.wrong_input}"
            found.append(Shortfall(text, text))
    for write in _refused_for_good(run):
        head = f"{write.call} was refused"
        text = f"{head}: {preview(write.error, 300)}"
        found.append(Shortfall(text, head if write.internal else text))
    return found


def outcome_of(run: Run) -> tuple[Outcome, list[str]]:
    """The outcome, and its shortfalls as the end user may read them."""
    stop, writes, found = run.turn["stop"], _writes(run), shortfalls(run)
    texts = [*run.turn["unmet"], *(each.text for each in found), *run.plan.get("unmet", ())]
    unmet = list(dict.fromkeys(texts))
    if stop and not unmet:
        unmet = [*run.plan.get("todo", ())] or [stop]
    if len(unmet) > _LISTED:
        unmet[_LISTED:] = [f"and {len(unmet) - _LISTED} more"]
    if unmet and 0 < run.settings.max_replans <= run.turn["replans"]:
        unmet.append(str(BudgetError("max_replans", run.settings.max_replans)))
    status: Any = "done"
    if unmet:
        held = any(step["status"] in ("waiting", "rejected") for step in run.steps)
        results = any(steps.has_value(s) and s["status"] != "skipped" for s in run.steps)
        status = "partial" if writes or run.state["drafts"] or results or held or stop else "failed"
    reason = stop or (unmet[0] if unmet else "the goal's work is finished")
    public = dict(found)
    lines = [public.get(text, text) for text in dict.fromkeys([reason, *unmet])] if unmet else []
    shown = list(map(_for_outcome, writes))
    return Outcome(status=status, reason=reason, unmet=unmet, writes=shown), lines
