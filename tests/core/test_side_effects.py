"""The corners in which a write could be repeated, dropped, reordered or misreported."""

import json

import pytest
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy

from planloom import create_plan_agent, declare, idempotent
from planloom.testing import ScriptedModel
from tests.core.kit import *

MAIL = step("m", "mail", args={"text": "x"})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(id: str, amount: int = 10, memo: str = "") -> dict:
        if id == "refused":
            raise ToolException("the memo is invalid")
        paid.append(id)
        if id == "lost":
            raise ConnectionError
        return {"receipt": id != "unconfirmed"}

    return pay


def test_a_doubt_is_put_before_a_repair_can_change_its_call(pay, paid):
    made = plan(step("p", "pay", for_each=["lost", "refused"], args={"id": "{{item}}"}))
    graph, _ = agent([pay], made, critic=[{"args": {"id": "{{item}}", "memo": "x"}}], saved=True)
    assert pause(graph.invoke(say(), THREAD))["kind"] == "in_doubt" and paid == ["lost"]


def test_a_reworded_call_in_place_of_one_in_doubt_needs_a_yes(pay, paid):
    plans = [plan(step("p", "pay", args={"id": "lost", "memo": memo})) for memo in "ab"]
    graph, _ = agent([pay], *plans, saved=True)
    graph.invoke(say(), THREAD)
    assert "may already" in str(pause(graph.invoke(say("Go on"), THREAD))) and paid == ["lost"]


def test_another_tool_in_place_of_a_write_that_failed_its_check_needs_a_yes(shop, pay):
    first = plan(step("p", "pay", args={"id": "unconfirmed"}, check="result.receipt"))
    graph, _ = agent(
        [*shop.tools, pay], first, plan(refund("unconfirmed")), critic=[OK], saved=True
    )
    assert "already made" in str(pause(graph.invoke(say(), THREAD))) and shop.refunds == []


def test_a_sub_goal_that_failed_its_check_does_not_write_again_unasked(shop):
    sub = {"id": "s", "agent": "Mail", "tools": ["mail"], "check": "'7' in result"}
    inner = [plan(step("m", "mail", args={"text": text}), open=False) for text in ("Hi", "Hi 7")]
    graph, model = agent(shop.tools, plan(sub), *inner, respond=["Sent."], saved=True)
    assert asked(graph.invoke(say(), THREAD)) == [{"text": "Hi 7"}] and shop.mails == ["Hi"]
    assert "Writes already made" in model.prompts[2]


@pytest.mark.parametrize("spelling", [{"amount": "10"}, {"amount": 10.0}, {}, {"memo": ""}])
def test_an_equal_call_spelled_another_way_is_not_repeated(pay, paid, spelling):
    first = plan(step("p", "pay", args={"id": "a", "amount": 10}), open=True)
    graph, _ = agent([pay], first, plan(step("q", "pay", args={"id": "{{'a'}}"} | spelling)), "So.")
    graph.invoke(say())
    assert paid == ["a"]


def test_on_off_on_ends_on():
    switch = []

    def turn(to: str) -> None:
        switch.append(to)

    rounds = [
        plan(step(f"t{n}", "turn", args={"to": f"{{{{'{to}'}}}}"}), open=True)
        for n, to in enumerate(["on", "off", "on"])
    ]
    agent([idempotent(turn)], *rounds, "It is on.")[0].invoke(say())
    assert switch == ["on", "off", "on"]


def test_a_value_from_a_refused_plan_never_reaches_a_write(shop):
    total = {"id": "t", "python": "o.total + 0"}
    plans = (
        plan(order("c"), total, MAIL | {"args": {}, "title": "." * 200}),
        plan(order("a"), total, refund("a", "{{t}}")),
    )
    create_plan_agent(ScriptedModel(*plans, "So.", delay=0.01), shop.tools).invoke(say())
    assert shop.refunds == [("a", 10)]


