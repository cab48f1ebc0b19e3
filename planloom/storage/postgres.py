"""The journal and the checkpointer in PostgreSQL. Needs the `postgres` extra."""

import contextlib
import inspect
import re
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from planloom.errors import StorageError
from planloom.storage.database import DELETE, FORMAT, SELECT, UPSERT, Backend, Row, check_format

_TABLES = f"""
    CREATE TABLE IF NOT EXISTS planloom_format (version INTEGER PRIMARY KEY);
    INSERT INTO planloom_format VALUES ({FORMAT}) ON CONFLICT DO NOTHING;
    CREATE TABLE IF NOT EXISTS planloom_journal (
        thread_id TEXT NOT NULL, scope TEXT NOT NULL, key TEXT NOT NULL,
        claim INTEGER NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (thread_id, scope, key)
    );
"""
# A trigger, so that the journal goes with its thread whichever saver object deletes it.
_TRIGGER = """
    CREATE OR REPLACE FUNCTION planloom_delete() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF to_regclass('planloom_journal') IS NOT NULL THEN
            DELETE FROM planloom_journal j WHERE j.thread_id IN (SELECT thread_id::text FROM gone)
            AND NOT EXISTS (SELECT 1 FROM checkpoints c WHERE c.thread_id::text = j.thread_id);
        END IF;
        RETURN NULL;
    END $$;
    CREATE OR REPLACE TRIGGER planloom_delete AFTER DELETE ON checkpoints
    REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION planloom_delete();
"""
_MISSING = """
    SELECT to_regclass('planloom_journal') IS NULL,
           to_regclass('checkpoint_blobs') IS NOT NULL AND NOT EXISTS (
               SELECT 1 FROM pg_trigger
               WHERE tgname = 'planloom_delete' AND tgrelid = to_regclass('checkpoints'))
"""
_WRITE = UPSERT.replace(
    "VALUES (?, ?, ?, ?, ?)",
    "SELECT * FROM unnest(%s::text[], %s::text[], %s::text[], %s::int[], %s::text[])",
)
# Seeded by the table, so that threads of one name in two schemas do not meet.
_LOCK_ID = "hashtextextended(%s, 'planloom_journal'::regclass::oid::bigint)"
_LOCKED = f"""
    SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid
    WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 1 AND granted
    AND (classid::bigint << 32) | objid::bigint = {_LOCK_ID}
"""
_SETUP_LOCK = int.from_bytes(b"planloom")
_BAD_URL = "The PostgreSQL URL is not valid: check its form, and percent-encode its password."
_CUT_PASSWORD = re.compile(r"\w+://[^/@]*[/@][^?]*@")
# Either end gives up on a machine that has vanished within about a minute, and not in hours.
_PATIENCE: dict[str, Any] = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 5}
RECONNECT_SECONDS = 5
"""A pool's pauses double until then, and would keep it away for minutes after an outage."""
_SERVER_PATIENCE = "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5"


@contextlib.contextmanager
def errors() -> Iterator[None]:
    try:
        yield
    except psycopg.ProgrammingError as error:
        if error.sqlstate is None:  # its message would quote the URL, password and all
            raise StorageError(_BAD_URL) from None
        raise _storage_error(error) from error
    except psycopg.Error as error:
        raise _storage_error(error) from error


def _storage_error(error: Exception) -> StorageError:
    cause = str(error).partition("\n")[0]
    return StorageError(f"Cannot use PostgreSQL ({cause}): check the server and URL, then resume.")


def _connect(conninfo: str) -> psycopg.Connection[Any]:
    if _CUT_PASSWORD.match(conninfo):  # libpq would take its rest for a host, and quote that
        raise StorageError(_BAD_URL)
    return psycopg.connect(conninfo, autocommit=True, **_PATIENCE)


def _try_lock(db: psycopg.Connection[Any], id: str, value: str | int) -> bool:
    return bool(db.execute(f"SELECT pg_try_advisory_lock({id})", (value,)).fetchall()[0][0])


