import time

import pytest
from langchain_core.tools import ToolException
from langgraph.store.memory import InMemoryStore

from planloom import Checks, idempotent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import *

GIVE_UP = {"unmet": ["the order"], "answer": "I could not."}


def test_a_failed_check_takes_the_retry_edge_with_its_evidence():
    writer = ScriptedModel("far too long", "short")
    draft = {"id": "d", "think": "Write", "check": "len(result) < 6"}
    graph, _ = agent(
        [], plan(draft, {"id": "p", "python": "d.upper()"}, answer="{{p}}"), executor=writer
    )
    updates = list(graph.stream(say(), stream_mode="updates"))
    assert [next(iter(u)) for u in updates] == [
        "intake",
        "planner",
        *["executor", "critic"] * 2,
        "goal_check",
        "respond",
    ]
    assert answer(updates[-1]["respond"]) == "SHORT"
    assert "len(result) < 6" in writer.prompts[1] and "far too long" in writer.prompts[1]


def test_done_when_is_judged_in_a_context_of_its_own():
    critic = ScriptedModel({"ok": False, "reason": "no rhyme"}, OK)
    poem = {"id": "d", "think": "Write", "done_when": "it rhymes"}
    graph, _ = agent([], plan(poem, answer="{{d}}"), executor=["cat dog", "cat hat"], critic=critic)
    assert answer(graph.invoke(say())) == "cat hat"
    assert "cat dog" not in critic.prompts[1] and len(critic.requests[1]) == 2


def test_a_critic_that_never_accepts_ends_without_success_and_says_why(shop):
    critic = ScriptedModel(default={"ok": False, "reason": "no rhyme"})
    poem = {"id": "d", "think": "Write", "done_when": "it rhymes"}
    made = plan(IDS, poem, step("m", "mail", args={"text": "{{d}}"}))
    graph, _ = agent(
        shop.tools, made, "Good enough!", executor=ScriptedModel(default="x"), critic=critic
    )
    state = graph.invoke(say())
    assert (status(state), shop.mails) == ("partial", []) and "no rhyme" in answer(state)


def test_failed_items_are_retried_alone_at_no_model_call(shop):
    shop.broken["b"] = [ConnectionError()] * 4
    graph, model = agent(shop.tools, plan(IDS, ORDERS, answer="{{len(orders)}}"))
    assert answer(graph.invoke(say())) == "3"
    assert ([shop.count("get_order", id) for id in "abc"], len(model.requests)) == ([1, 5, 1], 1)


@pytest.mark.parametrize(
    "error", [KeyError("a"), ToolException("no such order"), PermissionError()]
)
def test_an_error_that_will_not_pass_is_not_retried(shop, error):
    shop.broken["a"] = error
    agent(shop.tools)[0].invoke(given(order("a")))
    assert shop.count("get_order") == 1


@pytest.mark.parametrize("each", ["orders", "[o for o in orders if o['total'] > 0]"])
def test_when_an_item_fails_for_good_the_rest_finish_and_it_is_named(shop, each):
    shop.broken["b"] = ConnectionError("down")
    graph, _ = agent(shop.tools)
    aligned = {"id": "p", "python": "[o and o.id for o in orders]"}
    state = graph.invoke(given(IDS, ORDERS, REFUNDS | {"for_each": each}, aligned))
    assert sorted(shop.refunds) == [("a", 10), ("c", 30)]
    assert status(state) == "partial" and "(b)" in state["outcome"]["unmet"][0]
    assert "a, none, c" in answer(state)


def test_a_replan_that_leaves_failed_items_out_is_no_success(shop):
    shop.broken["b"] = ConnectionError("down")
    rest = plan(REFUNDS | {"for_each": "[o for o in orders if o]"})
    graph, _ = agent(shop.tools, plan(IDS, ORDERS), rest, "All refunded!", goal_check=[OK])
    state = graph.invoke(say())
    assert (status(state), len(shop.refunds)) == ("partial", 2)


def test_a_failed_write_holds_back_later_writes_and_not_reads(shop):
    graph, _ = agent(shop.tools)
    state = graph.invoke(given(refund("a", -1), step("m", "mail", args={"text": "x"}), order("a")))
    assert statuses(state) == {"r": "failed", "m": "blocked", "o": "done"}


def test_a_write_waits_for_the_repair_of_an_earlier_read(shop):
    graph, _ = agent(
        shop.tools, plan(order("z"), refund("a")), "Done.", critic=[{"step": {"args": {"id": "a"}}}]
    )
    graph.invoke(say())
    assert shop.calls == [("get_order", "z"), ("get_order", "a"), ("refund", "a")]


def test_a_fan_out_is_repaired_once_and_its_finished_items_stand(shop):
    amounts = refund("a", "{{item}}", for_each=[1, -2, -3])
    graph, _ = agent(
        shop.tools, plan(amounts), "Done.", critic=[{"args": {"amount": "{{abs(item) * 10}}"}}]
    )
    assert status(graph.invoke(say())) == "done"
    assert sorted(shop.refunds) == [("a", 1), ("a", 20), ("a", 30)]


