"""Making any checkpointer serve async callers, on any event loop, many at a time."""

import asyncio
import contextlib
import functools
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from planloom.concurrency import Limit, background_loop
from planloom.errors import UsageError

Saver = BaseCheckpointSaver[Any]
Method = Callable[..., Coroutine[Any, Any, Any]]
_OF_A_RUN = ("get_tuple", "put", "put_writes", "get_delta_channel_history")
_OPENED_IN = "_planloom_opened_in"


def is_postgres(saver: object) -> bool:
    return any(base.__name__ == "BasePostgresSaver" for base in type(saver).__mro__)


@functools.cache
def _subclass(mixin: type[Any], base: type[Any], slots: tuple[str, ...]) -> type[Any]:
    return type(base.__name__, (mixin, base), {"__module__": base.__module__, "__slots__": slots})


def twin(saver: Saver, mixin: Any, slots: tuple[str, ...] = ()) -> Any:
    """The saver with the mixin's methods before its own. All attributes but `slots` are shared."""
    base: Any = type(saver)
    made = object.__new__(base if isinstance(saver, mixin) else _subclass(mixin, base, slots))
    made.__dict__ = saver.__dict__
    return made


def _threaded(name: str) -> Method:
    async def method(self: Saver, *args: Any, **kwargs: Any) -> Any:
        if name in _OF_A_RUN and (stand_in := _pipelined(self)):
            return await getattr(stand_in, f"a{name}")(*args, **kwargs)
        return await asyncio.to_thread(getattr(self, name), *args, **kwargs)

    return method


class _Threaded:
    """Async methods for a saver that has only sync ones."""

    aget_tuple, aput, aput_writes, aget_delta_channel_history = map(_threaded, _OF_A_RUN)
    adelete_thread = _threaded("delete_thread")

    async def alist(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for each in await asyncio.to_thread(lambda: list(self.list(*args, **kwargs))):
            yield each


def _pooled(name: str) -> Method:
    async def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        saver = _pipelined(self) or super(_AsyncPooled, self)
        return await getattr(saver, f"a{name}")(*args, **kwargs)

    return method


class _AsyncPooled:
    """An async saver on a pool, whose runs share their round trips."""

    aget_tuple, aput, aput_writes, aget_delta_channel_history = map(_pooled, _OF_A_RUN)


def _has_pool(saver: Any) -> bool:
    return is_postgres(saver) and hasattr(saver.conn, "getconn")


def _pipelined(saver: Any) -> Saver | None:
    if not _has_pool(saver):
        return None
    from planloom.storage.pipelining import pipelined  # needs the postgres extra

    return pipelined(saver)


def with_async(saver: Any) -> Saver:
    """The saver, or a twin of it. Raises UsageError if its connection cannot be used from here."""
    adapted: Saver = saver
    if isinstance(saver, SqliteSaver | AsyncSqliteSaver) or is_postgres(saver):
        _check_process(saver)
        if hasattr(saver, "loop"):
            adapted = _on_any_loop(saver)
    if type(saver).aget_tuple in (BaseCheckpointSaver.aget_tuple, SqliteSaver.aget_tuple):
        adapted = twin(saver, _Threaded)
    return adapted


def _check_process(saver: Any) -> None:
    # A pool that is still closed may be opened after the fork.
    if getattr(saver, "reconnects", False) or getattr(saver.conn, "closed", False):
        return
    connection, process = vars(saver).get(_OPENED_IN, (None, None))
    if connection is not saver.conn:
        vars(saver)[_OPENED_IN] = (saver.conn, os.getpid())
    elif process != os.getpid() and not _is_in_memory(connection):
        raise UsageError(
            f"This {type(saver).__name__} connected before the process was forked, and a "
            "connection does not survive that: pass checkpointer= a path or URL, or build the "
            "saver and the agent after the fork."
        )


def _is_in_memory(connection: Any) -> bool:
    with contextlib.suppress(sqlite3.Error):
        is_sqlite = isinstance(connection, sqlite3.Connection)
        return is_sqlite and not connection.execute("PRAGMA database_list").fetchall()[0][2]
    return False


def _on_any_loop(saver: Any) -> Saver:
    if _has_pool(saver):
        if saver.loop.is_closed() or (asyncio._get_running_loop() and not saver.loop.is_running()):
            raise UsageError(
                "An async pool works only while the event loop that opened it runs: "
                "pass checkpointer= a URL, which works on any loop."
            )
        pooled: Saver = twin(saver, _AsyncPooled)
        return pooled
    if isinstance(saver.lock, asyncio.Lock) and not saver.lock.locked():
        saver.lock = Limit(1)  # only the lock ties a single connection to one loop
    if saver.loop.is_closed():
        saver.loop = background_loop()  # where its sync methods do their work
    single: Saver = saver
    return single
