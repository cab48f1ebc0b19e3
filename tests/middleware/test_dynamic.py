"""Prompts, models and tools that middleware chooses for each request."""

from dataclasses import dataclass

from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt, wrap_model_call
from langchain_core.tools import tool

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.core.kit import THREAD, Shop, agent, answer, asked, python, reply, say, status
from tests.middleware.kit import APPROVE
from tests.saving.world import World


@dataclass
class User:
    role: str


def adding(*tools):
    return wrap_model_call(lambda r, handler: handler(r.override(tools=[*r.tools, *tools])))


def hiding(name, when=lambda request: True):
    @wrap_model_call
    def hide(request, handler):
        tools = [each for each in request.tools if each.name != name or not when(request)]
        return handler(request.override(tools=tools))

    return hide


def test_a_dynamic_prompt_replaces_the_users_part_for_each_model_that_writes():
    prompt = dynamic_prompt(lambda request: f"The user is a {request.runtime.context.role}.")
    options = {"middleware": [prompt], "context_schema": User, "system_prompt": "STATIC"}
    graph, model = agent([], python('answer(think("Greet them"))'), "Hello.", **options)
    graph.invoke(say(), context=User("guest"))
    assert [("is a guest" in each, "STATIC" in each) for each in model.prompts] == [(1, 0), (1, 0)]
    assert "```plan" in model.prompts[0]


def test_a_dynamic_model_takes_the_request():
    other = ScriptedModel("From the other.")
    choose = wrap_model_call(lambda request, handler: handler(request.override(model=other)))
    graph, model = agent([], "unused", middleware=[choose])
    assert (answer(graph.invoke(say())), model.requests) == ("From the other.", [])


def test_a_wrapper_can_cache_plans_and_answers():
    kept = {}

    @wrap_model_call
    def cache(request, handler):
        key = len(request.messages)
        return kept.get(key) or kept.setdefault(key, handler(request))

    shop = Shop()
    graph, model = agent(shop.tools[:2], python('o = get_order("a")'), "10.", middleware=[cache])
    assert [answer(graph.invoke(say())) for _ in range(2)] == ["10.", "10."]
    assert (len(model.requests), shop.count("get_order")) == (2, 2)


def test_a_hidden_tool_is_neither_listed_nor_called():
    shop, replies = Shop(), (python('refund("a", 1)'), python('unmet("no refunds")'), "Sorry.")
    graph, model = agent(shop.tools, *replies, middleware=[hiding("refund")])
    assert (status(graph.invoke(say())), shop.refunds) == ("partial", [])
    assert "Refund an order" not in model.prompts[0]


def test_a_function_of_an_earlier_round_cannot_reach_a_tool_that_is_hidden_now():
    shop, hide = Shop(), hiding("refund", lambda request: len(request.messages) > 1)
    first = python('def pay(): return refund("a", 1)', "print(1)")
    model = ScriptedModel(first, python("pay()"), default="Sorry.")
    create_plan_agent(model, shop.tools, middleware=[hide]).invoke(say())
    assert shop.refunds == []


def test_an_added_tool_can_be_called_in_a_later_round():
    shop = Shop()
    later = wrap_model_call(
        lambda r, handler: handler(r.override(tools=[tool(shop.tools[3])] * (len(r.messages) > 1)))
    )
    replies = (python("x = str(1 + 1)"), python("mail(x)"), "Sent.")
    graph, _ = agent([], *replies, middleware=[later])
    assert (status(graph.invoke(say())), shop.mails) == ("done", ["2"])


def test_an_added_tool_waits_for_approval_and_runs_after_a_restart(tmp_path):
    shop = Shop()
    hooks = [adding(tool(shop.tools[2])), HumanInTheLoopMiddleware({"refund": True})]
    options = {"middleware": hooks, "checkpointer": tmp_path / "db"}
    state = agent([], python('refund("a", 1)'), **options)[0].invoke(say(), THREAD)
    assert (asked(state), shop.refunds) == ([{"id": "a", "amount": 1}], [])
    state = reply(agent([], "Refunded.", **options)[0], APPROVE)
    assert (status(state), shop.refunds) == ("done", [("a", 1)])


def test_an_added_write_is_not_offered_in_a_read_only_run():
    graph, model = agent([], "No.", middleware=[adding(tool(Shop().tools[2]))], read_only=True)
    graph.invoke(say())
    assert "refund" not in model.prompts[0]


def test_saving_a_plan_asks_no_model_behind_the_middlewares_back(tmp_path):
    world = World(tmp_path)
    replies = (python("print(orders())"), python("refund(17)"), "Done.")
    world.run("Refund the late orders", *replies, middleware=[hiding("pay")])
    assert ("bypass the middleware" in str(world.save()), len(world.model.requests)) == (True, 3)