def test_a_check_on_the_wrong_shape_is_mended_without_a_second_write(shop):
    made = plan(refund("a", check="result['id']"), answer="Paid.")
    graph, _ = agent(shop.tools, made, critic=[{"step": {"check": "result['receipt']"}}])
    state = graph.invoke(say())
    assert (answer(state), shop.refunds) == ("Paid.", [("a", 10)])
    assert "problem" not in state["outcome"]["writes"][0]


def test_a_model_cannot_talk_a_failed_check_away(shop):
    critic = ScriptedModel(default={"step": {"check": "True or result"}})
    graph, _ = agent(
        shop.tools, plan(order("a", check="result.total > 99")), GIVE_UP, critic=critic
    )
    assert status(graph.invoke(say())) == "failed"


@pytest.mark.parametrize(
    ("decision", "refunds"), [("yes", [("a", 0), ("a", 5)]), ("no", [("a", 0)])]
)
def test_a_write_that_failed_its_check_is_tried_again_only_with_a_yes(shop, decision, refunds):
    spare = {"tool": "mail", "args": {"text": "x"}}
    made = plan(refund("a", 0, check="result.receipt", fallback=spare))
    graph, _ = agent(
        shop.tools, made, "So.", critic=[{"step": {"args": {"amount": 5}}}], saved=True
    )
    assert "already made" in pause(graph.invoke(say(), THREAD))["action_requests"][0]["description"]
    state = reply(graph, decision)
    assert (shop.refunds, shop.mails) == (refunds, [])
    assert "is false" in state["outcome"]["writes"][0]["problem"]


def test_each_further_try_of_such_a_write_needs_its_own_yes(shop):
    graph, _ = agent(
        shop.tools,
        plan(refund("a", 0, check="result.receipt")),
        critic=[{"step": {}}] * 2,
        saved=True,
        interrupt_on={"refund": True},
        max_replans=0,
        respond=["No receipt."],
    )
    state, pauses = graph.invoke(say(), THREAD), 0
    while "__interrupt__" in state:
        assert len(shop.refunds) == pauses
        state, pauses = reply(graph, "yes"), pauses + 1
    assert (pauses, len(shop.refunds), status(state)) == (3, 3, "partial")


def test_tests_that_failed_run_again_after_an_edit_with_no_question():
    code = ["bug"]

    def edit() -> None:
        code[0] = "fixed"

    def run_tests() -> bool:
        return code == ["fixed"]

    tests = step("t", "run_tests", check="result")
    plans = plan(tests), plan(step("e", "edit"), tests | {"again": True})
    graph, _ = agent([edit, run_tests], *plans, "Green.", critic=[OK], goal_check=[OK], saved=True)
    assert status(graph.invoke(say(), THREAD)) == "done"


def test_an_idempotent_write_is_retried_without_asking():
    tries = []

    def put(n: int) -> int:
        tries.append(n)
        if len(tries) == 1:
            raise ConnectionError
        return len(tries)

    graph, _ = agent([idempotent(put)], saved=True)
    state = graph.invoke(given(step("p", "put", args={"n": 1}, check="result > 2")), THREAD)
    assert (status(state), len(tries)) == ("done", 3)


def test_writes_made_on_a_wrong_result_are_reported_and_not_repeated(shop):
    steps = [
        {"id": "n", "think": "How much?", "returns": {"type": "integer"}},
        refund("a", "{{n}}"),
        {"id": "p", "python": "n", "after": "r", "check": "result == 10"},
    ]
    graph, _ = agent(
        shop.tools, plan(*steps), "So.", executor=["11", "10"], critic=[{"redo": "n"}], saved=True
    )
    assert asked(graph.invoke(say(), THREAD)) == [{"id": "a", "amount": 10}]
    state = reply(graph, "no")
    assert (shop.refunds, status(state)) == ([("a", 11)], "partial")
    assert "was made, but it was built on a wrong result of n" in answer(state)


def test_a_statements_write_on_a_wrong_result_is_reported_too(shop):
    amount = {"id": "n", "think": "How much?", "returns": {"type": "integer"}}
    check = {"id": "p", "python": "n", "check": "result == 10"}
    rounds = plan(amount, open=True), python('refund("a", n)'), plan(check)
    graph, _ = agent(
        shop.tools, *rounds, "So.", executor=["11", "10"], critic=[{"redo": "n"}], saved=True
    )
    assert asked(graph.invoke(say(), THREAD)) == [{"id": "a", "amount": 10}]
    state = reply(graph, "no")
    assert shop.refunds == [("a", 11)]
    assert "was made, but it was built on a wrong result of n" in answer(state)


