"""The options that describe a run, and reading them."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from planloom.errors import PlanError, UsageError

if TYPE_CHECKING:
    from planloom.environment import Options

PLANS = Path("plans")


def _option(name: str, metavar: str | None, help: str, panel: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel)


_TOOLS, _CONTROL = "Model and tools", "Control"
Many = list[str] | None
PlanName = Annotated[
    str | None, _option("--plan", "FILE|NAME", "Run this plan file, or plans/NAME.py.")
]
Inputs = Annotated[
    Many, _option("--input", "NAME=VALUE", "An input, as JSON or text. Can be repeated.")
]
AsJson = Annotated[bool, _option("--json", None, "Print the result as JSON.")]
Thread = Annotated[
    str | None, _option("--thread", "ID", "Name the run, or follow up on the run with this id.")
]
Model = Annotated[str | None, _option("--model", "NAME", "In place of PLANLOOM_MODEL.", _TOOLS)]
Tools = Annotated[
    Many, _option("--tools", "MODULE:NAME", "Your own tool, or list of tools.", _TOOLS)
]
Mcp = Annotated[str | None, _option("--mcp", "FILE", "An mcpServers JSON file.", _TOOLS)]
AllowPrivate = Annotated[
    Many, _option("--allow-private", "HOST", "Let fetch_page reach this private host.", _TOOLS)
]
Approve = Annotated[Many, _option("--approve", "TOOL", "Never ask about this tool.", _CONTROL)]
Ask = Annotated[Many, _option("--ask", "TOOL", "Always ask about this tool.", _CONTROL)]
Review = Annotated[bool, _option("--review", None, "Ask before running each plan.", _CONTROL)]
PlanOnly = Annotated[bool, _option("--plan-only", None, "Print a plan, run nothing.", _CONTROL)]
ReadOnly = Annotated[bool, _option("--read-only", None, "Refuse tools that may write.", _CONTROL)]
Mode = Annotated[
    Literal["auto", "plan_once", "react"] | None,
    _option("--mode", "MODE", "auto, plan_once or react.", _CONTROL),
]
Set = Annotated[Many, _option("--set", "NAME=VALUE", "Any setting: max_replans=1.", _CONTROL)]


def read_pairs(given: Many, flag: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for each in given or ():
        name, equals, value = each.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{flag} {each} has no name or no value: write {flag} NAME=VALUE.")
        if pairs.setdefault(name.strip(), value) != value:
            raise UsageError(f"{flag} {name.strip()} has two values: give it once.")
    return pairs


def read_goal(words: Many) -> str:
    if words != ["-"]:
        if re.search("[\udc80-\udcff]", goal := " ".join(words or ()).strip()):
            raise UsageError(
                "The goal is not in this system's encoding: set the terminal to UTF-8, or save "
                "the goal and use `planloom run - < FILE`."
            )
        return goal
    from planloom.environment import text_of

    return text_of(sys.stdin.buffer, "Standard input").strip()


def read_inputs(given: Many, plan: dict[str, Any] | str | None = None) -> dict[str, Any]:
    """JSON where it reads as such, but text where the plan's default is, or digits would go."""
    inputs: dict[str, Any] = dict(read_pairs(given, "--input"))
    defaults = _defaults(plan) if plan and inputs else {}
    for name, text in inputs.items():
        if isinstance(defaults.get(name), bool):
            inputs[name] = _boolean(name, text)
            continue
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(text)
            default = defaults.get(name)
            changed = isinstance(value, float) and (str(value) != text or not text[-1].isdigit())
            if not isinstance(default, str) and (not changed or isinstance(default, int | float)):
                inputs[name] = value
    return inputs


