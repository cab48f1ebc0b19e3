"""An agent that has met its tools before: its store has seen their results in other tasks."""

import contextlib
import itertools
import json
import random
from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.store.memory import InMemoryStore

from benchmarks.endpoint import compact
from benchmarks.evaluation.goals import Goal
from benchmarks.evaluation.traces import ToolCall, Trace
from benchmarks.evaluation.workflows import Workflows
from planloom import create_plan_agent

USER: RunnableConfig = {"configurable": {"user_id": "benchmark"}}
_CALLS_PER_TOOL = 3


def _usable(call: ToolCall) -> bool:
    """It succeeded, and a JSON step can state its arguments."""
    value = call.get("result")
    with contextlib.suppress(TypeError, ValueError):
        value = json.loads(call.get("result", ""))
    failed = isinstance(value, dict) and (value.get("error") or value.get("success") is False)
    return "result" in call and not failed and "{{" not in compact(call["args"])


def earlier_calls(
    goal: Goal, traces: Iterable[Trace], workflows: Workflows | None
) -> list[ToolCall]:
    """A few calls of each of the goal's tools. Each comes from a different task, never its own."""
    recorded = [
        call | {"task": trace["id"]}
        for trace in traces
        if trace["id"] != goal.id
        for call in trace["tool_calls"]
    ]
    random.Random(goal.id).shuffle(recorded)
    chosen: list[ToolCall] = []
    for tool in goal.start()[0]:
        calls = [call for call in recorded if call["tool"] == tool.name and _usable(call)]
        if workflows and not calls:
            made = workflows.reads_elsewhere(tool.name, goal.id)
            calls = list(filter(_usable, itertools.islice(made, _CALLS_PER_TOOL)))
        chosen += list({call["task"]: call for call in calls}.values())[:_CALLS_PER_TOOL]
    return chosen


async def warm_store(tools: list[BaseTool], calls: list[ToolCall]) -> InMemoryStore:
    """Runs each call as a given plan, with no model. The tools only return what was recorded."""
    store = InMemoryStore()
    results: list[Any] = []

    async def recorded(**_: Any) -> Any:
        return results[-1]

    stand_ins = [tool.model_copy(update={"coroutine": recorded}) for tool in tools]
    graph = create_plan_agent(tools=stand_ins, store=store)
    for call in calls:
        results.append(call["result"])
        step = {"tool": call["tool"], "args": call["args"]}
        await graph.ainvoke({"plan": {"steps": [step]}}, USER)
    return store