def test_a_replan_keeps_finished_steps_and_records_the_revision(shop):
    second = plan(IDS, order("{{ids[0]}}"), assumption="z exists", answer="{{o.total}}")
    judge = ScriptedModel(OK)
    graph, _ = agent(
        shop.tools, plan(IDS, order("z")), second, critic=[{"replan": "x"}], goal_check=judge
    )
    state = graph.invoke(say())
    (revision,) = state["revisions"]
    assert (answer(state), shop.count("list_orders"), revision["assumption"]) == (
        "10",
        1,
        "z exists",
    )
    assert "z not found" in revision["evidence"] and "ids[0]" in revision["change"]
    assert [each["status"] for each in revision["steps"]] == ["done", "failed"]
    assert len(judge.requests) == 1


def test_a_later_plan_repeats_a_write_only_when_it_says_again(shop):
    rounds = [
        plan(refund("a"), open=True),
        plan(refund("a", name="r2"), open=True),
        plan(refund("{{item}}", name="r3", for_each=["a", "b"]), open=True),
        plan(refund("a", name="r4", again=True), open=True),
    ]
    graph, model = agent(shop.tools, *rounds, "Done.")
    graph.invoke(say())
    assert "it was held back" in model.requests[2][-1].text
    assert "were not made again" in model.requests[3][-1].text
    assert [id for id, _ in shop.refunds] == ["a", "b", "a"]


def test_a_failed_plan_and_a_twice_failed_call_are_refused(shop):
    plans = plan(order("z")), plan(order("z", "o2")), plan(order("z"), IDS)
    graph, model = agent(shop.tools, *plans, GIVE_UP, critic=[{"replan": "x"}])
    assert status(graph.invoke(say())) == "failed"
    assert "repeats a plan that has failed" in model.prompts[2]
    assert "failed twice" in model.prompts[3] and shop.count("get_order", "z") == 2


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


def test_a_sub_goal_has_its_own_context_tools_and_replanning_and_its_approvals_reach_the_user(shop):
    sub = {"id": "sub", "agent": "Refund {{ids[1]}}", "tools": ["get_order", "refund"]}
    inner = (
        plan(step("m", "mail", args={"text": "x"})),
        plan(order("z")),
        plan(order("b"), refund("b")),
    )
    judge = ScriptedModel(OK)
    graph, model = agent(
        shop.tools,
        plan(IDS, sub),
        *inner,
        critic=[OK],
        goal_check=judge,
        respond=["Paid b.", "All done."],
        saved=True,
        interrupt_on={"refund": True},
        max_concurrency=1,
    )
    state = graph.invoke(say(), THREAD)
    assert pause(state)["action_requests"][0]["step"] == "sub.r"
    assert "list_orders" not in model.prompts[1] and "no tool 'mail'" in model.prompts[2]
    state = reply(graph, "yes")
    assert (answer(state), shop.refunds, shop.mails) == ("All done.", [("b", 10)], [])
    assert state["outcome"]["writes"][0]["step"] == "sub.r"
    assert state["usage"]["calls"] == 8 + len(judge.claim_checks)


def test_sibling_sub_goals_each_make_their_write_and_share_the_budget(shop):
    sub = {"id": "sub", "agent": "Pay", "tools": ["refund"], "for_each": [1, 2]}
    model = ScriptedModel(
        default=plan(refund("a", for_each=[1, 2, 3], check="result"), answer="ok")
    )
    from planloom import create_plan_agent

    graph = create_plan_agent(
        model, shop.tools, models={"respond": ScriptedModel(default="x")}, max_tool_calls=4
    )
    state = graph.invoke(given(sub))
    assert len(shop.refunds) == 4 and "max_tool_calls=2" in answer(state)


def test_sub_goals_cannot_nest_past_the_depth_budget():
    sub = plan({"id": "s", "agent": "Go deeper"}, answer="{{s}}")
    graph, model = agent([], sub, sub, "bottom", max_depth=1)
    assert answer(graph.invoke(say())) == "bottom" and "nested this deep" in model.prompts[2]


def test_lessons_reach_similar_goals_of_the_same_user_only(shop):
    store = InMemoryStore()

    def ask(goal, user, *replies):
        graph, model = agent(shop.tools, *replies, critic=[OK], goal_check=[OK], store=store)
        graph.invoke(say(goal), context={"user_id": user})
        return model.prompts[0]

    learning = plan(order("z")), plan(order("a"), lesson="List the ids first.", answer="x")
    ask("查询订单总额", None, *learning)
    assert store.list_namespaces() == []
    ask("查询订单总额", "ann@example.com", *learning)
    assert "advice and may be wrong:\n<data>List the ids first." in ask(
        "请查询订单的总额", "ann@example.com", "Hi"
    )
    assert "ids first" not in ask("查询订单总额", "other", "Hi") + ask(
        "写一首诗", "ann@example.com", "Hi"
    )


def test_lessons_are_bounded(shop):
    store = InMemoryStore()
    graph, _ = agent(shop.tools, store=store, user_id="u")
    for n in range(55):
        graph.invoke(given(order(f"z{n}")) | say(f"goal {n}"))
    assert len(store.search(("planloom",), limit=100)) == 50
