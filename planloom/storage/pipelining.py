"""Sharing round trips among the runs that use one PostgreSQL saver on a pool.

LangGraph's savers hold a connection for each round trip, and the sync one holds a lock too, so runs
queue up for a distant server. A stand-in runs LangGraph's own async methods, with a `_cursor` that
hands their statements to a shared pipeline.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from planloom.storage.batches import Batches

_LANES = 2  # a step saves its writes and its checkpoint at the same time
_ONE_ROW = re.compile(r"(?<=VALUES )(\(%s(?:, %s)*\))")
_MOST_ROWS = 500  # a statement takes at most 65,535 parameters


class Statement(NamedTuple):
    query: str
    rows: list[Any]
    """The parameters of each execution."""


Request = list[Statement]
"""Committed together. The reply is the rows of the last one."""
Reply = list[DictRow]


def _in_order(batch: list[Request]) -> Iterator[tuple[int | None, str, Any]]:
    """The statements to send, each with the request that it answers.

    Inserts that skip what exists can go in any order, so those into one table become one statement.
    """
    inserts: dict[str, list[Any]] = defaultdict(list)
    for at, request in enumerate(batch):
        for query, rows in request:
            if query.rstrip().endswith("DO NOTHING") and _ONE_ROW.search(query):
                inserts[query] += rows
            else:
                yield from ((at, query, row) for row in rows)
    for query, rows in inserts.items():
        head, one_row, tail = _ONE_ROW.split(query, maxsplit=1)
        for start in range(0, len(rows), _MOST_ROWS):
            some = rows[start : start + _MOST_ROWS]
            values = [value for row in some for value in row]
            yield None, head + ",".join([one_row] * len(some)) + tail, values


def _send(pool: Any, batch: list[Request]) -> list[Reply]:
    with pool.connection() as db:
        cursors = {}
        with db.pipeline():  # one round trip, and one transaction
            for at, query, parameters in _in_order(batch):
                cursors[at] = db.cursor(binary=True, row_factory=dict_row)
                cursors[at].execute(query, parameters, prepare=False)
        rows = {at: each.fetchall() for at, each in cursors.items() if each.rownumber is not None}
    return [rows.get(at, []) for at in range(len(batch))]


async def _asend(pool: Any, batch: list[Request]) -> list[Reply]:
    async with pool.connection() as db:
        cursors = {}
        async with db.pipeline():
            for at, query, parameters in _in_order(batch):
                cursors[at] = db.cursor(binary=True, row_factory=dict_row)
                await cursors[at].execute(query, parameters, prepare=False)
        rows = {at: await c.fetchall() for at, c in cursors.items() if c.rownumber is not None}
    return [rows.get(at, []) for at in range(len(batch))]


def _isolating(
    send: Callable[[list[Request]], list[Reply]], batch: list[Request]
) -> list[Reply | Exception]:
    """One run's bad data rolls the batch back, and must fail no other run."""
    try:
        return list(send(batch))
    except Exception as error:
        if len(batch) == 1 or isinstance(error, psycopg.OperationalError):
            return [error] * len(batch)
    return [reply for request in batch for reply in _isolating(send, [request])]


def _send_on(loop: asyncio.AbstractEventLoop, pool: Any, batch: list[Request]) -> list[Reply]:
    sent = asyncio.run_coroutine_threadsafe(_asend(pool, batch), loop)
    while not concurrent.futures.wait([sent], timeout=1).done:
        if not loop.is_running():  # or this thread would keep the process from ending
            sent.cancel()
            break
    return sent.result()


class _Cursor:
    """Statements wait until their rows are wanted, or the cursor's block ends."""

    def __init__(self, batches: Batches[Request, Reply]) -> None:
        self._batches = batches
        self._unsent: Request = []

    async def execute(self, query: str, parameters: Any = None, **_: Any) -> None:
        await self.executemany(query, [parameters])

    async def executemany(self, query: str, rows: Iterable[Any]) -> None:
        self._unsent.append(Statement(query, list(rows)))

    async def fetchall(self) -> Reply:
        request, self._unsent = self._unsent, []
        return await asyncio.wrap_future(self._batches.submit(request)) if request else []

    async def fetchone(self) -> DictRow | None:
        return next(iter(await self.fetchall()), None)


class _Pipelined(AsyncPostgresSaver):
    def __init__(self, saver: Any, batches: Batches[Request, Reply]) -> None:
        self.serde, self._batches = saver.serde, batches

    @contextlib.asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncGenerator[Any, None]:
        cursor = _Cursor(self._batches)
        yield cursor
        await cursor.fetchall()


def pipelined(saver: Any) -> AsyncPostgresSaver | None:
    """A stand-in for a run's reads and writes, unless it would bypass the user's own code."""
    pool = saver.conn
    stock = AsyncPostgresSaver if isinstance(pool, AsyncConnectionPool) else PostgresSaver
    if type(pool) not in (ConnectionPool, AsyncConnectionPool) or stock not in type(saver).__mro__:
        return None
    classes = type(saver).__mro__
    added = [
        each
        for each in classes[: classes.index(stock)]
        if not each.__module__.startswith("planloom.")
    ]
    names = {name for each in (saver, *added) for name in vars(each) if not name.startswith("__")}
    if any(hasattr(stock, name) for name in names - {"serde"}):
        return None
    kept = vars(saver).setdefault("_planloom_batches", {})
    if (key := (os.getpid(), pool)) not in kept:
        send = (
            partial(_send, pool) if stock is PostgresSaver else partial(_send_on, saver.loop, pool)
        )
        kept.setdefault(key, Batches(partial(_isolating, send), min(_LANES, pool.max_size)))
    return _Pipelined(saver, kept[key])
