"""A given plan's inputs. In Python, the constants at its top are inputs with defaults."""

import ast
import contextlib
import re
from typing import Any

from planloom.errors import UsageError
from planloom.plan.expressions import ExpressionError
from planloom.plan.python.syntax import parse_code
from planloom.plan.schema import Plan
from planloom.plan.values import compact


def _defaults(plan: Plan) -> dict[str, tuple[int, Any]]:
    """The leading `name = constant` statements, with their positions."""
    found: dict[str, tuple[int, Any]] = {}
    with contextlib.suppress(ExpressionError, ValueError, TypeError):
        for at, step in enumerate(plan.steps):
            match parse_code(step.code or "").body:
                case [
                    ast.Assign([ast.Name(name)], value)
                    | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
                ]:
                    found.setdefault(name, (at, ast.literal_eval(value)))
                case [ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant())]:
                    pass
                case _:
                    break
    return found


def with_inputs(plan: Plan, given: dict[str, Any]) -> dict[str, Any]:
    """All the inputs. A statement that only sets the default of a given one leaves the plan.

    Raises UsageError for an input that the plan never uses while a default would stand in for it.
    """
    defaults = _defaults(plan)
    text = compact(plan.model_dump(exclude={"inputs"}, exclude_defaults=True)) if given else ""
    words = set(re.findall(r"\w+", re.sub(r"\\[nt]", " ", text)))
    declared = plan.inputs.keys() | defaults.keys()
    stray, unset = given.keys() - declared - words, declared - given.keys()
    if stray and unset:
        raise UsageError(
            f"The plan has no input {min(stray)!r}: use one of {', '.join(sorted(declared))}."
        )
    replaced = {at for name, (at, _) in defaults.items() if name in given}
    plan.steps = [step for at, step in enumerate(plan.steps) if at not in replaced]
    return plan.inputs | given
