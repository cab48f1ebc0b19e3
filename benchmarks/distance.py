"""How runs overlap when PostgreSQL is far away.

    python -m benchmarks.distance --postgres postgresql://localhost/postgres

A proxy on loopback delays what passes through it. Each run makes one write, and uses no model.
"""

import argparse
import asyncio
import contextlib
import statistics
import time
import uuid
from urllib.parse import urlsplit

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from benchmarks.crashes import PROCESSES, scratch_database, spawn
from benchmarks.tables import show
from planloom import create_plan_agent

POOL = {"min_size": 4, "kwargs": {"autocommit": True, "row_factory": dict_row}}
PLAN = {"plan": {"steps": [{"tool": "pay", "args": {"order": "A1"}}]}}


def pay(order: str) -> str:
    """Pay an order."""
    return "paid"


def proxy(host, port, delay, ports):
    async def forward(reader, writer):
        later = asyncio.get_running_loop().call_later
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                later(delay / 2, writer.write, data)
        later(delay, writer.close)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(host, port)
        await asyncio.gather(forward(reader, far_writer), forward(far_reader, writer))

    async def serve():
        server = await asyncio.start_server(relay, "127.0.0.1", 0)
        ports.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(serve())


@contextlib.contextmanager
def distant(url, delay):
    """The same database, `delay` seconds away."""
    parts, ports = urlsplit(url), PROCESSES.Queue()
    process = spawn(proxy, parts.hostname, parts.port or 5432, delay, ports)
    try:
        user, at, _ = parts.netloc.rpartition("@")
        yield parts._replace(netloc=f"{user}{at}127.0.0.1:{ports.get(timeout=60)}").geturl()
    finally:
        process.kill()
        process.join()


@contextlib.asynccontextmanager
async def sync_pool(url):
    with ConnectionPool(url, **POOL) as pool:
        saver = PostgresSaver(pool)
        saver.setup()
        yield saver


@contextlib.asynccontextmanager
async def async_pool(url):
    async with AsyncConnectionPool(url, **POOL) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield saver


SAVERS = {
    "a URL": contextlib.nullcontext,
    "`PostgresSaver`, pool of 4": sync_pool,
    "`AsyncPostgresSaver`, pool of 4": async_pool,
}


async def run_at_once(graph, count):
    """The seconds that it took, on the clock and on the processor."""
    start, cpu = time.monotonic(), time.process_time()
    configs = [{"configurable": {"thread_id": uuid.uuid4().hex}} for _ in range(count)]
    states = await asyncio.gather(*(graph.ainvoke(PLAN, config) for config in configs))
    assert all(state["outcome"]["status"] == "done" for state in states)
    return time.monotonic() - start, time.process_time() - cpu


async def measure(name, url, runs):
    async with SAVERS[name](url) as saver:
        graph = create_plan_agent(tools=[pay], checkpointer=saver)
        await run_at_once(graph, 2)
        one = statistics.median([(await run_at_once(graph, 1))[0] for _ in range(3)])
        many, cpu = statistics.median_low([await run_at_once(graph, runs) for _ in range(3)])
    return [name, f"{one:.2f} s", f"{many:.2f} s", f"{many / one:.1f}", f"{cpu:.2f} s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", required=True, help="a server on which to create a database")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--milliseconds", type=float, default=20, help="of a round trip")
    given = parser.parse_args()
    with (
        scratch_database(given.postgres) as near,
        distant(near, given.milliseconds / 1000) as url,
    ):
        head = ["Checkpointer", "One run", f"{given.runs} at once", "Ratio", "Their CPU time"]
        show(head, (asyncio.run(measure(name, url, given.runs)) for name in SAVERS))


if __name__ == "__main__":
    main()
