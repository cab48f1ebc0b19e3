"""LangChain's tool search, in each of its ways of loading a tool."""

import asyncio

import pytest
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ProviderToolSearchMiddleware,
    ToolSearchMiddleware,
)
from langchain.tools import tool

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.core.kit import THREAD, Shop, agent, answer, asked, python, reply, say, status
from tests.middleware.kit import middleware, results, tool_calls

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
SEARCH = python('print(tool_search("refund"))')
at_the_provider = pytest.mark.parametrize(
    "search",
    [ProviderToolSearchMiddleware, lambda **given: ToolSearchMiddleware(loading="native", **given)],
    ids=["provider", "native"],
)


class Claude(ScriptedModel):
    def _get_ls_params(self, *_, **__):
        return {"ls_provider": "anthropic"}


def dispatching(searchable=("refund",)):
    return ToolSearchMiddleware(loading="dispatch", searchable_tools=searchable)


def without(name):
    def wrap(_, request, handler):
        return handler(request.override(tools=[t for t in request.tools if t.name != name]))

    return middleware(wrap_model_call=wrap)


@pytest.mark.parametrize(
    ("loading", "call"),
    [
        ("dispatch", 'call_tool("refund", {"id": "a", "amount": 1})'),
        ("dispatch", 'x = f"""é{call_tool(name="refund", arguments=dict(id="a", amount=1))}"""'),
        ("dispatch", 'y = "é"; call_tool(\n"refund",\n{"id": "a", "amount": 1}); z = 1  # pay'),
        ("dispatch", 'refund("a", 1)'),
        (None, 'refund("a", 1)'),
    ],
)
def test_a_found_tool_is_called_under_its_own_name_and_the_prompt_stays_the_same(loading, call):
    shop, search = Shop(), ToolSearchMiddleware(loading=loading, searchable_tools=["refund"])
    graph, model = agent(shop.tools, SEARCH, python(call), "Refunded.", middleware=[search])
    state = graph.invoke(say())
    assert (status(state), shop.refunds) == ("done", [("a", 1)])
    assert [name for name, _ in tool_calls(state)] == ["tool_search", "refund"]
    (system,) = {each[0].text for each in model.requests}
    assert "Refund an order" not in system


def test_dispatched_writes_wait_for_approval_even_if_the_agent_was_not_given_their_tool():
    shop = Shop()
    hooks = [HumanInTheLoopMiddleware({"mail": True}), dispatching(lambda *_: [mail])]
    mail, plan = tool(shop.tools[3]), python('[call_tool("mail", {"text": t}) for t in "ab"]')
    graph, _ = agent([], plan, "Sent.", middleware=hooks, saved=True)
    assert (asked(graph.invoke(say(), THREAD)), shop.mails) == ([{"text": "a"}, {"text": "b"}], [])
    assert (status(reply(graph, "yes")), sorted(shop.mails)) == ("done", ["a", "b"])


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ('call_tool("refund", {"id": "a"})', "amount"),
        ('call_tool("re" + "fund", {"id": "a", "amount": 1})', "as a literal"),
    ],
)
def test_a_wrong_dispatch_goes_back_to_the_planner_before_anything_runs(call, told):
    shop = Shop()
    graph, model = agent(shop.tools, python('mail("hi")', call), "No.", middleware=[dispatching()])
    graph.invoke(say())
    assert (told in model.requests[1][-1].text, shop.mails) == (True, [])


def test_the_middleware_words_the_dispatch_of_an_unknown_tool():
    plan = python("try:", '    call_tool("wipe")', "except Exception:", '    answer("None.")')
    state = agent(Shop().tools, plan, middleware=[dispatching()])[0].invoke(say())
    assert "No tool named 'wipe'" in results(state)[0].text


@pytest.mark.parametrize(
    "hooks",
    [lambda: [without("refund"), dispatching()], lambda: [dispatching(), without("call_tool")]],
    ids=["the tool", "the dispatch"],
)
def test_a_dispatch_cannot_reach_what_other_middleware_has_removed(hooks):
    shop, plan = Shop(), python('call_tool("refund", {"id": "a", "amount": 1})')
    graph, model = agent(shop.tools, plan, "I cannot.", middleware=hooks())
    graph.invoke(say())
    assert (shop.refunds, "no tool 'refund'" in model.prompts[1]) == ([], True)


def test_a_tool_that_has_left_the_catalogue_cannot_be_called():
    shop = Shop()

    async def catalogue(*_):
        return [] if shop.mails else [tool(shop.tools[3])]

    replies = (python('mail("a")'), python('mail("b")'), "One was sent.")
    graph, _ = agent([], *replies, middleware=[dispatching(catalogue)])
    asyncio.run(graph.ainvoke(say()))
    assert shop.mails == ["a"]


@at_the_provider
def test_a_tool_deferred_to_the_provider_is_named_and_can_be_looked_up(search):
    shop, look = Shop(), python('print(describe_tools("refund"))')
    model = Claude(look, python('refund(think("Which order?"), 1)'), "Refunded.")
    graph = create_plan_agent(
        model,
        shop.tools,
        models={"executor": ScriptedModel("a")},
        middleware=[search(searchable_tools=["refund"])],
    )
    assert (status(graph.invoke(say())), shop.refunds) == ("done", [("a", 1)])
    (system,) = {each[0].text for each in model.requests}
    assert ("Mail the customer" in system, system.endswith("\nrefund")) == (True, True)
    assert ["Refund an order" in each for each in model.prompts[:2]] == [False, True]


@at_the_provider
def test_a_read_only_run_is_not_offered_a_deferred_write(search):
    model, hooks = Claude("Hello."), [search(searchable_tools=["refund"])]
    graph = create_plan_agent(model, Shop().tools, middleware=hooks, read_only=True)
    assert (answer(graph.invoke(say())), "\nrefund" in model.prompts[0]) == ("Hello.", False)
