"""One try of a tool call, under its time-out, and what its ending says about its effect."""

import asyncio
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume

from planloom import remarks
from planloom.adapter.deadline import on_progress
from planloom.adapter.error_details import safe_text
from planloom.adapter.rerun import is_rerun
from planloom.adapter.returned_errors import ReturnedError, failure_sign, returned_error
from planloom.adapter.tool import ToolResult
from planloom.adapter.tool_errors import classify, describe
from planloom.approvals.interrupts import asked_again, with_answers
from planloom.calls.gate import Gate
from planloom.calls.history import state_for
from planloom.calls.model import call_until_valid, exchange, judge, question_for_judge
from planloom.calls.model_wrappers import tools_offered
from planloom.calls.tool_middleware import HeldError, MiddlewareError, WordedError, WrappedCall
from planloom.calls.transcript import shown_id
from planloom.compat import ToolScope, recursion_limit_of
from planloom.errors import ModelError
from planloom.failures import FailureCode, StepError
from planloom.llm.prompting import data, prompt
from planloom.plan.replies import read_json
from planloom.plan.values import fingerprint, parse_json_text, plain, preview
from planloom.run.call import Call, tool_runtime
from planloom.run.run import Run
from planloom.run.shared_state import Change, changes_in, serialize
from planloom.state import CALL_MESSAGE, LOOKUP
from planloom.storage.records import CallRecord, Effect, Interrupts

_CANCEL_SECONDS = 0.2
_IS_DATA = (
    "The tool failed, and this reply was given in its place. Is it a usable result, such as a "
    "cached or default value, and not an error message, an apology or advice?"
)


@dataclass
class TryResult:
    record: CallRecord
    in_doubt: bool = False
    """It failed, and may have taken effect all the same."""
    timed_out: bool = False
    still_running: bool = False
    throttled: bool = False
    retry_after: float | None = None
    interrupts: Interrupts | None = None
    ends_run: Exception | None = None
    """What middleware raised."""
    held: Exception | None = None
    """Why the gate kept the call from the tool."""


def _failed(code: FailureCode, message: str, internal: bool = False) -> CallRecord:
    return CallRecord(error=message, failure=code, internal=internal)


async def try_once(gate: Gate, restarts: int = 0) -> TryResult:
    run, call = gate.run, gate.call
    tool, asked = call.tool, with_answers(run, call)
    namespace = fingerprint(run.journal.turn, call.key, restarts)
    scope = ToolScope(namespace, asked.answers, asked.nested_answers)
    written: list[Change] = []
    config = scope.config(run.quiet_config, partial(_state_with, run, written), written.extend)
    config["metadata"] = {**config.get("metadata", {}), "planloom_step": call.site.label}
    config["recursion_limit"] = recursion_limit_of(run.root.config)
    seconds = tool.timeout or run.settings.tool_timeout
    timer, token = _Timer(seconds), is_rerun.set(bool(asked.answers))
    with remarks.collecting() as remarked:
        # A task of its own, so that a tool that ignores cancellation cannot hold the run up.
        task = asyncio.create_task(_invoke(gate, config, timer))
    is_rerun.reset(token)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await timer.wait(task)
    except asyncio.CancelledError:
        task.cancel()
        raise
    if not task.done():
        record = _failed("outage", f"it timed out after {seconds:g} s")
        running = await _abandon(run, call, task)
        return TryResult(record, in_doubt=True, timed_out=True, still_running=running)

    error = RuntimeError("the tool was cancelled") if task.cancelled() else task.exception()
    if isinstance(error, GraphInterrupt) and error.args[0]:
        pending = {each.id: plain(each.value) for each in error.args[0]}
        schemas = {each.id: each.response_schema for each in error.args[0] if each.response_schema}
        nested = not scope.interrupted_itself()
        asked = replace(asked, pending=pending, nested=nested, schemas=plain(schemas))
        return TryResult(CallRecord(), interrupts=asked)
    if (
        error
        and _is_unfit_reply(error, asked)
        and (before := run.journal.interrupts(call.key)).pending
    ):
        return TryResult(CallRecord(), interrupts=asked_again(before))
    if isinstance(error, HeldError):
        return TryResult(CallRecord(), in_doubt=error.may_have_run, held=error.cause)
    if isinstance(error, WordedError):
        record = _failed("error", _redacted(run, safe_text(str(error))))
        record.marks = error.marks
        return TryResult(record, in_doubt=error.in_doubt)
    if isinstance(error, MiddlewareError):
        said = error.said or getattr(error.cause, "answer", None) or "middleware stopped the call"
        record = _failed("check" if error.may_have_run else "refused", said)
        return TryResult(record, ends_run=error.cause)
    if isinstance(error, GraphBubbleUp):
        return TryResult(_failed("error", "a tool cannot steer the graph around it"), in_doubt=True)
    if error:
        failure = classify(error, tool)
        code: FailureCode = "outage" if failure.transient else "error"
        return TryResult(
            _failed(code, _redacted(run, failure.message), internal=not failure.public),
            in_doubt=not failure.not_applied,
            throttled=failure.throttled,
            retry_after=failure.retry_after,
        )
    tried = await _returned(run, gate.ran, task.result(), written)
    tried.record.close_call = " ".join(r for r in remarked if isinstance(r, remarks.CloseCall))
    tried.record.remarks += [*map(str, remarked), *filter(None, [tried.record.notice])]
    return tried


