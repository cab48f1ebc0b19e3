"""Connections to a SQLite file, and the checkpointer in it."""

import contextlib
import errno
import functools
import os
import sqlite3
import threading
import weakref
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from langgraph.checkpoint.sqlite import SqliteSaver

from planloom.errors import StorageError

_BUSY_SECONDS = 30
# Older versions may corrupt a file if one connection commits while another checkpoints its WAL.
_WAL_RACE = sqlite3.sqlite_version_info < (3, 51, 3)
_REMEDIES = {
    "SQLITE_FULL": "free some disk space, then resume",
    "SQLITE_IOERR": "check the disk and its free space, then resume",
    "SQLITE_BUSY": "another program is holding it; resume when it has finished",
    "SQLITE_CORRUPT": "it is damaged, so restore it from a backup or use another file",
    "SQLITE_NOTADB": "it is damaged or no database, so restore it or use another file",
}


@contextlib.contextmanager
def errors(path: Path | str, also: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, also) as error:
        code = "_".join((getattr(error, "sqlite_errorname", None) or "").split("_")[:2])
        code = "SQLITE_FULL" if getattr(error, "errno", None) == errno.ENOSPC else code
        code = "SQLITE_CORRUPT" if "no such table" in str(error) else code
        remedy = _REMEDIES.get(code, "check that it and its folder can be written to")
        raise StorageError(f"Cannot use the database {path} ({error}): {remedy}.") from error


def connect(path: Path) -> sqlite3.Connection:
    with errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if (
            path.parent.name == ".planloom"
            and not (ignore := path.with_name(".gitignore")).exists()
        ):
            ignore.write_text("*\n")
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)  # it will hold whatever the tools read
        connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False)
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            # SQLite does not wait for its turn here, so two first uses at once would fail.
            with alone(path):
                connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA fullfsync=ON")  # on macOS a plain fsync leaves data in the drive
    return connection


@contextlib.contextmanager
def alone(path: Path, purpose: str = "lock") -> Iterator[None]:
    """Let one process at a time do something brief to this database."""
    lock = FileLock(f"{path.resolve()}-{purpose}")
    with errors(path):
        lock.acquire(_BUSY_SECONDS, poll_interval=0.002)
    try:
        yield
    finally:
        release(lock)


class WriteLock:
    """Lets one process at a time commit. Its file stays until `close`, since commits are many."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: BaseFileLock | None = None

    def __enter__(self) -> None:
        if _WAL_RACE:
            with errors(self._path):
                self._lock = self._lock or FileLock(f"{self._path.resolve()}-lock-write")
                self._lock.acquire(_BUSY_SECONDS, poll_interval=0.002)

    def __exit__(self, *_: object) -> None:
        if self._lock:
            self._lock.release()

    def close(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            with contextlib.suppress(OSError):  # if another holds it, that one removes it
                lock.acquire(blocking=False)
                release(lock)


def release(lock: BaseFileLock) -> None:
    # Safe while it is held: filelock gives up a lock that it wins on a file already unlinked.
    with contextlib.suppress(OSError):  # Windows keeps a file that is open
        Path(lock.lock_file).unlink()
    lock.release()


class Handle:
    """A connection that is closed before a fork, and opens again when it is next used.

    A child that inherits one believes that it has the file locked, even on a new connection.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self._open: list[sqlite3.Connection] = []
        self.writing = WriteLock(path)
        self.close = functools.partial(_close, self._open, self.writing)
        weakref.finalize(self, self.close)
        with _handles_lock:
            _handles.add(self)

    @property
    def connection(self) -> sqlite3.Connection:
        with self.lock:
            if not self._open:
                self._open.append(connect(self.path))
            return self._open[0]


def _close(connections: list[sqlite3.Connection], writing: WriteLock) -> None:
    while connections:
        connections.pop().close()
    writing.close()


_handles: weakref.WeakSet[Handle] = weakref.WeakSet()
_handles_lock = threading.RLock()
_forking = contextlib.ExitStack()


def _before_fork() -> None:
    _handles_lock.acquire()
    for handle in list(_handles):
        _forking.enter_context(handle.lock)
        handle.close()


def _after_fork() -> None:
    _forking.close()
    _handles_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


class FileSaver(SqliteSaver):
    """The checkpointer for a path. It opens its connection again after a fork."""

    reconnects = True

    def __init__(self, path: Path) -> None:
        self._handle = Handle(path)
        super().__init__(self.conn)

    @property
    def conn(self) -> sqlite3.Connection:
        return self._handle.connection

    @conn.setter
    def conn(self, _: Any) -> None:
        """The base class sets it."""

    @contextlib.contextmanager
    def cursor(self, transaction: bool = True) -> Generator[sqlite3.Cursor, None, None]:
        with (
            self._handle.lock,
            self._handle.writing if transaction else contextlib.nullcontext(),
            super().cursor(transaction) as cursor,
        ):
            yield cursor

    def delete_checkpoints(self, thread: str, ids: list[str]) -> None:
        with errors(self._handle.path), self.cursor() as cursor:
            for table in ("writes", "checkpoints"):
                query = f"DELETE FROM {table} WHERE thread_id = ? AND checkpoint_id = ?"
                cursor.executemany(query, [(thread, id) for id in ids])


def open_saver(path: Path) -> FileSaver:
    with errors(path):
        saver = FileSaver(path)
        saver.setup()
    return saver
