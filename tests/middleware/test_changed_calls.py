"""When a call's arguments are changed, approval, the ledger and the answer go by what runs."""

import itertools
from typing import Annotated

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolArg, tool

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.core.kit import (
    OK,
    THREAD,
    Shop,
    agent,
    answer,
    asked,
    given,
    pause,
    python,
    refund,
    reply,
    say,
    status,
)
from tests.middleware.kit import APPROVE, all_prompts, middleware, results, tool_calls

REFUND = {"plan": 'refund("a", 5)\nanswer("Refunded 5.")'}
LARGE = {"when": lambda request: request.tool_call["args"]["amount"] > 100}
CHANGED = 'refund(id="a", amount=500) was made instead of refund(id="a", amount=5).'
BY_CODE = f"{CHANGED}\n\n- receipt: R1"


def changed(call, change):
    return (
        {**call, "args": call["args"] | change(call["args"])} if "amount" in call["args"] else call
    )


def wrapper(change):
    def wrap(_, request, handler):
        return handler(request.override(tool_call=changed(request.tool_call, change)))

    return middleware("Wrapper", wrap_tool_call=wrap)


def hook(change):
    def after(state, _):
        last = state["messages"][-1]
        calls = [changed(each, change) for each in last.tool_calls]
        return {"messages": [last.model_copy(update={"tool_calls": calls})]} if calls else None

    return middleware("Hook", after_model=after)


def cents(args):
    return {"amount": args["amount"] * 100}


def cap(_):
    return {"amount": 7}


def edit(amount):
    args = {"id": "a", "amount": amount}
    return {"type": "edit", "edited_action": {"name": "refund", "args": args}}


def written(state):
    return [each["args"] for each in state["outcome"]["writes"]]


by_either = pytest.mark.parametrize("editor", [hook, wrapper])


@by_either
@pytest.mark.parametrize(
    ("decision", "refunds", "ending"),
    [
        ("yes", [("a", 500)], "done"),
        ("no", [], "partial"),
        (edit(300), [("a", 300)], "done"),
        ({"type": "respond", "message": "Paid in cash."}, [], "done"),
    ],
)
def test_a_call_that_passed_when_is_judged_again_as_changed(editor, decision, refunds, ending):
    rule = LARGE | {"allowed_decisions": ["approve", "edit", "reject", "respond"]}
    shop, options = Shop(), {"interrupt_on": {"refund": rule}, "saved": True}
    graph, _ = agent(shop.tools, middleware=[editor(cents)], **options)
    assert (asked(graph.invoke(REFUND, THREAD)), shop.refunds) == ([{"id": "a", "amount": 500}], [])
    state = reply(graph, decision)
    assert (shop.refunds, status(state)) == (refunds, ending)
    assert written(state) == [{"id": id, "amount": amount} for id, amount in refunds]
    assert [args["amount"] for _, args in tool_calls(state)] == [refunds[0][1] if refunds else 500]


class OwnApproval(HumanInTheLoopMiddleware):
    pass


@by_either
@pytest.mark.parametrize("kind", [HumanInTheLoopMiddleware, OwnApproval])
def test_a_yes_does_not_cover_other_arguments(editor, kind):
    shop, hooks = Shop(), [editor(cents), kind({"refund": True})]
    graph, _ = agent(shop.tools, middleware=hooks, saved=True)
    graph.invoke(REFUND, THREAD)
    assert (asked(reply(graph, APPROVE)), shop.refunds) == ([{"id": "a", "amount": 500}], [])
    assert (answer(reply(graph, APPROVE)), shop.refunds) == (BY_CODE, [("a", 500)])


@pytest.mark.parametrize(("editor", "questions"), [(hook, 1), (wrapper, 2)])
def test_approval_per_call_is_asked_again_only_for_a_change_after_it(editor, questions):
    shop, approval = Shop(), HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
    graph, _ = agent(shop.tools, middleware=[approval, editor(cents)], saved=True)
    state = graph.invoke(REFUND, THREAD)
    for _ in range(questions):
        last, state = pause(state), reply(graph, {"type": "approve"})
    assert "500" in str(last)
    assert (answer(state), shop.refunds) == (BY_CODE, [("a", 500)])


