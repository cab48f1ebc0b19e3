"""What chat pages and evaluators get from a run."""

import pytest
from langchain_core.callbacks import BaseCallbackHandler

from tests.core.kit import OK, THREAD, agent, python, reply, say, status
from tests.streaming.kit import (
    LONG,
    READS,
    called,
    events,
    protocol,
    protocol_texts,
    shop_agent,
    shown,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*v3")


def test_events_announce_each_call_before_it_starts_and_then_the_answer():
    order = []
    for event in events(shop_agent(READS)[0]):
        if event["event"] == "on_tool_start":
            order.append(f"start {event['name']}")
        for chunk in shown([event]):
            order += called([chunk]) or [chunk.text]
    assert order == ["list_orders", "start list_orders", "get_order", "start get_order", "Looked."]


@pytest.mark.parametrize("text", [LONG, f'{LONG} Set {{"name": 1}} and `x`'])
def test_a_direct_answer_comes_in_pieces_and_once(text):
    pieces = [chunk.text for chunk in shown(events(shop_agent(text)[0]))]
    assert len(pieces) > 1
    assert "".join(pieces) == text
    assert list(protocol_texts(protocol(shop_agent(text)[0])).values()) == [text]


def test_a_question_is_shown_as_text():
    graph, _ = shop_agent(python("ask('Which order?')"))
    assert [chunk.text for chunk in shown(events(graph))] == ["Which order?"]


def test_each_message_ends_before_the_next_begins():
    found = events(shop_agent(f"{LONG}\n\n{READS}")[0])
    own = (each["event"] for each in found if each["name"] == "chat message")
    edges = [kind for kind in own if kind != "on_chat_model_stream"]
    assert edges == ["on_chat_model_start", "on_chat_model_end"] * 4


def test_the_protocol_has_each_call_before_the_state_does():
    found = protocol(shop_agent(READS)[0])
    saved = next(
        i for i, (m, data) in enumerate(found) if m == "values" and called(data["messages"])
    )
    told = [data[0] for method, data in found[:saved] if method == "messages"]
    names = [each["content"]["name"] for each in told if each["event"] == "content-block-finish"]
    assert names == ["list_orders", "get_order"]


def test_callbacks_hear_only_of_real_model_calls():
    names = []

    class Tracer(BaseCallbackHandler):
        def on_chat_model_start(self, *_, name, **__):
            names.append(name)

    events(shop_agent(READS)[0].with_config(callbacks=[Tracer()]))
    assert "planner model" in names
    assert "chat message" not in names


@pytest.mark.parametrize("said", [READS, LONG])
def test_values_never_wipe_a_streamed_message(said):
    graph, _ = shop_agent(said, saved=True)
    streamed = set()
    for mode, data in graph.stream(say(), THREAD, stream_mode=["messages", "values"]):
        if mode == "messages":
            streamed.add(data[0].id)
        else:
            last = data["messages"]
            assert streamed <= {each.id for each in last}
    assert last == graph.get_state(THREAD).values["messages"]


def test_words_before_a_plan_come_and_go_in_values_so_that_a_page_drops_them():
    found = protocol(shop_agent(f"{LONG}\n\n{READS}")[0])
    values = [data["messages"] for method, data in found if method == "values"]
    has_them = [any(each.text.startswith(LONG[:40]) for each in messages) for messages in values]
    assert sum(has_them) == 1
    assert not has_them[-1]


def paying_in_doubt(**options):
    tries = []

    def refund(id: str, amount: int) -> str:
        """Refund an order."""
        tries.append(id)
        if len(tries) == 1:
            raise TimeoutError("no reply")
        return "R2"

    plan = python("r = refund('a', 5)", "answer('Paid.')")
    return agent([refund], plan, *["Sorry."] * 3, goal_check=[OK] * 5, **options)[0]


def test_a_write_in_doubt_is_in_the_messages():
    _, request, result, _ = paying_in_doubt().invoke(say())["messages"]
    assert [(c["name"], c["args"]) for c in request.tool_calls] == [
        ("refund", {"id": "a", "amount": 5})
    ]
    assert (result.tool_call_id, result.status) == (request.tool_calls[0]["id"], "error")


@pytest.mark.parametrize(
    ("decision", "text", "outcome"),
    [
        ({"type": "approve"}, "R2", "done"),
        ({"type": "respond", "message": "R1"}, "R1", "done"),
        ({"type": "reject"}, "It is not known whether the call took effect.", "partial"),
    ],
)
def test_a_settled_doubt_leaves_one_call_with_its_last_result(decision, text, outcome):
    graph = paying_in_doubt(saved=True)
    assert called(graph.invoke(say(), THREAD)["messages"]) == ["refund"]
    state = reply(graph, {"decisions": [decision]})
    assert called(state["messages"]) == ["refund"]
    assert [each.text for each in state["messages"] if each.type == "tool"] == [text]
    assert status(state) == outcome