@contextlib.contextmanager
def setting_up(conninfo: str) -> Iterator[None]:
    """Let one process at a time create tables."""
    with errors(), _connect(conninfo) as db:
        # Polling, as a blocked statement would deadlock with CREATE INDEX CONCURRENTLY.
        while not _try_lock(db, "%s", _SETUP_LOCK):
            time.sleep(0.05)
        yield


def open_pool(url: str) -> ConnectionPool[Any]:
    return ConnectionPool(
        url,
        min_size=1,
        max_size=4,
        open=True,
        timeout=10,
        reconnect_timeout=RECONNECT_SECONDS,
        check=ConnectionPool.check_connection,
        kwargs={"autocommit": True, "row_factory": dict_row, **_PATIENCE},
    )


def open_saver(url: str) -> PostgresSaver:
    with setting_up(url):
        saver = PostgresSaver(open_pool(url))
        saver.setup()
    return saver


async def conninfo_of(connection: Any) -> str:
    """How to reach the database that a saver's connection or pool is on."""
    with errors():
        if hasattr(connection, "info"):
            return make_conninfo(connection.info.dsn, password=connection.info.password or None)
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        options = await _current(connection.kwargs) or {}
        extra = {key: options[key] for key in options.keys() & known - _PATIENCE.keys()}
        return make_conninfo(await _current(connection.conninfo), **dict(sorted(extra.items())))


async def _current(setting: Any) -> Any:
    """A pool may be given functions, for credentials that expire."""
    value = setting() if callable(setting) else setting
    return await value if inspect.isawaitable(value) else value


class PostgresBackend(Backend):
    """Locks and writes share a connection, so a run that has lost its lock cannot write."""

    def __init__(self, conninfo: str) -> None:
        self.location = conninfo
        self._held: set[str] = set()

    def errors(self) -> contextlib.AbstractContextManager[None]:
        return errors()

    @cached_property
    def _db(self) -> psycopg.Connection[Any]:
        db = _connect(self.location)
        db.execute(_SERVER_PATIENCE)
        no_tables, no_trigger = db.execute(_MISSING).fetchall()[0]
        if no_tables or no_trigger:
            with setting_up(self.location):
                db.execute(_TABLES + (_TRIGGER if no_trigger else ""))
        (version,) = db.execute("SELECT max(version) FROM planloom_format").fetchall()[0]
        check_format(version, "The PostgreSQL database")
        return db

    def load(self, thread: str, scope: str) -> list[tuple[str, str]]:
        return self._db.execute(SELECT.replace("?", "%s"), (thread, scope)).fetchall()

    def write(self, rows: list[Row]) -> list[Row]:
        # One statement cannot change a row twice: keep its last value and its highest claim.
        last: dict[tuple[str, ...], Row] = {}
        for row in rows:
            last[row[:3]] = (*row[:3], max(row[3], last.get(row[:3], row)[3]), row[4])
        columns = [list(column) for column in zip(*last.values(), strict=True)]
        taken = set(self._db.execute(f"{_WRITE} RETURNING thread_id, scope, key", columns))
        return [row for row in rows if row[:3] not in taken]

    def delete(self, thread: str) -> None:
        self._db.execute(DELETE.replace("?", "%s"), (thread,))

    def lock(self, thread: str) -> bool:
        if thread in self._held or not _try_lock(self._db, _LOCK_ID, thread):
            return False
        self._held.add(thread)
        return True

    def is_locked(self, thread: str) -> bool:
        return bool(self._db.execute(_LOCKED, (thread,)).fetchall())

    def unlock(self, thread: str) -> None:
        self._held.remove(thread)
        with contextlib.suppress(psycopg.OperationalError):  # the lock went with the connection
            self._db.execute(f"SELECT pg_advisory_unlock({_LOCK_ID})", (thread,))

    def close(self) -> None:
        if "_db" in vars(self):
            self._db.close()
