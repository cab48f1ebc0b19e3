"""The top of a plan in Python: its goal as a docstring, and then its inputs."""

import ast
import contextlib
import inspect
from dataclasses import dataclass, field
from typing import Any

from planloom.errors import UsageError
from planloom.plan.expressions import ExpressionError
from planloom.plan.python.syntax import parse_code
from planloom.plan.schema import Plan, Step


@dataclass
class Header:
    goal: str | None = None
    """With {{input}} holes."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """From `name = constant`."""
    required: list[str] = field(default_factory=list)
    """From `name: type`, which has no default."""
    body: list[Step] = field(default_factory=list)
    """The other steps."""

    @property
    def is_open(self) -> bool:
        """A plan with a goal that ends in `todo(…)` leaves the rest to the planner."""
        last = self.body[-1].code if self.body else None
        return bool(self.goal and last and last.startswith(("todo(", "plan_todo(")))


def read_header(steps: list[Step]) -> Header:
    header, end = Header(), 0
    with contextlib.suppress(ExpressionError, ValueError, TypeError):
        for step in steps:
            match parse_code(step.code or "").body:
                case [ast.Expr(ast.Constant(str(text)))] if not end:
                    header.goal = inspect.cleandoc(text) or None
                case [ast.AnnAssign(ast.Name(name), _, None)]:
                    header.required.append(name)
                case [
                    ast.Assign([ast.Name(name)], value)
                    | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
                ] if name not in header.defaults:
                    header.defaults[name] = ast.literal_eval(value)
                case [ast.Import() | ast.ImportFrom()]:
                    header.body.append(step)
                case _:
                    break
            end += 1
    header.body += steps[end:]
    return header


def apply_header(plan: Plan, given: dict[str, Any]) -> None:
    """Move a docstring and the inputs under it from the plan's steps to its fields.

    Raises UsageError if an input with no default is not given.
    """
    header = read_header(plan.steps)
    if missing := [name for name in header.required if name not in given]:
        raise UsageError(f"The plan's input {missing[0]} has no default: give it a value.")
    if header.goal or header.required:
        plan.goal, plan.steps = plan.goal or header.goal, header.body
        plan.inputs = header.defaults | plan.inputs
        plan.open |= header.is_open
