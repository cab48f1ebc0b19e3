"""Timing recorded runs: their replies come again at the speed benchmark's pace."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from benchmarks import tasks
from benchmarks.endpoint import Endpoint
from benchmarks.evaluation import goals, runs
from benchmarks.evaluation.playback import Playback, RecordedTools
from benchmarks.evaluation.traces import Trace

TOOL_SECONDS = 0.3
_STAGGER = 0.4  # runs overlap, since they mostly wait; their starts are spread to keep the CPU free
_MEASURED = ("seconds", "model_calls", "input_tokens", "output_tokens", "cost")


async def _prepare(
    trace: Trace, pace: float, stack: contextlib.ExitStack
) -> Callable[[float], Awaitable[Trace]]:
    model, call = Playback(trace), RecordedTools(trace, TOOL_SECONDS * pace)
    tools = [tasks.tool_from(spec, call) for spec in trace["tools"]]
    goal = goals.Goal(
        trace["id"],
        trace["group"],
        trace["goal"],
        lambda: (tools, lambda answer: None),
        system=trace["system"],
    )
    run = await runs.prepare_again(trace, goal, stack.enter_context(Endpoint(model, pace)))

    async def timed(delay: float) -> Trace:
        await asyncio.sleep(delay)
        again = await run()
        differences = {
            "requests not recorded": model.unrecorded,
            "replies not used": len(model.left),
            "tool calls not recorded": call.unrecorded,
            "tool calls not made": sum(map(len, call.left.values())),
            "error": again["error"],
            "another outcome": again["done"] != trace["done"],
        }
        strayed = {what: count for what, count in differences.items() if count}
        return trace | {name: again[name] for name in _MEASURED} | {"strayed": strayed}

    return timed


async def retime(traces: list[Trace], pace: float) -> list[Trace]:
    """Each trace with its recorded score, and the time, calls and tokens of its replay."""
    with contextlib.ExitStack() as stack:
        for trace in {trace["contender"]: trace for trace in traces}.values():
            await (await _prepare(trace, 0, stack))(0)  # so that no timed run pays for imports
        ready = [await _prepare(trace, pace, stack) for trace in traces]
        return await asyncio.gather(*(run(_STAGGER * pace * n) for n, run in enumerate(ready)))
