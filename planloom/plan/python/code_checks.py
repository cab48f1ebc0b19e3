"""What can be known to be wrong with a Python statement before it runs."""

import ast
import contextlib
import difflib
from collections.abc import Collection, Iterator

from planloom.plan.python.modules import imported_modules, missing_names
from planloom.plan.python.program import Program, Statement
from planloom.plan.python.syntax import bound_names, free_names, in_scope, parse_code
from planloom.plan.sandbox.language import (
    BUILTINS,
    IMPORTABLE,
    MODULES,
    RESERVED,
    RESERVED_PREFIX,
    SIGNALS,
    unsupported,
)

Finding = tuple[int, str, bool]
"""The line within the statement, the cause, and whether a change of the tools could explain it."""


def suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, 1) if len(known) < 500 else []
    return f" (did you mean {close[0]!r}?)" if close else ""


def check_statement(
    statement: Statement, program: Program, names: Collection[str], later: Collection[str]
) -> Iterator[Finding]:
    """`names` come from outside the program. A function's body may also use the `later` ones."""
    tree = parse_code(statement.source)
    yield from ((line, cause, False) for line, cause in unsupported(tree))
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    now, free = {*in_scope(tree)}, list(free_names(tree))
    told: set[str] = set()
    local = set(bound_names(*(n for c in now if isinstance(c, ast.ClassDef) for n in c.body)))
    # In `total += 1` the name is read before it is bound. In a loop that need not be so.
    simple = len(tree.body) == 1 and isinstance(tree.body[0], ast.Assign | ast.AugAssign)
    in_order = simple and not any(isinstance(node, ast.NamedExpr) for node in now)
    for node in free:
        name = node.id
        early = in_order and node in now and name in statement.outside
        known = (program.functions, names, BUILTINS, MODULES, local, told)
        if any(name in each for each in known) or (name in program.bound_by and not early):
            continue
        if node not in now and name in later:
            continue
        told.add(name)
        if node in called:
            hint = suggestion(name, program.functions)
            yield node.lineno, f"there is no tool or function {name!r}{hint}", True
        else:
            hint = suggestion(name, {*program.bound_by, *names} - {name})
            yield node.lineno, f"unknown name {name!r}{hint}", False
    imported, outer = imported_modules(tree), set(free)

    def module_of(node: ast.Name) -> str | None:
        name = node.id
        replaced = name in names or (node not in now and name in later)
        if node not in outer or (replaced and name not in program.imported):
            return imported.get(name)
        return program.modules.get(name)

    yield from ((line, cause, False) for line, cause in missing_names(tree, module_of))
    handlers = (node.type for node in nodes if isinstance(node, ast.ExceptHandler))
    caught = {node for kinds in handlers if kinds for node in ast.walk(kinds)}
    for each in nodes:
        if each not in caught and (cause := _reserved(each) or _misuse(each, program)):
            yield getattr(each, "lineno", 1), cause, False
        if isinstance(each, ast.Call) and each.func in free:
            yield from ((each.lineno, cause, True) for cause in _arguments(each, program))


def _reserved(node: ast.AST) -> str | None:
    if isinstance(node, ast.keyword | ast.expr_context | ast.Constant):
        return None
    for name in (getattr(node, field, None) for field in ("id", "arg", "name", "asname")):
        if name in RESERVED or f"{name}_".startswith(f"{RESERVED_PREFIX}_"):
            return f"the name {name} is reserved: choose another"
    return None


def _misuse(node: ast.AST, program: Program) -> str | None:
    match node:
        case ast.Import(names):
            modules = [alias.name for alias in names]
        case ast.ImportFrom(module):
            modules = [module or "."]
        case ast.Name(name) if name in SIGNALS:
            return f"{name} is not supported: end with answer(…), or fail with assert"
        case ast.Await() | ast.AsyncFunctionDef():
            return "tools are ordinary functions: leave out async and await"
        case ast.While(ast.Constant(value)) if value:
            exits = (ast.Break, ast.Return, ast.Raise, ast.Assert)
            leaves = any(isinstance(each, exits) for each in ast.walk(node))
            return None if leaves or program.effects(node).ends_plan else "this loop never ends"
        case _:
            return None
    if missing := [name for name in modules if name not in IMPORTABLE]:
        return f"there is no module {missing[0]}: the sandbox has {', '.join(sorted(IMPORTABLE))}"
    return None


def _arguments(call: ast.Call, program: Program) -> list[str]:
    name = getattr(call.func, "id", "")
    function = program.functions.get(name)
    if not function or not function.is_tool or name in program.bound_by:
        return []
    if any(isinstance(a, ast.Starred) for a in call.args) or not all(k.arg for k in call.keywords):
        return []
    tool = program.tools[function.name]
    try:
        nodes = tool.bind(call.args, {each.arg or "": each.value for each in call.keywords})
    except TypeError as error:
        return [str(error)]
    values: dict[str, object] = {}
    for key, node in nodes.items():
        with contextlib.suppress(ValueError, TypeError):
            values[key] = ast.literal_eval(node)
    return tool.argument_errors(dict.fromkeys(nodes) | values, nodes.keys() - values.keys())
