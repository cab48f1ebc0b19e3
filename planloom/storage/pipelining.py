"""Sharing round trips among the runs that use one PostgreSQL saver on a pool.

LangGraph's savers hold a connection for each round trip, and the sync one holds a lock too, so runs
queue up for a distant server. These mixins replace the savers' `_cursor` with one that hands its
statements to a shared pipeline. The SQL stays LangGraph's own.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, NamedTuple

import psycopg
from psycopg.rows import DictRow, dict_row

from planloom.errors import UsageError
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


class _Statements:
    """What both cursors share. `deferred` statements wait for the end of the cursor's block."""

    def __init__(self, batches: Batches[Request, Reply], deferred: bool) -> None:
        self.batches, self.deferred = batches, deferred
        self.unsent: Request = []
        self.rows: Reply = []

    def take(self) -> Request:
        taken, self.unsent = self.unsent, []
        return taken


class _Cursor(_Statements):
    def execute(self, query: str, parameters: Any = None, **_: Any) -> None:
        self.executemany(query, [parameters])

    def executemany(self, query: str, rows: Iterable[Any]) -> None:
        self.unsent.append(Statement(query, list(rows)))
        if not self.deferred:
            self.send()

    def send(self) -> None:
        if self.unsent:
            self.rows = self.batches.submit(self.take()).result()

    def fetchall(self) -> Reply:
        self.send()
        return self.rows

    def fetchone(self) -> DictRow | None:
        return next(iter(self.fetchall()), None)


class _AsyncCursor(_Statements):
    async def execute(self, query: str, parameters: Any = None, **_: Any) -> None:
        await self.executemany(query, [parameters])

    async def executemany(self, query: str, rows: Iterable[Any]) -> None:
        self.unsent.append(Statement(query, list(rows)))
        if not self.deferred:
            await self.send()

    async def send(self) -> None:
        if self.unsent:
            self.rows = await asyncio.wrap_future(self.batches.submit(self.take()))

    async def fetchall(self) -> Reply:
        await self.send()
        return self.rows

    async def fetchone(self) -> DictRow | None:
        return next(iter(await self.fetchall()), None)


def _batches(saver: Any, send: Callable[[list[Request]], list[Reply]]) -> Batches[Request, Reply]:
    """Kept on the saver, for this process and pool."""
    kept: dict[Any, Batches[Request, Reply]] = vars(saver).setdefault("_planloom_batches", {})
    if (key := (os.getpid(), saver.conn)) not in kept:
        lanes = min(_LANES, saver.conn.max_size)
        kept.setdefault(key, Batches(functools.partial(_isolating, send), lanes))
    return kept[key]


class Pipelined:
    conn: Any

    @contextlib.contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[_Cursor]:
        cursor = _Cursor(_batches(self, functools.partial(_send, self.conn)), pipeline)
        yield cursor
        cursor.send()


class AsyncPipelined:
    conn: Any
    loop: asyncio.AbstractEventLoop

    @contextlib.asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncIterator[_AsyncCursor]:
        pool, home, here = self.conn, self.loop, asyncio.get_running_loop()

        def send(batch: list[Request]) -> list[Reply]:
            sent = asyncio.run_coroutine_threadsafe(_asend(pool, batch), home)
            while not concurrent.futures.wait([sent], timeout=1).done and not sent.done():
                if not home.is_running():  # or this thread would keep the process from ending
                    sent.cancel()
            return sent.result()

        if home is not here and not home.is_running():
            raise UsageError(
                "An async pool works only while its own event loop runs: pass checkpointer= a "
                "URL, which works on any loop."
            )
        cursor = _AsyncCursor(_batches(self, send), pipeline)
        yield cursor
        await cursor.send()
