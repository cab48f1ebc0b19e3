"""A graph's stored threads: their checkpointer, their lock and their journal's database."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from planloom.compat import CHECKPOINTER, checkpointer_of, ensure_config
from planloom.errors import PlanloomError, ThreadBusyError, UsageError
from planloom.storage.database import Database, check_format, connect, damaged
from planloom.storage.encryption import encrypting, wrong_key
from planloom.storage.history import checked_history
from planloom.storage.rollback import JOURNAL_APART
from planloom.storage.savers import Location, Saver, backend_at, backend_of, with_async

_HANDOVER_SECONDS = 5
"""A server starts a thread's next run while the one that it has cancelled is still closing."""


async def _hold(
    held: contextlib.AsyncExitStack, database: Database, thread: str, patience: float
) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            return await held.enter_async_context(database.holding(thread))
        except ThreadBusyError:
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(0.05)


@dataclass(frozen=True)
class Threads:
    graph: Pregel[Any, Any, Any, Any]
    journal: Location | None
    """Where the journal is, if not with the checkpoints."""

    def saver(self, config: RunnableConfig) -> Saver | None:
        saver = checkpointer_of(self.graph, config)
        return with_async(saver) if saver else None

    def loop(self, config: RunnableConfig | None) -> asyncio.AbstractEventLoop | None:
        """An async saver has a loop of its own, so sync calls run there."""
        saver = checkpointer_of(self.graph, ensure_config(self.graph.config, config))
        try:
            loop = getattr(saver and with_async(saver), "loop", None)
        except UsageError:  # `open` raises it again, and a loop from before a fork would hang
            return None
        return loop if loop and loop.is_running() else None

    @contextlib.asynccontextmanager
    async def open(
        self, config: RunnableConfig, lock: bool, served: bool = False
    ) -> AsyncIterator[tuple[Database | None, str]]:
        """The journal's database, if there is a checkpointer, and the thread's id."""
        known = config["configurable"]
        saver, thread = self.saver(config), known.get("thread_id")
        if not saver:
            yield None, str(thread or "")
            return
        if thread is None:
            raise UsageError(
                'A checkpointer needs a thread: pass {"configurable": {"thread_id": …}}.'
            )
        if "\0" in (thread := str(thread)):  # it would fail the runs that share its round trip
            raise UsageError("A thread's id cannot hold a NUL character: choose another.")
        backend = backend_at(self.journal) if self.journal else await backend_of(saver)
        run_id = known.get("run_id") or config.get("metadata", {}).get("run_id")
        async with connect(backend, saver.serde, run_id and str(run_id)) as database:
            with backend.errors():
                async with contextlib.AsyncExitStack() as held:
                    if lock:
                        await _hold(held, database, thread, _HANDOVER_SECONDS * served)
                    yield database, thread

    async def before(self, saver: Saver, config: RunnableConfig, own: dict[str, Any]) -> Any:
        """The state that a run starts from. It updates `own`, the run's `configurable`."""
        known = config["configurable"]
        name = str(known["thread_id"])
        thread = {"thread_id": known["thread_id"], "checkpoint_ns": known.get("checkpoint_ns", "")}
        if self.journal:
            own[JOURNAL_APART] = True
        with _decoding(saver, name):
            saved = await saver.aget_tuple({"configurable": thread})
            if saved and (asked := known.get("checkpoint_id")):
                if asked == saved.checkpoint["id"]:
                    own.pop("checkpoint_id", None)  # naming the latest is a resume, and no fork
                else:
                    earlier = thread | {"checkpoint_id": asked}
                    saved = await saver.aget_tuple({"configurable": earlier})
            if not saved:
                return {}
            state = saved.checkpoint["channel_values"]
            check_format(state.get("turn", {}).get("format", 0), f"Thread {name}")
            own[CHECKPOINTER] = await checked_history(saver, saved)
        return state

    async def delete(self, thread_id: str) -> None:
        config = ensure_config(self.graph.config, {"configurable": {"thread_id": thread_id}})
        async with self.open(config, lock=True) as (database, thread):
            if database and (saver := self.saver(config)):
                await saver.adelete_thread(thread)
                await database.delete(thread)


@contextlib.contextmanager
def _decoding(saver: Saver, thread: str) -> Iterator[None]:
    try:
        yield
    except PlanloomError:
        raise
    except Exception as error:
        if hasattr(error, "sqlstate") or isinstance(error, sqlite3.Error | OSError):
            raise  # the database's own
        # A plain serializer does not know the type of an encrypted value.
        if encrypting(saver.serde) or isinstance(error, NotImplementedError):
            raise wrong_key(thread) from error
        if isinstance(error, ValueError):
            raise damaged(thread, f"a checkpoint cannot be read: {error}") from error
        raise
