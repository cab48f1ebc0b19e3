"""No write is repeated or dropped unless someone has decided so."""

import threading
from typing import TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph

from planloom import UsageError, create_plan_agent, declare, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, pause, reply, say
from tests.promises.kit import (
    DECLINED,
    Bank,
    agent,
    code,
    ending,
    pay_catching,
    pay_each,
    pay_json,
    turn,
)

GIVE_UP = {"unmet": ["bob is unpaid"], "answer": "Not all were paid."}
DIALECTS = pytest.mark.parametrize("plan", [pay_each, pay_json])


@pytest.mark.parametrize(
    "returned", ["Error: 504", {"error": "no reply"}, {"ok": False}, {"status": "failed"}], ids=str
)
def test_an_error_that_a_write_returns_is_a_doubt(returned):
    bank = Bank(ann=[returned])
    unsure = ScriptedModel(default={"ok": False, "reason": "unknown"})
    graph, _ = agent([bank.pay], pay_each("ann"), pay_each("ann"), critic=unsure)
    assert (turn(graph), bank.paid) == ("in_doubt", [])


def test_the_critic_reads_each_distinct_refusal_once():
    bank = Bank(**{name: ["Error: declined"] for name in "abc"})
    graph, _ = agent([bank.pay], pay_each(*"abc"), GIVE_UP, critic=(critic := ScriptedModel(OK)))
    assert turn(graph) in ("failed", "partial") and len(critic.prompts) == 1


@pytest.mark.parametrize("plan", [pay_each, pay_json, pay_catching])
def test_a_reworded_replan_is_held_back_for_those_already_paid(plan):
    bank = Bank(bob=[DECLINED])
    first = pay_catching("ann", "bob", then="") if plan is pay_catching else plan("ann", "bob")
    graph, planner = agent([bank.pay], first, pay_each("ann", "bob", note="Your fee."))
    assert (turn(graph), sorted(bank.paid)) == ("done", ["ann", "bob"])
    assert "held back" in planner.prompts[2]


@DIALECTS
def test_a_refused_call_is_not_made_once_it_has_gone_through_in_other_words(plan):
    bank = Bank(ann=[DECLINED], bob=[DECLINED, DECLINED])
    plans = plan("ann", "bob"), plan("ann", "bob", note="Your fee."), plan("bob", "ann")
    turn(agent([bank.pay], *plans)[0])
    assert bank.paid == ["ann", "bob"]


def test_a_restarted_sub_goal_does_not_repeat_itself_in_other_words():
    bank = Bank(bob=[DECLINED])
    graph, _ = agent(
        [bank.pay],
        code("agent('Pay both', ['pay'])"),
        pay_each("ann", "bob"),
        GIVE_UP,
        code("agent('Pay both, really', ['pay'])"),
        pay_each("ann", "bob", note="Your fee."),
    )
    assert (turn(graph), bank.paid) == ("done", ["ann", "bob"])


def test_a_fork_does_not_repeat_a_write_in_other_words():
    bank = Bank()
    graph, _ = agent([bank.pay], pay_each("ann"), pay_each("ann", note="Your fee."))
    turn(graph)
    start = next(each for each in graph.get_state_history(THREAD) if each.next == ("planner",))
    assert (ending(graph.invoke(None, start.config)), bank.paid) == ("done", ["ann"])


@DIALECTS
@pytest.mark.parametrize("between", [["It is noon."], [pay_each("zed")]], ids=["chat", "same tool"])
def test_trying_again_does_only_what_is_left_whatever_came_between(plan, between):
    bank, both = Bank(bob=[DECLINED]), plan("ann", "bob")
    graph, _ = agent([bank.pay], both, GIVE_UP, *between, both)
    endings = [turn(graph, text) for text in ("Pay them.", "Something else.", "Try again.")]
    assert endings == ["partial", "done", "done"]
    assert [name for name in bank.paid if name != "zed"] == ["ann", "bob"]


def test_work_that_has_been_finished_no_longer_holds_a_new_request_back():
    bank = Bank(bob=[DECLINED])
    plans = pay_each("ann", "bob"), GIVE_UP, pay_each("bob", note="Your fee."), pay_each("ann")
    graph, planner = agent([bank.pay], *plans)
    assert [turn(graph) for _ in range(3)] == ["partial", "done", "done"]
    assert bank.paid == ["ann", "bob", "ann"] and len(planner.prompts) == 4


@pytest.mark.parametrize("catches", [False, True])
def test_a_resent_plan_retries_only_what_was_refused(catches):
    bank = Bank(bob=[DECLINED])
    graph = create_plan_agent(tools=[bank.pay], checkpointer=":memory:")
    request = {"plan": pay_json("ann", "bob", allow_error=catches)}
    assert [ending(graph.invoke(request, THREAD)) for _ in range(2)] == ["partial", "done"]
    assert bank.paid == ["ann", "bob"]


def test_a_message_with_a_known_id_starts_no_turn():
    bank = Bank()
    graph, planner = agent([bank.pay], pay_each("ann"))
    for _ in range(2):
        graph.invoke({"messages": [HumanMessage("Pay ann.", id="m")]}, THREAD)
    assert bank.paid == ["ann"] and len(planner.prompts) == 1


