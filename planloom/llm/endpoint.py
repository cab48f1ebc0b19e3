"""One try at a request, and what earlier tries have shown about the model."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from planloom.llm import ollama
from planloom.llm.caching import CacheEntry
from planloom.llm.connections import Connections, read_timeout, unwrapped
from planloom.llm.replies import Reply, ReplyBuilder
from planloom.llm.think_tags import Listener, ThinkFilter
from planloom.llm.tokens import size_of

_WHOLE_REPLY = 5  # times the silence that is allowed
_REPLIES_HELD = 5  # after this many with no bare </think>, a model's text streams again


class Endpoint:
    def __init__(self, model: BaseChatModel) -> None:
        self.model = model
        self._connections = Connections(model)
        self._is_ollama = ollama.serves(unwrapped(model))
        self._window: int | None = None
        self._replies_to_hold = 0

    async def ollama_window(self) -> int | None:
        """Asked anew each time: it is known only once the model is loaded, and may change."""
        if self._is_ollama:
            model = unwrapped(await self._connections.model())
            self._window = await ollama.window(model) or self._window
        return self._window

    async def ask(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        options: dict[str, Any],
        silence: float,
        listener: Listener,
    ) -> Reply:
        """Raises the client's own errors, and PromptCutError."""
        entry = CacheEntry.of(self.model, messages, options)
        if entry and (cached := await entry.read()):
            builder = ReplyBuilder(ThinkFilter(listener, reasoning_is_removed=True))
            builder.add(cached)
            return builder.finish()

        size = size_of(messages) if self._is_ollama else 0
        may_be_cut = size > ollama.SMALLEST_WINDOW
        if may_be_cut:
            ollama.check_fits(size, await self.ollama_window())
        # Nobody may hear a reply until we know that the model saw the whole prompt.
        unsure = may_be_cut and not self._window
        think = ThinkFilter(
            Listener() if unsure else listener, expects_bare_tag=self._replies_to_hold > 0
        )
        builder = ReplyBuilder(think)
        await self._stream(messages, config, options, silence, builder)
        reply = builder.finish()

        if may_be_cut:
            read = (reply["usage"] or {}).get("input_tokens")
            ollama.check_fits(size, await self.ollama_window() if unsure else self._window, read)
        if unsure and reply["text"]:
            listener.hear(reply["text"])
        self._replies_to_hold = _REPLIES_HELD if think.saw_bare_tag else self._replies_to_hold - 1
        if entry and not reply["problem"] and (reply["text"] or reply["tool_calls"]):
            await entry.write(reply["message"])
        return reply

    async def _stream(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        options: dict[str, Any],
        silence: float,
        builder: ReplyBuilder,
    ) -> None:
        model = await self._connections.model()
        if isinstance(unwrapped(model), GenericFakeChatModel):
            # LangChain's model for testing agents loses tool calls and metadata when it streams.
            builder.add(await model.ainvoke(messages, config, stream=False, **options))
            return
        # Keep-alives make no chunks, so silence is timed on the socket where the client can.
        timeout = read_timeout(model, silence)
        whole = _WHOLE_REPLY * silence
        chunks: Any = model.astream(messages, config, **timeout | options)
        try:
            async with asyncio.timeout(whole) as deadline, contextlib.aclosing(chunks):
                watch = _SilenceWatch(deadline, whole if timeout else silence)
                with contextlib.closing(watch):
                    async for chunk in chunks:
                        watch.last_heard = time.monotonic()
                        builder.add(chunk)
        except IncompleteStreamError:
            if not builder.prompt_was_blocked:
                raise
        except ValueError as error:
            if str(error) == "No generation chunks were returned":  # LangChain gives it no type
                raise IncompleteStreamError("The stream ended with no reply") from error
            raise


class _SilenceWatch:
    """Brings a deadline forward after a silence, which is cheaper than moving it for each chunk."""

    def __init__(self, deadline: asyncio.Timeout, seconds: float) -> None:
        self._deadline, self._seconds = deadline, seconds
        self.last_heard = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        loop = asyncio.get_running_loop()
        if (left := self.last_heard + self._seconds - time.monotonic()) > 0:
            self._timer = loop.call_later(left, self._check)
        elif not self._deadline.expired():
            self._deadline.reschedule(loop.time())

    def close(self) -> None:
        self._timer.cancel()
