"""Loading a folder of public tasks: `SET/tasks.jsonl` files beside the `envs.py` that runs them."""

import argparse
import importlib.util
import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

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


def load_module(file: Path, option: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if not (spec and spec.loader and file.is_file()):
        raise SystemExit(f"{file.parent} has no {file.name}: give the task folder with {option}.")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.envs = path, load_module(path / "envs.py", "--tasks")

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


def _outline(schema: dict[str, Any]) -> str:
    """A result's JSON Schema, as short as a docstring would give it."""
    if fields := schema.get("properties"):
        notes = {k: f" ({v['description']})" for k, v in fields.items() if v.get("description")}
        listed = (f"{key}:{_outline(each)}{notes.get(key, '')}" for key, each in fields.items())
        return "{" + ", ".join(listed) + "}"
    if isinstance(items := schema.get("items"), dict):
        return f"[{_outline(items)}]"
    return " | ".join(map(_outline, schema.get("anyOf", ()))) or str(schema.get("type", "any"))


def tool_from(spec: dict[str, Any], call: Caller) -> BaseTool:
    """`spec` has a name, a description, parameters and read_only."""

    async def run(**args: Any) -> Any:
        return await call(spec["name"], args)

    # In the description, since only Planloom would read a `returns` hint.
    returns = f" Returns {_outline(spec['returns'])}" if spec.get("returns") else ""
    return StructuredTool(
        name=spec["name"],
        description=spec["description"] + returns,
        args_schema=spec["parameters"],
        coroutine=run,
        metadata={"readOnlyHint": spec["read_only"]},
        handle_tool_error=True,
    )


def tools_of(task: Task, call: Caller) -> list[BaseTool]:
    return [tool_from(s | {"read_only": reads(task, s["name"])}, call) for s in task["tools"]]
