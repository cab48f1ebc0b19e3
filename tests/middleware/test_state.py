"""What hooks and tools read in the state, and what the thread keeps when a turn raises."""

import asyncio
import copy
import operator
from typing import Annotated, NotRequired

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ToolCallLimitMiddleware,
    after_agent,
    after_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.prebuilt import InjectedState
from langgraph.types import Command

from planloom import ModelError, create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, Shop, agent, answer, python, reply, say, status
from tests.middleware.kit import APPROVE, results, tool_calls

MANY = "for n in range(25):\n    mail(str(n))"
DOWN = ConnectionError("down")


def mailed(state):
    return [args.get("text") for name, args in tool_calls(state) if name == "mail"]


def kinds(state):
    return [each.type for each in state["messages"]]


def saved(graph):
    return graph.get_state(THREAD).values


@wrap_tool_call
def no_text_twice(request, handler):
    call = request.tool_call
    if (call["name"], call["args"]) in tool_calls(request.state)[:-1]:
        return ToolMessage("Sent already.", status="error", tool_call_id=call["id"])
    return handler(request)


@pytest.mark.parametrize("edited", [False, True])
def test_a_thread_limit_that_raised_holds_for_the_next_message(edited):
    shop = Shop()
    plans = [python(f"for n in range(5):\n    again(mail(f'{job}{{n}}'))") for job in "abc"]
    limit = ToolCallLimitMiddleware(thread_limit=2, exit_behavior="error")
    graph, _ = agent(shop.tools, *plans, middleware=[limit], saved=True)
    for job in "abc":
        with pytest.raises(ToolCallLimitExceededError):
            graph.invoke(say(job), THREAD)
        if edited:
            graph.update_state(THREAD, {"messages": [("system", "Be brief.")]})
    assert shop.mails == mailed(saved(graph)) == ["a0", "a1"]
    said = [kind for kind in kinds(saved(graph)) if kind != "system"]
    assert said == ["human", "ai", "tool", "ai", "tool", "human", "human"]


def test_a_limit_for_one_run_starts_anew_after_it_raised():
    shop, limit = Shop(), ToolCallLimitMiddleware(run_limit=1, exit_behavior="error")
    graph, _ = agent(shop.tools, middleware=[limit], saved=True)
    with pytest.raises(ToolCallLimitExceededError):
        graph.invoke({"plan": "mail('a')\nmail('b')"}, THREAD)
    graph.invoke({"plan": "refund('a', 1)"}, THREAD)
    assert [name for name, _ in tool_calls(saved(graph))] == ["mail", "refund"]
    assert shop.refunds == [("a", 1)]


def test_model_calls_count_against_the_thread_after_a_limit_raised():
    model = ScriptedModel(default=python("xs = [think(f'a{n}') for n in range(5)]"))
    limit = ModelCallLimitMiddleware(thread_limit=3, exit_behavior="error")
    graph = create_plan_agent(model, middleware=[limit], checkpointer=":memory:")
    for _ in range(3):
        with pytest.raises(ModelCallLimitExceededError):
            graph.invoke(say(), THREAD)
    assert len(model.requests) == 3


class Case(AgentState):
    stage: NotRequired[str]
    notes: NotRequired[Annotated[list[str], operator.add]]


def hand_on(runtime: ToolRuntime) -> Command:
    """Hand the case on."""
    done = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
    return Command(update={"stage": "repair", "notes": ["handed on"], "messages": [done]})


@pytest.mark.parametrize("set_by", [None, "input", "update_state"])
def test_a_tools_changes_outlast_a_dead_model_unless_the_caller_overrules_them(set_by):
    model = ScriptedModel(python("a = hand_on()", "think('why', a)"), DOWN, "Hello.", default=OK)
    graph = create_plan_agent(
        model, [hand_on], state_schema=Case, model_retries=0, checkpointer=":memory:"
    )
    with pytest.raises(ModelError):
        graph.invoke(say(), THREAD)
    if set_by == "update_state":
        graph.update_state(THREAD, {"stage": "closed"})
    graph.invoke(say("Hi.") | ({"stage": "closed"} if set_by == "input" else {}), THREAD)
    state = saved(graph)
    assert (state["stage"], state["notes"]) == ("closed" if set_by else "repair", ["handed on"])
    assert kinds(state) == ["human", "ai", "tool", "human", "ai"]


def test_the_calls_of_a_cancelled_turn_come_before_the_next_message():
    async def scenario():
        waiting = asyncio.Event()

        async def wait() -> None:
            """Wait."""
            waiting.set()
            await asyncio.Event().wait()

        tools = [*Shop().tools, read_only(wait)]
        graph, _ = agent(tools, python("mail('a')", "wait()"), "Stopped.", OK, OK, saved=True)
        task = asyncio.create_task(graph.ainvoke(say(), THREAD))
        await waiting.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return await graph.ainvoke(say("Stop."), THREAD)

    assert kinds(asyncio.run(scenario())) == ["human", "ai", "tool", "human", "ai"]


@pytest.mark.parametrize("plan", ["mail('24')\nmail('24')", f"{MANY}\nmail('24')"])
def test_a_guard_sees_the_earlier_calls_of_the_plan(plan):
    shop = Shop()
    agent(shop.tools, middleware=[no_text_twice])[0].invoke({"plan": plan})
    assert shop.mails.count("24") == 1


