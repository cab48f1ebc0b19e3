"""What a run achieved, as code can tell it from the steps and the journal."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from planloom.failures import BudgetError
from planloom.plan.values import jsonable, preview
from planloom.review.dropped import unreplaced_steps
from planloom.review.unapplied import unapplied_writes
from planloom.run import steps
from planloom.run.run import Run
from planloom.state import Outcome, OutcomeWrite, StepState
from planloom.storage.records import Write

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


def _of_write(write: Write, what: str, detail: str) -> Shortfall:
    head = f"{write.call_text} {what}"
    text = f"{head}: {preview(detail, 300)}"
    return Shortfall(text, head if write.internal else text)


def _of_writes(run: Run) -> Iterator[Shortfall]:
    """Writes that are in doubt, or were made from a wrong result."""
    writes, replaced = _writes(run), run.ledger.superseded_keys()
    used = {write.tool for write in writes if not write.carried}
    for write in writes:
        if write.safe or write.tool not in used or write.key in replaced:
            continue
        if write.status != "made":
            cause = write.error or "the run was cut off"
            yield _of_write(write, "may or may not have taken effect", cause)
        elif write.wrong_input and not run.ledger.was_redone_correctly(write):
            text = f"{write.call_text} was made, but {write.wrong_input}"
            yield Shortfall(text, text)


def shortfalls(run: Run) -> list[Shortfall]:
    """What code finds undone, apart from what a model has declared."""
    unfinished = [*filter(steps.is_open, run.steps), *unreplaced_steps(run)]
    reported = {(step["plan"], step["id"]) for step in unfinished}
    depth = len(run.scope.origin)
    refused = [w for w in unapplied_writes(run).undone if w.origin[depth].plan_step not in reported]
    # A statement that neither calls nor checks is only the way to an answer.
    others = [s for s in unfinished if "code" not in s or "tools" in s or steps.has_failed(s)]
    unfinished = sorted(others or unfinished, key=lambda step: step.get("failure") == "blocked")
    return [
        *(_of_step(run, step) for step in unfinished),
        *_of_writes(run),
        *(_of_write(write, "was refused", write.error) for write in refused),
    ]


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
