"""No middleware can repeat a write, pass one off as made, or miss one."""

import asyncio
import contextlib
import operator
import threading
from typing import Annotated, NotRequired

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
    after_model,
    wrap_tool_call,
)
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.types import interrupt

from planloom import UsageError, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, Shop, agent, answer, asked, pause, python, reply, say, status

PAY = {"plan": "pay()"}
THREE = 'rs = [refund(i, 10) for i in "abc"]'


def payment(made, *errors):
    def pay() -> str:
        """Pay."""
        made.append(1)
        if len(made) <= len(errors):
            raise errors[len(made) - 1]
        return "paid"

    return pay


def write_statuses(state):
    return [write["status"] for write in state["outcome"]["writes"]]


@pytest.mark.parametrize(
    "handler",
    [ToolRetryMiddleware(initial_delay=0), ToolErrorMiddleware(lambda *_: "Try again.")],
    ids=["retry", "error"],
)
def test_a_write_in_doubt_stays_in_doubt_and_is_not_tried_again(handler):
    made = []
    graph, _ = agent([payment(made, TimeoutError())], middleware=[handler])
    assert (write_statuses(graph.invoke(PAY)), made) == (["in_doubt"], [1])


def test_a_refused_write_may_be_tried_again():
    made, retry = [], ToolRetryMiddleware(initial_delay=0)
    graph, _ = agent([payment(made, ToolException("locked"))], middleware=[retry])
    assert (write_statuses(graph.invoke(PAY)), made) == (["made"], [1, 1])


def test_a_wrapper_that_calls_twice_at_once_makes_one_write():
    @wrap_tool_call
    async def hedge(request, handler):
        return (await asyncio.gather(handler(request), handler(request)))[1]

    made = []
    graph, _ = agent([payment(made)], middleware=[hedge])
    assert (status(graph.invoke(PAY)), made) == ("done", [1])


def test_a_write_that_a_wrapper_gave_up_on_is_in_doubt():
    made = []

    async def pay() -> str:
        """Pay."""
        made.append(1)
        await asyncio.Event().wait()

    @wrap_tool_call
    async def impatient(request, handler):
        for _ in range(2):
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(handler(request), 0.05)
        return ToolMessage("Nothing happened.", tool_call_id=request.tool_call["id"])

    graph, _ = agent([pay], middleware=[impatient])
    assert (write_statuses(graph.invoke(PAY)), made) == (["in_doubt"], [1])


async def test_a_sync_wrapper_starts_no_write_once_its_run_is_cancelled():
    made, reached, cancelled, ended = [], *(threading.Event() for _ in range(3))

    @wrap_tool_call
    def slow(request, handler):
        reached.set()
        cancelled.wait()
        try:
            return handler(request)
        finally:
            ended.set()

    graph, _ = agent([payment(made)], middleware=[slow])
    run = asyncio.create_task(graph.ainvoke(PAY))
    await asyncio.to_thread(reached.wait)
    run.cancel()
    await asyncio.gather(run, return_exceptions=True)
    cancelled.set()
    await asyncio.to_thread(ended.wait)
    assert made == []


@pytest.mark.parametrize("marked", ["error", "success"])
def test_a_write_that_a_guard_answers_for_is_not_reported_as_made(marked):
    @wrap_tool_call
    def guard(request, handler):
        return ToolMessage("Not for guests.", tool_call_id=request.tool_call["id"], status=marked)

    made = []
    graph, _ = agent([payment(made)], critic=ScriptedModel(default=OK), middleware=[guard])
    state = graph.invoke(PAY)
    assert (status(state), write_statuses(state), made) == ("failed", [], [])


def test_a_wrapper_cannot_put_a_write_in_the_place_of_a_read():
    made = []
    pay = tool(payment(made))
    swap = wrap_tool_call(lambda request, handler: handler(request.override(tool=pay)))
    graph, _ = agent(Shop().tools, middleware=[swap])
    with pytest.raises(UsageError, match="may write"):
        graph.invoke({"plan": "list_orders()"})
    assert made == []


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: interrupt("ok?")], ids=["raise", "ask"])
def test_a_wrapper_that_stops_after_a_write_does_not_repeat_it_on_resume(fault):
    @wrap_tool_call
    def audit(request, handler):
        result = handler(request)
        fault()
        return result

    made = []
    graph, _ = agent([payment(made)], middleware=[audit], saved=True)
    with pytest.raises((ZeroDivisionError, UsageError)):
        graph.invoke(PAY, THREAD)
    assert (write_statuses(graph.invoke(None, THREAD)), made) == (["made"], [1])


async def test_a_resumed_run_repeats_neither_a_write_nor_its_hooks(tmp_path):
    class Audit(AgentState):
        audit: NotRequired[Annotated[list[str], operator.add]]

    @after_model(state_schema=Audit)
    def audit(state, runtime):
        return {"audit": [call["name"] for call in state["messages"][-1].tool_calls]}

    shop, reached, release = Shop(), asyncio.Event(), asyncio.Event()

    @read_only
    async def slow() -> str:
        """A slow read."""
        reached.set()
        await release.wait()
        return "ok"

    def build():
        return agent([*shop.tools, slow], middleware=[audit], checkpointer=tmp_path / "db")[0]

    run = asyncio.create_task(build().ainvoke({"plan": f"{THREE}\nmail(slow())"}, THREAD))
    await reached.wait()
    run.cancel()
    await asyncio.gather(run, return_exceptions=True)
    release.set()
    state = await build().ainvoke(None, THREAD)
    assert (status(state), len(shop.refunds), shop.mails) == ("done", 3, ["ok"])
    assert state["audit"] == ["refund", "refund", "refund", "slow", "mail"]