def _is_unfit_reply(error: BaseException, asked: Interrupts) -> bool:
    """Whether `interrupt()` refused the person's reply for its `response_schema`."""
    if isinstance(error, MiddlewareError):
        return is_invalid_resume(error.cause) and not error.may_have_run
    # A graph inside the tool knows its question only by the old id.
    return is_invalid_resume(error) and not asked.nested_answers


def _redacted(run: Run, error: str) -> str:
    """An exception passes through `wrap_tool_call` unread, and its text goes to a model."""
    try:
        return run.agent.middleware.redacted(error, "tool")
    except Exception:  # the strategy is to block, and the call must be recorded all the same
        return "the tool failed with an error that holds personal data"


class _Timer:
    """A time-out that starts again whenever the tool reports progress."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._end = time.monotonic() + self._seconds

    async def wait(self, task: asyncio.Task[ToolResult]) -> None:
        while not task.done() and (left := self._end - time.monotonic()) > 0:
            await asyncio.wait([task], timeout=left)


async def _invoke(gate: Gate, config: RunnableConfig, timer: _Timer) -> ToolResult:
    run, call, key = gate.run, gate.call, gate.key
    on_progress.set(timer.restart)
    remarks.current_turn.set(run.journal.turn)
    call_id = shown_id(run, key)
    runtime = tool_runtime(run, call_id, config)
    if call.tool.name == LOOKUP:
        offered = tools_offered(run, call.site.origin[-1].plan)
        runtime.tools = [run.scope.tools[n].original for n in offered or run.scope.tools]
    elif call.tool.signature.hidden and not run.agent.middleware.is_active:
        runtime.state = state_for(run, call, key)
    if not run.agent.middleware.is_active or call.tool.name == LOOKUP:
        return await call.tool.call(call.args, call_id, key, config, runtime)
    var_child_runnable_config.set(config)  # for middleware that calls `interrupt()`
    return await WrappedCall(
        gate, runtime, lambda tool, args: tool.call(args, call_id, key, config, runtime)
    ).result()


def _state_with(run: Run, written: list[Change]) -> dict[str, Any]:
    draft = run.services.shared.draft()
    draft.apply(written)
    return draft.state


async def _abandon(run: Run, call: Call, task: asyncio.Task[ToolResult]) -> bool:
    """Give up on a call that timed out, and say whether it is a write that is still running."""
    if not (call.tool.writes and not call.tool.signature.is_async):  # a thread cannot be stopped
        task.cancel()
    if not call.tool.writes:
        return False
    await asyncio.wait([task], timeout=_CANCEL_SECONDS)
    if task.done():
        return False
    run.agent.overdue_writes.add(run.services.thread or run.journal.turn, task)
    return True


async def wait_for_overdue_writes(run: Run) -> None:
    """A write that timed out could otherwise land after this one, and undo it."""
    thread, seconds = run.services.thread or run.journal.turn, max(run.settings.tool_timeout, 5)
    if not await run.agent.overdue_writes.wait(thread, seconds):
        raise StepError("refused", "an earlier write timed out and is still running")


async def _returned(run: Run, call: Call, result: ToolResult, written: list[Change]) -> TryResult:
    tool = call.tool
    unusable: FailureCode = "check" if tool.writes else "refused"
    try:
        changes = [*written, *(change for each in result.commands for change in changes_in(each))]
        run.services.shared.commit(map(_without_results, changes))
        value = plain(result.value)
        artifact = None if result.artifact is None else _kept(result.artifact)
    except Exception as error:  # the value's own methods run here
        return TryResult(_failed(unusable, f"its result cannot be kept: {describe(error)}", True))
    is_json = isinstance(value, str) and not tool.document and parse_json_text(value) is not value
    record = CallRecord(value=value, json_text=is_json, artifact=artifact)
    record.marks, record.notice = result.marks, result.notice
    sign = returned_error(value) if result.is_error else failure_sign(result.value, tool, call.args)
    effect = await _effect(run, call, sign) if sign else "made"
    if not sign and result.is_fallback:
        if not await _is_data(run, call, record.data):
            return TryResult(_failed("error", _redacted(run, safe_text(value))))
        record.remarks = ["the tool failed, and middleware gave this result in its place"]
    if not sign or effect == "made":
        record.source = str(call.args.get(tool.source or "", ""))
        return TryResult(record)
    record.error, record.failure = sign.message, "outage" if sign.transient else "error"
    if effect == "not_applied" and not (tool.safe or sign.not_applied):
        record.failure = "error"  # not retried automatically: only a model says that it failed
    in_doubt = effect == "in_doubt"
    return TryResult(record, in_doubt, throttled=sign.throttled, retry_after=sign.retry_after)


async def _is_data(run: Run, call: Call, fallback: Any) -> bool:
    """Whether middleware's reply for a failed read is a result. Only a model can tell of words."""
    if not (isinstance(fallback, str) and run.agent.models.has("critic")):
        return True
    about = f"The tool: {preview(call.tool.listing, 1000)}"
    messages = question_for_judge(_IS_DATA, about, f"The reply: {data(preview(fallback, 1000))}")
    name = f"fallback/{fingerprint(call.tool.name, fallback)}"
    try:
        return not await run.services.once(name, lambda: judge(run, "critic", name, messages))
    except (StepError, ModelError):
        return False


