"""Models that call tools natively, as the fake ones in tests of `create_agent` do."""

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent, idempotency_key, idempotent
from planloom.testing import ScriptedModel
from tests.core.kit import THREAD, Shop, answer, reply, say, status
from tests.middleware.kit import APPROVE, fake, native, results

NO = {"ok": False, "reason": "nothing was refunded"}


def ids(messages):
    """Of the calls, which must be those of their results."""
    asked = [call["id"] for each in messages for call in getattr(each, "tool_calls", ())]
    assert asked == [each.tool_call_id for each in messages if each.type == "tool"]
    return asked


def paying(seen, *errors):
    errors = list(errors)

    def pay(to: str, runtime: ToolRuntime) -> None:
        """Pay somebody."""
        seen.append((runtime.tool_call_id, idempotency_key()))
        if errors:
            raise errors.pop()

    return pay


def pays(to, id="call_0"):
    return native(("pay", {"to": to}, id))


def test_the_stream_middleware_and_the_tool_see_the_models_id():
    seen, wrapped = [], []
    watch = wrap_tool_call(lambda r, handler: wrapped.append(r.tool_call["id"]) or handler(r))
    graph = create_plan_agent(fake(pays("a"), "Paid."), [paying(seen)], middleware=[watch])
    streamed = [message for message, _ in graph.stream(say(), stream_mode="messages")]
    assert ids(streamed) == wrapped == [seen[0][0]] == ["call_0"]


def test_a_reused_id_is_replaced_and_is_never_the_key():
    seen, both = [], native(("pay", {"to": "a"}, "call_0"), ("pay", {"to": "b"}, "call_0"))
    model = fake(both, pays("c"), "Paid.", pays("d"), "Paid.")
    graph = create_plan_agent(model, [paying(seen)], checkpointer=InMemorySaver())
    graph.invoke(say(), THREAD)
    shown, keys = ids(graph.invoke(say(), THREAD)["messages"]), [key for _, key in seen]
    assert shown == ["call_0", *keys[1:]]
    assert len({*keys, "call_0"}) == 5


def test_an_idempotent_tools_id_is_its_key():
    seen = []
    state = create_plan_agent(fake(pays("a"), "Paid."), [idempotent(paying(seen))]).invoke(say())
    assert seen == [(*ids(state["messages"]),) * 2]


@pytest.mark.parametrize("decision", [APPROVE, {"decisions": [{"type": "reject"}]}])
def test_the_id_outlasts_an_approval(decision):
    options = {"interrupt_on": {"pay": True}, "checkpointer": InMemorySaver()}
    graph = create_plan_agent(fake(pays("a"), "So."), [paying([])], **options)
    graph.invoke(say(), THREAD)
    assert ids(reply(graph, decision)["messages"]) == ["call_0"]


@pytest.mark.parametrize("decision", ["again", "happened"])
def test_a_write_in_doubt_keeps_its_id_and_its_key(decision):
    seen = []
    tools = [paying(seen, RuntimeError("lost"))]
    graph = create_plan_agent(fake(pays("a"), "Paid."), tools, checkpointer=InMemorySaver())
    assert ids(graph.invoke(say(), THREAD)["messages"]) == ["call_0"]
    state = reply(graph, decision)
    assert (ids(state["messages"]), results(state)[0].status) == (["call_0"], "success")
    assert len(set(seen)) == 1


def test_a_fake_model_needs_no_reply_for_a_check_that_has_a_model_of_its_own():
    judge = {"goal_check": ScriptedModel()}
    state = create_plan_agent(fake("Hello."), Shop().tools, models=judge).invoke(say())
    assert (answer(state), status(state)) == ("Hello.", "done")