def _boolean(name: str, text: str) -> bool:
    """Left as text, "False" would be true."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(bool).validate_python(text)
    except ValidationError:
        raise UsageError(f"The input {name} is true or false: give one of those.") from None


def _defaults(given: dict[str, Any] | str) -> dict[str, Any]:
    """An input that is declared as `name: type` counts as having a default of that type."""
    from planloom.plan.header import read_header
    from planloom.plan.python import compiler

    plan = compiler.read_plan(given)
    header, statements = (
        read_header(plan.steps),
        {(s.code or "").replace(" ", "") for s in plan.steps},
    )
    typed = {
        name: kind()
        for name in header.required
        for kind in (str, int, float, bool)
        if f"{name}:{kind.__name__}" in statements
    }
    return plan.inputs | header.defaults | typed


def read_plan(name: str) -> dict[str, Any] | str:
    """The plan in this file, or the saved plan of this name: Python source, or JSON steps."""
    from planloom.environment import read_text

    places = [Path(os.path.expanduser(name)), PLANS / f"{name}.py", PLANS / f"{name}.json"]
    path = next((each for each in places if os.path.exists(each) and not each.is_dir()), None)
    if not path:
        raise UsageError(f"There is no plan file {places[0]}, and no {places[1]}: check the name.")
    text = read_text(path)
    is_json = path.suffix == ".json" or (path.suffix != ".py" and text.lstrip()[:1] in "{[")
    return parse_plan(text, str(path), python=not is_json)


def parse_plan(text: str, name: str, *, python: bool) -> dict[str, Any] | str:
    from planloom.plan.python.compiler import compile_plan
    from planloom.plan.schema import Plan

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value:
                raise UsageError(f"{name} has {key!r} twice in one object: remove one.")
        return found

    if not text.strip():
        raise UsageError(f"{name} is empty: write a plan in it.")
    try:
        if python:
            compile_plan(text)
            return text
        return Plan.read(json.loads(text, object_pairs_hook=unique)).dump()
    except json.JSONDecodeError as error:
        found = text[error.pos :].partition("\n")[0][:30]
        raise UsageError(
            f"{name} is not JSON at line {error.lineno}, column {error.colno} ({error.msg}, found "
            f"{repr(found) if found else 'nothing'}): JSON has no comments, code fences or "
            "trailing commas."
        ) from None
    except RecursionError:
        raise UsageError(f"{name} is nested too deeply to be a plan: check the file.") from None
    except PlanError as error:
        raise UsageError(f"{name} is not a valid plan: {'; '.join(error.faults)}.") from None


def read_options(
    earlier: "Options | None" = None,
    *,
    model: str | None = None,
    tools: Many = None,
    mcp: str | None = None,
    approve: Many = None,
    ask: Many = None,
    allow_private: Many = None,
    set_: Many = None,
    **settings: Any,
) -> "Options":
    """The command line's options, laid over those that the run had before."""
    from planloom.environment import Environment, Options, refuse_ignored
    from planloom.settings import read

    env = Environment()
    old = earlier or Options(workspace=env.folder)
    if not earlier:
        tools, mcp = tools or env.tools, mcp or env.mcp
        flags = {"PLANLOOM_TOOLS": tools, "PLANLOOM_MCP": mcp, "PLANLOOM_WORKSPACE": None}
        refuse_ignored(*(name for name, value in flags.items() if not value))
    given = {name.replace("-", "_"): value for name, value in read_pairs(set_, "--set").items()}
    given |= {name: value for name, value in settings.items() if value}

    def joined(before: list[str], new: Many, without: Many = None) -> list[str]:
        kept = [each for each in before if each not in _split(without)]
        return list(dict.fromkeys([*kept, *_split(new)]))

    return Options(
        workspace=old.workspace,
        model=model or old.model,
        models=old.models | env.models,
        tools=joined(old.tools, tools),
        mcp=str(Path(os.path.expanduser(mcp)).absolute()) if mcp else old.mcp,
        approve=joined(old.approve, approve, ask),
        ask=joined(old.ask, ask, approve),
        always=[rule for rule in old.always if rule.tool not in _split(ask)],
        allow_private=joined(old.allow_private, allow_private),
        settings=read(old.settings | given).model_dump(exclude_unset=True),
    )


def _split(values: Many) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]
