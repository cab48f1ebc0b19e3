"""The journal and the checkpointer in a SQLite file."""

import contextlib
import errno
import hashlib
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from langgraph.checkpoint.sqlite import SqliteSaver

from planloom.errors import StorageError
from planloom.storage.database import DELETE, FORMAT, SELECT, UPSERT, Backend, Row, check_format

_BUSY_SECONDS = 30
_ONE_STATEMENT = 100
_TABLES = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS planloom_format (version INTEGER PRIMARY KEY);
    INSERT OR IGNORE INTO planloom_format VALUES ({FORMAT});
    CREATE TABLE IF NOT EXISTS planloom_journal (
        thread_id TEXT NOT NULL, scope TEXT NOT NULL, key TEXT NOT NULL,
        claim INTEGER NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (thread_id, scope, key)
    );
    COMMIT;
"""
# A trigger, so that the journal goes with its thread whichever saver object deletes it.
_TRIGGER = """
    CREATE TRIGGER IF NOT EXISTS planloom_delete AFTER DELETE ON checkpoints
    WHEN NOT EXISTS (SELECT 1 FROM checkpoints WHERE thread_id = OLD.thread_id)
    BEGIN DELETE FROM planloom_journal WHERE thread_id = OLD.thread_id; END
"""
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


def _connect(path: Path) -> sqlite3.Connection:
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
    return connection


def _upsert(count: int) -> str:
    row = "(?, ?, ?, ?, ?)"
    return UPSERT.replace(row, ",".join([row] * count))


@contextlib.contextmanager
def alone(path: Path) -> Iterator[None]:
    """Let one process at a time do something brief to this database."""
    lock = FileLock(f"{path.resolve()}-lock")
    lock.acquire(_BUSY_SECONDS)
    try:
        yield
    finally:
        _release(lock)


def _release(lock: BaseFileLock) -> None:
    # Safe while it is held: filelock gives up a lock that it wins on a file already unlinked.
    with contextlib.suppress(OSError):  # Windows keeps a file that is open
        Path(lock.lock_file).unlink()
    lock.release()


def open_saver(path: Path) -> SqliteSaver:
    with errors(path):
        saver = SqliteSaver(_connect(path))
        saver.setup()
    return saver


class SqliteBackend(Backend):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)
        self._locks: dict[str, BaseFileLock] = {}

    def errors(self) -> contextlib.AbstractContextManager[None]:
        # A whole run is inside this, and an OSError of the run's is no fault of the database.
        return errors(self.path, sqlite3.Error)

    @cached_property
    def _db(self) -> sqlite3.Connection:
        db = _connect(self.path)
        db.isolation_level = None
        present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if "planloom_format" not in present:
            db.executescript(_TABLES)
        (version,) = db.execute("SELECT max(version) FROM planloom_format").fetchone()
        check_format(version, f"The database {self.path}")
        if "checkpoints" in present and "planloom_delete" not in present:
            db.execute(_TRIGGER)
        return db

    def load(self, thread: str, scope: str) -> list[tuple[str, str]]:
        return self._db.execute(SELECT, (thread, scope)).fetchall()

    def write(self, rows: list[Row]) -> list[Row]:
        if 0 < len(rows) <= _ONE_STATEMENT and not any(row[3] for row in rows):
            # Each statement waits its turn for the GIL behind a busy event loop, so use one.
            self._db.execute(_upsert(len(rows)), [value for row in rows for value in row])
            return []
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            return [row for row in rows if not db.execute(UPSERT, row).rowcount]

    def delete(self, thread: str) -> None:
        self._db.execute(DELETE, (thread,))

    def lock(self, thread: str) -> bool:
        self._db.execute("SELECT 1")  # a database that can't be used is reported as such, first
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
                _release(lock)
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
        _release(self._locks.pop(thread))

    def close(self) -> None:
        if "_db" in vars(self):
            self._db.close()
