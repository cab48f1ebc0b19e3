"""What a run achieved, as code can tell it from the steps and the journal."""

from collections.abc import Iterator
from typing import Any

from planloom.execution.failures import DECLINED, OWN_FAULTS, BudgetError
from planloom.execution.ledger import Action
from planloom.execution.results import has_value, is_open, items_of
from planloom.execution.run import Run
from planloom.plan.order import may_write
from planloom.plan.schema import Step
from planloom.plan.values import compact
from planloom.state import Entry, Outcome, Revision, Write
from planloom.storage.journal import Record

_LISTED = 50


def _actions(run: Run) -> list[Action]:
    return run.ledger.under(run.sub.owner if run.sub else ())


def _write(action: Action) -> Write:
    write = Write(step=action.step, tool=action.tool, args=action.args)
    write["status"] = "made" if action.status == "done" else "in_doubt"
    if problem := action.flaw or action.stale:
        write["problem"] = problem
    if action.reused:
        write["reused"] = True
    return write


def _shortfall(entry: Entry) -> str:
    why = "it needs a person's decision" if entry["status"] == "waiting" else "it did not run"
    what = entry.get("title") or entry.get("tool")
    return f"{entry['id']}{f' ({what})' if what else ''}: {entry.get('error', why)}"


def _values(record: Record) -> set[str]:
    return set(map(compact, record.get("args", {}).values()))


def _made_up_for(run: Run, entry: Entry, revision: Revision, calls: list[Record]) -> bool:
    """Whether later work could take this step's place. The goal check judges whether it does."""
    step = Step.read(entry)
    writes = may_write(step, run.tools)
    failed = entry.get("failure") in (*OWN_FAULTS, *DECLINED)
    if not writes and not (failed and (step.tool or step.agent or entry["failure"] == "check")):
        return True
    later = [call for call in calls if call["start"] >= revision["at"]]
    if step.tool or step.agent:
        later = [call for call in later if ("action" if writes else "tool") in call]
        # What the old plan had yet to do anyway takes nothing's place.
        others = {e.get("tool") for e in revision["steps"] if e.get("failure") == "blocked"}
        later = [call for call in later if call["tool"] not in others - {step.tool}]
    items = items_of(run.journal, entry)
    records = [(item, run.journal[item.result]) for item in items if item.result]
    common = {v for item, record in records if item.status == "done" for v in _values(record)}
    touched = {value for call in later for value in _values(call)}
    lost = [_values(record) - common for item, record in records if item.status != "done"]
    return bool(later) and (not common or all(not each or each & touched for each in lost))


def _left_behind(run: Run) -> Iterator[Entry]:
    """Work that failed or was held back under an earlier plan, and that nothing has replaced."""
    since = max(
        (at for at, r in enumerate(run.revisions, 1) if r["reason"] == "message"), default=0
    )
    revisions = [
        r for r in run.revisions[since:] if r["reason"] in ("failure", "round", "feedback")
    ]
    calls = [r for _, r in run.journal.under("call/") if "error" not in r] if revisions else []
    for revision in revisions:
        for entry in revision["steps"]:
            withdrawn = revision["reason"] == "feedback" and entry.get("failure") not in OWN_FAULTS
            if withdrawn or not is_open(entry):
                continue
            if not _made_up_for(run, entry, revision, calls):
                yield entry


def unmet_work(run: Run) -> list[str]:
    entries = list(filter(is_open, run.steps))
    entries += _left_behind(run)
    entries.sort(key=lambda entry: entry.get("failure") == "blocked")
    unmet = [*map(_shortfall, entries), *run.plan.get("unmet", ())]
    actions = _actions(run)
    repeated = {a.mark for a in actions if a.status == "done" and not a.stale}
    for action in actions:
        if action.status != "done" and not action.safe:
            cause = action.error or "the run was cut off"
            unmet.append(f"{action.call} may or may not have taken effect ({cause})")
        elif action.stale and not action.safe and action.mark not in repeated:
            unmet.append(f"{action.call} was made, but {action.stale}")
    return unmet


def outcome_of(run: Run) -> Outcome:
    stop, actions = run.turn["stop"], _actions(run)
    unmet = list(dict.fromkeys([*run.turn["unmet"], *unmet_work(run)]))
    if stop and not unmet:
        unmet = [*run.plan.get("todo", ())] or [stop]
    if len(unmet) > _LISTED:
        unmet[_LISTED:] = [f"and {len(unmet) - _LISTED} more"]
    if unmet and 0 < run.settings.max_replans <= run.turn["replans"]:
        unmet.append(str(BudgetError("max_replans", run.settings.max_replans)))
    status: Any = "done"
    if unmet:
        held = any(e["status"] in ("waiting", "rejected") for e in run.steps)
        some = (
            actions
            or run.drafts
            or any(has_value(e) and e["status"] != "skipped" for e in run.steps)
        )
        status = "partial" if some or held or stop else "failed"
    reason = stop or (unmet[0] if unmet else "the goal's work is finished")
    return Outcome(status=status, reason=reason, unmet=unmet, writes=list(map(_write, actions)))
