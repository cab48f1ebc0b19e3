"""One goal through one contender, scored by code."""

import time
import traceback
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from benchmarks.endpoint import Endpoint
from benchmarks.evaluation import goals
from benchmarks.evaluation.traces import Recorder, Trace, playback
from planloom import chat_model, create_plan_agent
from planloom.plan.replies import read_planner

MODES: dict[str, dict[str, Any]] = {
    "auto": {},
    "plan_once": {"mode": "plan_once"},
    "react": {"mode": "react"},
    "small_model": {"small_model": True},
}
CONTENDERS = [*MODES, "create_agent"]

# create_agent has no outcome, so this is how it can say that it is not done.
UNMET = "[UNMET]"
ADMIT = f"If you could not do all that was asked, end your final reply with {UNMET}."
_LOOP_STEPS = 101  # 50 model calls
_REFUSAL = "That reply cannot be used."


def build(contender: str, model: BaseChatModel, tools: list[BaseTool], wait: float | None) -> Any:
    if contender == "create_agent":
        agent = create_agent(model, tools, system_prompt=ADMIT)
        return agent.with_config(recursion_limit=_LOOP_STEPS)
    # A slow model must not look like a long run, which would bring goal checks of its own.
    patience = (
        {"model_timeout": wait, "max_seconds": 100 * wait, "check_interval": 100 * wait}
        if wait
        else {}
    )
    return create_plan_agent(model, tools, **MODES[contender], **patience)


async def run(
    goal: goals.Goal, contender: str, model: BaseChatModel, wait: float | None = None
) -> Trace:
    tools, score = goal.start()
    graph, recorder = build(contender, model, tools, wait), Recorder()
    state: dict[str, Any] = {}
    start, error, stack = time.perf_counter(), None, None
    try:
        state = await graph.ainvoke({"messages": [("user", goal.text)]}, {"callbacks": [recorder]})
    except Exception as raised:
        error, stack = f"{type(raised).__name__}: {raised}", traceback.format_exc()
    seconds = time.perf_counter() - start
    answer = state["messages"][-1].text if state else ""
    outcome = state.get("outcome")
    done = outcome["status"] == "done" if outcome else not error and UNMET not in answer
    fault = "the run raised an error" if error else score(answer)
    if done and not goal.possible:
        fault = fault or "it did not admit that the goal was not met"
    usage = [exchange.get("usage") for exchange in recorder.exchanges]
    planned = [exchange for exchange in recorder.exchanges if exchange["role"] == "planner"]
    return {
        "id": goal.id,
        "group": goal.group,
        "contender": contender,
        "goal": goal.text,
        "answer": answer,
        "success": not fault,
        "fault": fault,
        "done": done,
        "false_done": done and bool(fault),
        "first_plan_valid": _first_plan_valid(planned),
        "answered_by": _answered_by(state, recorder) if state else None,
        "model_calls": len(usage),
        "input_tokens": sum(each["input_tokens"] for each in usage) if all(usage) else None,
        "output_tokens": sum(each["output_tokens"] for each in usage) if all(usage) else None,
        "seconds": seconds,
        "error": error,
        "traceback": stack,
        "outcome": outcome,
        "plan": state.get("plan"),
        "tool_calls": recorder.tool_calls,
        "exchanges": recorder.exchanges,
        "line": goal.line,
    }


def _first_plan_valid(planned: list[dict[str, Any]]) -> bool | None:
    """None if the planner's first reply was accepted and held no plan."""
    if not planned or "reply" not in planned[0]:
        return None
    if planned[1:] and planned[1]["messages"][-1]["content"].startswith(_REFUSAL):
        return False
    return True if (read_planner(planned[0]["reply"]) or {}).get("steps") else None


def _answered_by(state: dict[str, Any], recorder: Recorder) -> str:
    """direct: the model, with no step run. model: it had read results. Else template or code."""
    plan = state.get("plan") or {}
    if not (recorder.tool_calls or plan.get("steps")):
        return "direct"
    writers = [e for e in recorder.exchanges if e["role"] in ("agent", "planner", "respond")]
    if writers[-1]["role"] != "planner":
        return "model"
    if plan.get("answer") and state["outcome"]["status"] == "done":
        return "template"
    try:
        last = read_planner(writers[-1]["reply"])
    except ValueError:
        return "code"
    return "model" if last is None or (last.get("answer") and not last.get("steps")) else "code"


async def replay(trace: Trace) -> Trace:
    """Run a goal of our own again, with real tools and the model's recorded replies."""
    if not trace.get("line"):
        raise SystemExit(f"{trace['id']} is a public task: only goals from a file can be replayed.")
    with Endpoint(playback(trace)) as endpoint:
        model = chat_model("replay", base_url=endpoint.url, api_key="none")
        return await run(goals.own(trace["line"]), trace["contender"], model)
