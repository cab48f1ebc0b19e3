"""One call to a server, which stays open while the user is asked the server's questions."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from mcp import types


@dataclass(eq=False)
class Elicitation:
    request: types.ElicitRequestParams
    asker: str = ""
    result: asyncio.Future[types.ElicitResult] = field(default_factory=asyncio.Future)


class Call:
    """Its methods run on the loop that owns the session."""

    def __init__(self, name: str, send: Callable[["Call"], Coroutine[Any, Any, Any]]) -> None:
        self.name = name
        self.on_progress: Callable[[], object] = lambda: None
        self.waiting: list[Elicitation] = []
        self.has_asked = False
        self._send = send
        self._task: asyncio.Task[Any] | None = None
        self._changed = asyncio.Event()

    def ask(self, elicitation: Elicitation) -> None:
        self.waiting.append(elicitation)
        self.has_asked = True
        self._changed.set()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # or asyncio logs the failure of a call that was never resumed
        self._changed.set()

    async def advance(self, answer: types.ElicitResult | None) -> Any:
        """Start, or answer the last question. Returns the next Elicitation, or the result."""
        if self._task is None:
            self._task = asyncio.create_task(self._send(self))
            self._task.add_done_callback(self._ended)
        # The server may have stopped waiting, and then its own result says what happened.
        if answer and not (result := self.waiting.pop(0).result).done():
            result.set_result(answer)
        try:
            while not (self.waiting or self._task.done()):
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        return self._task.result() if self._task.done() else self.waiting[0]
