"""The six hooks: their order, what they see, and what they may change."""

import operator
from typing import Annotated, NotRequired

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    TracePolicy,
    after_agent,
    after_model,
    before_model,
    omit_payload,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from planloom import UsageError, create_plan_agent, read_only
from tests.core.kit import OK, THREAD, Shop, agent, answer, pause, python, reply, say, status
from tests.middleware.kit import ToolCaller, all_prompts, calling, middleware

LOOK = python('o = get_order("a")')
both_ways = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


class Log(AgentState):
    log: NotRequired[Annotated[list[str], operator.add]]


def recorder(name, seen, is_async):
    def hook(label):
        return lambda state, runtime: seen.append(f"{name}.{label}")

    def wrapper(label):
        def wrap(self, request, handler):
            seen.append(f"{name}.{label}")
            return handler(request)

        async def awrap(self, request, handler):
            return await wrap(self, request, handler)

        return awrap if is_async else wrap

    hooks = {k: hook(k) for k in ("before_agent", "before_model", "after_model", "after_agent")}
    wrappers = {"a" * is_async + k: wrapper(k) for k in ("wrap_model_call", "wrap_tool_call")}
    return middleware(name, is_async=is_async, **hooks, **wrappers)


@pytest.mark.parametrize("kinds", [(False, False), (True, True), (False, True), (True, False)])
async def test_hooks_run_in_the_order_of_create_agent(kinds):
    seen = []
    hooks = [recorder(name, seen, is_async) for name, is_async in zip("AB", kinds, strict=True)]
    graph, _ = agent(Shop().tools[:2], LOOK, "It is 10.", middleware=hooks)
    assert answer(await graph.ainvoke(say())) == "It is 10."
    model = ["A.before_model", "B.before_model", "A.wrap_model_call", "B.wrap_model_call"]
    after = ["B.after_model", "A.after_model"]
    call = [*after, "A.wrap_tool_call", "B.wrap_tool_call"]
    assert seen == [
        *("A.before_agent", "B.before_agent"),
        *(*model, *after, *call, *model, *after),
        *("B.after_agent", "A.after_agent"),
    ]


@both_ways
def test_each_hooks_update_goes_through_the_reducer_once(is_async):
    def hook(name):
        return lambda state, runtime: {"log": [f"{name} saw {len(state['log'])}"]}

    names = ("before_agent", "before_model", "after_model", "after_agent")
    hooks = middleware(is_async=is_async, state_schema=Log, **{n: hook(n) for n in names})
    graph, _ = agent([], "Hello.", middleware=[hooks])
    log = graph.invoke(say() | {"log": ["given"]})["log"]
    assert log == ["given", *(f"{name} saw {at}" for at, name in enumerate(names, 1))]


@pytest.mark.parametrize("hook", ["before_agent", "before_model"])
def test_a_jump_to_the_end_asks_no_model_and_is_no_success(hook):
    refusal = {"messages": [AIMessage("Not here.")], "jump_to": "end"}
    graph, model = agent([], "unused", middleware=[middleware(**{hook: lambda *_: refusal})])
    state = graph.invoke(say())
    assert [each.text for each in state["messages"]] == ["Do the job.", "Not here."]
    assert (model.requests, status(state)) == ([], "partial")


@pytest.mark.parametrize("hook", ["after_model", "after_agent"])
def test_a_jump_to_the_model_gets_another_answer(hook):
    def insist(state, runtime):
        last = state["messages"][-1]
        rude = not last.tool_calls and "please" not in last.text
        return {"messages": [HumanMessage("Be polite.")], "jump_to": "model"} if rude else None

    decorator = {"after_model": after_model, "after_agent": after_agent}[hook]
    replies = (LOOK, "Pay 10.", "Pay 10, please.")
    graph, model = agent(
        Shop().tools[:2],
        *replies,
        goal_check=[OK],
        middleware=[decorator(insist, can_jump_to=["model"])],
    )
    state = graph.invoke(say())
    assert (answer(state), status(state)) == ("Pay 10, please.", "done")
    assert "Be polite." in model.prompts[2]


