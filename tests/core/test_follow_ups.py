"""A turn sees all that the thread's messages hold, and nothing that was taken out of them."""

import pytest
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from planloom import read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, Shop, agent, python, say


@read_only
def customer(id: int) -> str:
    """One customer."""
    return f"SECRET{id}"


def test_a_follow_up_sees_each_earlier_result_once():
    plan = python("c = customer(1)", "n = len(customer(2))", "refund('a', 5)", "answer('Done.')")
    tools = [customer, *Shop().tools]
    graph, model = agent(tools, plan, "Yes.", saved=True, goal_check=[OK] * 3)
    graph.invoke(say(), THREAD)
    graph.invoke(say("Sure?"), THREAD)
    assert [model.prompts[1].count(text) for text in ("SECRET1", "SECRET2", "R1")] == [1, 1, 1]


@pytest.mark.parametrize(
    "change",
    [
        lambda messages: [RemoveMessage(REMOVE_ALL_MESSAGES)],
        lambda messages: [RemoveMessage(each.id) for each in messages[:4]],
        lambda messages: [RemoveMessage(each.id) for each in messages[1:3]],
        lambda messages: [messages[2].model_copy(update={"content": "hidden"})],
    ],
)
def test_a_result_that_was_taken_out_of_the_thread_is_gone(change):
    first = python("c = customer(1)", "copy = c + '!'", "answer('Found.')")
    second = python("other = customer(2)", "answer('Found.')")
    graph, model = agent([customer], first, second, python("print(c)"), "No.", saved=True)
    graph.invoke(say(), THREAD)
    messages = graph.invoke(say("Another."), THREAD)["messages"]
    graph.update_state(THREAD, {"messages": (changes := change(messages))})
    graph.invoke(say("Who was it?"), THREAD)
    assert "SECRET1" not in "".join(model.prompts[2:])
    assert ("SECRET2" in model.prompts[2]) == (changes[0].id != REMOVE_ALL_MESSAGES)


def test_a_summary_is_forgotten_with_any_message_that_it_covers():
    writer = ScriptedModel("OLD SUMMARY", default="New summary.")
    graph, model = agent([], "One.", "Two.", saved=True, executor=writer, context_window=8000)
    earlier = [(role, "word " * 200) for role in ("user", "ai") * 4]
    state = graph.invoke({"messages": [*earlier, ("user", "Hello.")]}, THREAD)
    graph.update_state(THREAD, {"messages": [RemoveMessage(state["messages"][0].id)]})
    graph.invoke(say(), THREAD)
    assert ["OLD SUMMARY" in prompt for prompt in model.prompts] == [True, False]


def test_chat_messages_are_read_by_their_roles():
    roles = ["developer", "user", "assistant", "critic", "user"]
    graph, model = agent([], "Hi.")
    graph.invoke({"messages": [ChatMessage(f"Text {n}.", role=r) for n, r in enumerate(roles)]})
    (request,) = model.requests
    assert [each.type for each in request] == ["system", "human", "ai", "human", "human"]
    assert all(f"Text {n}." in each.text for n, each in enumerate(request))


def test_the_model_is_told_who_wrote_each_message():
    graph, model = agent([], "Hi.")
    said = [HumanMessage("Hi.", name="bo"), AIMessage("Hi."), HumanMessage("Go.", name="al")]
    graph.invoke({"messages": said})
    assert [each.name for each in model.requests[0][1:]] == ["bo", None, "al"]
