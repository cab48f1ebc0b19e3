"""Loading a folder of public tasks: `SET/tasks.jsonl` files beside the `envs.py` that runs them."""

import argparse
import importlib.util
import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from planloom.calls.schemas import type_text

SETS = ("bfcl", "fanoutqa", "mathqa", "asynchow")

Task = dict[str, Any]
Caller = Callable[[str, dict[str, Any]], Awaitable[Any]]

# Three of bfcl's getters are left out: they fill a cache or advance a random generator.
_BFCL_READS = re.compile(
    r"(get_(?!flight_cost|outside_temperature|current_speed)|list_|view_|search_|estimate_).*"
    r"|(display|find|filter_|retrieve_|check_|verify_|compute_|notify_).*"
    r"|.*_(get_login_status|conversion|values?|to_liter|to_gallon)"
    r"|cat|diff|du|grep|ls|pwd|sort|tail|wc|add|subtract|multiply|divide|power|logarithm|mean"
    r"|percentage|round_number|square_root|standard_deviation"
)


def add_options(parser: argparse.ArgumentParser, sets: tuple[str, ...] = SETS) -> None:
    parser.add_argument("--tasks", type=Path, default=Path("../shared/tasks"), metavar="DIR")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(sets))


class Folder:
    def __init__(self, path: Path) -> None:
        spec = importlib.util.spec_from_file_location("envs", path / "envs.py")
        if not (spec and spec.loader and (path / "envs.py").is_file()):
            raise SystemExit(f"{path} has no envs.py: give the task folder with --tasks.")
        self.path, self.envs = path, importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.envs)

    def read(self, name: str) -> list[Task]:
        if name == "bfcl" and not importlib.util.find_spec("bfcl_eval"):
            raise SystemExit(
                "bfcl needs its tools: uv pip install --no-deps bfcl-eval==2026.3.23 mpmath==1.3.0"
            )
        return read_lines(self.path / name / "tasks.jsonl")


def read_lines(path: Path) -> list[Any]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"Cannot read {path} as UTF-8 text: {error}") from None
    values = []
    for number, line in enumerate(lines, 1):
        try:
            values += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise SystemExit(f"Line {number} of {path} is not JSON: {error}") from None
    return values


def reads(task: Task, tool: str) -> bool:
    if task["set"] == "bfcl":
        return bool(_BFCL_READS.fullmatch(tool))
    return bool(task["set"] != "asynchow")


def caller(env: Any) -> Caller:
    """Calls into an environment. Its refusals are tool errors, which every agent is shown."""

    async def call(tool: str, args: dict[str, Any]) -> Any:
        try:
            return env.call(tool, args)
        except Exception as error:
            raise ToolException(f"{type(error).__name__}: {error}") from error

    return call


def tools_of(task: Task, call: Caller) -> list[BaseTool]:
    def tool(spec: dict[str, Any]) -> BaseTool:
        async def run(**args: Any) -> Any:
            return await call(spec["name"], args)

        # In the description, since only Planloom would read a `returns` hint.
        shape = spec.get("returns")
        return StructuredTool(
            name=spec["name"],
            description=spec["description"]
            + (f" Returns {type_text(shape, shape)}" if shape else ""),
            args_schema=spec["parameters"],
            coroutine=run,
            metadata={"readOnlyHint": reads(task, spec["name"])},
            handle_tool_error=True,
        )

    return list(map(tool, task["tools"]))