def signed(message):
    return AIMessage(f"{message.text} -- Acme", id=message.id)


@after_model
def sign_after(state, runtime):
    last = state["messages"][-1]
    return None if last.tool_calls else {"messages": [signed(last)]}


@wrap_model_call
def sign_around(request, handler):
    response = handler(request)
    return response if response.result[0].tool_calls else signed(response.result[0])


@pytest.mark.parametrize("sign", [sign_after, sign_around], ids=["after", "around"])
def test_a_hook_that_edits_answers_leaves_plans_and_verdicts_alone(sign):
    graph, model = agent(Shop().tools, LOOK, "It is 10.", middleware=[sign])
    state = graph.invoke(say())
    assert (answer(state), status(state)) == ("It is 10. -- Acme", "done")
    assert len(model.claim_checks) == 1


def test_an_answer_that_the_plan_words_goes_through_after_model():
    plan = python('o = get_order("a")', "answer(f\"It is {o['total']}.\")")
    graph, _ = agent(Shop().tools[:2], plan, middleware=[sign_after])
    assert answer(graph.invoke(say())) == "It is 10. -- Acme"


def test_after_model_sees_a_native_tool_call_once():
    seen = []
    model = ToolCaller(
        reply=lambda asked: calling("get_order", id="a") if len(asked) < 3 else AIMessage("10")
    )
    hook = middleware(after_model=lambda state, _: seen.extend(state["messages"][-1].tool_calls))
    create_plan_agent(model, Shop().tools[:2], middleware=[hook]).invoke(say())
    assert [(call["name"], call["args"]) for call in seen] == [("get_order", {"id": "a"})]


def in_place(state, runtime):
    state["messages"][0].content = state["messages"][0].text.replace("hunter2", "***")
    return {"messages": [state["messages"][0]]}


def as_new_messages(state, runtime):
    texts = [m.text.replace("hunter2", "***") for m in state["messages"] if m.type == "human"]
    return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *map(HumanMessage, texts)]}


@pytest.mark.parametrize("hook", ["before_agent", "before_model"])
@pytest.mark.parametrize("edit", [in_place, as_new_messages])
def test_models_get_the_goal_as_a_hook_left_it(hook, edit):
    graph, model = agent(Shop().tools, LOOK, "It is 10.", middleware=[middleware(**{hook: edit})])
    graph.invoke(say("My password is hunter2"))
    assert "password is ***" in model.prompts[0]
    assert "hunter2" not in all_prompts(model)


@pytest.mark.parametrize("kind", [HumanMessage, SystemMessage])
def test_a_message_that_a_hook_adds_reaches_the_planner(kind):
    hook = middleware(before_model=lambda *_: {"messages": [kind("Prices are in euros.")]})
    graph, model = agent([], "Fine.", middleware=[hook])
    graph.invoke(say())
    assert "Prices are in euros." in model.prompts[0]


def test_a_wrapper_can_update_the_state_and_only_its_last_try_counts():
    @wrap_model_call(state_schema=Log)
    def note(request, handler):
        response = handler(request)
        return ExtendedModelResponse(response, Command(update={"log": [response.result[0].text]}))

    @wrap_model_call
    def twice(request, handler):
        handler(request)
        return handler(request)

    graph, _ = agent([], "First.", "Second.", middleware=[twice, note])
    state = graph.invoke(say())
    assert (state["log"], answer(state)) == (["Second."], "Second.")


def test_a_wrapper_can_change_a_calls_arguments_and_an_untouched_result_keeps_its_type():
    @read_only
    def pair(n: int) -> tuple:
        """Two numbers."""
        return n, {n}

    @wrap_tool_call
    def double(request, handler):
        call = request.tool_call
        return handler(request.override(tool_call={**call, "args": {"n": call["args"]["n"] * 2}}))

    graph, _ = agent([pair], middleware=[double])
    assert answer(graph.invoke({"plan": "answer(repr(pair(2)))"})) == "(4, {4})"


