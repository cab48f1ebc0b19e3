"""The journal in a SQLite file."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from planloom.storage.database import (
    DELETE,
    FORMAT,
    MARK_FORMAT,
    TABLES,
    UPSERT,
    Backend,
    Row,
    check_format,
)
from planloom.storage.sqlite import Handle, alone, errors, release

_ONE_STATEMENT = 100
_SELECT = "SELECT key, value FROM planloom_journal WHERE thread_id = ? AND scope = ?"
# A trigger, so that the journal goes with its thread whichever saver object deletes it.
_TRIGGER = """
    CREATE TRIGGER IF NOT EXISTS planloom_delete AFTER DELETE ON checkpoints
    WHEN NOT EXISTS (SELECT 1 FROM checkpoints WHERE thread_id = OLD.thread_id)
    BEGIN DELETE FROM planloom_journal WHERE thread_id = OLD.thread_id; END
"""


def _upsert(count: int) -> str:
    row = "(?, ?, ?, ?, ?)"
    return UPSERT.replace(row, ",".join([row] * count))


class SqliteBackend(Backend):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)
        self._handle: Handle | None = None
        self._format: int | None = None
        self._locks: dict[str, BaseFileLock] = {}

    def errors(self) -> contextlib.AbstractContextManager[None]:
        # A whole run is inside this, and an OSError of the run's is no fault of the database.
        return errors(self.path, sqlite3.Error)

    @contextlib.contextmanager
    def _using(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        self._handle = self._handle or Handle(self.path)
        with self._handle.lock:
            db = self._handle.connection
            db.isolation_level = None
            if self._format is None:
                self._format = self._set_up(db)
            with self._handle.writing if write else contextlib.nullcontext():
                if write and self._format < FORMAT:  # so that an older release does not misread it
                    db.execute(MARK_FORMAT)
                    self._format = FORMAT
                yield db

    def _set_up(self, db: sqlite3.Connection) -> int:
        present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if "planloom_format" not in present:
            db.executescript(f"BEGIN IMMEDIATE; {TABLES} COMMIT;")
        version: int = db.execute("SELECT max(version) FROM planloom_format").fetchone()[0] or 0
        check_format(version, f"The database {self.path}")
        if "checkpoints" in present and "planloom_delete" not in present:
            db.execute(_TRIGGER)
        return version

    def load(self, scopes: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
        with self._using() as db:
            return [db.execute(_SELECT, each).fetchall() for each in scopes]

    def write(self, rows: list[Row]) -> list[Row]:
        with self._using(write=True) as db:
            if 0 < len(rows) <= _ONE_STATEMENT and not any(row[3] for row in rows):
                # Each statement waits its turn for the GIL behind a busy event loop, so use one.
                db.execute(_upsert(len(rows)), [value for row in rows for value in row])
                return []
            with db:
                db.execute("BEGIN IMMEDIATE")
                return [row for row in rows if not db.execute(UPSERT, row).rowcount]

    def delete(self, thread: str) -> None:
        with self._using(write=True) as db:
            db.execute(DELETE, (thread,))

    def lock(self, thread: str) -> bool:
        with self._using(write=True):  # a database that can't be used is reported as such, first
            pass
        with errors(self.path):
            if not (lock := self._take(thread)):
                with alone(self.path):  # its holder may have been `is_locked`, which has now ended
                    lock = self._take(thread)
        if lock:
            self._locks[thread] = lock
        return bool(lock)

    def is_locked(self, thread: str) -> bool:
        # A file lock can be tested only by taking it.
        with errors(self.path), alone(self.path):
            if lock := self._take(thread):
                release(lock)
        return not lock

    def _take(self, thread: str) -> BaseFileLock | None:
        name = hashlib.sha256(thread.encode()).hexdigest()[:20]
        lock = FileLock(f"{self.path.resolve()}-lock-{name}", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def unlock(self, thread: str) -> None:
        release(self._locks.pop(thread))

    def close(self) -> None:
        if self._handle:
            with self._handle.lock:
                self._handle.close()
