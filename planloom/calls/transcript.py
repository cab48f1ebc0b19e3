"""Tool calls as messages, for chat pages, evaluators and the planner of a later turn."""

import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage

from planloom.calls import streaming
from planloom.compat import streams_messages
from planloom.llm.prompting import sections
from planloom.plan.values import fingerprint, jsonable, preview, shorten_args
from planloom.run.call import Call, CallSite
from planloom.run.run import Run
from planloom.run.shared_state import deserialize
from planloom.state import CALL_MESSAGE, StepState
from planloom.storage.records import CallRecord, Write
from planloom.storage.turn_journal import Position

SHOWN_CALLS = 20
"""Of one tool in one step. The rest are summed up in one more message."""
_PREVIEW = 2000
_IN_DOUBT = "in_doubt"
"""Marks a result that a later try, or a person's word, may replace."""


def call_id_of(run: Run, key: str, turn: str = "") -> str:
    """Of a write's key, or of a read's. It is also the call's idempotency key."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{turn or run.journal.turn}{key}"))


def shown_id(run: Run, key: str) -> str:
    """The id that messages, middleware and the tool see for the call with this idempotency key."""
    return run.journal.native_id(key) or key


def is_free(run: Run, call_id: str) -> bool:
    """Some providers reuse ids, and clients pair a call with its result by the id."""
    calls = (c for m in run.root.state.get("messages", ()) for c in getattr(m, "tool_calls", ()))
    return not (run.journal.has_native_id(call_id) or any(c["id"] == call_id for c in calls))


def keep_native_id(run: Run, site: CallSite, tool: str, key: str) -> None:
    """Show a call that the model made natively under the model's id, where that is safe."""
    plan = run.journal.plan(site.origin[-1].plan)
    native = plan and plan.call_ids.get(site.origin[-1].step)
    if not native or run.journal.native_id(key):
        return
    called = run.scope.tools[tool]
    if called.writes and called.safe:  # it is retried unasked, and may use its id as the key
        return
    was_shown = any(m.id == f"{CALL_MESSAGE}{key}" for m in run.root.state.get("messages", ()))
    if not was_shown and is_free(run, native):
        run.journal.stage_native_id(key, native)


def _top_step(key: str, subgoals: list[str]) -> str:
    return Position.of(subgoals[0] if subgoals else key).step


def _call_message(run: Run, call_id: str, tool: str, args: object) -> AIMessage:
    call = {"name": tool, "args": jsonable(args), "id": shown_id(run, call_id)}
    return AIMessage("", tool_calls=[call], id=f"{CALL_MESSAGE}{call_id}", name=run.agent.name)


def _tool_message(run: Run, record: CallRecord) -> ToolMessage:
    text = preview(record.value, _PREVIEW)
    if record.failure:
        text = "The call failed." if record.internal else record.error
    as_blocks = not (record.failure or record.notice) and _is_short_content(record.value)
    return ToolMessage(
        record.value if as_blocks else sections(record.notice, text),
        tool_call_id=shown_id(run, record.call_id),
        name=record.tool,
        artifact=deserialize(record.artifact) if record.artifact else None,
        status="error" if record.failure else "success",
        additional_kwargs=dict(record.marks),
        id=f"{CALL_MESSAGE}{record.call_id}-result",
    )


def state_for(run: Run, call: Call, call_id: str) -> dict[str, Any]:
    """As in `create_agent`, the messages that a tool sees end with its own call."""
    state = run.services.shared.state
    request = _call_message(run, call_id, call.tool.name, shorten_args(call.args))
    return {**state, "messages": [*state.get("messages", ()), request]}


def result_text(run: Run, record: CallRecord) -> str:
    """The text of a call's `ToolMessage`, before any hook has edited it."""
    return _tool_message(run, record).text


def _is_short_content(value: object) -> bool:
    """Whether a result is a message's text blocks, which a chat page would show as raw JSON."""
    if not isinstance(value, list) or len(value) > _PREVIEW:
        return False
    blocks = [each for each in value if not isinstance(each, str)]
    is_text = all(isinstance(b, dict) and b.get("type") == "text" and "text" in b for b in blocks)
    return bool(blocks) and is_text and len(str(value)) <= _PREVIEW


