import pytest
from langgraph.types import Command, Overwrite

from planloom import StorageError, create_plan_agent
from planloom.storage.rollback import with_rollback
from planloom.storage.savers import open_saver
from planloom.testing import ScriptedModel
from tests.durability.stage import CONFIG, call, given
from tests.storage.kit import sql

IDS = "SELECT checkpoint_id FROM checkpoints ORDER BY checkpoint_id"


def say(text):
    return {"messages": [("user", text)]}


def chat(saver, turns):
    graph = create_plan_agent(ScriptedModel(default="ok"), checkpointer=saver)
    for number in range(turns):
        graph.invoke(say(f"fact {number}"), CONFIG)
    return graph


@pytest.mark.parametrize(
    ("turns", "lost"),
    [(3, slice(-1)), (3, slice(1)), (3, slice(5, 6)), (12, slice(-1)), (12, slice(-9))],
)
def test_a_conversation_with_deleted_checkpoints_is_whole_or_refused(database, turns, lost):
    graph = chat(database, turns)
    ids = ", ".join(f"'{id}'" for (id,) in sql(database, IDS)[lost])
    sql(database, f"DELETE FROM checkpoints WHERE checkpoint_id IN ({ids})")
    if len(graph.get_state(CONFIG).values["messages"]) == 2 * turns:
        assert len(graph.invoke(say("And?"), CONFIG)["messages"]) == 2 * turns + 2
        return
    with pytest.raises(StorageError, match=r"lost part of its messages.*Overwrite"):
        graph.invoke(say("And?"), CONFIG)
    graph.update_state(CONFIG, {"messages": Overwrite([])})
    assert len(graph.invoke(say("Hello"), CONFIG)["messages"]) == 2


@pytest.mark.parametrize("reply", [None, "no"], ids=["paused", "partial"])
def test_a_plan_that_is_still_needed_and_has_lost_its_checkpoints_is_refused(stage, reply):
    graph, job = stage.agent(interrupt_on={"put": True}), given(call("pay", "a"), call("put", "b"))
    graph.invoke(job, CONFIG)
    if reply:
        graph.invoke(Command(resume=reply), CONFIG)
    graph.update_state(CONFIG, {"messages": Overwrite([])})
    sql(stage.database, f"DELETE FROM checkpoints WHERE checkpoint_id < ({IDS} DESC LIMIT 1)")
    with pytest.raises(StorageError, match=r"lost part of its plan.*or use a new thread\.$"):
        graph.invoke(job, CONFIG)
    assert stage.count("call") == {"a": 1}


@pytest.mark.parametrize("turns", [3, 10, 12])
def test_the_postgres_savers_own_pruning_keeps_the_conversation(postgres_url, turns):
    graph = chat(postgres_url, turns)
    for more in (1, 2):
        graph.checkpointer.prune(["t"])
        assert len(graph.invoke(say("And?"), CONFIG)["messages"]) == 2 * (turns + more)


def test_edits_and_forks_are_not_taken_for_a_gap(stage):
    graph = chat(stage.database, 2)
    edits = [(say("a"), None), (None, "__end__"), (None, "__copy__"), ({"messages": []}, "respond")]
    for values, node in edits:
        graph.update_state(CONFIG, values, node)
        assert graph.invoke(say("b"), CONFIG)["messages"][0].text == "fact 0"
    for earlier in list(graph.get_state_history(CONFIG))[::3]:
        graph.invoke(say("c"), earlier.config)
        assert graph.invoke(say("d"), CONFIG)["messages"][-2].text == "d"


def as_run(id):
    return {"configurable": {"thread_id": "t", "run_id": id}}


async def test_a_rollback_forgets_the_last_run_and_leaves_those_that_others_build_on(database):
    saver = with_rollback(open_saver(database))
    graph = chat(saver, 0)
    for id in "abc":
        await graph.ainvoke(say(id), as_run(id))
    await saver.adelete_for_runs(["a", "c", "unknown"])
    state = await graph.ainvoke(say("d"), as_run("d"))
    assert [message.text for message in state["messages"][::2]] == ["a", "b", "d"]


@pytest.mark.parametrize("apart", [False, True])
async def test_a_rollback_keeps_a_run_that_has_written(stage, database, apart):
    saver = with_rollback(open_saver(database))
    graph = stage.agent(checkpointer=saver, journal=stage.folder / "journal.db" if apart else None)
    await graph.ainvoke(given(call("pay", "a")), as_run("a"))
    await saver.adelete_for_runs(["a"])
    state = await graph.ainvoke(None, as_run("b"))
    assert [write["tool"] for write in state["outcome"]["writes"]] == ["pay"]
    assert stage.count("effect") == {"a": 1}


def test_a_resume_reads_a_bounded_number_of_checkpoints_however_many_came_before(stage, database):
    graph, names = stage.agent(interrupt_on={"pay": True}), [f"p{at}" for at in range(60)]
    state = graph.invoke(say("Pay them") | given(*(call("pay", name) for name in names)), CONFIG)
    while "__interrupt__" in state:
        state = graph.invoke(Command(resume="yes"), CONFIG)
    assert state["messages"][0].text == "Pay them"
    assert stage.count("effect") == dict.fromkeys(names, 1)
    saved = list(graph.checkpointer.list(CONFIG))
    walks = [each.metadata.get("counters_since_delta_snapshot", {}).values() for each in saved]
    assert max(steps for each in walks for _, steps in each) < 110 < len(saved)
