"""The journal and the checkpointer in PostgreSQL. Needs the `postgres` extra."""

import contextlib
import inspect
import os
import re
import selectors
import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from planloom.errors import StorageError
from planloom.storage.database import (
    DELETE,
    FORMAT,
    MARK_FORMAT,
    UPSERT,
    Backend,
    Row,
    check_format,
)

_TABLES = """
    CREATE TABLE IF NOT EXISTS planloom_format (version INTEGER PRIMARY KEY);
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
_FOUND = """
    SELECT (SELECT coalesce(max(version), 0) FROM planloom_format),
           'planloom_journal'::regclass,
           to_regclass('checkpoint_blobs') IS NOT NULL AND NOT EXISTS (
               SELECT 1 FROM pg_trigger
               WHERE tgname = 'planloom_delete' AND tgrelid = to_regclass('checkpoints'))
"""
_LOAD = """
    SELECT at, key, value
    FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS asked (thread_id, scope, at)
    JOIN planloom_journal USING (thread_id, scope)
"""
_WRITE = UPSERT.replace(
    "VALUES (?, ?, ?, ?, ?)",
    "SELECT * FROM unnest(%s::text[], %s::text[], %s::text[], %s::int[], %s::text[])",
)
# Seeded by the table, so that threads of one name in two schemas do not meet.
_LOCK_ID = "hashtextextended(thread, 'planloom_journal'::regclass::oid::bigint)"
_THREADS = "unnest(%s::text[]) AS thread"
_LOCKED = f"""
    SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid, {_THREADS}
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
    return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None, **_PATIENCE)


@contextlib.contextmanager
def setting_up(conninfo: str) -> Iterator[None]:
    """Let one process at a time create tables."""
    with errors(), _connect(conninfo) as db:
        # Polling, as a blocked statement would deadlock with CREATE INDEX CONCURRENTLY.
        while not db.execute("SELECT pg_try_advisory_lock(%s)", (_SETUP_LOCK,)).fetchall()[0][0]:
            time.sleep(0.05)
        yield


def _check(db: psycopg.Connection[Any]) -> None:
    """An idle connection has something to read only if it was cut, so most need no round trip."""
    with selectors.DefaultSelector() as selector:
        selector.register(db, selectors.EVENT_READ)
        suspect = selector.select(0)
    if suspect:
        ConnectionPool.check_connection(db)


def open_pool(url: str) -> ConnectionPool[Any]:
    return ConnectionPool(
        url,
        min_size=1,
        max_size=4,
        open=True,
        timeout=10,
        reconnect_timeout=RECONNECT_SECONDS,
        check=_check,
        kwargs={"autocommit": True, "row_factory": dict_row, **_PATIENCE},
    )


class _Pools:
    """A pool for each process, since a pool's sockets and threads do not survive a fork."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._pools: dict[int, ConnectionPool[Any]] = {}
        weakref.finalize(self, self._close, self._pools)

    def current(self) -> ConnectionPool[Any]:
        if os.getpid() not in self._pools:
            pool = open_pool(self._url)
            if self._pools.setdefault(os.getpid(), pool) is not pool:
                pool.close()
        return self._pools[os.getpid()]

    @staticmethod
    def _close(pools: dict[int, ConnectionPool[Any]]) -> None:
        if own := pools.get(os.getpid()):  # closing a parent's would hang up its sessions
            own.close()


class UrlSaver(PostgresSaver):
    """The checkpointer for a URL. It opens its connections again in a forked process."""

    reconnects = True

    def __init__(self, url: str) -> None:
        self._pools = _Pools(url)
        super().__init__(self.conn)
        self.lock = cast(threading.Lock, contextlib.nullcontext())  # a pool needs none

    @property
    def conn(self) -> Any:
        return self._pools.current()

    @conn.setter
    def conn(self, _: Any) -> None:
        """The base class sets it."""

    def delete_checkpoints(self, thread: str, ids: list[str]) -> None:
        with errors(), self.conn.connection() as db, db.transaction():
            for table in ("checkpoint_writes", "checkpoints"):
                where = "thread_id = %s AND checkpoint_id = ANY(%s)"
                db.execute(f"DELETE FROM {table} WHERE {where}", (thread, ids))


def open_saver(url: str) -> UrlSaver:
    with setting_up(url):
        saver = UrlSaver(url)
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
        self._format = 0

    @property
    def lost(self) -> bool:
        return "_db" in vars(self) and self._db.closed

    def errors(self) -> contextlib.AbstractContextManager[None]:
        return errors()

    @cached_property
    def _db(self) -> psycopg.Connection[Any]:
        def look() -> Any:
            return db.execute(f"{_FOUND}; {_SERVER_PATIENCE}").fetchall()[0]

        with contextlib.ExitStack() as on_error:
            db = on_error.enter_context(_connect(self.location))
            try:
                self._format, _, no_trigger = look()
            except psycopg.errors.UndefinedTable:
                with setting_up(self.location):
                    db.execute(_TABLES)
                self._format, _, no_trigger = look()
            check_format(self._format, "The PostgreSQL database")
            if no_trigger:
                with setting_up(self.location):
                    db.execute(_TRIGGER)
            on_error.pop_all()
        return db

    def mark_format(self) -> None:
        """Before a write, so that an older release does not misread the database."""
        db = self._db
        if self._format < FORMAT:
            db.execute(MARK_FORMAT)
            self._format = FORMAT

    def load(self, scopes: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
        found: list[list[tuple[str, str]]] = [[] for _ in scopes]
        for at, key, value in self._db.execute(_LOAD, _columns(scopes)).fetchall():
            found[at - 1].append((key, value))
        return found

    def write(self, rows: list[Row]) -> list[Row]:
        self.mark_format()
        # One statement cannot change a row twice, so a second row for a key waits for the next.
        rounds: dict[int, list[Row]] = defaultdict(list)
        seen: Counter[tuple[str, ...]] = Counter()
        for row in rows:
            rounds[seen[row[:3]]].append(row)
            seen[row[:3]] += 1
        query = f"{_WRITE} RETURNING thread_id, scope, key"
        with self._db.pipeline():  # one round trip, and one transaction
            replies = [self._db.execute(query, _columns(each)) for each in rounds.values()]
        taken = zip(rounds.values(), (set(each.fetchall()) for each in replies), strict=True)
        return [row for sent, keys in taken for row in sent if row[:3] not in keys]

    def delete(self, thread: str) -> None:
        self._db.execute(DELETE.replace("?", "%s"), (thread,))

    def lock(self, threads: list[str]) -> list[bool]:
        self.mark_format()
        query = f"SELECT thread, pg_try_advisory_lock({_LOCK_ID}) FROM {_THREADS}"
        taken = dict(self._db.execute(query, (threads,)).fetchall())
        return [taken[thread] for thread in threads]

    def is_locked(self, thread: str) -> bool:
        return bool(self._db.execute(_LOCKED, ([thread],)).fetchall())

    def unlock(self, threads: list[str]) -> None:
        with contextlib.suppress(psycopg.OperationalError):  # the locks went with the connection
            self._db.execute(f"SELECT pg_advisory_unlock({_LOCK_ID}) FROM {_THREADS}", (threads,))

    def close(self) -> None:
        if "_db" in vars(self):
            self._db.close()


def _columns(rows: Sequence[tuple[Any, ...]]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]
