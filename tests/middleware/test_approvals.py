"""What a person's decision leaves in the messages, and what a question says of its reply."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError

from tests.core.kit import THREAD, Shop, agent, answer, pause, python, reply, say, status
from tests.middleware.kit import middleware, results, tool_calls

EDIT = {"type": "edit", "edited_action": {"name": "refund", "args": {"id": "a", "amount": 5}}}
in_both_modes = pytest.mark.parametrize("mode", ["batched", "per_call"])


def approval(mode, **options):
    return HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode, **options)


def decide(graph, mode, decision):
    return reply(graph, {"decisions": [decision]} if mode == "batched" else decision)


@in_both_modes
def test_the_notice_of_an_edit_goes_to_the_planner_and_the_messages_and_not_to_the_code(mode):
    shop, plan = Shop(), python('print(refund("a", 90)["receipt"])')
    hooks = [approval(mode, edit_notice="A clerk changed it.")]
    graph, model = agent(shop.tools, plan, "Refunded 5.", middleware=hooks, saved=True)
    graph.invoke(say(), THREAD)
    state = decide(graph, mode, EDIT)
    notice = 'A clerk changed it. Executed instead: refund with arguments {"id": "a", "amount": 5}.'
    assert (status(state), shop.refunds) == ("done", [("a", 5)])
    assert tool_calls(state) == [("refund", {"id": "a", "amount": 90})]
    (result,) = results(state)
    assert result.text.startswith(notice) and result.text.endswith('{"receipt":"R1"}')
    assert notice in model.prompts[1] and "Printed: <data>R1</data>" in model.prompts[1]


@pytest.mark.parametrize(
    "options",
    [{"interrupt_on": {"refund": True}}, {"middleware": [approval("batched", edit_notice=None)]}],
)
def test_without_a_notice_the_messages_and_the_planner_get_the_call_as_it_ran(options):
    plan = python('r = refund("a", 90)')
    graph, model = agent(Shop().tools, plan, "Refunded 5.", saved=True, **options)
    graph.invoke(say(), THREAD)
    state = reply(graph, EDIT)
    assert tool_calls(state) == [("refund", {"id": "a", "amount": 5})]
    assert results(state)[0].text == '{"receipt":"R1"}'
    assert "the user changed the call to refund(" in model.prompts[1]


@in_both_modes
@pytest.mark.parametrize("decision", ["reject", "respond"])
def test_a_persons_reply_is_marked_as_theirs(mode, decision):
    graph, _ = agent(Shop().tools, middleware=[approval(mode)], saved=True)
    graph.invoke({"plan": 'refund("a", 90)'}, THREAD)
    (result,) = results(decide(graph, mode, {"type": decision, "message": "Paid in cash."}))
    assert result.text.endswith("Paid in cash.")
    assert result.additional_kwargs == {
        "lc_source": "hitl_interrupt_decision",
        "lc_data": {"decision": decision},
    }


def test_a_decision_that_does_not_fit_raises_and_leaves_the_same_question_open():
    shop = Shop()
    graph, _ = agent(shop.tools, middleware=[approval("per_call")], saved=True)
    (question,) = graph.invoke({"plan": 'refund("a", 90)'}, THREAD)["__interrupt__"]
    assert [*question.response_schema["$defs"]["refund"]["properties"]] == ["id", "amount"]
    with pytest.raises(ValidationError, match="edited_action"):
        graph.invoke(Command(resume={question.id: {"type": "edit"}}), THREAD)
    assert shop.refunds == []
    assert (status(reply(graph, {question.id: EDIT})), shop.refunds) == ("done", [("a", 5)])


class Table(BaseModel):
    seats: int


@pytest.mark.parametrize(
    "hooks",
    [
        [],
        [middleware(wrap_tool_call=lambda _, request, handler: handler(request))],
        [ToolRetryMiddleware(initial_delay=0)],
    ],
    ids=["bare", "wrapped", "retried"],
)
def test_a_tools_question_keeps_its_schema_and_comes_again_until_the_reply_fits(hooks):
    def book() -> int:
        """Book a table."""
        return interrupt("How many?", response_schema=Table).seats

    graph, _ = agent([book], middleware=hooks, saved=True)
    graph.invoke({"plan": "answer(str(book()))"}, THREAD)
    state = reply(graph, {"seats": "many"})
    assert pause(state) == "How many?"
    assert state["__interrupt__"][0].response_schema == Table.model_json_schema()
    assert answer(reply(graph, {"seats": 4})) == "4"


@pytest.mark.parametrize("own", [False, {"when": lambda _: False}, True])
def test_interrupt_on_does_not_turn_the_middlewares_question_off(own):
    hooks = [HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject"]}})]
    shop, options = Shop(), {"interrupt_on": {"refund": own}, "saved": True}
    graph, _ = agent(shop.tools, middleware=hooks, **options)
    (config,) = pause(graph.invoke({"plan": 'refund("a", 1)'}, THREAD))["review_configs"]
    assert (config["allowed_decisions"], shop.refunds) == (["approve", "reject"], [])
    assert (status(reply(graph, "yes")), shop.refunds) == ("done", [("a", 1)])
