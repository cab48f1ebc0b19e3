"""Turn each public task's gold calls into a plan, and run it through the compiled graph.

The planner is scripted, so this tests the runtime and says nothing of how a real model plans.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import tables, tasks
from benchmarks.evaluation.goals import read_answer
from planloom import create_plan_agent
from planloom.testing import ScriptedModel

_STAGGER = 0.3  # between the starts of timed runs, which overlap since they mostly wait


def source(value: Any) -> str:
    """A gold value, with its references to earlier results, as a Python expression."""
    if isinstance(value, dict) and "$ref" in value:
        return str(value["$ref"]) + "".join(f"[{key!r}]" for key in value["path"])
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {source(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(source, value))}]"
    return repr(value)


def plan_of(task: tasks.Task) -> dict[str, Any]:
    """bfcl's plans state no order: keeping it is left to the runtime's rule for side effects."""
    steps, code = [], []
    for call in task["gold_calls"]:
        name, before = call["id"], call["depends_on"]
        args = {
            key: value if source(value) == repr(value) else f"{{{{ {source(value)} }}}}"
            for key, value in call["args"].items()
        }
        steps.append({"id": name, "tool": call["tool"], "args": args})
        if task["set"] == "asynchow":
            steps[-1] |= {"independent": True, "after": before, "check": "result['step']"}
            ends = ", ".join(f"{each}_end" for each in before)
            code.append(f"{name}_end = max([0, {ends}]) + {name}['seconds']")
    if task["set"] == "bfcl":
        return {"steps": steps}
    last = f"max([{', '.join(step['id'] + '_end' for step in steps)}])"
    code.append(f"json.dumps({last if code else source(task['answer_from'])})")
    steps.append({"id": "found", "python": "\n".join(code)})
    return {"steps": steps, "answer": "ANSWER: {{found}}"}


@dataclass
class Result:
    fault: str | None
    tool_calls: int
    seconds: float


async def run(folder: tasks.Folder, task: tasks.Task, database: Path, path: float) -> Result:
    env = folder.envs.make_env(task)

    async def wait(tool: str, args: dict[str, Any]) -> Any:
        env.start(args["step"])
        await asyncio.sleep(env.duration(args["step"]) * path / task["gold_answer"])
        return env.finish(args["step"])

    tools = tasks.tools_of(task, wait if task["set"] == "asynchow" else tasks.caller(env))
    # The model never writes a value, so a right answer can only have come from the results.
    model = ScriptedModel(plan_of(task), default="Finished.")
    graph = create_plan_agent(model, tools, checkpointer=database)
    config: Any = {"configurable": {"thread_id": task["id"]}}
    start = time.perf_counter()
    state = await graph.ainvoke({"messages": [("user", task["goal"])]}, config)
    seconds, answer = time.perf_counter() - start, state["messages"][-1].text
    calls, fault = state["usage"]["tool_calls"], None
    if state["outcome"]["status"] != "done":
        fault = state["outcome"]["reason"]
    elif not folder.envs.score(task, env, read_answer(answer)):
        fault = f"the answer or state is wrong: {answer}"
    elif calls != len(task["gold_calls"]):
        fault = f"it made {calls} calls, and the gold plan has {len(task['gold_calls'])}"
    return Result(fault, calls, seconds)


async def run_set(folder: tasks.Folder, listed: list[tasks.Task], path: float) -> list[Result]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        database = Path(scratch, "runs.db")
        if not (path and listed[0]["set"] == "asynchow"):
            return [await run(folder, task, database, 0) for task in listed]
        await run(folder, listed[0] | {"id": "warm-up"}, database, 0)

        async def later(index: int) -> Result:
            await asyncio.sleep(index * _STAGGER)
            return await run(folder, listed[index], database, path)

        return await asyncio.gather(*map(later, range(len(listed))))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks.add_options(parser)
    parser.add_argument(
        "--path", type=float, default=4, metavar="SECONDS", help="asynchow's critical path"
    )
    options = parser.parse_args(argv)
    folder, rows, faults, ratios = tasks.Folder(options.tasks), [], [], []
    for name in options.sets:
        listed = folder.read(name)
        results = asyncio.run(run_set(folder, listed, options.path))
        faults += [f"{t['id']}: {r.fault}" for t, r in zip(listed, results, strict=True) if r.fault]
        right = sum(not result.fault for result in results)
        rows.append([name, len(listed), right, sum(result.tool_calls for result in results)])
        if name == "asynchow" and options.path:
            ratios = [result.seconds / options.path for result in results]
    tables.show(["Set", "Tasks", "Gold answer or state", "Tool calls"], rows)
    if ratios:
        within = f"{sum(ratio <= 1.05 for ratio in ratios)} of {len(ratios)}"
        tables.show(
            ["Critical path", "Median elapsed / path", "Worst", "Within 5%"],
            [
                [
                    f"{options.path:g} s",
                    f"{statistics.median(ratios):.3f}",
                    f"{max(ratios):.3f}",
                    within,
                ]
            ],
        )
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
