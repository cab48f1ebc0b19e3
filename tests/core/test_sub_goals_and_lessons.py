from langgraph.store.memory import InMemoryStore

from planloom.testing import ScriptedModel
from tests.core.kit import *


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
