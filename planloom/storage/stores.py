"""A LangGraph store in the same database as the checkpoints."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from langgraph.store.base import BaseStore, Op, Result
from langgraph.store.sqlite import SqliteStore

from planloom.storage import sqlite
from planloom.storage.savers import is_url


class _SqliteStore(SqliteStore):
    path: Path

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with contextlib.closing(sqlite.WriteLock(self.path)) as lock, lock:
            return super().batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, ops)


@contextlib.contextmanager
def open_store(location: str) -> Iterator[BaseStore]:
    """Open the saver first: that creates the file, with its permissions."""
    if is_url(location):
        from langgraph.store.postgres import PostgresStore

        from planloom.storage.postgres import setting_up

        pool = {"min_size": 1, "max_size": 2}
        with PostgresStore.from_conn_string(location, pool_config=pool) as store:  # type: ignore[arg-type]
            with setting_up(location):
                store.setup()
            yield store
        return
    connection = sqlite.connect(Path(location))
    connection.isolation_level = None
    with contextlib.closing(connection):
        local = _SqliteStore(connection)
        local.path = Path(location)
        # Its migrations fail when two processes run them at once.
        with sqlite.errors(location), sqlite.alone(Path(location)):
            local.setup()
        yield local
