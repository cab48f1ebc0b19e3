"""What lives for one invocation of the graph: its settings, its journals and its calls."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from planloom.execution.agent import Agent
from planloom.execution.books import Books
from planloom.llm.client import Role, too_small
from planloom.settings import Settings
from planloom.state import Turn
from planloom.storage.database import Database, damaged
from planloom.storage.journal import Journal

_GRACE_SECONDS = 2
_PROMPT_SHARE = 0.7  # the rest of the window is for the reply
_SMALLEST_PROMPT = 1000


class Session:
    def __init__(
        self,
        agent: Agent,
        settings: Settings,
        context: Any,
        database: Database | None,
        thread: str,
    ) -> None:
        self.agent, self.settings, self.context = agent, settings, context
        self._database, self._thread = database, thread
        self.can_ask = database is not None
        self.slots = asyncio.Semaphore(settings.max_concurrency)
        self.closing = False
        self.writing: set[str] = set()
        self._books: dict[str, Books] = {}
        self._flights: dict[str, asyncio.Task[None]] = {}
        self._rooms: dict[Role, int] = {}

    async def books(self, turn: str) -> Books:
        if turn not in self._books:
            journal = Journal(self._database, self._thread, turn)
            await journal.load()
            self._books.setdefault(turn, Books(journal))
        return self._books[turn]

    async def books_of(self, turn: Turn) -> Books:
        """Going on without the journal would repeat writes, so its loss stops the run."""
        books = await self.books(turn["id"])
        if turn["history"] and not books.journal.get(f"plan/{turn['history'][-1]['plan']}"):
            raise damaged(self._thread, "its journal is missing")
        return books

    async def room(self, role: Role) -> int:
        """How many tokens a prompt may have."""
        if role not in self._rooms:
            window = self.settings.context_window or await self.agent.models.window(role)
            self._rooms[role] = int(window * _PROMPT_SHARE)
        return self._rooms[role]

    async def shrink(self, role: Role, refused: int) -> None:
        """The endpoint refused a prompt of this size, so its window is less than we took it for."""
        self._rooms[role] = min(await self.room(role), refused) // 2
        if self._rooms[role] < _SMALLEST_PROMPT:
            raise too_small(role)

    async def once(self, key: str, start: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Make a call, or join it if it is under way. It outlives the node that started it."""
        if key not in self._flights or self._flights[key].done():
            self._flights[key] = asyncio.create_task(start())
            self._flights[key].add_done_callback(lambda task: self._land(key, task))
        await asyncio.shield(self._flights[key])

    def _land(self, key: str, task: asyncio.Task[None]) -> None:
        if self._flights.get(key) is task:
            del self._flights[key]
        if not task.cancelled():
            task.exception()  # an early start may have nobody waiting for it

    async def close(self) -> None:
        """Give writes under way a moment to be recorded, since each one cut off is in doubt."""
        self.closing = True
        flights = dict(self._flights)
        writes = [task for key, task in flights.items() if key in self.writing]
        try:
            for key, task in flights.items():
                if key not in self.writing:
                    task.cancel()
            if writes:
                await asyncio.wait(writes, timeout=_GRACE_SECONDS)
        finally:
            for task in writes:
                task.cancel()
            await asyncio.gather(*flights.values(), return_exceptions=True)
            journals = [books.journal for books in self._books.values()]
            await asyncio.gather(*(each.close() for each in journals), return_exceptions=True)
