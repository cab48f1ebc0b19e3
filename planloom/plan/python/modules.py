"""Finding the names that code takes from a module, and that the sandbox's module lacks."""

import ast
import difflib
import textwrap
from collections.abc import Callable, Collection, Iterator

from planloom.plan.expressions import Expression
from planloom.plan.python.syntax import parse_python
from planloom.plan.sandbox.language import MODULES, module_names

_LISTED = 40


def imported_modules(tree: ast.AST) -> dict[str, str]:
    """By name, the modules that it imports under a name that it uses for nothing else."""
    modules: dict[str, str] = {}
    others: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                for each in aliases:
                    top = each.name.partition(".")[0]
                    modules[each.asname or top] = each.name if each.asname else top
            case ast.ImportFrom(module, aliases):
                for each in aliases:
                    if (inner := f"{module}.{each.name}") in module_names():
                        modules[each.asname or each.name] = inner
                    else:
                        others.add(each.asname or each.name)
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                others.add(name)
    return {name: module for name, module in modules.items() if name not in others}


def missing_in_expression(expression: Expression, results: Collection[str]) -> list[str]:
    """The causes for a JSON step, where a result's name hides a module's."""
    if expression.path and expression.names.isdisjoint(MODULES):
        return []
    tree = parse_python(textwrap.dedent(expression.source).strip())
    modules = {name: name for name in expression.names & MODULES if name not in results}
    modules |= imported_modules(tree)
    return [cause for _, cause in missing_names(tree, lambda name: modules.get(name.id))]


def missing_names(
    tree: ast.AST, module_of: Callable[[ast.Name], str | None]
) -> Iterator[tuple[int, str]]:
    """The line and the cause of each. `module_of` gives the module that a name stands for."""

    def path(node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            return f"{path(node.value)}.{node.attr}"
        return (isinstance(node, ast.Name) and module_of(node)) or ""

    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(str(module), aliases):
                wanted = [each.name for each in aliases if each.name != "*"]
            case ast.Attribute(owner, name, ast.Load()):
                module, wanted = path(owner), [name]
            case _:
                continue
        if known := module_names().get(module):
            for name in (n for n in wanted if n not in known and not n.startswith("_")):
                near = difflib.get_close_matches(name, known, 5, 0)
                has = ", ".join(sorted(known) if len(known) <= _LISTED else near)
                hint = "it has" if len(known) <= _LISTED else "its nearest names are"
                yield node.lineno, f"the sandbox's {module} has no {name!r}: {hint} {has}"