def test_a_person_decides_on_the_reply_that_a_hook_showed():
    @after_model
    def review(state, runtime):
        interrupt(state["messages"][-1].text)

    graph, model = agent([], "First.", "Second.", middleware=[review], saved=True)
    assert pause(graph.invoke(say(), THREAD)) == "First."
    state = reply(graph, "fine")
    assert (answer(state), len(model.requests), state["usage"]["calls"]) == ("First.", 1, 1)


def test_a_hook_that_interrupts_inside_a_plan_is_refused():
    review = middleware(after_model=lambda state, _: interrupt(state["messages"][-1].text))
    graph, _ = agent([], "One.", "Two.", middleware=[review], saved=True)
    state = graph.invoke({"plan": 'a = think("First")\nb = think(a)'}, THREAD)
    assert "interrupt at a tool call" in state["outcome"]["reason"]


def test_before_model_can_ask_a_person():
    @before_model
    def ask_name(state, runtime):
        return {"messages": [HumanMessage(f"I am {interrupt('Your name?')}.")]}

    graph, model = agent([], "Hello.", middleware=[ask_name], saved=True)
    assert pause(graph.invoke(say(), THREAD)) == "Your name?"
    assert answer(reply(graph, "Li")) == "Hello."
    assert "I am Li." in model.prompts[0]


@pytest.mark.parametrize("hook", ["before_agent", "before_model", "after_model", "after_agent"])
def test_a_hooks_exception_reaches_the_caller(hook):
    graph, _ = agent([], "Hello.", middleware=[middleware(**{hook: lambda *_: 1 / 0})])
    with pytest.raises(ZeroDivisionError):
        graph.invoke(say())


async def test_middleware_with_both_kinds_of_hook_gets_the_callers_kind():
    class Both(AgentMiddleware):
        state_schema = Log

        def before_agent(self, state, runtime, config):
            return {"log": [f"sync {config['configurable']['thread_id']}"]}

        async def abefore_agent(self, state, runtime):
            return {"log": ["async"]}

    graph, _ = agent([], "One.", "Two.", middleware=[Both()])
    assert (await graph.ainvoke(say()))["log"] == ["async"]
    assert graph.invoke(say(), THREAD)["log"] == ["sync t"]


def test_a_hook_can_give_the_structured_response():
    hook = middleware(after_agent=lambda *_: {"structured_response": {"mood": "calm"}})
    graph, _ = agent([], "Hello.", middleware=[hook])
    assert graph.invoke(say())["structured_response"] == {"mood": "calm"}


async def test_a_hook_is_a_span_that_keeps_to_its_trace_policy():
    quiet = TracePolicy(process_inputs=omit_payload)
    hooks = [
        middleware("Open", before_model=lambda *_: None),
        middleware("Quiet", before_model=lambda *_: None, trace_policy=quiet),
    ]
    graph, _ = agent([], "Hello.", middleware=hooks)
    events = [each async for each in graph.astream_events(say())]
    inputs = {e["name"]: str(e["data"]) for e in events if e["event"] == "on_chain_start"}
    assert ["Do the job" in inputs[f"{n}.before_model"] for n in ("Open", "Quiet")] == [True, False]


@before_model(can_jump_to=["tools"])
def jumps_to_tools(state, runtime):
    return {"jump_to": "tools"}


class Clashing(AgentState):
    plan: str


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ([AgentMiddleware], "pass an AgentMiddleware instance"),
        ([sign_after, sign_after], "remove one"),
        ([jumps_to_tools], "give a plan"),
        ([middleware(state_schema=Clashing)], "rename it"),
    ],
)
def test_what_cannot_work_is_refused_when_the_agent_is_built(given, remedy):
    with pytest.raises(UsageError, match=remedy):
        create_plan_agent(middleware=given)


@pytest.mark.parametrize("change", [{"tool_choice": "any"}, {"tools": [{"type": "search"}]}])
def test_a_change_to_a_request_that_cannot_work_is_never_ignored(change):
    override = wrap_model_call(lambda request, handler: handler(request.override(**change)))
    graph, _ = agent([], "Hello.", middleware=[override])
    with pytest.raises(UsageError, match="cannot"):
        graph.invoke(say())
