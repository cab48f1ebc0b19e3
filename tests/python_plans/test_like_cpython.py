"""A plan means what CPython means by the same text, however often it is paused or cut off.

Set PLAN_SEEDS to a range such as 0-2000 for a longer search.
"""

import asyncio
import collections
import contextlib
import inspect
import itertools
import os
import random

import pytest
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.python_plans.kit import OK, THREAD, block, say
from tests.python_plans.programs import program

SEEDS = range(*map(int, os.environ.get("PLAN_SEEDS", "0-24").split("-")))
MOST_CALLS = 400


class Store:
    """What `get` and `page` return depends on what `put` has written."""

    def __init__(self):
        self.cells, self.writes, self.calls = [1, 2, 3, 4], [], 0

    def get(self, key: int) -> dict:
        value = self.cells[key % 4]
        return {"v": (value + key) % 10, "tags": [value % 5, key % 3]}

    def page(self, number: int) -> dict:
        return {"items": [self.cells[number]], "next": number + 1 if number < 2 else None}

    def risky(self, key: int) -> int:
        if self.cells[key % 4] % 3 == 0:
            raise ToolException("no such key")
        return key % 5

    def put(self, site: str, key: int, value: int) -> dict:
        self.cells[key % 4] = value
        self.writes.append(("put", site, key, value))
        return {"n": value % 6}

    def mark(self, site: str, key: int) -> dict:
        self.writes.append(("mark", site, key))
        return {"n": key % 6}

    def report(self, values: list) -> dict:
        self.writes.append(("report", repr(values)))
        return {"n": 0}

    def functions(self):
        return [self.get, self.page, self.risky, self.put, self.mark, self.report]

    def history(self):
        """The writes in their order, but for those of `mark`, which overlap."""
        runs = itertools.groupby(self.writes, lambda write: write[0] == "mark")
        return [write for overlap, run in runs for write in (sorted(run) if overlap else run)]


def in_cpython(rounds):
    """The store afterwards, and whether the program ran to its end."""
    store = Store()

    def counted(function):
        def call(*args, **keywords):
            store.calls += 1
            if store.calls > MOST_CALLS:
                pytest.skip("the program is too long")
            return function(*args, **keywords)

        return call

    names = {function.__name__: counted(function) for function in store.functions()}
    names |= {"answer": str, "itertools": itertools, "collections": collections}
    try:
        exec("\n".join(rounds), names)
    except Exception:
        return store, False
    if store.calls > MOST_CALLS:
        pytest.skip("the program is too long")
    return store, True


class Player:
    """Runs a program as a planner's rounds, with a new agent after each pause or cut."""

    def __init__(self, rounds, seed, pauses, cuts):
        self.rounds, self.chance, self.store = rounds, random.Random(seed), Store()
        self.pauses, self.cuts = pauses, cuts
        self.saver, self.running = InMemorySaver(), None

    def tool(self, function):
        async def call(**args):
            if self.cuts and self.chance.random() < 0.06:
                self.cuts -= 1
                self.running.cancel()
            await asyncio.sleep(self.chance.choice([0, 0, 0, 0.001, 0.004]))
            return function(**args)

        call.__name__, call.__signature__ = function.__name__, inspect.signature(function)
        call.__annotations__ = function.__annotations__
        return call if function.__name__ in ("put", "mark", "report") else read_only(call)

    def plan(self, prompt):
        shown = [at for at in range(len(self.rounds)) if f"# Round {at}\n" in prompt]
        at = max(shown, default=-1) + 1
        return block(f"# Round {at}\n{self.rounds[at]}") if at < len(self.rounds) else "Stopped."

    def agent(self):
        def now_and_then(request):
            return (
                hash(tuple(v for v in request.tool_call["args"].values() if type(v) is int)) % 3
                == 0
            )

        asks = {name: {"when": now_and_then} for name in ("put", "mark", "page")}
        return create_plan_agent(
            ScriptedModel(default=OK),
            list(map(self.tool, self.store.functions())),
            models={"planner": ScriptedModel(default=self.plan)},
            checkpointer=self.saver,
            interrupt_on=asks if self.pauses else None,
        )

    async def play(self):
        given = say()
        while True:
            graph = self.agent()
            self.running = asyncio.create_task(graph.ainvoke(given, THREAD))
            with contextlib.suppress(asyncio.CancelledError):
                await self.running
            state = await graph.aget_state(THREAD)
            if not state.next:
                return state.values
            kinds = [interrupt.value["kind"] for interrupt in state.interrupts]
            assert "in_doubt" not in kinds
            given = Command(resume="yes") if kinds else None


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_random_program_makes_cpythons_writes_with_cpythons_values(seed):
    rounds = program(seed)
    expected, ends = in_cpython(rounds)
    player = Player(rounds, seed, pauses=seed % 3 == 1, cuts=4 * (seed % 3 == 2))
    state = await player.play()
    errors = [step["error"] for step in state["plan"]["steps"] if "error" in step]
    assert player.store.history() == expected.history(), "\n".join([*rounds, *errors])
    assert (state["messages"][-1].text == "Finished.") == ends
