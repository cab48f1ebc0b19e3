"""LangChain's strategies for `response_format`, and middleware that reads or sets it."""

import pytest
from langchain.agents.middleware import PIIMiddleware, wrap_model_call
from langchain.agents.structured_output import (
    MultipleStructuredOutputsError,
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from pydantic import BaseModel

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.core.kit import THREAD, Shop, agent, answer, python, reply, say, status
from tests.middleware.kit import APPROVE, fake, middleware, native, results, tool_calls


class Total(BaseModel):
    total: int


class Owed(BaseModel):
    total: int


class Note(BaseModel):
    text: str


GOOD, BAD = ("Total", {"total": 20}, "good"), ("Total", {"sum": 20}, "bad")
READS = python("o = get_order('b')", "answer('It is 20.')")


def setting(form):
    return wrap_model_call(lambda request, handler: handler(request.override(response_format=form)))


def with_judge(model, tools, form):
    judge = {"goal_check": ScriptedModel()}
    return create_plan_agent(model, tools, response_format=form, models=judge)


@pytest.mark.parametrize("form", [Total, ToolStrategy(Total), ProviderStrategy(Total)])
def test_a_native_call_of_the_schema_is_the_answer(form):
    model = fake(native(("get_order", {"id": "b"}, "read")), native(GOOD))
    state = with_judge(model, Shop().tools, form).invoke(say())
    assert (state["structured_response"], status(state)) == (Total(total=20), "done")
    assert [each.tool_call_id for each in results(state)] == ["read", "good"]
    assert answer(state) == state["messages"][-2].text == '{"total":20}'


def test_the_name_of_the_call_picks_the_schema_of_a_union():
    model = fake(native(("Owed", {"total": 1}, "1")))
    graph = create_plan_agent(model, response_format=ToolStrategy(Total | Owed))
    assert graph.invoke(say())["structured_response"] == Owed(total=1)


def test_the_name_of_the_call_picks_one_of_several_json_schemas():
    form = {"oneOf": [Total.model_json_schema(), Owed.model_json_schema()]}
    graph = create_plan_agent(fake(native(GOOD)), response_format=ToolStrategy(form))
    assert graph.invoke(say())["structured_response"] == {"total": 20}


def test_an_answer_that_looks_like_a_plan_is_not_run():
    shop, args = Shop(), {"steps": [{"tool": "mail", "args": {"text": "Hi"}}]}
    model, form = fake(native(("Recipe", args, "1"))), {"title": "Recipe", "type": "object"}
    state = with_judge(model, shop.tools, form).invoke(say())
    assert (state["structured_response"], shop.mails) == (args, [])


def test_an_answer_beside_calls_is_asked_for_again_after_their_results():
    early = native(("Total", {"total": 0}, "1"), ("get_order", {"id": "b"}, "2"))
    graph = with_judge(fake(early, native(GOOD)), Shop().tools, Total)
    assert graph.invoke(say())["structured_response"] == Total(total=20)


def test_a_structured_answer_does_not_hide_a_refused_write():
    refused = native(("refund", {"id": "a", "amount": -1}, "1"))
    model = fake(refused, *[native(GOOD)] * 3)
    graph = create_plan_agent(model, Shop().tools, response_format=Total, max_replans=0)
    state = graph.invoke(say())
    assert status(state) != "done"
    assert state["messages"][-1].type == "ai" and "must be positive" in answer(state)


def test_tool_message_content_ends_the_thread_and_is_kept_from_the_next_prompt():
    form = ToolStrategy(Note | Total, tool_message_content="Saved.")
    graph, model = agent([], {"total": 1}, {"total": 2}, response_format=form, saved=True)
    state = graph.invoke(say(), THREAD)
    assert (tool_calls(state), answer(state)) == ([("Total", {"total": 1})], "Saved.")
    assert graph.invoke(say(), THREAD)["structured_response"] == Total(total=2)
    assert "Saved." not in model.prompts[1] and "Called Total" not in model.prompts[1]


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        (True, "Field required"),
        ("Give the total.", "Give the total."),
        (StructuredOutputValidationError, "Field required"),
        (lambda error: f"Wrong {error.tool_name}.", "Wrong Total."),
    ],
)
def test_handle_errors_words_the_correction(rule, told):
    form = ToolStrategy(Total, handle_errors=rule)
    graph, model = agent(Shop().tools, READS, {"sum": 20}, {"total": 20}, response_format=form)
    assert graph.invoke(say())["structured_response"] == Total(total=20)
    assert told in model.requests[-1][-1].text


