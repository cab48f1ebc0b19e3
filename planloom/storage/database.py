"""One connection and one thread for all the runs of a process that share a database."""

import asyncio
import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from langgraph.checkpoint.serde.base import SerializerProtocol

from planloom.errors import StorageError, ThreadBusyError
from planloom.storage.batches import Batches
from planloom.storage.encryption import encrypting

FORMAT = 2
"""The version of everything stored: the journal's tables and records, and the graph's state."""

Row = tuple[str, str, str, int, str]
"""Thread, scope, key, claim and JSON. A row with a claim replaces only one with a lower claim."""

TABLES = """
    CREATE TABLE IF NOT EXISTS planloom_format (version INTEGER PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS planloom_journal (
        thread_id TEXT NOT NULL, scope TEXT NOT NULL, key TEXT NOT NULL,
        claim INTEGER NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (thread_id, scope, key)
    );
"""
UPSERT = """
    INSERT INTO planloom_journal AS old (thread_id, scope, key, claim, value) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (thread_id, scope, key) DO UPDATE
    SET value = excluded.value,
        claim = CASE WHEN excluded.claim = 0 THEN old.claim ELSE excluded.claim END
    WHERE excluded.claim = 0 OR excluded.claim > old.claim
"""
MARK_FORMAT = f"INSERT INTO planloom_format VALUES ({FORMAT}) ON CONFLICT DO NOTHING"
RUNS_THAT_WROTE = "runs that wrote"
"""A scope whose keys are the ids of the server's runs that have begun a side effect."""
DELETE = "DELETE FROM planloom_journal WHERE thread_id = ?"


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise StorageError(
            f"{where} has format {found}, and this Planloom reads up to {FORMAT}: upgrade Planloom."
        )


def busy(thread: str) -> ThreadBusyError:
    return ThreadBusyError(f"Thread {thread} is already running elsewhere: wait for it to stop.")


def damaged(thread: str, how: str) -> StorageError:
    return StorageError(
        f"Thread {thread} is damaged ({how}), so it is not known which calls were made: "
        "restore the database from a backup, or delete the thread."
    )


class Backend(ABC):
    """Blocking access to a journal. It connects on first use, and is used from one thread."""

    location: str
    """Tells databases apart. It may hold a password, so it is never shown."""

    @property
    def lost(self) -> bool:
        """Whether the connection is gone, and its locks with it. It is never made again."""
        return False

    @abstractmethod
    def errors(self) -> contextlib.AbstractContextManager[None]:
        """Turns the driver's errors into StorageError."""

    @abstractmethod
    def load(self, scopes: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
        """The keys and values of each thread and scope."""

    @abstractmethod
    def write(self, rows: list[Row]) -> list[Row]:
        """Commit the rows together, and return those whose claim was refused."""

    @abstractmethod
    def delete(self, thread: str) -> None: ...

    @abstractmethod
    def lock(self, thread: str) -> bool:
        """Take the thread unless another connection has it. The lock dies with the process."""

    def lock_all(self, threads: list[str]) -> list[bool]:
        return [self.lock(thread) for thread in threads]

    @abstractmethod
    def is_locked(self, thread: str) -> bool:
        """Whether a run has the thread. Asking never makes another's `lock` fail."""

    @abstractmethod
    def unlock(self, thread: str) -> None: ...

    def unlock_all(self, threads: list[str]) -> None:
        for thread in threads:
            self.unlock(thread)

    @abstractmethod
    def close(self) -> None: ...


Operation = Literal["write", "lock", "load", "delete", "unlock", "close"]
Holder = tuple[str, object]
"""A thread, and a token of the run that wants it."""


class Connection:
    """Does at once all the operations of one kind that are waiting."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.users = 0
        self.batches: Batches[tuple[Operation, Any], Any] = Batches(self._perform)
        self._holders: dict[str, object] = {}

    def _perform(self, batch: list[tuple[Operation, Any]]) -> list[Any]:
        backend = self.backend
        # In this order, so that a run's lock outlasts whatever it asked for before.
        operations: dict[Operation, Callable[[list[Any]], Sequence[Any]]] = {
            "write": self._write,
            "lock": self._lock,
            "load": backend.load,
            "delete": lambda threads: list(map(backend.delete, threads)),
            "unlock": self._unlock,
            "close": lambda _: [backend.close()],
        }
        replies: dict[int, Any] = {}
        for name, perform in operations.items():
            if asked := {at: given for at, (wanted, given) in enumerate(batch) if wanted == name}:
                try:
                    with backend.errors():
                        replies.update(zip(asked, perform(list(asked.values())), strict=True))
                except Exception as error:
                    replies.update(dict.fromkeys(asked, error))
        return [replies[at] for at in range(len(batch))]

    def _write(self, writes: list[list[Row]]) -> list[list[Row]]:
        refused = {id(row) for row in self.backend.write([row for rows in writes for row in rows])}
        return [[row for row in rows if id(row) in refused] for rows in writes]

    def _lock(self, wanted: list[Holder]) -> list[bool]:
        free = {thread: run for thread, run in reversed(wanted) if thread not in self._holders}
        for thread, taken in zip(free, self.backend.lock_all(list(free)), strict=True):
            if taken:
                self._holders[thread] = free[thread]
        return [self._holders.get(thread) is run for thread, run in wanted]

    def _unlock(self, done: list[Holder]) -> list[None]:
        if held := [thread for thread, run in done if self._holders.get(thread) is run]:
            for thread in held:
                del self._holders[thread]
            self.backend.unlock_all(held)
        return [None] * len(done)

    async def ask(self, operation: Operation, given: Any = None) -> Any:
        return await asyncio.wrap_future(self.batches.submit((operation, given)))


@dataclass(frozen=True)
class Database:
    """One run's use of the shared connection."""

    connection: Connection
    serde: SerializerProtocol | None = None
    """Encrypts the records."""
    run_id: str | None = None
    """The run's id on LangGraph's server."""

    async def load(self, thread: str, scope: str) -> dict[str, str]:
        return dict(await self.connection.ask("load", (thread, scope)))

    def write(self, rows: list[Row]) -> Future[list[Row]]:
        """Commit the rows together. The result is those whose claim was refused."""
        return self.connection.batches.submit(("write", rows))

    async def delete(self, thread: str) -> None:
        await self.connection.ask("delete", thread)

    @contextlib.asynccontextmanager
    async def holding(self, thread: str) -> AsyncIterator[None]:
        holder = (thread, object())
        try:
            if not await self.connection.ask("lock", holder):
                raise busy(thread)
            yield
        finally:
            await self.connection.ask("unlock", holder)


_open: dict[tuple[int, str], Connection] = {}
"""By process. A child leaves its parent's entries alone: freeing one would release its locks."""
_registry = threading.RLock()


def _renew_registry_lock() -> None:
    global _registry
    _registry = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_registry_lock)


@contextlib.asynccontextmanager
async def connect(
    backend: Backend, serde: SerializerProtocol | None = None, run_id: str | None = None
) -> AsyncIterator[Database]:
    """The connection closes with its last user, so nothing outlives the runs."""
    key = (os.getpid(), backend.location)
    with _registry:
        if key not in _open or _open[key].backend.lost:
            _open[key] = Connection(backend)
        connection = _open[key]
        connection.users += 1
    try:
        yield Database(connection, encrypting(serde), run_id)
    finally:
        with _registry:
            connection.users -= 1
            if (last := not connection.users) and _open.get(key) is connection:
                del _open[key]
        if last:
            try:
                await connection.ask("close")
            finally:
                connection.batches.threads.shutdown(wait=False)
