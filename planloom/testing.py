"""A scripted chat model, for testing an agent without a network."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field, PrivateAttr

from planloom.llm.prompting import CLAIM_CHECK
from planloom.llm.tokens import estimate, size_of
from planloom.plan.values import as_text

Reply = str | dict[str, Any] | list[Any] | Exception
Line = Reply | Callable[[str], Reply]


class ScriptedModel(BaseChatModel):
    """Gives its replies in order, and keeps what it was asked.

    A reply is text, a mapping or list (sent as JSON), an exception to raise, or a function from
    the prompt's text to one of those. Once the replies run out, `default` answers every request;
    with no default, a further request fails. The check of an answer's claims uses up no reply:
    `default` answers it, or else it passes.

        model = ScriptedModel("```plan\\nnow = get_time()\\n```", "It is noon.")
    """

    replies: list[Any] = Field(default_factory=list)
    default: Any = None
    delay: float = 0
    """Seconds between the pieces of a streamed reply."""
    requests: list[list[BaseMessage]] = Field(default_factory=list)
    claim_checks: list[list[BaseMessage]] = Field(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, *replies: Line, default: Line | None = None, **fields: Any) -> None:
        fields |= {"replies": list(replies), "default": default}
        super().__init__(**fields)

    @property
    def prompts(self) -> list[str]:
        """The text of each request so far."""
        return list(map(_text, self.requests))

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _next(self, messages: list[BaseMessage]) -> tuple[str, UsageMetadata]:
        if messages[0].id == CLAIM_CHECK:
            self.claim_checks.append(messages)
            line = {"ok": True} if self.default is None else self.default
        else:
            with self._lock:
                at = len(self.requests)
                self.requests.append(messages)
            line = self.replies[at] if at < len(self.replies) else self.default
        if line is None:
            raise AssertionError(f"the script has {len(self.replies)} replies, and needs one more")
        reply = line(_text(messages)) if callable(line) else line
        if isinstance(reply, Exception):
            raise reply
        text, read = as_text(reply), size_of(messages)
        written = estimate(text)
        return text, UsageMetadata(
            input_tokens=read, output_tokens=written, total_tokens=read + written
        )

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        text, usage = self._next(messages)
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage(text, usage_metadata=usage))]
        )

    def _stream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> Iterator[ChatGenerationChunk]:
        text, usage = self._next(messages)
        size = 16 if self.delay else max(16, len(text) // 20)
        for at in range(0, len(text), size):
            yield ChatGenerationChunk(message=AIMessageChunk(content=text[at : at + size]))
        yield ChatGenerationChunk(message=AIMessageChunk(content="", usage_metadata=usage))

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in self._stream(messages):
            await asyncio.sleep(self.delay)
            yield chunk


def _text(messages: Sequence[BaseMessage]) -> str:
    return "\n\n".join(message.text for message in messages)
