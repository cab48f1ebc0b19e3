"""`call_tool`, through which every tool call goes. Its layers, from the outside in:

1. validation of the tool and its arguments, with a person's edit applied
2. replay: a call that is in the journal is not made again
3. the ledger: a write that was made before, or is in doubt, is not made again unasked
4. approval
5. pacing, the budget and retries
6. one try, in `attempts.py`, with the write's intent committed before it
7. middleware, in `tool_middleware.py`
8. the gate, in `gate.py`: the ledger and approval again, if middleware has changed the call
"""

import asyncio
import copy
import random
from dataclasses import replace
from typing import Any

from planloom.approvals import notices
from planloom.approvals.interrupts import ask_about_interrupts, raise_unanswered
from planloom.approvals.policy import (
    confirm_matching_doubt,
    require_approval,
    require_decision_on_doubt,
    rules_for,
)
from planloom.calls import transcript
from planloom.calls.attempts import TryResult, try_once, wait_for_overdue_writes
from planloom.calls.gate import Gate
from planloom.calls.slots import slot
from planloom.failures import StepError, StopError
from planloom.plan.values import opaque_in, shorten_args
from planloom.run.budget import MAX_EQUAL_FAILURES
from planloom.run.call import Call, CallSite
from planloom.run.ledger import Repeat
from planloom.run.run import Run
from planloom.storage.records import CallRecord, Decision, Effect, Interrupts, Write
from planloom.storage.turn_journal import Position

_LONGEST_DELAY = 30


async def call_tool(run: Run, site: CallSite, name: str, args: dict[str, Any]) -> Call:
    """Return once the call's record is in the journal, whether the call worked or not.

    Raises StepError if the call may not be made, and WaitingError if a person must decide.
    """
    call = _validated(run, site, name, args)
    decision = run.decisions.get(call.id)
    if decision and decision.args is not None:
        call = call.edited(call.tool.fit(decision.args))
    if not run.journal.find_call(call.key):
        await run.services.once(call.key, lambda: _make(run, call, decision))
    record = run.journal.find_call(call.key)
    sent = record.sent_args if record else None
    return call if sent is None else replace(call, args=sent)


def _validated(run: Run, site: CallSite, name: str, args: dict[str, Any]) -> Call:
    tool = run.scope.tools.get(name)
    if tool is None or (tool.writes and run.settings.read_only):
        raise StepError("refused", f"{name} is not among the tools that this run may use")
    if opaque := opaque_in(args):
        raise StepError("arguments", f"this {opaque.type} is not data, so it cannot be passed on")
    args = tool.fit(args, run.journal.json_text)
    if errors := tool.argument_errors(args):
        transcript.announce_unrecorded(run, site, name, args, errors[0])
        raise StepError("arguments", errors[0])
    return Call.of(site, tool, args)


def _keeps_failing(run: Run, call: Call) -> bool:
    """Whether it has failed twice, unless the plan used `again()` or its statement retries it."""
    if run.meter.failures[call.fingerprint] < MAX_EQUAL_FAILURES or call.site.again:
        return False
    here = call.site.position
    return not any(
        earlier.fingerprint == call.fingerprint and Position.of(key).attempt == here.attempt
        for key, earlier in run.journal.calls_of(here.step)
    )


async def _make(run: Run, call: Call, decision: Decision | None) -> None:
    later = run.decisions.get(call.changed_id) if run.decisions else None
    if later and later.type in ("reject", "respond"):  # middleware need not run again for these
        call, decision = replace(call, args=later.args or call.args), later
    if decision and decision.type == "respond":
        record = CallRecord(value=decision.result, by_user=True, marks=notices.marks_of("respond"))
        record.call_id = _idempotency_key(run, call, None)
        await _record(run, call, record, confirm_matching_doubt(run, call))
        return
    write = _write_for(run, call) if call.tool.writes else None
    if write and await _reuse_or_resolve(run, call, write):
        return
    raise_unanswered(run, call)
    if not (write and write.status == "in_doubt"):  # an approved call is not asked about again
        if _keeps_failing(run, call):
            raise StepError("refused", "the same call has already failed twice")
        try:
            await require_approval(run, call, decision, rules_for(run, call.tool), call.args)
        except StepError as error:
            if error.code == "rejected":
                _announce_rejection(run, call, decision or run.rejections[call.fingerprint])
            raise
    if call.site.behind_waiting:
        raise StepError("blocked", "an earlier item has not gone through")
    await _with_retries(run, call, write)