@pytest.mark.parametrize("hook", ["wrap_tool_call", "after_model"])
def test_a_guard_that_counts_calls_sees_those_under_way(hook):
    paid = []

    async def pay(n: int) -> None:
        """Pay."""
        await asyncio.sleep(0.2)
        paid.append(n)

    def refusal(state, call):
        if len(tool_calls(state)) > 1:
            return ToolMessage("Only one.", status="error", tool_call_id=call["id"])
        return None

    @wrap_tool_call
    async def wrap(request, handler):
        return refusal(request.state, request.tool_call) or await handler(request)

    @after_model
    def review(state, _):
        refusals = (refusal(state, call) for call in state["messages"][-1].tool_calls)
        return {"messages": list(filter(None, refusals))}

    graph, _ = agent([pay], middleware=[review if hook == "after_model" else wrap])
    graph.invoke({"plan": "[pay(n) for n in range(3)]"})
    assert len(paid) == 1


def test_a_guard_sees_every_call_after_a_pause_and_in_a_later_turn():
    shop = Shop()
    options = {"middleware": [no_text_twice], "interrupt_on": {"refund": True}, "saved": True}
    graph, _ = agent(shop.tools, **options)
    graph.invoke({"plan": f"{MANY}\nrefund('a', 1)\nmail('24')"}, THREAD)
    assert status(reply(graph, APPROVE)) == "partial"
    graph.invoke({"plan": "again(mail('23'))"}, THREAD)
    assert shop.mails == list(map(str, range(25)))
    assert "Sent already." in results(saved(graph))[-1].text


def test_a_guard_sees_every_call_after_a_resume():
    shop = Shop()
    model = ScriptedModel(DOWN, "24", default=OK)
    graph = create_plan_agent(
        model, shop.tools, middleware=[no_text_twice], model_retries=0, checkpointer=":memory:"
    )
    with pytest.raises(ModelError):
        graph.invoke({"plan": f"{MANY}\nsent = mail('x')\nmail(think('which', sent))"}, THREAD)
    graph.invoke(None, THREAD)
    assert shop.mails.count("24") == 1


@pytest.mark.parametrize("read", [dict, copy.copy, copy.deepcopy, dict.copy, lambda s: {**s} | {}])
def test_a_tool_sees_the_earlier_calls_and_the_tools_with_no_middleware(read):
    seen = []

    def close(runtime: ToolRuntime) -> None:
        """Close the case."""
        seen.extend([mailed(read(runtime.state)), runtime.tools[-1].name])

    agent([*Shop().tools, close])[0].invoke({"plan": "mail('a')\nclose()"})
    assert seen == [["a"], "close"]


def test_an_injected_state_has_the_earlier_calls():
    @tool
    def count(state: Annotated[dict, InjectedState]) -> int:
        """Count the results."""
        return len(results(state))

    plan = "get_order('a')\nmail('a')\nanswer(count())"
    assert answer(agent([*Shop().tools, count])[0].invoke({"plan": plan})) == "2"


def test_hooks_on_models_and_answers_see_every_call_and_add_none_by_returning_them():
    seen = {}

    @after_model
    def review(state, _):
        seen["after_model"] = len(results(state))
        return {"messages": state["messages"]}

    @wrap_model_call
    def wrap(request, handler):
        seen["wrap_model_call"] = len(results(request.state))
        return handler(request)

    @after_agent
    def audit(state, _):
        seen["after_agent"] = len(results(state))
        return {"messages": state["messages"]}

    graph, _ = agent(Shop().tools, python(MANY), "Sent.", OK, middleware=[review, wrap, audit])
    state = graph.invoke(say())
    assert list(seen.values()) == [25, 25, 25]
    assert (len(results(state)), answer(state)) == (21, "Sent.")


@pytest.mark.parametrize("given", [False, True])
def test_trying_again_after_after_agent_raised_repeats_no_write(given):
    shop, errors = Shop(), [OSError("the audit log is down")]

    @after_agent
    def audit(*_):
        if errors:
            raise errors.pop()

    plan = "mail('a')\nanswer('Sent.')"
    model = ScriptedModel(python(plan), python(plan), default=OK)
    graph = create_plan_agent(model, shop.tools, middleware=[audit], checkpointer=":memory:")
    with pytest.raises(OSError, match="audit"):
        graph.invoke({"plan": plan} if given else say(), THREAD)
    state = graph.invoke({"plan": plan} if given else say("Try again."), THREAD)
    assert (status(state), shop.mails) == ("done", ["a"])


@pytest.mark.parametrize(
    "edit",
    [
        lambda messages: setattr(messages[-1], "content", "Safe."),
        lambda messages: operator.setitem(messages, -1, AIMessage("Safe.")),
    ],
    ids=["message", "list"],
)
def test_an_edit_in_place_by_after_agent_is_saved(edit):
    guard = after_agent(lambda state, _: edit(state["messages"]))
    graph, _ = agent([], "Unsafe.", middleware=[guard], saved=True)
    *_, last = graph.stream(say("Hi."), THREAD, stream_mode="updates")
    assert [each.text for each in saved(graph)["messages"]] == ["Hi.", "Safe."]
    assert "HumanMessage" not in str(last)


def test_after_model_may_put_another_reply_in_the_list():
    @after_model
    def guard(state, _):
        state["messages"][-1] = AIMessage("Safe.")

    assert answer(agent([], "Unsafe.", middleware=[guard])[0].invoke(say())) == "Safe."
