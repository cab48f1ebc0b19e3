"""Opening checkpointers, and finding the database in which each keeps its journal."""

import asyncio
import os
import re
import weakref
from importlib import import_module
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from planloom import compat
from planloom.errors import UsageError
from planloom.storage import sqlite
from planloom.storage.adapters import Saver, is_postgres, with_async
from planloom.storage.database import Backend
from planloom.storage.memory import MemoryBackend
from planloom.storage.sqlite_journal import SqliteBackend

__all__ = [
    "Location",
    "Saver",
    "backend_at",
    "backend_of",
    "is_postgres",
    "is_url",
    "open_saver",
    "require_journal",
    "with_async",
]

Location = str | os.PathLike[str]
_DEV_JOURNAL = Path(".langgraph_api", "planloom.db")
_NO_PATH = re.compile(r"://|(^|\s)(host|dbname|password)=")
_sqlite_journals: weakref.WeakKeyDictionary[object, str | dict[Any, Any]]
_sqlite_journals = weakref.WeakKeyDictionary()
"""A SQLite saver's file, or its records if it has none. By its lock, which its copies share."""


def is_url(location: Location) -> bool:
    return str(location).startswith(("postgresql://", "postgres://"))


def _postgres(module: str = "postgres") -> Any:
    try:
        return import_module(f"planloom.storage.{module}")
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
    return with_async(raw)


def backend_at(location: Location) -> Backend:
    if is_url(location):
        backend: Backend = _postgres("postgres_journal").PostgresBackend(location)
        return backend
    return SqliteBackend(_path(location))


def require_journal(saver: object) -> None:
    if not (
        isinstance(saver, InMemorySaver | SqliteSaver | AsyncSqliteSaver) or is_postgres(saver)
    ):
        raise UsageError(
            f"{type(saver).__name__} cannot hold the journal that keeps side effects from being "
            "repeated: use a SQLite or PostgreSQL checkpointer, or pass journal= a path or URL."
        )


async def backend_of(saver: Any) -> Backend:
    saver = compat.unwrapped_saver(saver)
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
        conninfo = await _postgres().conninfo_of(saver.conn)
        backend: Backend = _postgres("postgres_journal").PostgresBackend(conninfo)
        return backend
    if saver.lock not in _sqlite_journals:
        _sqlite_journals.setdefault(saver.lock, await _sqlite_file(saver) or {})
    found = _sqlite_journals[saver.lock]
    return SqliteBackend(Path(found)) if isinstance(found, str) else MemoryBackend(found)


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