def _announce_rejection(run: Run, call: Call, decision: Decision) -> None:
    text, marks = notices.rejection_text(call, decision.message), notices.marks_of("reject")
    transcript.announce_unrecorded(run, call.site, call.tool.name, call.args, text, marks=marks)


def _write_for(run: Run, call: Call) -> Write:
    found = run.ledger.match(call.intent(run))
    if isinstance(found, Repeat):
        raise StepError(
            "repeat", f"it was held back, since {found.earlier.call_text} was already made"
        )
    return found


async def _reuse_or_resolve(run: Run, call: Call, write: Write) -> bool:
    """Resolve a write that was made before or is in doubt. True if the tool must not be called."""
    if write.status == "in_doubt" and not write.safe:
        run.ledger.keep(write)
        decision = require_decision_on_doubt(run, call, write)
        if decision.type == "respond":
            run.ledger.confirm(write, call.key)
            record = CallRecord(value=decision.result, by_user=True)
            record.call_id = _idempotency_key(run, call, write)
            await _record(run, call, record, write, call.as_sent(run, write))
            return True
        if decision.type == "reject":
            run.ledger.skip(write)
        elif (asked := run.journal.interrupts(call.key)).pending and not asked.nested:
            run.journal.stage_interrupts(call.key, Interrupts())  # a new try asks anew
    if write.status == "skipped":
        raise StepError("dropped", "it was in doubt, and the user chose to skip it")
    if write.status == "made":
        run.ledger.keep(write)
        await _record(run, call, CallRecord(same=write.result), write, call.as_sent(run, write))
    return write.status == "made"


async def _with_retries(run: Run, call: Call, write: Write | None) -> None:
    tool, pacer = call.tool, run.services.pacers[call.tool.name]
    gate = Gate(run, call, write, _idempotency_key(run, call, write))
    start, tries, tries_while_healthy = 0.0, 0, 0
    was_in_doubt = bool(write and write.status == "in_doubt" and write.safe)
    while True:
        async with pacer.wait_until_open(), tool.limit, slot(run):
            if not tries:
                if run.services.stop:
                    raise run.services.stop
                if write and not tool.safe and pacer.too_many_doubts:
                    raise StepError("blocked", f"the last calls to {tool.name} are all in doubt")
                run.budget.require("tool_calls")
                run.budget.spend("tool_calls", 1)
                start = run.meter.clock()
                if not run.agent.middleware.is_active:  # or else its arguments may yet change
                    gate.announce()
            tried = await _begin_and_try(gate, start)
            if tried.held:
                raise tried.held
            tries, tries_while_healthy = tries + 1, tries_while_healthy + (not pacer.slowed)
            was_in_doubt |= tried.in_doubt
            _update_pacer(run, call, tried)
            if not _should_retry(run, call, tried, tries_while_healthy):
                # Inside the slot, so that no more calls are unrecorded than may run at once.
                tried.record.start, tried.record.tries = start, tries
                tried.record.call_id = gate.key if gate.announce() else ""
                await _finish(gate, tried, was_in_doubt)
                return
            if write and not was_in_doubt:  # so that a kill during the wait raises no doubt
                run.ledger.mark_not_applied(write)
        run.services.writing.discard(call.key)
        run.emit("retry", id=call.site.origin[-1].step, remedy="retry", error=tried.record.error)
        if not pacer.slowed:
            delay = min(
                run.settings.retry_delay * 4 ** min(tries_while_healthy - 1, 10), _LONGEST_DELAY
            )
            await asyncio.sleep(delay * random.uniform(0.75, 1.25))
        run.budget.require_time()