@pytest.mark.parametrize(
    ("calls", "rule", "error"),
    [
        ([BAD], False, StructuredOutputValidationError),
        ([BAD], (MultipleStructuredOutputsError,), StructuredOutputValidationError),
        ([GOOD, ("Owed", {"total": 1}, "2")], False, MultipleStructuredOutputsError),
    ],
)
def test_an_error_that_is_not_handled_is_raised(calls, rule, error):
    form = ToolStrategy(Total | Owed, handle_errors=rule)
    with pytest.raises(error):
        create_plan_agent(fake(native(*calls)), response_format=form).invoke(say())


def test_a_resume_after_the_error_asks_again_and_repeats_no_write():
    shop, form = Shop(), ToolStrategy(Total, handle_errors=False)
    plan = python("r = refund('b', 20)", "assert r['receipt']", "answer('Refunded.')")
    graph, _ = agent(shop.tools, plan, "20", {"total": 20}, response_format=form, saved=True)
    with pytest.raises(StructuredOutputValidationError):
        graph.invoke(say(), THREAD)
    assert graph.invoke(None, THREAD)["structured_response"] == Total(total=20)
    assert shop.refunds == [("b", 20)]


def test_the_writer_may_report_what_is_unmet_though_errors_are_raised():
    form, gives_up = ToolStrategy(Total, handle_errors=False), {"unmet": ["tax"]}
    graph, _ = agent(
        Shop().tools, READS, gives_up | {"answer": {"total": 20}}, response_format=form
    )
    assert graph.invoke(say())["outcome"]["unmet"] == ["tax"]


def test_a_wrapper_can_catch_the_error_and_sees_the_format_and_the_value():
    form, seen = ToolStrategy(Total, handle_errors=False), []

    @wrap_model_call
    def retry(request, handler):
        try:
            return handler(request)
        except StructuredOutputValidationError as error:
            response = handler(request.override(messages=[HumanMessage(str(error))]))
        seen.extend([request.response_format, response.structured_response])
        return response

    model = fake(native(BAD), native(GOOD))
    state = create_plan_agent(model, response_format=form, middleware=[retry]).invoke(say())
    assert seen == [form, state["structured_response"]] == [form, Total(total=20)]


def test_a_wrapper_can_replace_the_value():
    @wrap_model_call
    def cap(request, handler):
        response = handler(request)
        response.structured_response = Total(total=5)
        return response

    graph, _ = agent([], {"total": 20}, response_format=Total, middleware=[cap])
    assert graph.invoke(say())["structured_response"] == Total(total=5)


def test_a_guard_on_the_output_covers_a_native_answer():
    model = fake(native(("Note", {"text": "li@example.com"}, "1")))
    guard = PIIMiddleware("email", apply_to_output=True)
    state = create_plan_agent(model, response_format=Note, middleware=[guard]).invoke(say())
    assert state["structured_response"] == Note(text="[REDACTED_EMAIL]")
    assert "li@example.com" not in str(state)


@pytest.mark.parametrize("own", [None, Note])
def test_a_wrapper_can_choose_the_format(own):
    options = {"response_format": own, "middleware": [setting(Total)]}
    graph, model = agent(Shop().tools, READS, {"total": 20}, **options)
    assert graph.invoke(say())["structured_response"] == Total(total=20)
    assert '"title":"Total"' in model.requests[0][0].text
    assert "Total" not in model.claim_checks[0][0].text


def test_a_turn_with_no_format_does_not_keep_the_last_value():
    @wrap_model_call
    def first_turn(request, handler):
        form = Total if len(request.state["messages"]) == 1 else None
        return handler(request.override(response_format=form))

    graph, _ = agent([], {"total": 20}, "Bye.", middleware=[first_turn], saved=True)
    assert graph.invoke(say(), THREAD)["structured_response"] == Total(total=20)
    assert graph.invoke(say(), THREAD)["structured_response"] is None


def test_the_chosen_format_outlasts_an_approval():
    plan = python("r = refund('b', 20)", "assert r['receipt']", "answer({'total': 20})")
    options = {"middleware": [setting(Total)], "interrupt_on": {"refund": True}}
    graph, _ = agent(Shop().tools, plan, saved=True, **options)
    graph.invoke(say(), THREAD)
    assert reply(graph, APPROVE)["structured_response"] == Total(total=20)


def test_the_chosen_format_outlasts_an_interrupt_of_a_hook():
    review = middleware(after_model=lambda *_: interrupt("Send it?") and None)
    hooks = [setting(Total), review]
    graph = create_plan_agent(fake(native(GOOD)), middleware=hooks, checkpointer=InMemorySaver())
    graph.invoke(say(), THREAD)
    assert reply(graph, "yes")["structured_response"] == Total(total=20)