def announce_unrecorded(
    run: Run,
    site: CallSite,
    tool: str,
    args: dict[str, Any],
    text: str,
    call_id: str = "",
    marks: dict[str, Any] | None = None,
) -> None:
    """Show a call that has no record, since it was refused or ended the run.

    With a `call_id`, its start has been announced.
    """
    key, record = site.position.call_key(""), CallRecord(tool=tool, args=shorten_args(args))
    record.call_id = call_id or fingerprint(run.turn["id"], site.origin, tool, record.args)
    record.error, record.failure, record.subgoals = text, "refused", run.budget.subgoals
    record.start, record.tries, record.marks = run.meter.clock(), 1, marks or {}
    unrecorded = run.services.unrecorded_calls
    if not call_id and (len(unrecorded) >= SHOWN_CALLS or record.call_id in unrecorded):
        return
    unrecorded[record.call_id] = key, record
    if not call_id:
        keep_native_id(run, site, tool, record.call_id)
        _stream(run, _call_message(run, record.call_id, tool, record.args))
    announce_result(run, record)


def announce(run: Run, call: Call, call_id: str, args: object) -> bool:
    """Stream the start of a call, and say whether it is one of those that are shown."""
    counts = run.services.shown_calls
    group = _top_step(call.key, run.budget.subgoals), call.tool.name
    counts[group] += 1
    shown = counts[group] <= SHOWN_CALLS
    if shown and streaming.has_stream_listener(run.root.config):
        _stream(run, _call_message(run, call_id, call.tool.name, args))
    return shown


def announce_result(run: Run, record: CallRecord) -> None:
    if record.call_id and streams_messages(run.root.config):
        _stream(run, _tool_message(run, record))


def _stream(run: Run, message: BaseMessage) -> None:
    streaming.send(message, run.root.config)


def _doubt(run: Run, write: Write) -> ToolMessage | None:
    """The result of a write that was sent and gave none. Without it, a run could seem read-only."""
    call_id = call_id_of(run, write.key, write.turn)
    if write.status in ("in_doubt", "skipped"):
        cause = None if write.internal else write.error
        text = sections(cause, "It is not known whether the call took effect.")
        result = _tool_message(
            run, CallRecord(tool=write.tool, call_id=call_id, failure="outage", error=text)
        )
        result.additional_kwargs[_IN_DOUBT] = True
        return result
    record = run.journal.find_call(write.result) if write.status == "made" else None
    if record and record.by_user:
        return _tool_message(run, CallRecord(tool=write.tool, call_id=call_id, value=record.value))
    return None


def _unless_known(
    run: Run, known: Mapping[str | None, BaseMessage], result: ToolMessage, key: str, args: object
) -> Iterator[AnyMessage]:
    if not (old := known.get(result.id)):
        yield _call_message(run, key, result.name or "", args)
        yield result
    elif _IN_DOUBT in old.additional_kwargs.keys() - result.additional_kwargs.keys():
        # The call may be of an earlier turn, whose journal has the id that it was shown under.
        yield result.model_copy(update={"tool_call_id": getattr(old, "tool_call_id", key)})


def new_messages(run: Run, steps: list[StepState]) -> Iterator[AnyMessage]:
    """The calls of these steps that the thread's messages do not have yet."""
    journal, keys = run.journal, {step["key"] for step in steps}
    calls = [pair for key in keys for pair in journal.calls_of(key)]
    if any(True for _ in journal.subgoals()):
        calls += (
            p for p in journal.calls() if p[1].subgoals and _top_step(p[0], p[1].subgoals) in keys
        )
    recorded, unrecorded = {record.call_id for _, record in calls}, run.services.unrecorded_calls
    calls += (pair for call_id, pair in unrecorded.items() if call_id not in recorded)
    unrecorded.clear()
    known = {each.id: each for each in run.state.get("messages", ())}
    shown: Counter[tuple[str, str]] = Counter()
    rest: Counter[tuple[str, str, bool]] = Counter()
    made = (pair for pair in calls if pair[1].tries or pair[1].call_id)
    for key, record in sorted(made, key=lambda pair: pair[1].start):
        group = _top_step(key, record.subgoals), record.tool
        shown[group] += bool(record.call_id)
        if not record.call_id or shown[group] > SHOWN_CALLS:
            rest[*group, bool(record.failure)] += 1
        else:
            args = record.args if record.planned_args is None else record.planned_args
            yield from _unless_known(run, known, _tool_message(run, record), record.call_id, args)
    for write in run.ledger:
        if write.tries and not (write.safe or write.carried) and (result := _doubt(run, write)):
            yield from _unless_known(
                run, known, result, call_id_of(run, write.key, write.turn), write.args
            )
    for step, tool in dict.fromkeys(each[:2] for each in rest):
        worked, failed = rest[step, tool, False], rest[step, tool, True]
        call_id = f"more-{fingerprint(run.turn['id'], step, tool)}"
        text = f"{worked + failed} more calls" + (f", of which {failed} failed" if failed else "")
        yield _call_message(run, call_id, tool, {})
        yield ToolMessage(
            text, tool_call_id=call_id, name=tool, id=f"{CALL_MESSAGE}{call_id}-result"
        )
