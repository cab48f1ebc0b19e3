import sqlite3
import sys
from decimal import Decimal
from typing import Annotated

import pytest
from fastmcp import Client, FastMCP
from langchain.mcp.tools import as_langchain_tool
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.types import Command

from planloom import idempotency_key
from planloom.adapter.tool import Tool, ToolResult
from tests.adapter.kit import called, result_of


def giving(value, **options):
    @tool(**options)
    def give():
        """Give."""
        if isinstance(value, BaseException):
            raise value
        return value

    return give


async def events_of(made, results):
    async def node(_, config):
        try:
            results.append(await result_of(made, config=config))
        except ToolException as error:
            results.append(error)

    return [event async for event in RunnableLambda(node).astream_events(0)]


async def test_injected_arguments_are_filled_in_and_hidden():
    @tool
    def probe(
        n: int,
        runtime: ToolRuntime[dict],
        notes: Annotated[list, InjectedState("notes")],
        store: Annotated[object, InjectedStore()],
        call_id: Annotated[str, InjectedToolCallId],
        unset: Annotated[str, InjectedState("unset")] = "default",
    ):
        """Look around."""
        return Decimal(n), runtime.context, notes, store, call_id, unset, idempotency_key()

    result = await result_of(probe, {"n": 1}, state={"notes": [2]}, store="store")
    assert result.value == (Decimal(1), {"tenant": "x"}, [2], "store", "call-1", "default", "key-1")
    assert Tool(probe).parameters == ["n"]
    assert "no such argument" in Tool(probe).argument_errors({"n": 1, "notes": []})[0]


async def test_callbacks_get_a_tool_message_and_the_plan_gets_the_value():
    value, results = {"rows": iter([1]), "big": ["x" * 1000] * 10_000}, []
    events = await events_of(
        giving((value, "art"), response_format="content_and_artifact"), results
    )
    (message,) = [each["data"]["output"] for each in events if each["event"] == "on_tool_end"]
    assert (message.tool_call_id, message.name, message.artifact) == ("call-1", "give", "art")
    assert len(message.text) < 5000
    assert results[0].value is value and list(value["rows"]) == [1] and results[0].artifact == "art"


async def test_what_a_tool_runs_is_traced_inside_its_span():
    def outer():
        return RunnableLambda(lambda _: 1, name="inner").invoke(0)

    starts = {e["name"]: e for e in await events_of(outer, []) if e["event"].endswith("_start")}
    assert starts["inner"]["parent_ids"][-1] == starts["outer"]["run_id"]


async def test_callbacks_get_only_the_handled_text_of_a_handled_error():
    made = giving(ToolException("table secret_v2")).model_copy(
        update={"handle_tool_error": "Sorry"}
    )
    events = await events_of(made, results := [])
    assert isinstance(results[0], ToolException)
    assert "secret_v2" not in str(events) and "Sorry" in str(events)


async def test_an_error_status_is_returned_and_not_raised():
    failed = ToolMessage([{"type": "text", "text": "no"}], tool_call_id="1", status="error")
    assert await result_of(giving(failed)) == ToolResult("no", is_error=True)


async def test_a_commands_value_is_its_tool_message():
    command = Command(update={"n": 1, "messages": [ToolMessage("noted", tool_call_id="call-1")]})
    assert await result_of(giving(command)) == ToolResult("noted", commands=[command])
    silent = [Command(update={"n": 1}), Command(goto="other")]
    assert await result_of(giving(silent)) == ToolResult(None, commands=silent)


async def test_mcp_results_and_errors_through_langchains_adapter():
    server = FastMCP("s")

    @server.tool
    def order(config: str) -> dict:
        if not config:
            raise TimeoutError("timed out")
        return {"id": config}

    async with Client(server) as client:
        made = await as_langchain_tool((await client.list_tools())[0], client)
        assert await result_of(made, {"config": "a"}) == ToolResult({"id": "a"})
        failed = await result_of(made, {"config": ""})
    assert failed.is_error and "timed out" in failed.value


async def test_lazy_results_are_read_during_the_call():
    def rows():
        return sqlite3.connect(":memory:").execute("select 1")

    async def pages():
        yield 1

    def hidden():
        return called(pages)

    assert [await called(each) for each in (rows, pages, hidden)] == [[(1,)], [1], [1]]


async def test_exceptions_propagate_and_an_exit_cannot_stop_the_loop():
    async def leave():
        sys.exit(2)

    pause = GraphInterrupt()
    with pytest.raises(GraphInterrupt) as raised:
        await called(giving(pause))
    assert raised.value is pause
    for made in (leave, giving(SystemExit(1))):
        with pytest.raises(RuntimeError, match="SystemExit"):
            await called(made)


async def test_a_tool_cannot_change_the_plans_values():
    def spoil(ids):
        ids.clear()

    await called(spoil, ids := [1])
    assert ids == [1]
