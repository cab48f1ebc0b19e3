"""Opening checkpointers, and finding the database in which each keeps its journal."""

import asyncio
import functools
import os
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from importlib import import_module
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from planloom.errors import UsageError
from planloom.storage import sqlite
from planloom.storage.database import Backend
from planloom.storage.memory import MemoryBackend

Saver = BaseCheckpointSaver[Any]
Location = str | os.PathLike[str]
_DEV_JOURNAL = Path(".langgraph_api", "planloom.db")


def _threaded(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def method(self: Saver, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(getattr(self, name), *args, **kwargs)

    return method


async def _alist(self: Saver, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    for each in await asyncio.to_thread(lambda: list(self.list(*args, **kwargs))):
        yield each


@functools.cache
def _threaded_class(base: type[Any]) -> type[Any]:
    names = ("get_tuple", "put", "put_writes", "delete_thread", "get_delta_channel_history")
    methods = {f"a{name}": _threaded(name) for name in names}
    return type(base.__name__, (base,), {**methods, "alist": _alist})


def with_async(saver: Saver) -> Saver:
    """The saver itself, or a twin of a sync-only one that serves async callers too."""
    if type(saver).aget_tuple not in (BaseCheckpointSaver.aget_tuple, SqliteSaver.aget_tuple):
        return saver
    base: Any = type(saver)
    twin: Saver = object.__new__(_threaded_class(base))
    twin.__dict__ = saver.__dict__
    return twin


def is_url(location: Location) -> bool:
    return str(location).startswith(("postgresql://", "postgres://"))


def _postgres() -> Any:
    try:
        return import_module("planloom.storage.postgres")
    except ImportError:
        raise UsageError("PostgreSQL needs an extra: install planloom[postgres].") from None


def _path(location: Location) -> Path:
    if "://" in (text := str(location).removeprefix("sqlite:///")) or not text:
        raise UsageError("A database must be given as a SQLite path or a postgresql:// URL.")
    return Path(text).expanduser().absolute()


def open_saver(location: Location) -> Saver:
    if location == ":memory:":
        return InMemorySaver()
    raw = (
        _postgres().open_saver(location) if is_url(location) else sqlite.open_saver(_path(location))
    )
    saver = with_async(raw)
    weakref.finalize(saver, raw.conn.close)
    return saver


def backend_at(location: Location) -> Backend:
    if is_url(location):
        backend: Backend = _postgres().PostgresBackend(location)
        return backend
    return sqlite.SqliteBackend(_path(location))


def _is_postgres(saver: object) -> bool:
    return any(base.__name__ == "BasePostgresSaver" for base in type(saver).__mro__)


def require_journal(saver: object) -> None:
    if not (
        isinstance(saver, InMemorySaver | SqliteSaver | AsyncSqliteSaver) or _is_postgres(saver)
    ):
        raise UsageError(
            f"{type(saver).__name__} cannot hold the journal that keeps side effects from being "
            "repeated: use a SQLite or PostgreSQL checkpointer, or pass journal= a path or URL."
        )


async def backend_of(saver: Any) -> Backend:
    saver = getattr(saver, "_inner", saver)  # LangGraph's server wraps a custom checkpointer
    if type(saver).__module__.startswith("langgraph_runtime_inmem"):
        return await asyncio.to_thread(backend_at, _DEV_JOURNAL)
    if type(saver).__module__.startswith(("langgraph_runtime", "langgraph_grpc", "langgraph_api")):
        url = os.environ.get("DATABASE_URI") or os.environ.get("POSTGRES_URI")
        if url and is_url(url):
            return backend_at(url)
    require_journal(saver)
    if isinstance(saver, InMemorySaver):
        return MemoryBackend(saver.blobs)
    if _is_postgres(saver):
        backend: Backend = _postgres().PostgresBackend(_postgres().conninfo_of(saver.conn))
        return backend
    if "planloom_file" not in vars(saver):
        saver.planloom_file, saver.planloom_records = await _sqlite_file(saver), {}
    if not saver.planloom_file:
        return MemoryBackend(saver.planloom_records)
    return sqlite.SqliteBackend(Path(saver.planloom_file))


async def _sqlite_file(saver: SqliteSaver | AsyncSqliteSaver) -> str:
    """Empty for a database in memory. Both branches first create the saver's tables."""
    query = "PRAGMA database_list"
    if isinstance(saver, AsyncSqliteSaver):
        await saver.setup()
        return str(next(iter(await saver.conn.execute_fetchall(query)))[2])

    def ask() -> str:
        with saver.cursor() as cursor:
            return str(cursor.execute(query).fetchall()[0][2])

    return await asyncio.to_thread(ask)
