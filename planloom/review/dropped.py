"""The steps that a new plan has dropped, and whether later work could have taken their place."""

import ast
from collections.abc import Iterable, Iterator

from planloom.failures import DECLINED
from planloom.plan.order import may_write
from planloom.plan.python.syntax import parse_code
from planloom.plan.schema import Step
from planloom.plan.values import compact
from planloom.run import steps
from planloom.run.run import Run
from planloom.state import Revision, StepState
from planloom.storage.records import CallRecord

_WRONG_CODE = ("reference", "broken_check", "arguments")


def unreplaced_steps(run: Run) -> Iterator[StepState]:
    """Work that failed or was held back under an earlier plan, and that nothing has replaced."""
    revisions = run.state["revisions"]
    since = max((at for at, r in enumerate(revisions, 1) if r["reason"] == "message"), default=0)
    revisions = [r for r in revisions[since:] if r["reason"] in ("failure", "round", "feedback")]
    calls = [call for _, call in run.journal.calls() if not call.failure] if revisions else []
    for revision in revisions:
        later = [call for call in calls if call.start >= revision["at"]]
        for step in filter(steps.is_open, revision["steps"]):
            withdrawn = revision["reason"] == "feedback" and not steps.has_failed(step)
            if withdrawn or not _matters(run, step) or _is_planned_again(run, step, revision):
                continue
            if not _is_replaced(run, step, revision, later):
                yield step


def _tools(states: Iterable[StepState]) -> set[str]:
    return {name for s in states for name in (s.get("tool"), *s.get("tools", ())) if name}


def _matters(run: Run, state: StepState) -> bool:
    """Whether the goal may lack something without it."""
    step, failure = Step.read(state), state.get("failure")
    if failure == "repeat":  # the planner was shown the earlier write, and has left this one out
        return _stops_at_failure(step)
    if may_write(step, run.scope.tools):
        return True
    if step.code and failure in _WRONG_CODE:
        return False  # no tool has said no
    failed = steps.has_failed(state) or failure in DECLINED
    return failed and bool(step.agent or _tools([state]) or failure == "check")


def _stops_at_failure(step: Step) -> bool:
    nodes = ast.walk(parse_code(step.code)) if step.code else ()
    return step.serial or any(isinstance(node, ast.For | ast.While) for node in nodes)


def _is_planned_again(run: Run, state: StepState, revision: Revision) -> bool:
    """Whether a later statement with its tool has finished, even if it found nothing to write."""
    if "code" not in state:
        return False
    dropped = {each["key"] for each in revision["steps"]}
    done = (s for s in run.steps if s["status"] == "done" and s["key"] not in dropped)
    since = (s for s in done if (run.journal.step(s["key"]).start or 0) >= revision["at"])
    shared = _tools([state]) & _tools(since) & run.scope.tools.keys()
    return any(run.scope.tools[name].writes for name in shared)


def _is_replaced(run: Run, state: StepState, revision: Revision, later: list[CallRecord]) -> bool:
    """Whether later calls could take its place. The goal check judges whether they do."""
    if "agent" in state or _tools([state]):
        writes = may_write(Step.read(state), run.scope.tools)
        # What the old plan had yet to do anyway takes nothing's place.
        due = _tools(s for s in revision["steps"] if s.get("failure") == "blocked")
        due -= _tools([state])
        later = [c for c in later if (c.write if writes else c.tool) and c.tool not in due]
    items = run.journal.step(state["key"]).items
    calls = ((i.status == "done", run.journal.call(i.result)) for i in items if i.result)
    values = [(done, _values(call)) for done, call in calls]
    finished = {value for done, each in values if done for value in each}
    touched = {value for call in later for value in _values(call)}
    # Of a fan-out that got part of the way, each failed item must have been taken up.
    lost = (each - finished for done, each in values if finished and not done)
    return bool(later) and all(not each or each & touched for each in lost)


def _values(record: CallRecord) -> set[str]:
    return set(map(compact, record.args.values()))
