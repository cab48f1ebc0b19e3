import pytest
from langchain_core.tools import ToolException

from planloom import idempotent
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
