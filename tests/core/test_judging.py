import asyncio
import threading
import time

import pytest

from planloom import Checks, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import *

GIVE_UP = {"unmet": ["the order"], "answer": "I could not."}


def test_prose_after_a_failure_is_never_done(shop):
    shop.broken["a"] = ConnectionError("down")
    graph, _ = agent(
        shop.tools, plan(order("a")), "The total is 10.", goal_check=ScriptedModel(default=OK)
    )
    state = graph.invoke(say("查一下订单"))
    assert status(state) == "failed" and "未能完成" in answer(state)


@pytest.mark.parametrize(
    "claim", ["I have refunded order a.", "The mail has been sent.", "已为您退款。"]
)
def test_an_action_cannot_be_claimed_without_a_call(shop, claim):
    judge = ScriptedModel(default={"ok": False, "reason": "nothing was done"})
    graph, _ = agent(shop.tools, claim, claim, goal_check=judge)
    state = graph.invoke(say())
    assert status(state) == "failed" and claim not in answer(state)
    judge = ScriptedModel(OK, default={"ok": False, "reason": "nothing was done"})
    graph, _ = agent(shop.tools, claim, plan(refund("a")), claim, goal_check=judge)
    assert status(graph.invoke(say())) == "done" and shop.refunds


def test_a_translation_is_not_taken_for_a_claim(shop):
    graph, _ = agent(shop.tools, "The mail has been sent.")
    assert status(graph.invoke(say("把“邮件已发送”翻译成英文"))) == "done"


def test_a_write_refused_as_planned_goes_straight_to_the_planner(shop):
    graph, _ = agent(shop.tools, plan(refund("a", -1)), GIVE_UP, critic=[])
    assert set(graph.invoke(say())["usage"]["by_role"]) == {"planner"}


def test_the_answer_is_written_from_the_calls_really_made(shop):
    some = REFUNDS | {"for_each": "[o for o in orders if o.total > 25]"}
    graph, model = agent(shop.tools, plan(IDS, ORDERS, some), "Refunded c.")
    graph.invoke(say())
    assert 'id="c", amount=30' in model.prompts[1]


def test_a_part_that_the_plan_leaves_undone_keeps_the_run_from_done(shop):
    plans = plan(IDS, open=True, unmet="the flight"), plan(order("a"), answer="Done!")
    state = agent(shop.tools, *plans, "All but the flight.")[0].invoke(say())
    assert (status(state), state["outcome"]["unmet"]) == ("partial", ["the flight"])


def test_the_writer_can_declare_a_part_unmet(shop):
    said = {"unmet": ["order z"], "answer": "There is no z."}
    state = agent(shop.tools, plan(order("z", allow_error=True)), said)[0].invoke(say())
    assert status(state) == "partial" and answer(state).startswith("There is no z.")


def test_respond_can_send_the_run_back(shop):
    graph, model = agent(
        shop.tools,
        plan(IDS),
        plan(order("a")),
        respond=[{"missing": "totals"}, "10"],
        goal_check=[OK],
    )
    chunks = spoken(graph.stream(say(), stream_mode="messages"))
    assert chunks == ["10"] and "totals" in model.prompts[1]


THINKS = [{"id": "t", "think": "Hm"}, *({"python": "t"} for _ in range(5))]


@pytest.mark.parametrize(
    ("made", "calls"),
    [
        (plan(IDS, ORDERS), 0),
        (plan(*THINKS[:5]), 0),
        (plan(*THINKS), 1),
        (plan(IDS, criteria="all"), 1),
    ],
)
def test_the_goal_check_calls_a_model_only_with_cause(shop, made, calls):
    judge = ScriptedModel(default=OK)
    graph, _ = agent(shop.tools, made, executor=["x"], respond=["y"], goal_check=judge)
    assert (status(graph.invoke(say())), len(judge.requests)) == ("done", calls)


def test_a_long_run_is_checked_at_intervals_and_goes_on():
    def slow(n: int) -> int:
        time.sleep(0.15)
        return n + 1

    steps = [step(f"s{n}", "slow", args={"n": f"{{{{s{n - 1}}}}}" if n else 0}) for n in range(3)]
    judge = ScriptedModel(default=OK)
    graph, _ = agent(
        [read_only(slow)], plan(*steps, answer="{{s2}}"), goal_check=judge, check_interval=0.1
    )
    assert answer(graph.invoke(say())) == "3"
    assert "not finished" in judge.prompts[0]


def test_the_users_checks_hold_results_plans_and_answers(shop):
    async def small(args, result):
        return result["total"] < 15 or f"{args['id']} is too dear"

    checks = Checks(
        tools={"get_order": small},
        plan=lambda made: "no mail" if "mail" in str(made) else None,
        answer=lambda text, results: str(results["o"]["total"]) in text,
    )
    plans = plan(step("m", "mail", args={"text": "x"})), plan(order("b"))
    graph, _ = agent(
        shop.tools, *plans, critic=[{"args": {"id": "a"}}], respond=["ten", "10"], checks=checks
    )
    state = graph.invoke(say())
    assert (answer(state), status(state), shop.mails) == ("10", "done", [])


def test_a_plan_can_be_critiqued_before_it_runs(shop):
    critic = [{"ok": False, "reason": "wrong order"}]
    graph, _ = agent(
        shop.tools, plan(order("a")), plan(order("b")), "20", critic=critic, critique_plan=True
    )
    graph.invoke(say())
    assert shop.calls == [("get_order", "b")]