def _idempotency_key(run: Run, call: Call, write: Write | None) -> str:
    name, turn = (write.key, write.turn) if write else (call.key, "")
    key = transcript.call_id_of(run, name, turn)
    transcript.keep_native_id(run, call.site, call.tool.name, key)
    return key


async def _begin_and_try(gate: Gate, start: float) -> TryResult:
    run, call, write = gate.run, gate.call, gate.write
    if not write:
        return await try_once(gate)
    await wait_for_overdue_writes(run)
    before = copy.copy(write)
    write.step, write.safe, write.error, write.at = call.site.label, call.tool.safe, "", start
    if call.fingerprint != call.planned:
        write.instead_of = call.planned_text
    run.services.writing.add(call.key)
    await run.ledger.begin(write)
    tried = await try_once(gate, write.failed_replies)
    if tried.held:
        run.ledger.withdraw(write, write if tried.in_doubt else before)
        await run.journal.flush()
    write.failed_replies += bool(tried.record.failure) and tried.record.value is not None
    return tried


def _may_retry(run: Run, call: Call, tried: TryResult) -> bool:
    """Whether it failed for a transient cause, and another try can do no harm."""
    harmless = not (tried.still_running or (tried.in_doubt and not call.tool.safe))
    return tried.record.failure == "outage" and harmless and bool(run.settings.retries)


def _update_pacer(run: Run, call: Call, tried: TryResult) -> None:
    pacer = run.services.pacers[call.tool.name]
    if tried.record.failure != "outage":
        pacer.answered()
    if tried.in_doubt and not call.tool.safe:
        pacer.left_in_doubt()
    if _may_retry(run, call, tried) and not tried.timed_out:
        pacer.failed(call.key, tried.throttled, tried.retry_after)


def _should_retry(run: Run, call: Call, tried: TryResult, tries: int) -> bool:
    pacer = run.services.pacers[call.tool.name]
    if not _may_retry(run, call, tried):
        return False
    if tried.timed_out:
        return tries <= 1 and not pacer.slowed
    return pacer.slowed or (tries <= run.settings.retries and not pacer.gave_up)


async def _finish(gate: Gate, tried: TryResult, was_in_doubt: bool) -> None:
    run, call, write, record = gate.run, gate.call, gate.write, tried.record
    if write:
        made = record.failure in (None, "check") and not tried.interrupts
        effect: Effect = "made" if made else "in_doubt" if was_in_doubt else "not_applied"
        run.ledger.finish(write, effect, call.key, record)
    if tried.interrupts:
        await ask_about_interrupts(run, call, tried.interrupts)
    in_doubt = write and write.status == "in_doubt" and not write.safe
    if record.call_id and tried.ends_run and not in_doubt:
        text = "The call failed." if record.internal else record.error
        transcript.announce_unrecorded(
            run, call.site, call.tool.name, gate.ran.args, text, record.call_id
        )
    if write and in_doubt:
        await run.journal.flush()
        require_decision_on_doubt(run, call, write)
    if not tried.ends_run or record.failure == "check":
        await _record(run, call, record, write, gate.ran)
        transcript.announce_result(run, record)
    if tried.ends_run:
        if isinstance(tried.ends_run, StopError):
            run.services.stop = tried.ends_run
        raise tried.ends_run


async def _record(
    run: Run, call: Call, record: CallRecord, write: Write | None, ran: Call | None = None
) -> None:
    """Under the call as the plan asks for it, so that a replay finds it, but with what ran."""
    ran = ran or call
    record.tool, record.args = ran.tool.name, shorten_args(ran.args)
    if ran.fingerprint != call.fingerprint:
        record.sent_args = ran.args
    record.fingerprint, record.subgoals = call.fingerprint, run.budget.subgoals
    if write:
        record.write = write.key
    notices.note_edit(run, call, ran, record)
    await run.record(call.key, record)
