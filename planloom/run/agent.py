"""What an agent is built from. It is the same for every run."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from planloom.adapter.middleware import Middleware
from planloom.adapter.tool import Tool
from planloom.adapter.tool_errors import describe
from planloom.concurrency import in_thread
from planloom.llm.client import Models
from planloom.llm.structured import Format
from planloom.plan.library import Library
from planloom.plan.schema import Plan
from planloom.run.overdue import OverdueWrites
from planloom.settings import Settings
from planloom.storage.savers import Location

Verdict = bool | str | None | Awaitable[bool | str | None]


@dataclass(frozen=True)
class Checks:
    """Your own checks, sync or async. Return None or True to pass, or else what is wrong."""

    tools: Mapping[str, Callable[[dict[str, Any], Any], Verdict]] = field(default_factory=dict)
    """By tool name: given a call's arguments and its result."""
    plan: Callable[[dict[str, Any]], Verdict] | None = None
    """Given each plan before it runs."""
    answer: Callable[[str, dict[str, Any]], Verdict] | None = None
    """Given the answer and the steps' results by id."""


async def check_plan(checks: Checks, plan: Plan) -> str | None:
    """The check sees a statement once for each tool that it may call, named as in a JSON step."""
    if not checks.plan:
        return None
    whole = plan.dump()
    whole["steps"] = [
        step | ({"tool": tool} if tool else {})
        for step in whole["steps"]
        for tool in (step.get("tools") if "code" in step else None) or [None]
    ]
    found = await run_check(checks.plan, whole)
    return found and f"the plan was refused: {found}"


async def run_check(check: Callable[..., Verdict], *args: Any) -> str | None:
    """What a user's check finds wrong. One that raises has not passed."""
    try:
        verdict = await in_thread(partial(check, *args))
        if inspect.isawaitable(verdict):
            verdict = await verdict
    except Exception as error:
        return describe(error)
    if isinstance(verdict, str):
        return verdict or None
    return None if verdict is None or verdict else f"{getattr(check, '__name__', 'a check')} failed"


@dataclass(frozen=True)
class Agent:
    models: Models
    tools: Mapping[str, Tool]
    settings: Settings
    checks: Checks
    name: str | None
    system_prompt: str
    response_format: Format | None
    journal: Location | None
    middleware: Middleware
    channels: Mapping[str, Any]
    """Those of the state keys that `state_schema` and middleware have added."""
    accept_plans: bool
    """Whether clients of a server may send plans of their own."""
    plans: Library
    overdue_writes: OverdueWrites = field(default_factory=OverdueWrites)
