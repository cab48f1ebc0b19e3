"""Recording and checking a result, for JSON steps and statements alike."""

from collections.abc import Awaitable, Callable
from typing import Any

from planloom.failures import REPAIRABLE_FAILURES, StepError
from planloom.plan.order import may_write
from planloom.plan.schema import Kind, Step
from planloom.plan.values import plain
from planloom.run import steps
from planloom.run.agent import run_check
from planloom.run.call import Call
from planloom.run.run import Run
from planloom.storage.records import CallRecord, CheckRecord, Item, Write
from planloom.storage.turn_journal import Position


class SkippedError(Exception):
    """The item's condition is false, or it was handed the None of a skipped step."""


def item_from_error(error: SkippedError | StepError, name: str = "") -> Item:
    if isinstance(error, SkippedError):
        return Item("skipped")
    status = steps.status_for(error.code)
    return Item(status, error.result, error.code, str(error), name, error.internal)


async def run_and_record(
    run: Run, kind: Kind, key: str, work: Callable[[], Awaitable[Any]]
) -> None:
    """Do work that is no tool call and record its result, unless the journal has it."""
    if run.journal.find_call(key):
        return
    record = CallRecord(kind, start=run.meter.clock())
    try:
        record.value = await work()
    except StepError as error:
        if error.code not in REPAIRABLE_FAILURES:
            raise
        record.error, record.failure, record.internal = str(error), error.code, error.internal
    await run.record(key, record)


def _require_guess_seen(run: Run, call: Call, is_early_start: bool) -> None:
    """A plan that writes or answers must not build on a guess that its author has not seen."""
    if call.tool.writes or not (guess := run.journal.call(call.key).close_call):
        return
    if is_early_start:
        raise StepError("blocked", "the rest of the plan is not known yet")
    own = [step for step in run.steps if step["plan"] == run.plan_id]
    writes = any(may_write(Step.read(step), run.scope.tools) for step in own)
    if run.plan.get("open") and not writes:
        return
    keys = {step["key"] for step in own}
    made = (Position.of(key) for key, each in run.journal.calls() if each.close_call == guess)
    if all(position.step in keys for position in made):
        raise StepError("check", guess, call.key)


async def check_result(run: Run, call: Call, is_early_start: bool) -> None:
    """Hold a call's result against the tool's own doubts, and the user's check for the tool."""
    _require_guess_seen(run, call, is_early_start)
    if not (check := run.agent.checks.tools.get(call.tool.name)):
        return
    journal, record = run.journal, run.journal.call(call.key)
    if record.by_user and record.value is None:
        return
    if not (verdict := journal.verdict(call.key)):
        found = await run_check(check, plain(call.args), plain(journal.value(call.key)))
        journal.stage_verdict(call.key, verdict := CheckRecord(found))
    if verdict.fault:
        error = StepError("check", f"the result was refused: {verdict.fault}", call.key)
        run.ledger.mark_checked(own_write(run, call.key), str(error))
        raise error


def own_write(run: Run, key: str) -> list[Write]:
    record = run.journal.call(key)
    write = run.ledger[record.write] if record.write else None
    return [write] if write and write.result == (record.same or key) else []