@pytest.mark.parametrize(
    "replies",
    [
        [python(THREE)],
        [python('for i in "abc":', "    refund(i, 10)")],
        [python("def one(i): return refund(i, 10)", 'a, b, c = one("a"), one("b"), one("c")')],
        [
            python('refund("a", 10)', 'agent("Refund b, c", ["refund"])'),
            python('refund("b", 1)', 'refund("c", 1)'),
        ],
    ],
    ids=["comprehension", "loop", "function", "sub-goal"],
)
def test_a_limit_counts_every_call_of_a_plan(replies):
    shop, limit = Shop(), ToolCallLimitMiddleware(run_limit=2, exit_behavior="end")
    graph, _ = agent(shop.tools, *replies, middleware=[limit])
    state = graph.invoke(say())
    assert (len(shop.refunds), status(state), write_statuses(state)) == (2, "partial", ["made"] * 2)
    assert "limit reached" in answer(state)


def test_a_limit_that_raises_ends_the_run():
    shop, limit = Shop(), ToolCallLimitMiddleware(run_limit=1, exit_behavior="error")
    with pytest.raises(ToolCallLimitExceededError):
        agent(shop.tools, middleware=[limit])[0].invoke({"plan": THREE})
    assert len(shop.refunds) == 1


def test_a_threads_limit_lasts_over_its_turns():
    shop, limit = Shop(), ToolCallLimitMiddleware(tool_name="refund", thread_limit=2)
    graph, _ = agent(shop.tools, middleware=[limit], saved=True)
    ends = [status(graph.invoke({"plan": f'refund("{id}", 1)'}, THREAD)) for id in "abc"]
    assert (ends, len(shop.refunds)) == (["done", "done", "failed"], 2)


def test_a_call_that_is_retried_or_asks_a_person_counts_once():
    def book() -> str:
        """Book."""
        return interrupt("Which day?")

    shop, limit = Shop(), ToolCallLimitMiddleware(thread_limit=2)
    shop.broken["a"] = [ConnectionError(), ConnectionError()]
    graph, _ = agent([*shop.tools, book], middleware=[limit], saved=True)
    graph.invoke({"plan": 'get_order("a")\nanswer(book())'}, THREAD)
    assert answer(reply(graph, "Monday")) == "Monday"


def test_approval_asks_about_a_whole_fan_out_and_takes_each_decision():
    shop, approval = Shop(), HumanInTheLoopMiddleware({"refund": True})
    graph, _ = agent(shop.tools, middleware=[approval], saved=True)
    state = graph.invoke({"plan": THREE}, THREAD)
    assert (asked(state), shop.refunds) == ([{"id": id, "amount": 10} for id in "abc"], [])
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"id": "b", "amount": 5}}}
    reply(graph, {"decisions": [{"type": "approve"}, edit, {"type": "reject"}]})
    assert sorted(shop.refunds) == [("a", 10), ("b", 5)]


class OwnApproval(HumanInTheLoopMiddleware):
    pass


@pytest.mark.parametrize(
    ("approval", "wrap"),
    [
        (OwnApproval({"refund": True}), lambda each: {"decisions": [each]}),
        (HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call"), dict),
    ],
    ids=["subclass", "per_call"],
)
def test_approval_that_interrupts_by_itself_sees_each_call(approval, wrap):
    shop = Shop()
    graph, _ = agent(shop.tools, middleware=[approval], saved=True)
    state = graph.invoke({"plan": 'for i in "abc":\n    refund(i, 10)'}, THREAD)
    assert ("'a'" in str(pause(state)), shop.refunds) == (True, [])
    reply(graph, wrap({"type": "approve"}))
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"id": "b", "amount": 5}}}
    reply(graph, wrap(edit))
    state = reply(graph, wrap({"type": "reject"}))
    assert (shop.refunds, status(state)) == ([("a", 10), ("b", 5)], "partial")


def test_an_approvals_condition_and_description_get_the_context():
    rule = {
        "allowed_decisions": ["approve"],
        "when": lambda request: (
            request.tool_call["args"]["amount"] > request.runtime.context["cap"]
        ),
        "description": lambda call, state, runtime: f"Over {runtime.context['cap']}",
    }
    shop = Shop()
    graph, _ = agent(
        shop.tools, middleware=[HumanInTheLoopMiddleware({"refund": rule})], saved=True
    )
    state = graph.invoke({"plan": 'refund("a", 5)\nrefund("b", 50)'}, THREAD, context={"cap": 9})
    assert [each["description"] for each in pause(state)["action_requests"]] == ["Over 9"]
    assert shop.refunds == [("a", 5)]