def test_a_read_restated_after_a_write_is_not_answered_from_the_old_result(shop):
    rounds = (
        plan(order("a"), open=True),
        plan(refund("a"), order("a")),
        plan(refund("a"), order("a", "o2")),
    )
    graph, model = agent(shop.tools, *rounds, "So.")
    graph.invoke(say())
    assert "a finished step has this id" in model.prompts[2] and shop.count("get_order") == 2


def test_a_typo_beside_a_skipped_step_is_a_failure_and_no_skip(shop):
    steps = (
        order("a"),
        {"id": "b", "python": "1", "when": "False"},
        refund("a", "{{o.totl + (b or 0)}}"),
    )
    assert statuses(agent(shop.tools)[0].invoke(given(*steps)))["r"] == "failed"


def test_a_gap_in_a_list_is_never_handed_to_a_write(shop):
    some = ORDERS | {"when": "item != 'b'"}
    mails = step("m", "mail", for_each="orders[:3]", args={"text": "Order {{item}}"})
    agent(shop.tools)[0].invoke(given(IDS, some, mails))
    assert len(shop.mails) == 2


def test_serial_writes_wait_for_an_earlier_item_that_is_being_mended(shop):
    orders = order("{{item}}", "orders", for_each=["A", "b"])
    mend = [{"args": {"id": "{{item.lower()}}"}}]
    agent(shop.tools, plan(orders, REFUNDS | {"serial": True}), "So.", critic=mend)[0].invoke(say())
    assert shop.refunds == [("a", 10), ("b", 20)]


def test_a_redo_never_puts_a_write_after_one_that_the_plan_puts_later(shop):
    steps = [
        {"id": "d", "think": "Draft"},
        step("first", "mail", args={"text": "{{d}}"}),
        step("last", "mail", args={"text": "final"}),
        {"python": "d", "after": "last", "check": "result == 'good'"},
    ]
    graph, _ = agent(
        [idempotent(shop.tools[3])], plan(*steps), "So.", executor=["bad"], critic=[{"redo": "d"}]
    )
    assert status(graph.invoke(say())) == "partial" and shop.mails == ["bad", "final"]


def test_a_rejection_holds_an_unasked_write_beyond_an_approved_one(shop):
    graph, _ = agent(shop.tools, saved=True, interrupt_on={"refund": True})
    graph.invoke(given(refund("a"), refund("b", name="r2"), MAIL), THREAD)
    reply(graph, "no")
    assert statuses(reply(graph, "yes")) == {"r": "rejected", "r2": "done", "m": "blocked"}


def test_a_repair_cannot_change_what_a_reviewed_write_receives(shop):
    steps = {"id": "n", "python": "1 // 0", "title": "Sum"}, refund("a", "{{n}}", title="Pay")
    graph, _ = agent(
        shop.tools, plan(*steps), "So.", critic=[{"python": "500"}], saved=True, review_plan=True
    )
    graph.invoke(say(), THREAD)
    assert status(reply(graph, "yes")) == "failed" and shop.refunds == []


def test_an_unfinished_plan_that_is_sent_again_resumes(shop):
    graph, _ = agent(shop.tools, saved=True, interrupt_on={"mail": True})
    for _ in range(2):
        graph.invoke(given(refund("a"), MAIL), THREAD)
    assert status(reply(graph, "yes")) == "done" and len(shop.refunds) == 1


