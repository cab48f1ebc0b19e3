"""What lives for one invocation of the graph: its journals, its sandbox and its calls."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from queue import Queue, SimpleQueue
from typing import Any, Protocol, TypeVar

from langchain_core.tools import BaseTool

from planloom.adapter.tool import Tool
from planloom.failures import StopError
from planloom.llm.client import Role, too_small
from planloom.run.agent import Agent
from planloom.run.budget import Meter
from planloom.run.call_log import CallLog
from planloom.run.ledger import Ledger
from planloom.run.pacing import Pacer
from planloom.run.shared_state import SharedState
from planloom.settings import Settings
from planloom.state import Turn
from planloom.storage.database import Database, damaged
from planloom.storage.journal import Journal
from planloom.storage.turn_journal import TurnJournal

_GRACE_SECONDS = 2
_PROMPT_SHARE = 0.7  # the rest of the window is for the reply
_SMALLEST_PROMPT = 1000


class Closable(Protocol):
    async def close(self) -> None: ...


R = TypeVar("R", bound=Closable)


@dataclass(frozen=True)
class OpenTurn:
    """A turn's journal, with what is worked out from it."""

    journal: TurnJournal
    ledger: Ledger
    meter: Meter

    def reopen(self) -> None:
        """For a plan that is sent again: skipped writes are in doubt, and failed calls may run."""
        self.ledger.reopen_skipped()
        self.meter.failures.clear()


class Services:
    """What the nodes of one invocation share: open journals, sandboxes and calls under way."""

    def __init__(
        self,
        agent: Agent,
        settings: Settings,
        context: Any = None,
        database: Database | None = None,
        thread: str = "",
        served: bool = False,
        inbox: SimpleQueue[str] | Queue[str] | None = None,
    ) -> None:
        self.agent, self.settings, self.context = agent, settings, context
        self.database, self.thread = database, thread
        self.can_ask = database is not None
        self.distrusts_plans = served and not agent.accept_plans
        """The caller is a server's client, who may not choose what runs."""
        self.slots = asyncio.Semaphore(settings.max_concurrency)
        self.pacers: dict[str, Pacer] = defaultdict(lambda: Pacer(settings.retry_delay))
        self.inbox = inbox or SimpleQueue()
        """What the user has said while the run goes on."""
        self.tools = dict(agent.tools)
        """The agent's, and those that middleware has added in this invocation."""
        self.is_sync = False
        """The caller used `invoke` or `stream`."""
        self.response_format = agent.response_format
        """The agent's, or the one that middleware has last set."""
        self.overrides_restored = False
        self.shared, self.hooks = SharedState(agent.channels), asyncio.Lock()
        self.prepared_calls: set[str] = set()
        self.results_as_edited: dict[str, tuple[str, str]] = {}
        """The scopes whose next model call has had its `before_model` hooks."""
        self.limited_requests = asyncio.Lock()
        self.stop: StopError | None = None
        """Middleware has ended the run, which holds for sub-goals and their parents alike."""
        self.calls = CallLog()
        self.closing = False
        self.writing: set[str] = set()
        """The calls that are between a write's intent and its record."""
        self._journals: dict[str, TurnJournal] = {}
        self._turns: dict[str, OpenTurn] = {}
        self._under_way: dict[str, asyncio.Task[Any]] = {}
        self._resources: dict[str, Any] = {}
        self._prompt_limits: dict[Role, int] = {}

    async def journal(self, turn: str) -> TurnJournal:
        if turn not in self._journals:
            rows = Journal(self.database, self.thread, turn)
            await rows.load()
            self._journals.setdefault(turn, TurnJournal(rows))
        return self._journals[turn]

    async def open(self, turn: str) -> OpenTurn:
        journal = await self.journal(turn)
        if turn not in self._turns:
            self._turns[turn] = OpenTurn(journal, Ledger(journal), Meter(journal))
        return self._turns[turn]

    async def open_stored(self, turn: Turn) -> OpenTurn:
        """Going on without the journal would repeat writes, so its loss stops the run."""
        if not await self.has_journal(turn):
            raise damaged(self.thread, "its journal is missing")
        return await self.open(turn["id"])

    async def has_journal(self, turn: Turn) -> bool:
        journal = await self.journal(turn["id"])
        return not turn["history"] or bool(journal.plan(turn["history"][-1]["plan"]))

    def tool_for(self, given: BaseTool) -> Tool:
        if given.name not in self.tools:
            self.tools[given.name] = Tool(given)
        return self.tools[given.name]

    def take_prepared_call(self, scope: str) -> bool:
        prepared = scope in self.prepared_calls
        self.prepared_calls.discard(scope)
        return prepared

    def resource(self, name: str, create: Callable[[], R]) -> R:
        """Something that outlives a node, and is closed with the invocation."""
        if name not in self._resources:
            self._resources[name] = create()
        resource: R = self._resources[name]
        return resource

    async def release(self, name: str) -> None:
        if resource := self._resources.pop(name, None):
            await resource.close()

    async def prompt_limit(self, role: Role) -> int:
        """How many tokens a prompt may have."""
        if role not in self._prompt_limits:
            window = self.settings.context_window or await self.agent.models.window(role)
            self._prompt_limits[role] = int(window * _PROMPT_SHARE)
        return self._prompt_limits[role]

    async def shrink_prompts(self, role: Role, refused: int) -> None:
        """The endpoint refused a prompt of this size, so its window is less than we took it for."""
        known = int(await self.agent.models.window(role) * _PROMPT_SHARE)  # it may have been told
        before = min(await self.prompt_limit(role), refused)
        self._prompt_limits[role] = known if known < before else before // 2
        if self._prompt_limits[role] < _SMALLEST_PROMPT:
            raise too_small(role)

    def is_under_way(self, key: str) -> bool:
        return key in self._under_way

    def start(self, key: str, work: Callable[[], Coroutine[Any, Any, Any]]) -> asyncio.Task[Any]:
        """Start a call unless it is under way. It outlives the node that started it."""
        if key not in self._under_way or self._under_way[key].done():
            self._under_way[key] = asyncio.create_task(work())
            self._under_way[key].add_done_callback(lambda task: self._ended(key, task))
        return self._under_way[key]

    async def once(self, key: str, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        return await asyncio.shield(self.start(key, work))

    def _ended(self, key: str, task: asyncio.Task[Any]) -> None:
        if self._under_way.get(key) is task:
            del self._under_way[key]
            self.writing.discard(key)
        if not task.cancelled():
            task.exception()  # an early start may have nobody waiting for it

    async def close(self) -> None:
        """Give writes under way a moment to be recorded, since each one cut off is in doubt."""
        self.closing = True
        calls = dict(self._under_way)
        writes = [task for key, task in calls.items() if key in self.writing]
        try:
            for key, task in calls.items():
                if key not in self.writing:
                    task.cancel()
            if writes:
                await asyncio.wait(writes, timeout=_GRACE_SECONDS)
        finally:
            for task in writes:
                task.cancel()
            await asyncio.gather(*calls.values(), return_exceptions=True)
            closing = [*(each.rows for each in self._journals.values()), *self._resources.values()]
            await asyncio.gather(*(each.close() for each in closing), return_exceptions=True)
