import contextlib
import json
import sqlite3

import pytest

from planloom import declare
from tests.core.kit import *

GATED = {"saved": True, "interrupt_on": {"refund": True}}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}


def edit(**args):
    return {"type": "edit", "edited_action": {"name": "refund", "args": args}}


@pytest.mark.parametrize(
    "yes",
    [
        True,
        "yes",
        " Yes. ",
        "同意",
        APPROVE,
        {"decisions": [APPROVE]},
        json.dumps({"decisions": [APPROVE]}),
    ],
)
def test_every_plain_yes_approves(shop, yes):
    graph, _ = agent(shop.tools, **GATED)
    state = graph.invoke(given(order("b"), refund("{{o.id}}", "{{o.total}}")), THREAD)
    assert (asked(state), shop.refunds) == ([{"id": "b", "amount": 20}], [])
    assert pause(state)["review_configs"][0]["action_name"] == "refund"
    assert status(reply(graph, yes)) == "done"
    assert (shop.refunds, shop.count("get_order")) == ([("b", 20)], 1)


@pytest.mark.parametrize(
    "unclear",
    [
        "",
        "yes?",
        "yes but only half",
        1,
        {"ok": 1},
        [APPROVE],
        {"decisions": []},
        edit(id="a", amount=1),
        "yes except 9",
    ],
)
def test_an_unclear_reply_approves_nothing_and_is_asked_again(shop, unclear):
    graph, _ = agent(shop.tools, **GATED)
    graph.invoke(given(IDS, ORDERS, REFUNDS), THREAD)
    assert "unclear" in pause(reply(graph, unclear))["error"]
    assert shop.refunds == []
    assert status(reply(graph, "yes")) == "done"


def test_each_decision_reaches_its_own_call(shop):
    graph, _ = agent(shop.tools, **GATED)
    state = graph.invoke(given(IDS, ORDERS, REFUNDS, step("m", "mail", args={"text": "x"})), THREAD)
    assert [each["id"] for each in asked(state)] == ["a", "b", "c"]
    state = reply(graph, {"decisions": [REJECT, edit(id="b", amount=1), APPROVE]})
    assert (sorted(shop.refunds), shop.mails) == ([("b", 1), ("c", 30)], ["x"])
    assert status(state) == "partial" and "rejected" in answer(state)


@pytest.mark.parametrize("serial", [False, True])
def test_a_large_fan_out_is_one_question_and_items_can_be_struck_out(shop, serial):
    graph, _ = agent(shop.tools, **GATED)
    state = graph.invoke(
        given(refund("a", "{{item}}", for_each="range(1, 201)", serial=serial)), THREAD
    )
    assert len(asked(state)) == 200
    reply(graph, "yes except 2, 100-199")
    assert sorted(amount for _, amount in shop.refunds) == [1, *range(3, 100), 200]


def test_work_that_needs_no_approval_is_finished_first(shop):
    shop.broken["c"] = [ConnectionError()]
    graph, _ = agent(shop.tools, **GATED)
    steps = (
        refund("a"),
        order("c", independent=True),
        {"id": "p", "python": "1"},
        order("a", "later"),
    )
    assert statuses(graph.invoke(given(*steps), THREAD)) == {
        "r": "waiting",
        "o": "done",
        "p": "done",
        "later": "blocked",
    }


def test_a_rejected_write_holds_back_later_writes_that_nobody_is_asked_about(shop):
    graph, _ = agent(shop.tools, **GATED)
    graph.invoke(
        given(refund("a"), step("m", "mail", args={"text": "Refunded"}), order("a")), THREAD
    )
    assert statuses(reply(graph, "no")) == {"r": "rejected", "m": "blocked", "o": "done"}


def test_a_rejected_call_is_not_run_or_asked_again_after_a_replan(shop):
    again = plan(refund("{{'a'}}", name="r2"))
    graph, model = agent(shop.tools, plan(refund("a")), again, respond=["No."], **GATED)
    graph.invoke(say(), THREAD)
    state = reply(graph, {"decisions": [{"type": "reject", "message": "too early"}]})
    assert "too early" in model.prompts[1]
    assert "__interrupt__" not in state and shop.refunds == [] and status(state) == "partial"


def test_words_during_an_approval_are_feedback(shop):
    second = plan(refund("a", 5, check="result.receipt"), answer="Half.")
    graph, model = agent(shop.tools, plan(IDS, refund("a")), second, **GATED)
    graph.invoke(say(), THREAD)
    assert asked(reply(graph, "only refund half")) == [{"id": "a", "amount": 5}]
    assert status(reply(graph, "yes")) == "done"
    assert (shop.refunds, shop.count("list_orders")) == ([("a", 5)], 1)
    assert "only refund half" in model.prompts[1]