@pytest.mark.parametrize(
    ("last", "expected"), [(OK, "done"), ({"ok": False, "reason": "dull"}, "partial")]
)
def test_refining_keeps_each_draft_and_streams_only_the_last(last, expected):
    graph, _ = agent([], "one", "two", critic=[{"ok": False, "reason": "flat"}, last], refine=1)
    events = list(graph.stream(say(), stream_mode=["messages", "values"]))
    state = events[-1][1]
    assert state["drafts"][0] == {"text": "one", "critique": "flat"}
    assert [data[0].text for mode, data in events if mode == "messages"] == [answer(state)]
    assert answer(state).startswith("two") and status(state) == expected


def test_plan_once_never_replans_and_react_goes_a_round_at_a_time(shop):
    graph, model = agent(
        shop.tools, plan(IDS, open=True), plan(order("z")), critic=[OK], mode="plan_once"
    )
    assert (status(graph.invoke(say())), len(model.requests)) == ("failed", 2)
    graph, _ = agent(shop.tools, plan(IDS, answer="unused"), plan(order("a")), "10", mode="react")
    assert answer(graph.invoke(say())) == "10"


@pytest.mark.parametrize(
    "budget", [{"max_tool_calls": 2}, {"max_tokens": 10}, {"max_rounds": 1}, {"max_seconds": 1e-9}]
)
def test_a_spent_budget_is_a_partial_answer_that_names_it(shop, budget):
    graph, _ = agent(shop.tools, plan(IDS, ORDERS, open=True), respond=["Some."], **budget)
    state = graph.invoke(say())
    assert status(state) == "partial" and next(iter(budget)) in answer(state)
    assert not {"pending", "running"} & set(statuses(state).values())


def test_spent_replans_are_named(shop):
    plans = plan(IDS, order("y")), plan(order("z"))
    graph, _ = agent(shop.tools, *plans, "So.", critic=[OK, OK], max_replans=1)
    assert "max_replans=1 is spent" in answer(graph.invoke(say()))


@pytest.mark.parametrize(
    ("steps", "options", "told"),
    [
        (
            [IDS, *({"think": f"On {{{{ids}}}}, {n}"} for n in range(13))],
            {},
            "think steps are too fine",
        ),
        ([order("a", f"o{n}") for n in range(101)], {}, "like steps are too fine"),
        ([IDS, order("a"), order("b", "o2")], {"max_steps": 2}, "over the limit of 2"),
    ],
)
def test_a_plan_that_is_too_fine_or_too_long_goes_back(shop, steps, options, told):
    graph, model = agent(shop.tools, plan(*steps), plan(IDS, answer="Coarse."), **options)
    assert answer(graph.invoke(say())) == "Coarse." and told in model.prompts[1]


def test_half_the_time_allowed_brings_a_goal_check(shop):
    def slow() -> int:
        time.sleep(1.6)
        return 1

    judge = ScriptedModel({"ok": False, "reason": "it went beyond the goal"})
    made = plan(step("s", "slow"), refund("a", "{{s}}"))
    graph, _ = agent(
        [read_only(slow), *shop.tools],
        made,
        respond=["So."],
        goal_check=judge,
        max_seconds=3,
        max_replans=0,
    )
    assert "beyond the goal" in graph.invoke(say())["outcome"]["reason"] and shop.refunds == []


def test_a_budget_is_kept_across_a_pause(shop):
    graph, _ = agent(shop.tools, saved=True, interrupt_on={"refund": True})
    graph.invoke(given(IDS, ORDERS, REFUNDS), THREAD, context={"max_tool_calls": 5})
    assert (status(reply(graph, "yes")), len(shop.refunds)) == ("partial", 1)
    assert status(graph.invoke(given(IDS, ORDERS, ORDERS | {"id": "more"}), THREAD)) == "done"


def test_the_course_is_checked_while_the_next_plan_is_written_and_an_objection_discards_it():
    paid, planning = [], threading.Event()

    def pay(amount: int) -> None:
        paid.append(amount)

    def drifting(prompt):
        planning.set()
        return python("pay(5)")

    class Judge(ScriptedModel):
        async def _astream(self, messages, *args, **options):
            assert await asyncio.to_thread(planning.wait, 10)
            async for chunk in super()._astream(messages):
                yield chunk

    looks = [python(f"print({number})") for number in range(5)]
    judge = Judge({"ok": False, "reason": "it has drifted"}, default=OK)
    graph, model = agent(
        [pay], *looks, drifting, python("pay(7)\nanswer('Paid.')"), goal_check=judge
    )
    assert status(graph.invoke(say())) == "done" and paid == [7]
    assert "it has drifted" in model.prompts[-1] and "pay(5)" not in model.prompts[-1]


def test_an_answer_that_declines_the_action_is_given_as_it_is_and_is_not_done(shop):
    judge = ScriptedModel(default={"ok": False, "reason": "declined"})
    graph, model = agent(shop.tools, "It has shipped, so I did not refund it.", goal_check=judge)
    state = graph.invoke(say("Refund order a."))
    assert (status(state), answer(state)) == ("partial", "It has shipped, so I did not refund it.")
    assert len(model.requests) == 1


def test_a_null_answer_is_not_shown(shop):
    writer = [{"unmet": ["the total"], "answer": None}]
    graph, _ = agent(shop.tools, plan(IDS, open=True), respond=writer, max_rounds=1)
    assert "null" not in answer(graph.invoke(say()))
