"""Sending a chat message to whoever streams the run, though no model's own stream carries it.

The `messages` stream mode takes any message. `astream_events` and LangGraph's event protocol hear
only chat models, so to them, and to no tracer, a message is told as a model's run would be.
"""

import contextlib
import uuid
from collections.abc import AsyncGenerator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from planloom.compat import (
    event_handlers,
    message_to_events,
    protocol_handlers,
    stream_message,
    streams_messages,
)

_NAME = "chat message"


def has_stream_listener(node: RunnableConfig) -> bool:
    return streams_messages(node) or bool(event_handlers(node))


class _ModelRun:
    def __init__(self, node: RunnableConfig) -> None:
        self._events = event_handlers(node)
        self.protocol = protocol_handlers(node)
        parent = getattr(node.get("callbacks"), "parent_run_id", None)
        self._ids = {"run_id": uuid.uuid4(), "parent_run_id": parent}
        about = {"tags": node.get("tags"), "metadata": dict(node.get("metadata", {}))}
        self._tell(self._events + self.protocol, "on_chat_model_start", {}, [], name=_NAME, **about)

    def _tell(self, handlers: list[Any], callback: str, *args: Any, **named: Any) -> None:
        for handler in handlers:
            # A handler of `astream_events` is async but never waits. A task would come too late,
            # after the events of the call that it announces.
            if coroutine := getattr(handler, callback)(*args, **named, **self._ids):
                with contextlib.suppress(StopIteration):
                    coroutine.send(None)

    def chunk(self, chunk: AIMessageChunk) -> None:
        piece = ChatGenerationChunk(message=chunk)
        self._tell(self._events, "on_llm_new_token", chunk.text, chunk=piece)

    def event(self, event: Any) -> None:
        self._tell(self.protocol, "on_stream_event", event)

    def end(self, message: AIMessage) -> None:
        result = LLMResult(generations=[[ChatGeneration(message=message)]])
        self._tell(self._events + self.protocol, "on_llm_end", result)


def send(message: BaseMessage, node: RunnableConfig) -> None:
    """A whole message. Those who hear only models have a tool's result from its own span."""
    if isinstance(message, AIMessage) and has_stream_listener(node):
        run = _ModelRun(node)
        run.chunk(
            AIMessageChunk(content=message.content, tool_calls=message.tool_calls, id=message.id)
        )
        for event in message_to_events(message) if run.protocol else ():
            run.event(event)
        # The real model runs have reported their usage, which must not be counted twice.
        run.end(message.model_copy(update={"usage_metadata": None}))
    if not protocol_handlers(node):
        stream_message(message, node)


class TextStream:
    """A message that is sent piece by piece. A piece that comes after its end opens it again."""

    def __init__(self, message_id: str, node: RunnableConfig, sent: str = "") -> None:
        """`sent` is what an earlier node has sent of it."""
        self.id, self._node = message_id, node
        self._run: _ModelRun | None = None
        self._pieces = [sent]

    def add(self, text: str) -> None:
        chunk = AIMessageChunk(content=text, id=self.id)
        self._pieces.append(text)
        if not self._run:
            self._run = _ModelRun(self._node)
            self._run.event({"event": "message-start", "role": "ai", "id": self.id})
            self._run.event(_block("start", content={"type": "text", "text": ""}))
            text = "".join(self._pieces)  # in the protocol, a message that starts again is replaced
        self._run.chunk(chunk)
        self._run.event(_block("delta", delta={"type": "text-delta", "text": text}))
        if not self._run.protocol:
            stream_message(chunk, self._node)

    def end(self) -> None:
        if run := self._run:
            self._run, text = None, "".join(self._pieces)
            run.event(_block("finish", content={"type": "text", "text": text}))
            run.event({"event": "message-finish"})
            run.end(AIMessage(text, id=self.id))


async def without_raw_replies(events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    """`astream_events` without the pieces of plans and verdicts, which a page would show."""
    async with contextlib.aclosing(events):
        async for event in events:
            if not (event["event"] == "on_chat_model_stream" and TAG_NOSTREAM in event["tags"]):
                yield event


def _block(stage: str, **fields: Any) -> dict[str, Any]:
    return {"event": f"content-block-{stage}", "index": 0, **fields}
