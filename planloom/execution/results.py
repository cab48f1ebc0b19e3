"""Recording and checking a result, for JSON steps and statements alike."""

from collections.abc import Awaitable, Callable
from typing import Any

from planloom.failures import REPAIRABLE_FAILURES, StepError
from planloom.plan.schema import Kind
from planloom.plan.values import plain
from planloom.run import steps
from planloom.run.agent import run_check
from planloom.run.call import Call
from planloom.run.run import Run
from planloom.storage.records import CallRecord, CheckRecord, Item, Write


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


async def check_result(run: Run, call: Call) -> None:
    """Hold a call's result against the user's check for its tool."""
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
