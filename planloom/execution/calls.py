"""Making a tool call: reads are retried, and writes go through the ledger."""

import asyncio
import contextlib
import random
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from planloom.calls.tool_errors import describe, error_in, may_pass
from planloom.execution import questions
from planloom.execution.failures import HaltedError, Kind, StepError
from planloom.execution.ledger import Action
from planloom.execution.questions import Call, Decisions, Slot
from planloom.execution.run import Run
from planloom.plan.values import brief, plain
from planloom.storage.journal import Record

_LONGEST_DELAY = 30
_NO_VALUE: Any = object()


@dataclass
class Try:
    value: Any = _NO_VALUE
    error: str = ""
    failure: Kind = "error"
    in_doubt: bool = False
    timed_out: bool = False


async def call_tool(run: Run, slot: Slot, name: str, args: dict[str, Any]) -> Call:
    """Return once the call is in the journal, whether it worked or not."""
    tool = run.tools.get(name)
    if tool is None or (tool.writes and run.settings.read_only):
        raise StepError("refused", f"{name} is not among the tools that this run may use")
    if faults := tool.faults(args):
        raise StepError("arguments", faults[0])
    call = Call.of(slot, tool, tool.fit(args))
    decision = Decisions.of(run).about(call)
    if decision and "args" in decision:
        call = call.edited(tool.fit(decision["args"]))
    if not run.journal.get(call.key):
        await run.session.once(call.key, lambda: _make(run, call, decision))
    return call


async def _make(run: Run, call: Call, decision: Record | None) -> None:
    if decision and decision["type"] == "respond":
        await _record(run, call, {"value": decision["result"], "by_user": True})
        return
    action = None
    if call.tool.writes:
        action = run.ledger.take(call.mark, call.slot.owner, call.slot.again, run.plans)
        if await _settled(run, call, action):
            return
    if not (action and action.status == "started"):  # that one has had its yes
        if run.books.failures[call.mark] >= 2 and not call.slot.again:
            raise StepError("refused", "the same call has already failed twice")
        await questions.require_approval(run, call, decision)
    if call.slot.held:
        raise StepError("blocked", "an earlier item has not gone through")
    try:
        await _try_until_done(run, call, action)
    finally:
        run.session.writing.discard(call.key)


async def _settled(run: Run, call: Call, action: Action) -> bool:
    """Whether the action is over with, by the ledger or by a person's word."""
    if action.status == "started" and not call.tool.safe:
        decision = questions.resolve_doubt(run, call, action)
        if decision["type"] == "respond":
            action.status, action.result = "done", call.key
            await _record(run, call, {"value": decision["result"], "by_user": True}, action)
            return True
        if decision["type"] == "reject":
            action.status = "dropped"
            run.ledger.note(action)
    if action.status == "dropped":
        raise StepError("dropped", "it was in doubt, and the user chose to skip it")
    if action.status == "done":
        await _record(run, call, {"same": action.result}, action)
    return action.status == "done"


@contextlib.asynccontextmanager
async def admitted(run: Run) -> AsyncIterator[None]:
    """One of the run's slots, unless the run is stopping."""
    async with run.session.slots:
        if run.root.halted or run.halted or run.session.closing:
            raise HaltedError
        yield


async def _try_until_done(run: Run, call: Call, action: Action | None) -> None:
    tool, start, tries = call.tool, 0.0, 0
    in_doubt = bool(action and action.status == "started" and tool.safe)
    key = str(uuid.uuid5(uuid.NAMESPACE_OID, run.journal.scope + (action or call).key))
    while True:
        async with tool.limit, admitted(run):
            if not tries:
                run.afford("tool_calls")
                run.books.spend(run.who, "tool_calls", 1)
                start = run.books.clock()
            if action:
                action.tool, action.step, action.args = tool.name, call.slot.step, brief(call.args)
                action.safe, action.error, action.at = tool.safe, "", start
                run.session.writing.add(call.key)
                await run.ledger.begin(action)
            tried = await _try(run, call, key)
            tries += 1
            in_doubt |= tried.in_doubt
            allowed = min(run.settings.retries, 1 if tried.timed_out else 99) if tool.safe else 0
            if not tried.error or tried.failure != "outage" or tries > allowed:
                # Inside the slot, so that no more calls are unrecorded than may run at once.
                await _finish(run, call, action, tried, {"start": start, "tries": tries}, in_doubt)
                return
        run.session.writing.discard(call.key)
        run.emit("retry", id=call.slot.owner[-3], remedy="retry", error=tried.error)
        delay = min(run.settings.retry_delay * 4 ** min(tries - 1, 10), _LONGEST_DELAY)
        await asyncio.sleep(delay * random.uniform(0.75, 1.25))


async def _finish(
    run: Run, call: Call, action: Action | None, tried: Try, record: Record, in_doubt: bool
) -> None:
    if tried.value is not _NO_VALUE:
        record["value"] = tried.value
    if tried.error:
        record |= {"error": tried.error, "failure": tried.failure}
    elif call.tool.source and call.tool.source in call.args:
        record["source"] = str(call.args[call.tool.source])
    if action:
        went_through = not tried.error or tried.failure == "check"
        action.status = "done" if went_through else "started" if in_doubt else "not_applied"
        action.result, action.error = call.key, tried.error
        action.flaw = tried.error if went_through else ""
        if action.status == "started" and not call.tool.safe:
            run.ledger.note(action)
            await run.journal.flush()
            questions.resolve_doubt(run, call, action)
    await _record(run, call, record, action)


async def _record(run: Run, call: Call, record: Record, action: Action | None = None) -> None:
    record |= {"tool": call.tool.name, "args": brief(call.args), "mark": call.mark}
    if run.who:
        record["who"] = run.who
    if action:
        record["action"] = action.key
        run.ledger.note(action)
    await run.books.record_call(call.key, record)


async def _try(run: Run, call: Call, key: str) -> Try:
    tool = call.tool
    seconds = tool.timeout or run.settings.tool_timeout
    runtime = questions.tool_runtime(run, key)
    # A task of its own, so that a tool that ignores cancellation cannot hold the run up.
    task = asyncio.create_task(tool.call(call.args, key, run.quiet_config, runtime))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        late = task.cancel()
    if late:
        said = f"it timed out after {seconds:g} s"
        return Try(error=said, failure="outage", in_doubt=True, timed_out=True)
    error = RuntimeError("the tool was cancelled") if task.cancelled() else task.exception()
    if isinstance(error, GraphBubbleUp):
        return Try(error="a tool cannot call interrupt(): use interrupt_on", in_doubt=True)
    if error:
        failure: Kind = "outage" if may_pass(error) else "error"
        return Try(_NO_VALUE, describe(error), failure, not isinstance(error, ToolException))
    return _returned(task.result(), call)


def _returned(value: Any, call: Call) -> Try:
    unusable: Kind = "check" if call.tool.writes else "refused"
    if any(isinstance(each, Command) for each in (value if isinstance(value, list) else [value])):
        return Try(error="the tool returned a Command, which a plan cannot apply", failure=unusable)
    try:
        value = plain(value)
    except Exception as error:  # the value's own methods run here
        return Try(error=f"its result cannot be kept: {describe(error)}", failure=unusable)
    if said := error_in(value, call.tool.document):
        return Try(value, said, "outage" if may_pass(said) else "error")
    return Try(value)
