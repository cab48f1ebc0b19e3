import asyncio

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from benchmarks.distance import PLAN, SAVERS, distant, pay, run_at_once, sync_pool
from planloom import ThreadBusyError, create_plan_agent
from tests.durability.stage import CONFIG
from tests.storage.kit import sql


@pytest.mark.parametrize("kind", SAVERS)
async def test_runs_at_once_share_their_transactions(postgres_url, kind):
    with distant(postgres_url, 0.01) as url:
        async with SAVERS[kind](url) as saver:
            await run_at_once(create_plan_agent(tools=[pay], checkpointer=saver), 30)
    for table in ("checkpoints", "planloom_journal"):
        ((rows, commits),) = sql(
            postgres_url, f"SELECT count(*), count(DISTINCT xmin::text) FROM {table}"
        )
        assert commits < rows / 2


@pytest.mark.parametrize("kind", SAVERS)
async def test_one_runs_bad_data_or_busy_thread_fails_no_other(postgres_url, kind):
    async with SAVERS[kind](postgres_url) as saver:
        graph = create_plan_agent(tools=[pay], checkpointer=saver)
        sql(postgres_url, "ALTER TABLE checkpoints ADD CHECK (thread_id <> 'bad')")
        configs = [{"configurable": {"thread_id": name}} for name in ("a", "bad", *"bcdefg")]
        runs = (graph.ainvoke(PLAN, config) for config in (*configs, CONFIG, CONFIG))
        first, bad, *others, second = await asyncio.gather(*runs, return_exceptions=True)
    assert isinstance(bad.__cause__, psycopg.errors.CheckViolation)
    ends = [first, *others, second]
    assert sum(isinstance(end, ThreadBusyError) for end in ends) == 1
    assert [end["outcome"]["status"] for end in ends if isinstance(end, dict)] == ["done"] * 8


async def test_a_savers_own_methods_are_not_bypassed(postgres_url):
    saved = []

    class Audited(PostgresSaver):
        def put(self, config, checkpoint, *rest):
            saved.append((checkpoint["id"],))
            return super().put(config, checkpoint, *rest)

    async with sync_pool(postgres_url) as saver:
        await run_at_once(create_plan_agent(tools=[pay], checkpointer=Audited(saver.conn)), 2)
    assert sorted(saved) == sorted(sql(postgres_url, "SELECT checkpoint_id FROM checkpoints"))