@pytest.mark.parametrize("restart", ["retry policy", "message"])
def test_a_parent_graph_that_starts_the_node_over_repeats_no_write(shop, restart):
    made = plan(refund("a"), MAIL)
    writer = [ValueError("bad key"), "So."] if restart == "retry policy" else ["So."]
    inner, _ = agent(
        shop.tools, made, made, respond=writer, interrupt_on={"mail": restart == "message"}
    )
    policy = RetryPolicy(retry_on=Exception, initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node("agent", inner, retry_policy=policy)
    outer = builder.add_edge(START, "agent").compile(InMemorySaver())
    outer.invoke(say(), THREAD)
    if restart == "message":
        outer.invoke(say("Go on"), THREAD)
        reply(outer, "yes")
    assert (len(shop.refunds), shop.mails) == (1, ["x"])


def test_a_parent_graphs_next_turn_writes_anew(shop):
    inner, _ = agent(shop.tools, *[plan(refund("a")), "So."] * 2)
    builder = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent")
    outer = builder.compile(InMemorySaver())
    for _ in range(2):
        outer.invoke(say(), THREAD)
    assert len(shop.refunds) == 2


def test_a_command_that_only_adds_a_message_starts_a_turn():
    graph, _ = agent([], "one", "two", saved=True)
    graph.invoke(say(), THREAD)
    assert answer(graph.invoke(Command(update=say("More")), THREAD)) == "two"


STEP = json.dumps(refund("a"))


@pytest.mark.parametrize(
    "text", [f"I will call:\n[{STEP}]", f'It would be:\n```json\n{{"steps":[{STEP}]}}\n```\nOK?']
)
def test_steps_among_prose_are_neither_run_nor_the_answer(shop, text):
    graph, model = agent(shop.tools, text, plan(refund("b")), "So.")
    assert answer(graph.invoke(say())) == "So." and shop.refunds == [("b", 10)]
    assert "nothing in it was run" in model.prompts[1]


@pytest.mark.parametrize("text", [f"[{STEP}]", f'{{"plan":{{"steps":[{STEP}]}}}}', STEP])
def test_a_plan_in_a_plain_wrapping_is_run(shop, text):
    agent(shop.tools, text, "So.")[0].invoke(say())
    assert len(shop.refunds) == 1


@pytest.mark.parametrize(
    "text", [f'{{"steps":[{STEP}]}} No: {{"steps":[{STEP}]}}', f'{{"steps":[{STEP}]}},{STEP}]}}']
)
def test_a_plan_that_goes_on_after_its_end_is_sent_back_and_words_do_not_replace_it(shop, text):
    state = agent(shop.tools, text, "Finished.")[0].invoke(say())
    assert (shop.refunds, status(state)) == ([], "failed")


def test_work_that_was_planned_anyway_does_not_make_up_for_a_failed_write(shop):
    graph, _ = agent(
        shop.tools, plan(refund("a", -1), MAIL), plan(MAIL), "All done.", goal_check=[OK]
    )
    assert status(graph.invoke(say())) == "partial"


def test_an_answer_that_covers_for_a_dropped_write_is_judged(shop):
    objection = [{"ok": False, "reason": "no mail went out"}]
    graph, _ = agent(
        shop.tools,
        plan(refund("a"), MAIL),
        "Refunded and mailed.",
        goal_check=objection,
        saved=True,
        interrupt_on={"mail": True},
        max_replans=0,
    )
    graph.invoke(say(), THREAD)
    assert status(graph.invoke(say("ok go on"), THREAD)) == "partial"


def test_a_tool_that_hides_being_async_still_runs(shop):
    async def really(text):
        shop.mails.append(text)

    def mail(text: str) -> None:
        return really(text)

    agent([mail])[0].invoke(given(MAIL))
    assert shop.mails == ["x"]


@pytest.mark.parametrize("hints", [{}, {"errors_are_refusals": True}])
@pytest.mark.parametrize(
    ("verdict", "effect"), [({"ok": False, "reason": "succeeded"}, "made"), (OK, "in_doubt")]
)
def test_a_failed_field_in_a_record_that_was_saved_goes_to_the_critic(hints, verdict, effect):
    def update(note: str) -> dict:
        return {"success": True, "row": {"id": 3, "cells": {"Result": "Failed", "Note": note}}}

    tools, reply = [declare(update, **hints)], python("update('Told')", "answer('Noted.')")
    graph, _ = agent(tools, reply, critic=[verdict], goal_check=[OK], respond=["Unsure."])
    assert [write["status"] for write in graph.invoke(say())["outcome"]["writes"]] == [effect]
