"""The text and numbers that steps have written out, as against those they get from results."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from planloom.plan.schema import Step
from planloom.plan.templates import bare
from planloom.saving.inputs import pieces, tree_of


def literals(steps: Iterable[Step], answer: str | None = None) -> list[Any]:
    """A JSON step's `check` is left out: if its values go stale it fails, and says so."""
    found = [*_in_template(answer or "")]
    for step in steps:
        sources = [bare(step.when).source] if step.when else []
        if isinstance(step.for_each, str):
            sources.append(bare(step.for_each).source)
        else:
            found += _in_template(step.for_each or [])
        for body in step.bodies:
            found += _in_template([*body.args.values(), body.think or "", body.agent or ""])
            found += scalars(body.literal)
            sources += filter(None, (body.python, body.code))
        found += (each for source in sources for each in _in_code(tree_of(source)))
    return list(dict.fromkeys(found))


def scalars(value: Any) -> Iterator[Any]:
    """The texts and numbers in a value, without its keys."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, dict | list | tuple | set):
            pending += each.values() if isinstance(each, dict) else each
        elif each is not None and not isinstance(each, bool) and each != "":
            yield each


def _in_template(value: Any) -> Iterator[Any]:
    for each in scalars(value):
        for text, source in pieces(each) if isinstance(each, str) else [(each, None)]:
            yield from scalars(text)
            yield from _in_code(tree_of(source)) if source else ()


def _in_code(node: ast.AST) -> Iterator[Any]:
    """Without field names, positions and formats."""
    parts: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.Constant(str(value) | int(value) | float(value)):
            yield from scalars(value)
        case (
            ast.Subscript(whole, ast.Constant() | ast.UnaryOp())
            | ast.FormattedValue(whole)
            | ast.Call(ast.Name("round"), [whole, ast.Constant()])
        ):
            parts = [whole]
        case ast.Call(ast.Attribute(whole, "get"), [ast.Constant(str()), *rest]):
            parts = [whole, *rest]
        case ast.Dict(_, values):
            parts = values
    for part in parts:
        yield from _in_code(part)
