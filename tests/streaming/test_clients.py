"""The `tools` stream, spans, and the habits of particular clients."""

import pytest

from planloom import read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, agent, answer, python, say
from tests.streaming.kit import LONG, READS, events, protocol, protocol_texts, shop_agent

pytestmark = pytest.mark.filterwarnings("ignore:.*v3")
CALLS = ["tool-started", "tool-finished"] * 2


def test_the_tools_stream_has_each_call():
    stream = shop_agent(READS)[0].stream(say(), stream_mode="tools")
    assert [each["event"] for each in stream] == CALLS
    found = protocol(shop_agent(READS)[0])
    assert [data["event"] for method, data in found if method == "tools"] == CALLS


def test_a_model_inside_a_tool_is_not_chat():
    def look() -> str:
        """Look."""
        return ScriptedModel("Inside.").invoke("Go.").text

    graph, _ = agent([read_only(look)], python("x = look()", "answer('Looked.')"), goal_check=[OK])
    stream = graph.stream(say(), stream_mode="messages")
    assert [each.text for each, _ in stream if each.type != "tool" and each.text] == ["Looked."]


@pytest.mark.parametrize(("said", "text"), [(READS, "Looked."), (LONG, LONG)])
def test_printing_every_chunk_of_the_events_gives_the_answer_alone(said, text):
    streamed = (e for e in events(shop_agent(said)[0]) if e["event"] == "on_chat_model_stream")
    assert "".join(each["data"]["chunk"].text for each in streamed) == text


def test_the_protocol_has_what_was_not_done_after_a_streamed_answer():
    graph, _ = shop_agent(python("o = get_order('z')", "unmet('no such order')"), LONG, LONG)
    found = protocol(graph)
    last = [data for method, data in found if method == "values"][-1]["messages"][-1]
    assert last.text.startswith(LONG)
    assert last.text != LONG
    assert protocol_texts(found)[last.id] == last.text


def test_spans_name_their_step():
    plan = python("o = get_order('a')", "t = think('Sum it up.', o)", "answer(t)")
    found = events(shop_agent(plan, executor=["Fine."])[0])
    steps = {e["name"]: e["metadata"].get("planloom_step") for e in found}
    assert (steps["get_order"], steps["executor model"]) == ("o", "t")


@pytest.mark.parametrize("saved", [True, False])
def test_a_client_that_sends_the_state_back_does_not_run_its_plan_again(saved):
    plan = python("r = refund('a', 10)", "answer('Paid.')")
    graph, shop = shop_agent(plan, "You are welcome.", "Goodbye.", saved=saved)
    state = graph.invoke(say(), THREAD)
    for text in ("You are welcome.", "Goodbye."):
        state = graph.invoke(
            state | {"messages": [*state["messages"], ("user", "Thanks.")]}, THREAD
        )
        assert answer(state) == text
    assert shop.refunds == [("a", 10)]