def test_feedback_that_ends_with_the_write_unmade_is_no_success(shop):
    graph, _ = agent(shop.tools, plan(IDS, refund("a")), "As you wish.", **GATED)
    graph.invoke(say(), THREAD)
    assert status(reply(graph, "hm, maybe not")) == "partial"


def test_a_message_during_a_pause_keeps_finished_work_and_never_runs_the_write(shop):
    made = plan(order("b"), refund("b"))
    graph, model = agent(shop.tools, made, "It is 20.", goal_check=[OK], **GATED)
    graph.invoke(say(), THREAD)
    state = graph.invoke(say("yes, well, what is its total?"), THREAD)
    assert (answer(state), status(state), shop.refunds) == ("It is 20.", "done", [])
    assert "total:20" in model.prompts[1] and statuses(state) == {"o": "done"}


def test_stop_ends_the_run(shop):
    graph, _ = agent(shop.tools, **GATED)
    graph.invoke(given(refund("a")), THREAD)
    state = reply(graph, "stop")
    assert (status(state), statuses(state), shop.refunds) == ("partial", {"r": "blocked"}, [])


def test_a_person_can_answer_in_the_tools_place(shop):
    graph, _ = agent(shop.tools, **GATED)
    graph.invoke(given(refund("a"), answer="{{r}}"), THREAD)
    assert (
        answer(reply(graph, {"decisions": [{"type": "respond", "message": "by hand"}]}))
        == "by hand"
    )
    assert shop.refunds == []


def test_interrupt_on_takes_the_middlewares_options(shop):
    options = {
        "allowed_decisions": ["approve", "reject"],
        "description": lambda call, state, runtime: f"Pay {call['args']['amount']}?",
        "when": lambda request: request.tool_call["args"]["amount"] > 10,
    }
    graph, _ = agent(shop.tools, saved=True, interrupt_on={"refund": options})
    state = graph.invoke(given(refund("a", "{{item}}", for_each=[5, 50])), THREAD)
    assert [a["description"] for a in pause(state)["action_requests"]] == ["Pay 50?"]
    assert "takes only" in pause(reply(graph, edit(id="a", amount=1)))["error"]
    assert shop.refunds == [("a", 5)]


def test_a_yes_covers_only_what_was_shown(shop):
    diff = ["-old"]
    graph, _ = agent([declare(shop.tools[2], ask=lambda *_: diff[0])], saved=True)
    graph.invoke(given(refund("a")), THREAD)
    diff[0] = "-somebody's new work"
    assert pause(reply(graph, "yes"))["action_requests"][0]["description"] == diff[0]
    assert shop.refunds == [] and status(reply(graph, "yes")) == "done"


def test_without_a_checkpointer_what_would_ask_ends_as_partial(shop):
    graph, _ = agent(shop.tools, interrupt_on={"refund": True})
    state = graph.invoke(given(refund("a")))
    assert (status(state), shop.refunds) == ("partial", [])
    assert "person" in state["outcome"]["reason"]


TITLED = plan(
    order("a", title="Look"), refund("a", title="Pay", check="result.receipt"), answer="Paid."
)


def test_nothing_runs_before_a_plan_is_reviewed(shop):
    graph, _ = agent(shop.tools, TITLED, saved=True, review_plan=True)
    assert "2. Pay" in pause(graph.invoke(say(), THREAD))["action_requests"][0]["description"]
    assert shop.calls == []
    assert answer(reply(graph, "同意")) == "Paid."


def test_a_reviewed_plan_can_be_edited_and_the_edit_is_validated(shop):
    graph, _ = agent(shop.tools, saved=True, review_plan=True)
    (shown,) = asked(graph.invoke({"plan": TITLED}, THREAD))
    assert "no tool" in pause(reply(graph, plan(step("x", "nope"))))["error"]
    shown["steps"][1]["args"]["amount"] = 3
    state = reply(
        graph, {"decisions": [{"type": "edit", "edited_action": {"name": "plan", "args": shown}}]}
    )
    assert (status(state), shop.refunds) == ("done", [("a", 3)])


def test_feedback_on_a_plan_brings_a_new_one_to_review(shop):
    other = plan(order("b", title="Only look"), answer="{{o.total}}")
    graph, _ = agent(shop.tools, TITLED, other, saved=True, review_plan=True)
    graph.invoke(say(), THREAD)
    assert asked(reply(graph, "just look at b"))[0]["steps"][0]["title"] == "Only look"
    state = reply(graph, "yes")
    assert (answer(state), status(state), shop.refunds) == ("20", "done", [])


