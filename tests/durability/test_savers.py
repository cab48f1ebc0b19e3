import asyncio
import contextlib
import copy
import gc
import sqlite3

import psycopg
import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from planloom import UsageError
from tests.durability.stage import CONFIG, call, given

POOL = {"min_size": 1, "kwargs": {"autocommit": True, "row_factory": dict_row}}
PLAN = given(call("pay", "a"), call("put", "b"), call("look", "c") | {"args": {"name": "{{a}}!"}})


@contextlib.contextmanager
def pooled(url):
    with ConnectionPool(url, **POOL) as pool:
        yield PostgresSaver(pool)


@contextlib.asynccontextmanager
async def async_pooled(url):
    async def fresh_url():
        return url

    async with AsyncConnectionPool(fresh_url, **POOL) as pool:
        yield AsyncPostgresSaver(pool)


SAVERS = {
    "path": contextlib.nullcontext,
    "SqliteSaver": SqliteSaver.from_conn_string,
    "AsyncSqliteSaver": AsyncSqliteSaver.from_conn_string,
    "memory": lambda _: contextlib.nullcontext(InMemorySaver()),
    "SqliteSaver in memory": lambda _: SqliteSaver.from_conn_string(":memory:"),
    "postgres URL": contextlib.nullcontext,
    "postgres connection": PostgresSaver.from_conn_string,
    "postgres pool": pooled,
    "postgres async connection": AsyncPostgresSaver.from_conn_string,
    "postgres async pool": async_pooled,
}


def journal_rows(location):
    connect = psycopg.connect if "://" in location else sqlite3.connect
    with contextlib.closing(connect(location)) as db:
        return dict(db.execute("SELECT thread_id, count(*) FROM planloom_journal GROUP BY 1"))


async def entered(stack, manager):
    if hasattr(manager, "__enter__"):
        return stack.enter_context(manager)
    return await stack.enter_async_context(manager)


@pytest.mark.parametrize("kind", SAVERS)
async def test_each_saver_holds_the_journal_for_all_entry_points_until_the_thread_is_deleted(
    stage, kind, request
):
    location = request.getfixturevalue("postgres_url") if "postgres" in kind else stage.database
    async with contextlib.AsyncExitStack() as stack:
        saver = await entered(stack, SAVERS[kind](location))
        if isinstance(saver, PostgresSaver):
            saver.setup()
        elif isinstance(saver, AsyncPostgresSaver):
            await saver.setup()

        def agent():
            return stage.agent(checkpointer=saver, interrupt_on={"put": True})

        other, yes = {"configurable": {"thread_id": "u"}}, Command(resume="yes")
        assert "__interrupt__" in await agent().ainvoke(PLAN, CONFIG)
        await asyncio.to_thread(agent().invoke, yes, CONFIG)
        await asyncio.to_thread(list, agent().stream(PLAN, other))
        *_, state = [each async for each in agent().astream(yes, other, stream_mode="values")]
        assert state["outcome"]["status"] == "done"
        assert stage.count("call") == {"a": 2, "b": 2, "a!": 2}

        graph = agent()
        if "memory" not in kind:
            assert journal_rows(location).keys() == {"t", "u"}
            await graph.checkpointer.adelete_thread("t")
            assert journal_rows(location).keys() == {"u"}
        await graph.adelete_thread("u")
        assert "memory" in kind or journal_rows(location) == {}
        with pytest.raises(UsageError, match="no run"):
            await graph.aprogress(other)


def test_deleting_a_thread_from_a_memory_saver_frees_its_journal(stage):
    saver = InMemorySaver()
    stage.agent(checkpointer=saver).invoke(PLAN, CONFIG)
    assert "write/" in repr(saver.blobs)
    saver.delete_thread("t")
    assert not saver.blobs


async def test_a_sync_call_on_an_async_savers_own_loop_is_refused_and_does_not_hang(stage):
    async with AsyncSqliteSaver.from_conn_string(stage.database) as saver:
        with pytest.raises(UsageError, match="use ainvoke"):
            stage.agent(checkpointer=saver).invoke(PLAN, CONFIG)


def test_a_path_works_when_langgraph_goes_on_with_a_copy_of_its_saver(stage):
    graph = stage.agent()
    graph.checkpointer = copy.copy(graph.checkpointer)  # as under LANGGRAPH_STRICT_MSGPACK
    gc.collect()
    assert graph.invoke(PLAN, CONFIG)["outcome"]["status"] == "done"


class Elsewhere(BaseCheckpointSaver):
    """A saver on some other database, with sync methods only."""

    def __init__(self):
        super().__init__()
        inner = InMemorySaver()
        for name in ("get_tuple", "list", "put", "put_writes", "delete_thread", "get_next_version"):
            setattr(self, name, getattr(inner, name))


def test_an_unknown_saver_is_refused_at_build_and_works_with_a_journal_of_its_own(stage):
    saver = Elsewhere()
    with pytest.raises(UsageError, match=r"Elsewhere cannot hold the journal.*journal="):
        stage.agent(checkpointer=saver)
    options = {"checkpointer": saver, "journal": stage.database, "interrupt_on": {"put": True}}
    stage.agent(**options).invoke(PLAN, CONFIG)
    state = stage.agent(**options).invoke(Command(resume="yes"), CONFIG)
    assert state["outcome"]["status"] == "done"
    assert stage.count("call") == {"a": 1, "b": 1, "a!": 1}
    assert journal_rows(stage.database).keys() == {"t"}
    stage.agent(**options).delete_thread("t")
    assert journal_rows(stage.database) == {}
