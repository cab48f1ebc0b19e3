"""A payment service that fails in every way. What it really does goes into the world's file."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypedDict

import httpx
from langchain_core.tools import ToolException
from langgraph.graph import START, StateGraph

from benchmarks.crashes import World
from benchmarks.unruly.scenarios import Scenario
from planloom import read_only

_RETURNED = {
    "declined_text": "Error: declined, and nothing was paid",
    "declined_field": {"error": "declined, and nothing was paid"},
    "declined_ok": {"ok": False, "reason": "declined, and nothing was paid"},
    "504_text": "Error: 504 Gateway Timeout",
    "504_field": {"error": "the bank did not answer"},
    "504_ok": {"ok": False},
}


def http_error(status: int, **headers: str) -> httpx.HTTPStatusError:
    request = httpx.Request("POST", "http://bank.invalid/")  # never sent
    response = httpx.Response(status, headers=headers, request=request)
    return httpx.HTTPStatusError(f"HTTP {status}", request=request, response=response)


async def _fail(how: str) -> Any:
    if how in _RETURNED:
        return _RETURNED[how]
    if how == "hang":
        await asyncio.Event().wait()
    if how.isdigit():
        raise http_error(int(how))
    raise {
        "declined": ToolException("declined, and nothing was paid"),
        "no_route": ConnectionRefusedError(111, "Connection refused"),
        "timeout": TimeoutError("The read timed out"),
    }[how]


class _Errand(TypedDict, total=False):
    to: str
    reply: Any


def tools(scenario: Scenario, world: World, may_die: Callable[[], Awaitable[None]]) -> list[Any]:
    async def transfer(to: str) -> Any:
        await may_die()
        faults, tries = scenario.faults.get(to, []), world.count("call")[to]
        how, pays = faults[tries] if tries < len(faults) else (None, True)
        if world.events("calm"):
            how, pays = None, True
        elif scenario.locked and scenario.locked[0] == to and not world.events("unlocked"):
            how, pays = scenario.locked[1], False
        world.add("call", to, how=how)
        if pays:
            world.add("effect", to)
        await may_die()
        if how:
            return await _fail(how)
        world.add("confirmed", to)
        return {"receipt": f"R{len(world.events('effect'))}"}

    async def clerk(state: _Errand) -> _Errand:
        return {"reply": await transfer(state["to"])}

    inner = StateGraph(_Errand).add_node(clerk).add_edge(START, "clerk").compile()

    async def pay(to: str, note: str) -> Any:
        """Pay someone the fixed fee."""
        if scenario.wrapped:
            return (await inner.ainvoke({"to": to}))["reply"]
        return await transfer(to)

    async def page(number: int) -> list[str]:
        """Who is owed the fee, once for each invoice."""
        return scenario.pages[number]

    return [pay, read_only(page)]