@pytest.mark.parametrize("yes", ["yes", True, {"decisions": [{"type": "approve"}]}], ids=str)
def test_a_resent_yes_never_means_again(yes):
    bank = Bank(ann=[TimeoutError()])
    graph, _ = agent([bank.pay], pay_each("ann"), interrupt_on={"pay": True})
    turn(graph)
    assert [ending(reply(graph, yes)) for _ in range(3)] == ["in_doubt"] * 3 and not bank.paid
    assert (ending(reply(graph, "again")), bank.paid) == ("done", ["ann"])


def test_a_yes_resent_with_the_id_of_its_question_approves_nothing_new():
    bank = Bank()
    graph, _ = agent([bank.pay], code("pay('ann')", "pay('bob')"), interrupt_on={"pay": True})
    question = graph.invoke(say(), THREAD)["__interrupt__"][0].id
    for _ in range(2):
        reply(graph, {question: "yes"})
    assert bank.paid == ["ann"]


@pytest.mark.parametrize(("said", "paid"), [("happened", ["bob"]), ("yes", ["ann", "bob"])])
def test_a_doubt_is_closed_by_the_answer_about_its_reworded_call(said, paid):
    bank = Bank(ann=[TimeoutError()])
    graph, _ = agent([bank.pay], pay_each("ann"), pay_each("ann", note="Yours."), pay_each("bob"))
    assert turn(graph) == "in_doubt"
    (asked,) = pause(graph.invoke(say("Try again."), THREAD))["action_requests"]
    assert "may already have taken effect" in asked["description"]
    assert (ending(reply(graph, said)), turn(graph, "Pay bob."), bank.paid) == (
        "done",
        "done",
        paid,
    )


def test_an_equal_write_on_the_next_page_is_left_to_the_planner():
    bank = Bank()
    meant = code("again(pay('ann', 'Fee.'))", "answer('Paid twice.')")
    graph, planner = agent([bank.pay], pay_each("ann", then=""), pay_each("ann"), meant)
    assert (turn(graph), bank.paid) == ("done", ["ann", "ann"])
    assert "held back" in planner.prompts[2]


@DIALECTS
def test_the_twin_of_a_duplicate_item_is_retried(plan):
    bank = Bank(ann=[DECLINED])
    graph, _ = agent([bank.pay], plan("ann", "ann"), pay_each("ann"))
    assert (turn(graph), bank.paid) == ("done", ["ann", "ann"])


def test_a_tool_that_always_runs_is_never_answered_from_a_record():
    bank = Bank()
    graph, _ = agent([declare(bank.pay, rerun=True)], pay_each("a", then=""), pay_each("a"))
    assert (turn(graph), bank.paid) == ("done", ["a", "a"])


class Errand(TypedDict, total=False):
    to: str
    reply: object


def test_a_graph_inside_a_tool_runs_for_each_call_and_for_each_again():
    bank = Bank(bob=["Error: 504"])
    builder = StateGraph(Errand).add_node("clerk", lambda state: {"reply": bank.pay(state["to"])})
    inner = builder.add_edge(START, "clerk").compile()

    def pay(to: str) -> object:
        """Have the clerk pay."""
        return inner.invoke({"to": to})["reply"]

    graph = create_plan_agent(tools=[pay], checkpointer=":memory:")
    request = {"plan": "for name in ['ann', 'bob', 'cat']: pay(name)"}
    assert ending(graph.invoke(request, THREAD)) == "in_doubt"
    assert (ending(reply(graph, "again")), bank.paid) == ("done", ["ann", "bob", "cat"])


@pytest.mark.parametrize(
    "plan",
    [
        "owing = [owed(n) for n in 'ab']\npay(str(sum(x or 0 for x in owing)))",
        {
            "steps": [
                {"id": "owing", "tool": "owed", "for_each": ["a", "b"], "args": {"n": "{{item}}"}},
                {"id": "total", "python": "sum(x or 0 for x in owing)"},
                {"tool": "pay", "args": {"to": "{{total}}"}},
            ]
        },
    ],
    ids=["python", "json"],
)
def test_a_write_is_not_made_from_a_fan_out_with_a_failed_item(plan):
    @read_only
    def owed(n: str) -> int:
        """What is owed."""
        return {"a": 1}[n]

    bank = Bank()
    state = create_plan_agent(tools=[owed, bank.pay], retry_delay=0).invoke({"plan": plan})
    assert ending(state) != "done" and not bank.paid


def test_a_misspelt_input_is_refused():
    plan = pay_json("{{who}}") | {"inputs": {"who": "ann"}}
    with pytest.raises((UsageError, ValueError), match="woh"):
        create_plan_agent(tools=[Bank().pay]).invoke({"plan": plan, "inputs": {"woh": "bob"}})


def test_a_write_that_timed_out_lands_before_the_next_one():
    landed, go_on = [], threading.Event()

    def store(value: int) -> None:
        """Store a value."""
        if value == 1:
            go_on.wait(30)
        landed.append(value)

    graph = create_plan_agent(tools=[store], checkpointer=":memory:", tool_timeout=0.5)
    assert ending(graph.invoke({"plan": "store(1)\nstore(2)"}, THREAD)) == "in_doubt"
    threading.Timer(0.3, go_on.set).start()
    reply(graph, "happened")
    assert landed == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        f"<think>{pay_each('ann')} No, they only asked how.</think>Call pay with a name.",
        'You could send {"steps":[{"tool":"pay","args":{"to":"ann"}}]}, but I have not.',
    ],
    ids=["reasoning", "quoted"],
)
def test_a_call_that_the_model_only_mentions_is_not_made(text):
    bank = Bank()
    turn(agent([bank.pay], text)[0], "How would I pay ann?")
    assert not bank.paid