def _kept(artifact: Any) -> list[Any]:
    try:
        return serialize(artifact)
    except TypeError:  # a checkpoint could not hold it either
        return serialize(plain(artifact))


def _without_results(change: Change) -> Change:
    """A Command carries the call's own messages, which the transcript adds by itself."""
    key, value = change
    if key == "messages" and isinstance(value, list):
        kept = (each for each in convert_to_messages(value) if each.type != "tool")
        value = [each for each in kept if not (each.id or "").startswith(CALL_MESSAGE)]
    return key, value


async def _effect(run: Run, call: Call, sign: ReturnedError) -> Effect:
    """What became of a call that returned a sign of failure."""
    tool = call.tool
    refused = tool.errors_are_refusals and not sign.flags_success
    if sign.not_applied or refused or (tool.safe and not sign.ambiguous):
        return "not_applied"
    if (sign.ambiguous and not sign.flags_success) or not run.agent.models.has("critic"):
        return "in_doubt"
    about = f"The tool: {preview(tool.listing, 1000)}"
    messages = exchange(prompt("returned_error"), about, f"Its reply: {data(sign.message)}")
    name = f"returned/{fingerprint(tool.name, sign.message)}"
    try:
        effect: Effect = await run.services.once(
            name, lambda: call_until_valid(run, "critic", name, messages, _read_effect)
        )
    except (StepError, ModelError):
        return "in_doubt"
    return "in_doubt" if sign.ambiguous and effect == "not_applied" else effect


def _read_effect(text: str) -> Effect:
    try:
        verdict = read_json(text)
    except ValueError:
        return "in_doubt"
    if not isinstance(verdict, dict):
        return "in_doubt"
    if verdict.get("ok") is True:
        return "not_applied"
    return "made" if verdict.get("reason") == "succeeded" else "in_doubt"
