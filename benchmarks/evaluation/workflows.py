"""AutomationBench's business workflows, from a folder whose `env.py` gives `tasks()` and `Env`."""

import gzip
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool

from benchmarks import tasks
from benchmarks.endpoint import compact
from benchmarks.evaluation.goals import Goal, Scorer


class Workflows:
    def __init__(self, path: Path) -> None:
        if not Path(os.environ.get("AUTOMATIONBENCH_SRC", ""), "automationbench").is_dir():
            raise SystemExit(
                "AutomationBench's tools were not found: "
                "set AUTOMATIONBENCH_SRC to the folder that holds the automationbench package."
            )
        self._env = tasks.load_module(path / "env.py", "--workflows")
        self._tasks: list[tasks.Task] = self._env.tasks()
        rows = json.loads(gzip.decompress(self._env.DATA.read_bytes()))["tasks"]
        self._now = {
            id: row["initial_state"].get("meta", {}).get("current_time") for id, row in rows.items()
        }

    def piles(self) -> list[list[Goal]]:
        """The goals of each domain."""
        domains = sorted({task["domain"] for task in self._tasks})
        return [[self._goal(t) for t in self._tasks if t["domain"] == each] for each in domains]

    def _goal(self, task: tasks.Task) -> Goal:
        def start() -> tuple[list[BaseTool], Scorer]:
            env = self._env.Env(task)

            def score(answer: str) -> str | None:
                result = env.score()
                failed = [each for each in result["assertions"] if not each["passed"]]
                return None if result["passed"] else f"these assertions fail: {compact(failed)}"

            return [tasks.tool_from(spec, tasks.caller(env)) for spec in task["tools"]], score

        # A world with a clock of its own is months behind the machine's, which Planloom is told.
        today = f"Today is {now[:10]}. " if (now := self._now[task["id"]]) else ""
        return Goal(task["id"], "workflows", today + task["goal"], start, system=task["system"])

    def reads_elsewhere(self, tool: str, goal_id: str) -> Iterator[dict[str, Any]]:
        """Calls of a tool that reads and needs no argument, made in the worlds of other tasks."""
        for task in self._tasks:
            spec = next((each for each in task["tools"] if each["name"] == tool), None)
            if task["id"] == goal_id or not spec:
                continue
            if spec["read_only"] and not spec["parameters"].get("required"):
                try:
                    result = self._env.Env(task).call(tool, {})
                except Exception:  # it needs an argument after all
                    return
                yield {"task": task["id"], "tool": tool, "args": {}, "result": result}
