"""One goal through one contender, scored by code."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.store.memory import InMemoryStore

from benchmarks.endpoint import Endpoint
from benchmarks.evaluation import goals, warming
from benchmarks.evaluation.playback import Playback
from benchmarks.evaluation.traces import Recorder, ToolCall, Trace, metered
from planloom import chat_model, create_plan_agent

PEER, WARM = "create_agent", "planloom_warm"
MODES = ("plan_once", "react")
CONTENDERS = ["planloom", WARM, *MODES, PEER]

# create_agent has no outcome, so this is how it can say that it is not done.
UNMET = "[UNMET]"
ADMIT = f"If you could not do all that was asked, end your final reply with {UNMET}."
_LOOP_STEPS = 101  # 50 model calls


def patience(wait: float | None) -> dict[str, Any]:
    """A slow model must not look like a long run, which would bring goal checks of its own."""
    if not wait:
        return {}
    return {"model_timeout": wait, "max_seconds": 100 * wait, "check_interval": 100 * wait}


def _spec(tool: BaseTool) -> dict[str, Any]:
    schema = tool.args_schema
    if not isinstance(schema, dict):
        schema = convert_to_openai_function(tool)["parameters"]
    about = {"name": tool.name, "description": tool.description, "parameters": schema}
    return about | {"read_only": (tool.metadata or {})["readOnlyHint"]}


Stored = list[dict[str, Any]]
"""A store's items, each as the arguments of `put`."""


def _stored(store: InMemoryStore) -> Stored:
    items = store.search((), limit=10_000)
    return [{"namespace": i.namespace, "key": i.key, "value": i.value} for i in items]


async def _inherited(
    goal: goals.Goal, contender: str, model: BaseChatModel, settings: dict[str, Any]
) -> Stored:
    """Waits for the earlier goal. If this process was not given it, it is run here, unscored."""
    earlier = goal.after
    if contender == PEER or earlier is None or earlier.left is None:
        return []
    if contender not in earlier.left:
        await (await prepare(earlier, contender, model, settings, []))()
    return await earlier.left[contender]


async def prepare(
    goal: goals.Goal,
    contender: str,
    model: BaseChatModel,
    settings: dict[str, Any],
    met: list[ToolCall],
    inherited: Stored | None = None,
) -> Callable[[], Awaitable[Trace]]:
    """Builds the agent, and returns its run. `met` are the calls that warm its store."""
    if goal.left is not None:
        goal.left[contender] = asyncio.get_running_loop().create_future()
    if inherited is None:
        inherited = await _inherited(goal, contender, model, settings)
    store = None
    (plain, score), recorder = goal.start(), Recorder()
    tools = list(map(recorder.watch, plain))
    graph: Any
    if contender == PEER:
        graph = create_agent(model, tools, system_prompt=f"{goal.system}\n\n{ADMIT}".strip())
        graph = graph.with_config(recursion_limit=_LOOP_STEPS)
    else:
        if contender == WARM or goal.after or goal.left is not None:
            store = await warming.warm_store(plain, met)
            for item in inherited:
                store.put(tuple(item["namespace"]), item["key"], item["value"])
        given: dict[str, Any] = settings | ({"mode": contender} if contender in MODES else {})
        graph = create_plan_agent(model, tools, system_prompt=goal.system, store=store, **given)

    async def run() -> Trace:
        state: dict[str, Any] = {}
        config = {"callbacks": [recorder], **(warming.USER if store else {})}
        start, error, stack = time.perf_counter(), None, None
        try:
            state = await graph.ainvoke({"messages": [("user", goal.text)]}, config)
        except Exception as raised:
            error, stack = f"{type(raised).__name__}: {raised}", traceback.format_exc()
        seconds = time.perf_counter() - start
        left = _stored(store) if store else []
        if goal.left is not None:
            goal.left[contender].set_result(left)
        answer = state["messages"][-1].text if state else ""
        outcome = state.get("outcome")
        done = outcome["status"] == "done" if outcome else not error and UNMET not in answer
        fault = "the run raised an error" if error else score(answer)
        if done and not goal.possible:
            fault = fault or "it did not admit that the goal was not met"
        meter = metered(recorder.exchanges)
        return {
            "id": goal.id,
            "group": goal.group,
            "contender": contender,
            "system": goal.system,
            "goal": goal.text,
            "answer": answer,
            "success": not fault,
            "fault": fault,
            "done": done,
            "false_done": done and bool(fault),
            "model_calls": meter.calls,
            "input_tokens": round(meter.input),
            "output_tokens": round(meter.output),
            "cost": round(meter.cost),
            "seconds": seconds,
            "error": error,
            "traceback": stack,
            "outcome": outcome,
            "plan": state.get("plan"),
            "tool_calls": recorder.tool_calls,
            "exchanges": recorder.exchanges,
            "line": goal.line,
            "tools": list(map(_spec, plain)),
            "settings": settings,
            "met": met,
            "inherited": inherited,
            "left": left if store else None,
        }

    return run


async def replay(trace: Trace) -> Trace:
    """Run a goal of our own again, with real tools and the model's recorded replies."""
    if not trace.get("line"):
        raise SystemExit(f"{trace['id']} is a public task: only goals from a file can be replayed.")
    with Endpoint(Playback(trace)) as endpoint:
        return await (await prepare_again(trace, goals.own(trace["line"]), endpoint))()


async def prepare_again(
    trace: Trace, goal: goals.Goal, endpoint: Endpoint
) -> Callable[[], Awaitable[Trace]]:
    model = chat_model("replay", base_url=endpoint.url, api_key="none", stream_usage=True)
    settings, met = trace.get("settings", {}), trace.get("met", [])
    if trace.get("left") is not None:
        goal.left = {}  # so that it has a store again
    return await prepare(goal, trace["contender"], model, settings, met, trace.get("inherited"))
