"""Connections to PostgreSQL, and the checkpointer in it. Needs the `postgres` extra."""

import contextlib
import inspect
import os
import re
import selectors
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, cast

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from planloom.errors import StorageError

_SETUP_LOCK = int.from_bytes(b"planloom")
_BAD_URL = "The PostgreSQL URL is not valid: check its form, and percent-encode its password."
_CUT_PASSWORD = re.compile(r"\w+://[^/@]*[/@][^?]*@")
# Either end gives up on a machine that has vanished within about a minute, and not in hours.
_PATIENCE: dict[str, Any] = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 5}
RECONNECT_SECONDS = 5
"""A pool's pauses double until then, and would keep it away for minutes after an outage."""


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


def connect(conninfo: str) -> psycopg.Connection[Any]:
    if _CUT_PASSWORD.match(conninfo):  # libpq would take its rest for a host, and quote that
        raise StorageError(_BAD_URL)
    return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None, **_PATIENCE)


@contextlib.contextmanager
def setting_up(conninfo: str) -> Iterator[None]:
    """Let one process at a time create tables."""
    with errors(), connect(conninfo) as db:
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
