"""Opening checkpointers, and finding the database in which each keeps its journal."""

import asyncio
import functools
import os
import re
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from importlib import import_module
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from planloom.errors import UsageError
from planloom.storage import sqlite
from planloom.storage.database import Backend, damaged
from planloom.storage.memory import MemoryBackend

Saver = BaseCheckpointSaver[Any]
Location = str | os.PathLike[str]
_DEV_JOURNAL = Path(".langgraph_api", "planloom.db")
_NO_PATH = re.compile(r"://|(^|\s)(host|dbname|password)=")
_sqlite_journals: weakref.WeakKeyDictionary[object, str | dict[Any, Any]]
_sqlite_journals = weakref.WeakKeyDictionary()
"""A SQLite saver's file, or its records if it has none. By its lock, which its copies share."""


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


async def load_checkpoint(saver: Saver, config: RunnableConfig) -> CheckpointTuple | None:
    try:
        return await saver.aget_tuple(config)
    except ValueError as error:  # what the decoders raise
        thread = config["configurable"]["thread_id"]
        raise damaged(thread, f"a checkpoint cannot be read: {error}") from error


def is_url(location: Location) -> bool:
    return str(location).startswith(("postgresql://", "postgres://"))


def _postgres() -> Any:
    try:
        return import_module("planloom.storage.postgres")
    except ImportError:
        raise UsageError("PostgreSQL needs an extra: install planloom[postgres].") from None


def _path(location: Location) -> Path:
    text = str(location).removeprefix("sqlite:///")
    # As a file's name, a connection string would give its password away.
    if text in ("", ":memory:") or _NO_PATH.search(text):
        raise UsageError("A database must be given as a SQLite path or a postgresql:// URL.")
    return Path(os.path.expanduser(text)).absolute()


def open_saver(location: Location) -> Saver:
    if location == ":memory:":
        return InMemorySaver()
    raw = (
        _postgres().open_saver(location) if is_url(location) else sqlite.open_saver(_path(location))
    )
    # LangGraph may go on with a shallow copy of the saver, which has the same lock.
    weakref.finalize(raw.lock, raw.conn.close)
    return with_async(raw)


def backend_at(location: Location) -> Backend:
    if is_url(location):
        backend: Backend = _postgres().PostgresBackend(location)
        return backend
    return sqlite.SqliteBackend(_path(location))


def is_postgres(saver: object) -> bool:
    return any(base.__name__ == "BasePostgresSaver" for base in type(saver).__mro__)


def require_journal(saver: object) -> None:
    if not (
        isinstance(saver, InMemorySaver | SqliteSaver | AsyncSqliteSaver) or is_postgres(saver)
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
    if is_postgres(saver):
        backend: Backend = _postgres().PostgresBackend(await _postgres().conninfo_of(saver.conn))
        return backend
    if saver.lock not in _sqlite_journals:
        _sqlite_journals.setdefault(saver.lock, await _sqlite_file(saver) or {})
    found = _sqlite_journals[saver.lock]
    return sqlite.SqliteBackend(Path(found)) if isinstance(found, str) else MemoryBackend(found)


async def _sqlite_file(saver: SqliteSaver | AsyncSqliteSaver) -> str:
    """Empty for a database in memory. Both branches first create the saver's tables."""
    query = "PRAGMA database_list"

    def ask(saver: SqliteSaver) -> str:
        with saver.cursor() as cursor:
            return str(cursor.execute(query).fetchall()[0][2])

    with sqlite.errors("of the checkpointer"):
        if isinstance(saver, SqliteSaver):
            return await asyncio.to_thread(ask, saver)
        await saver.setup()
        return str(next(iter(await saver.conn.execute_fetchall(query)))[2])
