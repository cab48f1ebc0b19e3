"""Forked workers, gevent, and a new event loop for each turn."""

import asyncio
import re
import subprocess
import sys

import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from benchmarks.distance import async_pool
from planloom import UsageError
from tests.durability.stage import CONFIG, call, given

PATCH = "from gevent import monkey; monkey.patch_all()\n"
FORKS = """
import asyncio, os, signal, sqlite3, sys, threading, uuid
from concurrent.futures import ThreadPoolExecutor
from langgraph.types import Command
from planloom import UsageError, create_plan_agent

one_at_a_time = threading.Lock()

def pay(order: str) -> str:
    "Pay."
    with one_at_a_time:  # under gevent, two loops of the program's own would meet
        return asyncio.run(asyncio.sleep(0.01, "paid"))

def agent(saver):
    return create_plan_agent(tools=[pay], checkpointer=saver, interrupt_on={"pay": True})

def run(graph):
    config = {"configurable": {"thread_id": uuid.uuid4().hex}}
    graph.invoke({"plan": {"steps": [{"tool": "pay", "args": {"order": "a"}}]}}, config)
    assert graph.invoke(Command(resume="yes"), config)["outcome"]["status"] == "done"

def several():
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, [graph] * 3))

def forked(work):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        sys.exit()  # with the clean-up that could harm the parent's connections
    return child

def refused():
    try:
        run(own)
    except UsageError as error:
        assert "forked" in str(error) and "path or URL" in str(error)
    else:
        sys.exit(1)

location = sys.argv[1]
graph = agent(location)
run(graph)
children = [forked(several), forked(several)]
if location != ":memory:":
    if "://" in location:
        from langgraph.checkpoint.postgres import PostgresSaver
        import psycopg
        own = agent(PostgresSaver(psycopg.connect(location, autocommit=True)))
    else:
        from langgraph.checkpoint.sqlite import SqliteSaver
        own = agent(SqliteSaver(sqlite3.connect(location + "2", check_same_thread=False)))
    children.append(forked(refused))
several()
assert not any([os.waitpid(child, 0)[1] for child in children])
several()
assert asyncio.run(asyncio.sleep(0, "own loop")) == "own loop"
print("ok")
"""


@pytest.mark.parametrize("gevent", [False, True], ids=["threads", "gevent"])
@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_an_agent_used_before_a_fork_works_in_parent_and_children(stage, request, kind, gevent):
    location = {"memory": ":memory:", "sqlite": stage.database}.get(kind)
    script = PATCH * gevent + FORKS
    command = [sys.executable, "-c", script, location or request.getfixturevalue("postgres_url")]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (ended.stdout.strip(), ended.returncode) == ("ok", 0), ended.stderr
    # gevent logs a KeyError when a child ends with its parent's idle threads.
    assert set(re.findall(r"\b\w+(?:Error|Warning)\b", ended.stderr)) <= {"KeyError"}


def turns_on_new_loops(stage, saver):
    graph = stage.agent(checkpointer=saver, interrupt_on={"pay": True})

    async def on_three_threads(input):
        configs = [{"configurable": {"thread_id": name}} for name in "tuv"]
        await asyncio.gather(*(graph.ainvoke(input, config) for config in configs))

    for input in (given(call("pay", "a")), Command(resume="yes")):
        asyncio.run(on_three_threads(input))
    assert stage.count("effect") == {"a": 3}
    assert graph.get_state(CONFIG).values["outcome"]["status"] == "done"


def test_each_turn_may_have_its_own_event_loop(stage, database):
    turns_on_new_loops(stage, database)


def test_an_async_saver_on_one_connection_outlives_its_loop(stage, database):
    kind = AsyncPostgresSaver if "://" in database else AsyncSqliteSaver
    manager = kind.from_conn_string(database)
    loop = asyncio.new_event_loop()
    saver = loop.run_until_complete(manager.__aenter__())
    loop.run_until_complete(saver.setup())
    loop.close()
    try:
        turns_on_new_loops(stage, saver)
    finally:
        asyncio.run(manager.__aexit__(None, None, None))


def test_an_async_pool_whose_loop_has_ended_is_refused_with_the_remedy(stage, postgres_url):
    async def build():
        async with async_pool(postgres_url) as saver:
            return stage.agent(checkpointer=saver)

    graph = asyncio.run(build())
    with pytest.raises(UsageError, match="pass checkpointer= a URL"):
        asyncio.run(graph.ainvoke(given(call("pay", "a")), CONFIG))