def test_plan_only_runs_nothing_and_shows_the_plan(shop):
    graph, _ = agent(shop.tools, TITLED, plan_only=True)
    state = graph.invoke(say())
    assert (shop.calls, status(state), list(statuses(state))) == ([], "partial", ["o", "r"])
    assert "Pay" in answer(state)


def test_read_only_is_enforced_by_the_executor(shop):
    from langgraph.types import Command

    graph, _ = agent(shop.tools, **GATED)
    graph.invoke(given(refund("a")), THREAD)
    state = graph.invoke(Command(resume="yes"), THREAD, context={"read_only": True})
    assert (status(state), shop.refunds) == ("failed", [])


@pytest.mark.parametrize("said", ["b", {"decisions": [{"type": "respond", "message": "b"}]}])
def test_the_planner_can_ask_the_user(shop, said):
    graph, model = agent(
        shop.tools, {"ask": "Which order?"}, plan(order("b"), answer="{{o.total}}"), saved=True
    )
    assert asked(graph.invoke(say(), THREAD)) == [{"question": "Which order?"}]
    assert answer(reply(graph, said)) == "20"
    assert model.prompts[1].endswith("The user wrote: b")


def test_a_question_with_nobody_to_ask_is_the_partial_answer():
    graph, _ = agent([], {"ask": "Which order?"})
    state = graph.invoke(say())
    assert status(state) == "partial" and answer(state).startswith("Which order?")


def test_a_follow_up_uses_earlier_findings_with_a_fresh_plan_and_budget(shop):
    second = plan({"id": "p", "python": "o.total * 2"}, order("c", "o2"), answer="{{p}}")
    graph, model = agent(
        shop.tools, plan(order("b"), answer="Seen."), second, saved=True, max_tool_calls=1
    )
    graph.invoke(say("Look at b"), THREAD)
    state = graph.invoke(say("Double it"), THREAD)
    assert (answer(state), list(statuses(state))) == ("40", ["p", "o2"])
    assert state["usage"]["by_role"]["planner"]["calls"] == 1
    assert all(part in model.prompts[1] for part in ("Look at b", "total:20", "{id,total:int}"))
    assert shop.count("get_order", "b") == 1


def test_a_long_thread_keeps_every_message_and_stores_each_about_once(tmp_path):
    def stored(turns):
        path = tmp_path / f"{turns}.db"
        graph, _ = agent([], *["word " * 200] * turns, checkpointer=path, context_window=100_000)
        for _ in range(turns):
            state = graph.invoke(say(), THREAD)
        assert len(state["messages"]) == 2 * turns
        with contextlib.closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT sum(length(checkpoint)) FROM checkpoints").fetchone()[0]

    assert stored(40) < 6 * stored(10)


def test_equal_writes_both_run_in_one_plan_and_again_in_a_new_turn(shop):
    graph, _ = agent(shop.tools, saved=True)
    for _ in range(2):
        graph.invoke(given(refund("a"), refund("a", name="r2", for_each=[1, 2])), THREAD)
    assert len(shop.refunds) == 6


@pytest.mark.parametrize("node", ["__start__", "planner", "executor"])
def test_a_fork_reads_anew_and_repeats_no_write(shop, node):
    made = plan(order("a"), refund("a", check="result.receipt", again=True), answer="{{r.receipt}}")
    graph, _ = agent(shop.tools, made, made, saved=True)
    graph.invoke(say(), THREAD)
    old = next(s for s in graph.get_state_history(THREAD) if s.next == (node,))
    state = graph.invoke(None, old.config)
    assert (answer(state), shop.refunds, shop.count("get_order")) == ("R1", [("a", 10)], 2)
    assert state["outcome"]["writes"][0]["reused"]
    said = [each.text for each in state["messages"] if each.type != "tool" and each.text]
    assert said == ["Do the job.", "R1"]


def test_a_fork_can_change_the_plan_or_the_decision(shop):
    from langgraph.types import Command

    graph, _ = agent(shop.tools, **GATED)
    graph.invoke(given(refund("a")), THREAD)
    waiting = graph.get_state(THREAD)
    reply(graph, "no")
    waiting.values["plan"]["steps"][0]["args"]["amount"] = 7
    fork = graph.update_state(waiting.config, {"plan": waiting.values["plan"]})
    graph.invoke(None, fork)
    assert asked(graph.invoke(Command(resume="yes"), THREAD)) == [{"id": "a", "amount": 7}]
    assert status(reply(graph, "yes")) == "done" and shop.refunds == [("a", 7)]