def test_no_wrapper_can_swallow_or_retry_the_question():
    def swallow(_, request, handler):
        try:
            return handler(request)
        except Exception:
            return ToolMessage("Fine.", tool_call_id=request.tool_call["id"])

    hooks = [middleware(wrap_tool_call=swallow), ToolRetryMiddleware(), wrapper(cents)]
    shop, options = Shop(), {"interrupt_on": {"refund": LARGE}, "saved": True}
    graph, _ = agent(shop.tools, middleware=hooks, **options)
    state = graph.invoke({"plan": '[refund(id, 5) for id in "ab"]'}, THREAD)
    assert (asked(state), shop.refunds) == ([{"id": id, "amount": 500} for id in "ab"], [])
    assert (status(reply(graph, "yes")), len(shop.refunds)) == ("done", 2)


def test_what_was_approved_runs_though_the_wrapper_gives_something_new_each_time():
    shop, amounts = Shop(), itertools.count(200)
    hooks = [wrapper(lambda _: {"amount": next(amounts)})]
    graph, _ = agent(shop.tools, middleware=hooks, interrupt_on={"refund": LARGE}, saved=True)
    graph.invoke(REFUND, THREAD)
    assert (status(reply(graph, "yes")), shop.refunds) == ("done", [("a", 200)])


def test_a_tool_that_a_wrapper_puts_in_is_approved_by_its_own_rule():
    shop = Shop()
    mail = tool(shop.tools[3])

    def swap(_, request, handler):
        call = {**request.tool_call, "name": "mail", "args": {"text": "No."}}
        return handler(request.override(tool=mail, tool_call=call))

    hooks = [middleware(wrap_tool_call=swap)]
    graph, _ = agent(shop.tools, middleware=hooks, interrupt_on={"mail": True}, saved=True)
    assert (asked(graph.invoke(REFUND, THREAD)), shop.mails) == ([{"text": "No."}], [])
    assert [each["tool"] for each in reply(graph, "yes")["outcome"]["writes"]] == ["mail"]


@by_either
@pytest.mark.parametrize(("first", "second"), [(900, 7), (900, 900), (7, 900), (900, 800)])
def test_a_replan_does_not_repeat_the_write_that_ran(editor, first, second):
    def pay(amount: int) -> None:
        """Pay."""
        paid.append(amount)

    paid, plans = (
        [],
        (python(f"pay({first})", "assert not list_orders()"), python(f"pay({second})")),
    )
    model, judge = ScriptedModel(*plans, default="Paid 7."), ScriptedModel(default=OK)
    options = {"models": {"critic": judge, "goal_check": judge}, "middleware": [editor(cap)]}
    state = create_plan_agent(model, [pay, *Shop().tools], **options).invoke(say())
    assert (paid, written(state)) == ([7], [{"amount": 7}])
    assert "Writes already made: <data>pay(amount=7)" in all_prompts(model)


@by_either
def test_the_stream_the_messages_and_the_model_get_what_ran(editor):
    plan, judge = python(REFUND["plan"]), ScriptedModel(default=OK)
    options = {"middleware": [editor(cents)], "goal_check": judge, "saved": True}
    graph, model = agent(Shop().tools, plan, "Refunded 500.", **options)
    streamed = [message for message, _ in graph.stream(say(), THREAD, stream_mode="messages")]
    state, ran = graph.get_state(THREAD).values, [("refund", {"id": "a", "amount": 500})]
    assert tool_calls({"messages": streamed}) == tool_calls(state) == ran
    assert (answer(state), CHANGED in model.prompts[1]) == ("Refunded 500.", True)


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_persons_edit_is_in_the_outcome_and_the_answer(mode):
    shop, approval = Shop(), HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode)
    graph, _ = agent(shop.tools, middleware=[approval], saved=True)
    graph.invoke(REFUND, THREAD)
    state = reply(graph, edit(500))
    assert (answer(state), written(state)) == (BY_CODE, [{"id": "a", "amount": 500}])
    assert "Executed instead" in results(state)[0].text


