import asyncio
import datetime
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException, tool
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Field, field_validator

from planloom import idempotency_key, read_only
from tests.core.kit import *


def run_one(made, template="{{x}}", **options):
    graph, _ = agent([made], **options)
    return graph.invoke(given(step("x", made.name), answer=template))


def giving(value, **hints):
    def give():
        if isinstance(value, BaseException):
            raise value
        return value() if callable(value) else value

    return read_only(give, **hints)


def circular():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    "trouble",
    [
        RuntimeError("boom"),
        SystemExit(1),
        StopIteration(),
        asyncio.CancelledError(),
        lambda: threading.Event().wait(5),
        circular,
        {"error": "down"},
        {"status": "error"},
        "Error: no such page",
        '{"error": "down"}',
        ToolMessage("no", tool_call_id="1", status="error"),
    ],
    ids=lambda each: repr(each)[:24].split(" at ")[0],
)
def test_a_misbehaving_tool_fails_alone(shop, trouble):
    graph, _ = agent([giving(trouble, timeout=0.1), *shop.tools], retries=1)
    state = graph.invoke(given(step("x", "give"), IDS, order("{{x}}")))
    assert statuses(state) == {"x": "failed", "ids": "done", "o": "blocked"}
    assert status(state) == "partial"


def test_an_async_tool_that_exits_or_ignores_cancellation_fails_alone(shop):
    async def stubborn():
        try:
            await asyncio.sleep(5)
        except asyncio.CancelledError:
            await asyncio.sleep(1)

    async def leave():
        sys.exit(2)

    tools = [read_only(stubborn, timeout=0.05), read_only(leave), *shop.tools]
    graph, _ = agent(tools, retries=0)
    state = graph.invoke(given(step("s", "stubborn"), step("e", "leave"), IDS))
    assert statuses(state) == {"s": "failed", "e": "failed", "ids": "done"}


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("value", "template", "expected"),
    [
        (Point(1), "{{x.x}}", "1"),
        (datetime.date(2024, 1, 2), "{{x}}", "2024-01-02"),
        ({3}, "{{x == set([3])}}", "yes"),
        (Decimal("5"), "{{x * 3}}", "15"),
        ({1: "a"}, "{{x[1]}}", "a"),
        (b"\xffok", "{{x}}", "\\xffok"),
        ("lone \ud800", "{{x}}", "lone ?"),
        ("123", "{{x + '4'}}", "1234"),
        ({"error": None, "status": "failed"}, "{{x.status}}", "failed"),
    ],
    ids=range(9),
)
def test_results_reach_the_next_step_as_data(value, template, expected):
    assert answer(run_one(giving(value), template)) == expected


def test_documents_and_allow_error_keep_an_error_as_a_value():
    assert status(run_one(giving("Error handling, chapter 1", document=True))) == "done"
    graph, _ = agent([giving(ToolException("red"))])
    assert (
        answer(graph.invoke(given(step("x", "give", allow_error=True), answer="{{x.error}}")))
        == "red"
    )


def test_an_artifact_is_no_part_of_the_result():
    @tool(response_format="content_and_artifact")
    def chart():
        """Draw."""
        return "a chart", {"points": 7}

    assert answer(run_one(read_only(chart))) == "a chart"


def test_a_handled_tool_error_is_still_a_failure():
    made = giving(ToolException("no")).model_copy(update={"handle_tool_error": True})
    assert status(run_one(made)) == "failed"


def test_runtime_state_store_and_call_id_are_injected_and_hidden():
    got = {}

    @tool
    def probe(
        n: int,
        runtime: ToolRuntime[dict],
        messages: Annotated[list, InjectedState("messages")],
        store: Annotated[object, InjectedStore()],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> dict:
        """Look around."""
        got.update(locals(), key=idempotency_key())
        return {"n": n}

    store = InMemoryStore()
    made = plan(step("p", "probe", args={"n": 1}, check="result.n"), answer="{{p.n + 1}}")
    graph, model = agent([probe], made, store=store)
    assert answer(graph.invoke(say("hi"), context={"tenant": "x"})) == "2"
    assert "probe(n:int) [writes]: Look around." in model.prompts[0]
    assert (got["messages"][0].text, got["store"], got["runtime"].context) == (
        "hi",
        store,
        {"tenant": "x"},
    )
    assert got["call_id"] == got["runtime"].tool_call_id and got["key"]


def test_a_context_of_the_users_own_schema_reaches_tools_and_is_no_setting():
    @dataclass
    class Context:
        mode: str

    def mode(runtime: ToolRuntime[Context]) -> str:
        return runtime.context.mode

    graph, _ = agent([read_only(mode)], context_schema=Context)
    assert answer(graph.invoke(given(step("m", "mode")), context={"mode": "fast"})) == "fast"


def test_the_planner_sees_argument_and_result_shapes():
    class Row(TypedDict):
        id: int
        tags: list[str]

    def find(
        query: Annotated[str, Field(description="words")], sort: Literal["a", "z"] = "a"
    ) -> list[Row]:
        """Find rows."""

    graph, model = agent([read_only(find)], "Hi.")
    graph.invoke(say())
    assert (
        'find(query:str (words), sort:"a"|"z"="a") -> [{id:int, tags:[str]}]: Find rows.'
        in model.prompts[0]
    )


def test_refused_arguments_leave_a_write_not_applied_and_not_in_doubt():
    class Payment(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def positive(cls, amount):
            assert amount > 0
            return amount

    pay = StructuredTool(name="pay", description="Pay.", args_schema=Payment, func=lambda amount: 1)
    graph, _ = agent([pay], saved=True)
    state = graph.invoke(given(step("p", "pay", args={"amount": "{{0 - 1}}"})), THREAD)
    assert (status(state), state["outcome"]["writes"]) == ("failed", [])


def test_a_tool_cannot_change_a_result_that_others_use(shop):
    def spoil(ids) -> None:
        ids.clear()

    graph, _ = agent([*shop.tools, spoil])
    state = graph.invoke(given(IDS, step("s", "spoil", args={"ids": "{{ids}}"}), answer="{{ids}}"))
    assert answer(state) == "a, b, c"
