"""One connection and one thread for all the runs of a process that share a database."""

import asyncio
import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from planloom.errors import StorageError, ThreadBusyError

FORMAT = 1
"""The version of everything stored: the journal's tables and records, and the graph's state."""

T = TypeVar("T")
Row = tuple[str, str, str, int, str]
"""Thread, scope, key, claim and JSON. A row with a claim replaces only one with a lower claim."""

UPSERT = """
    INSERT INTO planloom_journal AS old (thread_id, scope, key, claim, value) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (thread_id, scope, key) DO UPDATE
    SET value = excluded.value,
        claim = CASE WHEN excluded.claim = 0 THEN old.claim ELSE excluded.claim END
    WHERE excluded.claim = 0 OR excluded.claim > old.claim
"""
SELECT = "SELECT key, value FROM planloom_journal WHERE thread_id = ? AND scope = ?"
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

    @abstractmethod
    def errors(self) -> contextlib.AbstractContextManager[None]:
        """Turns the driver's errors into StorageError."""

    @abstractmethod
    def load(self, thread: str, scope: str) -> list[tuple[str, str]]: ...

    @abstractmethod
    def write(self, rows: list[Row]) -> list[Row]:
        """Commit the rows together, and return those whose claim was refused."""

    @abstractmethod
    def delete(self, thread: str) -> None: ...

    @abstractmethod
    def lock(self, thread: str) -> bool:
        """Take the thread unless another run has it. The lock dies with the process."""

    @abstractmethod
    def is_locked(self, thread: str) -> bool:
        """Whether a run has the thread. Asking never makes another's `lock` fail."""

    @abstractmethod
    def unlock(self, thread: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Database:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.users = 0
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="planloom-journal")
        self._lock = threading.Lock()
        self._queue: list[tuple[list[Row], Future[list[Row]]]] = []

    async def call(self, work: Callable[..., T], *args: Any) -> T:
        """Once asked for, the work is done even if the caller is cancelled."""

        def run() -> T:
            with self.backend.errors():
                return work(*args)

        return await asyncio.shield(asyncio.wrap_future(self.thread.submit(run)))

    @contextlib.asynccontextmanager
    async def holding(self, thread: str) -> AsyncIterator[None]:
        held = False

        def take() -> None:
            nonlocal held
            held = self.backend.lock(thread)

        def release() -> None:
            if held:
                self.backend.unlock(thread)

        try:
            await self.call(take)
            if not held:
                raise busy(thread)
            yield
        finally:
            await self.call(release)

    def write(self, rows: list[Row]) -> Future[list[Row]]:
        """Rows that arrive while a commit is under way share the next one."""
        future: Future[list[Row]] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._queue.append((rows, future))
            if len(self._queue) == 1:
                self.thread.submit(self._commit)
        return future

    def _commit(self) -> None:
        with self._lock:
            batch, self._queue = self._queue, []
        try:
            with self.backend.errors():
                refused = self.backend.write([row for rows, _ in batch for row in rows])
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
            return
        for rows, future in batch:
            future.set_result([row for row in refused if any(row is own for own in rows)])


_open: dict[str, Database] = {}
_registry = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)


@contextlib.asynccontextmanager
async def connect(backend: Backend) -> AsyncIterator[Database]:
    """The connection closes with its last user, so nothing outlives the runs."""
    with _registry:
        database = _open.get(backend.location) or Database(backend)
        _open[backend.location] = database
        database.users += 1
    try:
        yield database
    except StorageError:
        _forget(database)  # its connection may be broken, so new runs get another
        raise
    finally:
        with _registry:
            database.users -= 1
            if last := not database.users:
                _forget(database)
        if last:
            try:
                await database.call(database.backend.close)
            finally:
                database.thread.shutdown(wait=False)


def _forget(database: Database) -> None:
    with _registry:
        if _open.get(database.backend.location) is database:
            del _open[database.backend.location]
