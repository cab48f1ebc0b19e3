import asyncio
import contextlib
import shutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from planloom import StorageError, ThreadBusyError, create_plan_agent, read_only
from planloom.storage.database import connect
from planloom.storage.journal import Journal
from planloom.storage.savers import backend_at, backend_of, open_saver
from tests.durability.fixtures import write_format_1 as fixture
from tests.durability.stage import CONFIG, call, given
from tests.storage.kit import new_key, sql

FORMAT = "SELECT max(version) FROM planloom_format"


@pytest.fixture(params=["sqlite", "postgres", "memory"])
async def backend(request, stage):
    if request.param == "memory":
        return await backend_of(InMemorySaver())
    in_postgres = request.param == "postgres"
    return backend_at(request.getfixturevalue("postgres_url") if in_postgres else stage.database)


async def loaded(database, count=1):
    journals = [Journal(database, "t", "turn") for _ in range(count)]
    await asyncio.gather(*(journal.load() for journal in journals))
    return journals


@pytest.mark.parametrize("serde", [lambda: None, new_key])
async def test_of_the_runs_that_claim_one_try_of_a_write_one_gets_it(backend, serde):
    async with connect(backend, serde()) as database:
        *rivals, late = await loaded(database, 5)
        tries = (each.put("write/a", {"by": at}, claim=1) for at, each in enumerate(rivals))
        ends = await asyncio.gather(*tries, return_exceptions=True)
        assert sorted(type(end).__name__ for end in ends) == ["NoneType", *["ThreadBusyError"] * 3]
        winner = ends.index(None)
        await rivals[winner].put("write/a", {"by": winner, "made": True})
        with pytest.raises(ThreadBusyError):
            await late.put("write/a", {"by": "late"}, claim=1)
        (reader,) = await loaded(database)
        assert reader["write/a"] == {"by": winner, "made": True}
        await reader.put("write/a", {"by": "a second try"}, claim=2)


async def test_two_resumes_of_a_parent_graph_which_takes_no_lock_make_a_write_once(database):
    paid, arrived, both_loaded = [], [], asyncio.Event()

    async def look() -> str:
        """Look."""
        arrived.append(1)
        if len(arrived) == 3:
            both_loaded.set()
        await both_loaded.wait()
        return "seen"

    async def pay(note: str) -> str:
        """Pay."""
        paid.append(note)
        return "paid"

    steps = [{"id": "seen", "tool": "look"}, {"tool": "pay", "args": {"note": "{{seen}}"}}]
    agent = create_plan_agent(tools=[read_only(look), pay])

    async def node(state):
        await agent.ainvoke({"plan": {"steps": steps}})

    parent = StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent")
    graph = parent.compile(open_saver(database))
    first = asyncio.create_task(graph.ainvoke({"messages": []}, CONFIG, durability="sync"))
    while not arrived:
        await asyncio.sleep(0.01)
    first.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await first
    resumes = (graph.ainvoke(None, CONFIG) for _ in range(2))
    ends = await asyncio.gather(*resumes, return_exceptions=True)
    assert paid == ["seen"]
    assert sum(isinstance(end, ThreadBusyError) for end in ends) == 1


class SlowSaver(InMemorySaver):
    """Counts the checkpoints that have been handed to it and are not yet stored."""

    unsaved = 0

    async def aput(self, *args):
        self.unsaved += 1
        await asyncio.sleep(0.05)
        self.unsaved -= 1
        return await super().aput(*args)


@pytest.mark.parametrize("asked", [None, "async", "exit"])
async def test_a_write_is_never_ahead_of_the_checkpoint_that_leads_to_it(asked):
    saver, seen = SlowSaver(), []

    async def pay(name: str) -> str:
        """Pay."""
        seen.append((saver.unsaved, await saver.aget_tuple(CONFIG) is not None))
        return "paid"

    graph = create_plan_agent(tools=[pay], checkpointer=saver)
    await graph.ainvoke(given(call("pay", "a")), CONFIG, durability=asked)
    assert seen == [(0, True)]


@pytest.mark.parametrize("serde", [lambda: None, new_key])
async def test_records_are_found_by_any_prefix_before_and_after_a_load(backend, serde):
    keys = ["call/a/1", "call/a/2", "call/b", "calls/a", "call", "inputs"]
    async with connect(backend, serde()) as database:
        (writer,) = await loaded(database)
        for key in keys:
            writer.note(key, {"key": key})
        await writer.close()
        for journal in (writer, *await loaded(database)):
            for prefix in ("", "ca", "call", "call/", "call/a/", "call/b", "none/"):
                wanted = {key: {"key": key} for key in keys if key.startswith(prefix)}
                assert dict(journal.under(prefix)) == wanted
            assert journal.get("call/c") is None


async def test_a_record_is_decoded_only_when_read_and_a_damaged_one_stops_all_writes(stage):
    async with connect(backend_at(stage.database)) as database:
        (journal,) = await loaded(database)
        journal.note("call/unused", {})
        await journal.put("write/a", {"status": "done"})
        sql(stage.database, "UPDATE planloom_journal SET value = '{' WHERE key = 'call/unused'")
        (journal,) = await loaded(database)
        assert dict(journal.under("write/")) == {"write/a": {"status": "done"}}
        with pytest.raises(StorageError, match="damaged"):
            journal.get("call/unused")
        with pytest.raises(StorageError, match="damaged"):
            await journal.put("write/b", {}, claim=1)


async def test_a_database_of_format_1_is_marked_by_the_first_write_and_not_by_a_read(
    stage, database
):
    if "://" in database:
        await stage.agent().ainvoke(given(call("look", "a")), CONFIG)
        sql(database, "UPDATE planloom_format SET version = 1")
    else:
        shutil.copy(fixture.DATABASE, database)
    async with connect(backend_at(database)) as opened:
        (journal,) = await loaded(opened)
        assert sql(database, FORMAT) == [(1,)]
        await journal.put("inputs", {})
        assert sql(database, FORMAT) == [(2,)]
