"""A server's tool as a LangChain tool, whose questions are LangGraph interrupts."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import interrupt
from mcp import types
from pydantic import PrivateAttr

from planloom.adapter import deadline
from planloom.adapter.rerun import is_rerun
from planloom.tools.mcp.call import Call, Elicitation
from planloom.tools.mcp.elicitation import question_for, result_of


@dataclass
class _OpenCall:
    call: Call
    elicitation: Elicitation | None = None
    answered: list[dict[str, Any]] = field(default_factory=list)
    hint: str = ""


class McpTool(BaseTool):
    """Not a StructuredTool, which would swallow arguments named `config` or `run_manager`.

    `interrupt()` runs a tool again from its start. Sending the call again could repeat what the
    server did before it asked, so the call stays open, and the second run takes it over.
    """

    send: Callable[[dict[str, Any], Call], Coroutine[Any, Any, Any]]
    session_loop: Callable[[], asyncio.AbstractEventLoop]
    _open: dict[str, _OpenCall] = PrivateAttr(default_factory=dict)

    def _run(self, /, **arguments: Any) -> Any:
        with closing(self._stages(arguments, deadline.on_progress.get())) as stages:
            for stage in stages:
                result = stage.result()
        return result

    async def _arun(self, /, **arguments: Any) -> Any:
        loop, extend = asyncio.get_running_loop(), deadline.on_progress.get()

        def extend_if_running() -> None:
            if not stage.done():
                extend()

        on_progress = partial(loop.call_soon_threadsafe, extend_if_running)
        with closing(self._stages(arguments, on_progress)) as stages:
            for stage in stages:
                result = await asyncio.wrap_future(stage)
        return result

    def _stages(
        self, arguments: dict[str, Any], on_progress: Callable[[], object]
    ) -> Generator[Future[Any], None, None]:
        """A future for each stretch between questions. The last one holds the result."""
        loop, place = self.session_loop(), ensure_config().get("configurable", {})
        site = [place.get("thread_id"), place.get("checkpoint_ns"), arguments]
        key = json.dumps(site, default=str)
        current = self._open.pop(key, None) or self._new_call(arguments)
        for question in current.answered:  # answers are matched to interrupts by their order
            interrupt(question)
        current.call.on_progress = on_progress
        try:
            while True:
                answer = None
                if current.elicitation and site[0] is None:  # no thread, so nobody can answer
                    answer = types.ElicitResult(action="cancel")
                elif current.elicitation:
                    self._open[key] = current
                    answer = _answer(current, current.elicitation)
                    self._open.pop(key, None)
                yield (
                    stage := asyncio.run_coroutine_threadsafe(current.call.advance(answer), loop)
                )
                if not isinstance(asked := stage.result(), Elicitation):
                    return
                current.elicitation, current.hint = asked, ""
        finally:
            current.call.on_progress = lambda: None

    def _new_call(self, arguments: dict[str, Any]) -> _OpenCall:
        hints = self.metadata or {}
        if is_rerun.get() and not (hints.get("readOnlyHint") or hints.get("idempotentHint")):
            raise ConnectionError(
                f"The session in which {self.name} asked its question has ended, so the answer "
                "was not delivered. The server may have acted before it asked."
            )
        return _OpenCall(Call(self.name, partial(self.send, arguments)))


def _answer(current: _OpenCall, elicitation: Elicitation) -> types.ElicitResult:
    while True:
        question = question_for(elicitation.request, current.hint + elicitation.asker)
        answer = interrupt(question)
        current.answered.append(question)
        try:
            return result_of(elicitation.request, answer)
        except ValueError as error:
            current.hint = f"That answer cannot be used: {error}.\n"