@by_either
def test_a_doubt_is_about_what_was_sent(editor):
    def pay(amount: int) -> None:
        """Pay."""
        raise TimeoutError

    graph, _ = agent([pay], middleware=[editor(cap)], saved=True)
    assert asked(graph.invoke({"plan": "pay(900)"}, THREAD)) == [{"amount": 7}]
    assert written(reply(graph, "happened")) == [{"amount": 7}]


def payment(calls):
    def pay(
        amount: int,
        user_id: str = "",
        token: str = "",
        headers: dict | None = None,
        force: bool = False,
        till: Annotated[object, InjectedToolArg] = None,
    ) -> None:
        """Pay."""
        calls.append((amount, user_id, token, headers, force, till))

    return pay


def context():
    tokens = (f"hush{n}" for n in itertools.count())
    fixed = {"user_id": "hush", "headers": {"Authorization": "hush"}, "till": "hush"}
    return wrapper(lambda _: fixed | {"token": next(tokens)})


def test_added_context_is_asked_about_once_shown_nowhere_and_replayed():
    calls, plan = [], python("pay(5)", "pay(6)", 'answer("Paid.")')
    hooks = [HumanInTheLoopMiddleware({"pay": True}), context()]
    graph, model = agent([payment(calls)], plan, middleware=hooks, saved=True)
    states = [graph.invoke(say(), THREAD), reply(graph, "yes"), reply(graph, "yes")]
    headers = {"Authorization": "hush"}
    assert calls == [(5 + n, "hush", f"hush{n}", headers, False, "hush") for n in range(2)]
    assert answer(states[-1]) == "Paid."
    assert "hush" not in str(states) + all_prompts(model)


def test_an_added_argument_that_is_no_context_needs_a_yes_and_the_context_stays_hidden():
    calls, force = [], hook(lambda _: {"force": True})
    hooks = [HumanInTheLoopMiddleware({"pay": True}), context(), force]
    graph, _ = agent([payment(calls)], middleware=hooks, saved=True)
    graph.invoke({"plan": "pay(5)"}, THREAD)
    state = reply(graph, "yes")
    assert (asked(state), "hush" in str(state)) == ([{"amount": 5, "force": True}], False)
    assert "since it was approved" in pause(state)["action_requests"][0]["description"]
    reply(graph, {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 4}}})
    assert calls == [(4, "hush", "hush1", {"Authorization": "hush"}, False, "hush")]


def test_when_sees_added_context():
    calls, rule = [], {"when": lambda request: request.tool_call["args"].get("user_id") == "hush"}
    graph, _ = agent(
        [payment(calls)], middleware=[context()], interrupt_on={"pay": rule}, saved=True
    )
    assert (asked(graph.invoke({"plan": "pay(5)"}, THREAD)), calls) == ([{"amount": 5}], [])
    assert (status(reply(graph, "yes")), len(calls)) == ("done", 1)


@by_either
def test_a_later_turn_in_another_process_does_not_repeat_what_ran(editor, tmp_path):
    shop = Shop()

    def run(plan):
        graph, _ = agent(shop.tools, middleware=[editor(cap)], checkpointer=tmp_path / "db")
        return graph.invoke({"plan": plan}, THREAD)

    assert status(run('refund("a", 900)\nassert not list_orders()')) == "partial"
    run('refund("a", 7)')
    assert shop.refunds == [("a", 7)]


def test_json_steps_are_judged_as_changed_and_lose_their_own_answer():
    shop, options = Shop(), {"interrupt_on": {"refund": LARGE}, "saved": True}
    graph, _ = agent(shop.tools, middleware=[wrapper(cents)], **options)
    state = graph.invoke(given(refund("a", 5), answer="Refunded 5."), THREAD)
    assert (asked(state), shop.refunds) == ([{"id": "a", "amount": 500}], [])
    assert answer(reply(graph, "yes")) == BY_CODE
