"""The saved plans of a folder, as functions that a plan can call."""

import ast
import copy
import keyword
import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planloom.environment import read_text
from planloom.errors import PlanError, UsageError
from planloom.plan.expressions import ExpressionError
from planloom.plan.header import read_header
from planloom.plan.order import Tools
from planloom.plan.python.compiler import read_plan
from planloom.plan.python.program import aliases, functions_of
from planloom.plan.python.syntax import (
    bound_names,
    called_name,
    free_names,
    parse_code,
    parse_python,
)
from planloom.plan.sandbox.interpreter import BUILTINS, IMPORTABLE
from planloom.plan.schema import Plan, Step
from planloom.plan.validation import Rules, validate
from planloom.plan.values import preview
from planloom.redaction import is_secret

_log = logging.getLogger("planloom")


@dataclass(frozen=True)
class PlanFunction:
    code: str
    """Its `def`."""
    title: str
    tools: frozenset[str]
    listing: str
    """Its line in the planner's prompt."""


Library = Mapping[str, PlanFunction]


def load_library(folder: str | os.PathLike[str] | None, tools: Tools) -> Library:
    """By Python name. A folder is shared by agents with other tools, so a misfit is only logged."""
    if folder is None:
        return {}
    if not Path(folder).is_dir():
        raise UsageError(f"`plans` must be a folder of saved plans, and {folder} is none.")
    library: dict[str, PlanFunction] = {}
    for file in sorted(Path(folder).glob("[!._]*.py")):
        name = _free_name(file.stem, {*functions_of(tools), *BUILTINS, *IMPORTABLE, *library})
        try:
            library[name] = _function(name, read_plan(read_text(file)), tools)
        except (PlanError, UsageError, ExpressionError) as error:
            _log.warning("The planner is not offered the plan %s: %s", file, error)
    return library


def _free_name(stem: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", unicodedata.normalize("NFKC", stem))
    while name in taken or keyword.iskeyword(name):
        name += "_plan"
    return name


def _function(name: str, plan: Plan, tools: Tools) -> PlanFunction:
    header = read_header(plan.steps)
    if not header.body or not all(step.code for step in header.body):
        raise PlanError("it has no Python statements")
    if secret := next((n for n, v in header.defaults.items() if is_secret(n, v)), None):
        raise PlanError(f"its secret {secret} has a default: write `{secret}: str`")
    is_open = header.is_open
    header.body = header.body[:-1] if is_open else header.body
    inputs = [*header.required, *header.defaults]
    if wrong := validate(Plan(steps=header.body), Rules(tools, inputs)):
        raise PlanError(*map(str, wrong[:5]))

    # A list or a mapping as a real default would be shared by all calls.
    fresh = {n: v for n, v in header.defaults.items() if isinstance(v, list | dict | set)}
    defaults = [f"{n}={None if n in fresh else v!r}" for n, v in header.defaults.items()]
    function: Any = parse_python(
        f"def {name}({', '.join([*header.required, *defaults])}):\n"
        + "".join(f" {n} = {value!r} if {n} is None else {n}\n" for n, value in fresh.items())
        + " pass"
    ).body[0]
    body = [node for step in header.body for node in parse_code(step.code or "").body]
    answer = aliases(functions_of(tools)).get("answer", "answer")
    function.body[-1:] = map(_AsFunction(answer).visit, copy.deepcopy(body))
    if any(each.id == answer for each in free_names(function)):
        raise PlanError(f"{answer}(…) must be a statement of its own, outside any function")
    last = next((step.variables[-1] for step in reversed(header.body) if step.variables), None)
    if last and not isinstance(function.body[-1], ast.Return):
        function.body.append(ast.Return(ast.Name(last)))
    step = Step(code=ast.unparse(ast.fix_missing_locations(function)))
    if wrong := validate(Plan(steps=[step]), Rules(tools)):
        raise PlanError(*map(str, wrong[:5]))

    used = frozenset(tool for each in header.body for tool in each.tools or ())
    goal = preview(" ".join((header.goal or "").split()), 400)
    shown = [f"{n}={preview(repr(v), 60)}" for n, v in header.defaults.items()]
    writes = " [writes]" * any(tools[tool].writes for tool in used)
    listing = f"{name}({', '.join([*header.required, *shown])}){writes}: {goal}"
    listing += " (It does only the first steps, and you do the rest.)" * is_open
    return PlanFunction(step.code or "", f"The saved plan {name}", used, listing)


class _AsFunction(ast.NodeTransformer):
    """`answer(x)` becomes `return x`, and the plan's variables become the function's."""

    def __init__(self, answer: str) -> None:
        self._answer, self._depth = answer, 0

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(ast.Name(self._answer), [value]) if not self._depth:
                return ast.Return(value)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
        return node

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Nonlocal(node.names) if self._depth else ast.Pass()


def listing(library: Library, usable: Collection[str]) -> str | None:
    """For the planner: the plans that need no tools but these."""
    lines = [each.listing for each in library.values() if each.tools.issubset(usable)]
    head = "Saved plans, which are functions too. Each does its whole job and returns its answer:"
    return "\n".join([head, *lines]) if lines else None


def with_definitions(
    steps: list[Step], library: Library, earlier: Iterable[str], variables: Collection[str]
) -> list[Step]:
    """The steps, with a saved plan's `def` before the first that names it.

    `earlier` is the code of the turn's finished steps, and `variables` come from outside it.
    """
    if not library:
        return steps
    bound = {name for code in earlier for name in bound_names(parse_code(code))}
    whole = []
    for step in steps:
        try:
            tree = parse_code(step.code or "")
        except ExpressionError:  # validation reports it
            tree = ast.Module([], [])
        called = set(map(called_name, ast.walk(tree)))
        for name in dict.fromkeys(each.id for each in free_names(tree)):
            if name in library and name not in bound and (name in called or name not in variables):
                whole.append(Step(code=library[name].code, title=library[name].title))
                bound.add(name)
        bound.update(bound_names(tree))
        whole.append(step)
    return whole
