"""A run is done only if its work is, and a good run is not made to look bad."""

import pytest
from langchain_core.tools import ToolException

from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, answer, say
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

NO = {"ok": False, "reason": "ann was not paid"}


def mail(to: str) -> None:
    """Send a receipt."""


@pytest.mark.parametrize(
    "plan",
    [
        pay_catching("ann", "bob"),
        pay_catching("ann", "ann"),
        pay_json("ann", "bob", allow_error=True),
        code("try: pay('ann')", "except Exception: pass", "mail('ann')", "answer('Paid.')"),
    ],
    ids=["python", "twin", "json", "receipt"],
)
def test_a_refusal_that_a_plan_swallows_is_no_success(plan):
    state = agent([Bank(ann=[DECLINED]).pay, mail], plan)[0].invoke(say(), THREAD)
    assert ending(state) == "partial" and "was refused" in answer(state)


@pytest.mark.parametrize(("verdict", "status"), [(OK, "done"), (NO, "partial")])
@pytest.mark.parametrize(
    "plans",
    [
        [pay_catching("ann", then=""), pay_each("bob")],
        [code("try: pay('ann')", "except Exception: pay('bob')", "answer('Paid.')")],
    ],
    ids=["next round", "except"],
)
def test_the_goal_check_says_whether_another_write_makes_up_for_a_refusal(plans, verdict, status):
    judge = ScriptedModel(default=verdict)
    graph, _ = agent([Bank(ann=[DECLINED]).pay], *plans, judge=judge, max_replans=0)
    assert turn(graph) == status and "never made: <data>pay(" in judge.prompts[-1]


@pytest.mark.parametrize(
    "plans",
    [
        [code("start()"), code("lock()", "start()", "answer('Started.')")],
        [{"steps": [{"tool": "start"}]}, {"steps": [{"tool": "lock"}, {"tool": "start"}]}],
        [code("try: start()", "except Exception:", "  lock()", "  start()", "answer('Started.')")],
    ],
    ids=["python", "json", "except"],
)
@pytest.mark.parametrize("raises", [True, False])
def test_a_plain_refusal_and_then_the_fix_ends_done_with_nobody_asked(plans, raises):
    done = []

    def lock() -> None:
        """Lock the doors."""
        done.append("lock")

    def start():
        """Start the engine."""
        if not done and raises:
            raise ToolException("lock the doors first")
        return done.append("start") if done else {"error": "lock the doors first"}

    graph, _ = agent([lock, start], *plans, critic=ScriptedModel(default=OK))
    assert (turn(graph), done) == ("done", ["lock", "start"])


def test_a_lookup_with_no_hint_whose_not_found_is_caught_leaves_the_run_done():
    def find_user(name: str) -> str:
        """Find a user."""
        raise ToolException("not found")

    plan = code("try: user = find_user('ann')", "except Exception: user = None", "answer('None.')")
    state = agent([find_user], plan)[0].invoke(say("Is ann a user?"), THREAD)
    assert (ending(state), answer(state)) == ("done", "None.")


def test_a_lookup_with_no_hint_is_not_held_back_for_asking_in_other_words():
    asked = []

    def search(query: str) -> list:
        """Search."""
        asked.append(query)
        return []

    graph, _ = agent([search], code("assert search('red shoes')"), code("x = search('a red shoe')"))
    turn(graph)
    assert asked == ["red shoes", "a red shoe"]


def claims_judge():
    return ScriptedModel(default=lambda asked: NO if "The request:" in asked else OK)


def test_a_claim_with_no_call_is_not_delivered():
    state = agent([Bank().pay], judge=claims_judge())[0].invoke(say("Pay ann."), THREAD)
    assert ending(state) == "failed" and "Paid." not in answer(state)


def test_a_claim_of_a_write_that_was_shown_to_be_made_is_true():
    bank, give_up = Bank(), code("pay('ann')", "unmet('no receipt')", "answer('Paid.')")
    graph, _ = agent([bank.pay], give_up, pay_each("ann", note="Yours."), judge=claims_judge())
    assert ([turn(graph), turn(graph)], bank.paid) == (["partial", "done"], ["ann"])


@pytest.mark.parametrize(
    "text", ['<tool_call>{"name": "pay"', "```python\npay('ann')\n```", "{}"], ids=str
)
def test_what_is_neither_a_plan_nor_words_is_never_the_answer(text):
    state = agent([Bank().pay], *[text] * 8)[0].invoke(say("Pay ann."), THREAD)
    assert ending(state) != "done" and text not in answer(state)


def test_a_message_during_a_pause_does_not_make_an_earlier_refusal_a_success():
    judge = ScriptedModel(default=lambda asked: NO if "never made" in asked else OK)
    plan = pay_catching("ann", then="mail('bob')")
    tools, options = [Bank(ann=[DECLINED]).pay, mail], {"interrupt_on": {"mail": True}}
    graph, _ = agent(tools, plan, judge=judge, **options)
    assert turn(graph) == "approval"
    assert turn(graph, "Send no receipt.") in ("partial", "failed")
