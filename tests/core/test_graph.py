"""The graph as LangGraph's own tools meet it: its builder, its state and its stored values."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from planloom import UsageError
from tests.core.kit import *

REFUND = 'got = refund("b", get_order("b")["total"])', 'answer(got["receipt"])'


@pytest.mark.parametrize("input", [say(), {"plan": "\n".join(REFUND)}], ids=["goal", "given plan"])
async def test_the_builder_compiles_to_a_graph_that_runs_by_itself(shop, input):
    graph, model = agent(shop.tools, python(*REFUND))
    state = await graph.builder.compile().ainvoke(input)
    assert (answer(state), status(state), shop.refunds) == ("R1", "done", [("b", 20)])
    assert len(model.requests) == ("messages" in input)


async def test_the_bare_graph_keeps_the_agents_guards(shop):
    bare = agent(shop.tools, read_only=True)[0].builder.compile()
    with pytest.raises(UsageError, match="read-only"):
        await bare.ainvoke(given(refund("a")))
    bare = agent(shop.tools, interrupt_on={"refund": True})[0].builder.compile()
    assert status(await bare.ainvoke(given(refund("a")))) == "partial" and shop.refunds == []


async def test_the_bare_graph_refuses_a_checkpointer_since_it_would_keep_no_journal(shop):
    bare = agent(shop.tools)[0].builder.compile(InMemorySaver())
    with pytest.raises(UsageError, match="pass the checkpointer there"):
        await bare.ainvoke(given(refund("a")), THREAD)
    assert shop.refunds == []


def test_update_state_seeds_a_thread_with_a_conversation(shop):
    graph, model = agent(shop.tools, "It was b.", saved=True)
    graph.update_state(THREAD, {"messages": [("user", "Mind order b."), ("ai", "I will.")]})
    state = graph.invoke(say("Which order was it?"), THREAD)
    assert [each.text for each in model.requests[0][1:3]] == ["Mind order b.", "I will."]
    assert (len(state["messages"]), answer(state), status(state)) == (4, "It was b.", "done")


def test_a_goal_that_update_state_has_put_in_a_thread_is_run_by_a_resume(shop):
    graph, _ = agent(shop.tools, python(*REFUND), saved=True)
    graph.update_state(THREAD, say(), as_node="__start__")
    assert (answer(graph.invoke(None, THREAD)), shop.refunds) == ("R1", [("b", 20)])


def test_a_message_that_update_state_adds_between_turns_reaches_the_planner():
    graph, model = agent([], "One.", "Two.", saved=True)
    graph.invoke(say(), THREAD)
    graph.update_state(THREAD, {"messages": [("ai", "An aside.")]})
    assert answer(graph.invoke(say("More"), THREAD)) == "Two." and "An aside." in model.prompts[1]


class Total(BaseModel):
    total: int


@pytest.mark.parametrize("where", [":memory:", "runs.db"])
def test_structured_response_is_the_typed_object_wherever_it_is_read(tmp_path, where):
    saver = tmp_path / where if where.endswith(".db") else where
    graph, _ = agent([], {"total": 1}, {"total": 2}, response_format=Total, checkpointer=saver)
    assert graph.invoke(say(), THREAD)["structured_response"] == Total(total=1)
    events = list(graph.stream(say(), THREAD, stream_mode=["updates", "values"]))
    last = dict(events)
    read = last["updates"]["respond"], last["values"], graph.get_state(THREAD).values
    assert [each["structured_response"] for each in read] == [Total(total=2)] * 3
