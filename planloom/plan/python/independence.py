"""Whether the items of a comprehension that writes may overlap.

A read must see the writes of the items before its own. One that takes its item as an argument, or
a value made from it, is taken to be about that item alone.
"""

import ast
from collections.abc import Iterator

from planloom.plan.python.behaviour import NOTHING, Effects, Names
from planloom.plan.python.syntax import COMPREHENSIONS, bound_names, free_names
from planloom.plan.sandbox.language import reads_all

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp


def items_are_independent(node: Comprehension, names: Names) -> bool:
    values = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    for level, loop in enumerate(node.generators):
        own = ast.comprehension(loop.target, ast.Constant(None), loop.ifs, 0)
        rest = ast.ListComp(ast.List(values, ast.Load()), [own, *node.generators[level + 1 :]])
        effects, lazy = names.effects(rest), _while_iterated(loop.iter, names)
        if names.writes(lazy) and effects.tools:
            return False
        if names.writes(effects) and (
            names.reads(lazy) or not _reads_take(rest, set(bound_names(loop.target)), names)
        ):
            return False
    return True


def _while_iterated(node: ast.AST, names: Names) -> Effects:
    """What an iterable may leave undone until its items are asked for."""
    parts: list[ast.AST] = list(ast.iter_child_nodes(node))
    match node:
        case ast.GeneratorExp() | ast.Lambda() | ast.Name():
            return names.effects(node)
        case _ if isinstance(node, COMPREHENSIONS):
            return NOTHING
        case ast.Call() if reads_all(node):
            return NOTHING
        case ast.Call(ast.Name(name)) if not names.active.get(name, NOTHING).gives_active:
            parts = parts[1:]
    total = NOTHING
    for part in parts:
        total |= _while_iterated(part, names)
    return total


def _reads_take(code: ast.AST, item: set[str], names: Names, within: tuple[str, ...] = ()) -> bool:
    """Whether each read in the code plainly takes one of these names, or a value made from one."""
    derived = _derived(code, item)
    calls = {node.func: node for node in ast.walk(code) if isinstance(node, ast.Call)}
    agents = [call for call in calls.values() if names.built_in(call) == "agent"]
    if any(names.reads(names.effects(call)) and not _uses(call, derived) for call in agents):
        return False
    handed = {node for call in agents for node in ast.walk(call) if node not in calls}
    for name in free_names(code):
        if name in handed or not names.reads(names.effects(name)):
            continue
        if not (call := calls.get(name)) or not _uses(call, derived):
            return False
        if name.id in names.functions and name.id not in names.active:
            continue
        function = names.definitions.get(name.id)
        if not function or name.id in within:
            return False
        given = {parameter for parameter, value in _given(function, call) if _uses(value, derived)}
        if not _reads_take(function, given, names, (*within, name.id)):
            return False
    return True


def _given(function: ast.FunctionDef | ast.Lambda, call: ast.Call) -> Iterator[tuple[str, ast.AST]]:
    parameters = [*function.args.posonlyargs, *function.args.args]
    for at, (parameter, value) in enumerate(zip(parameters, call.args, strict=False)):
        if isinstance(value, ast.Starred):
            if value is call.args[-1]:
                yield from ((each.arg, value) for each in parameters[at:])
            break
        yield parameter.arg, value
    yield from ((each.arg, each.value) for each in call.keywords if each.arg)


def _uses(node: ast.AST, derived: set[str]) -> bool:
    return any(name.id in derived for name in free_names(node))


def _derived(code: ast.AST, item: set[str]) -> set[str]:
    """The names that only ever hold the item, or a value made from it."""
    values: dict[ast.AST, ast.AST | None] = {}
    for node in ast.walk(code):
        match node:
            case ast.comprehension(iter=ast.Constant(None)):  # the item's own loop
                values |= dict.fromkeys(ast.walk(node.target), node.target)
            case ast.Assign(targets, value):
                values |= {part: value for each in targets for part in ast.walk(each)}
            case ast.For(target, value) | ast.comprehension(target, value):
                values |= dict.fromkeys(ast.walk(target), value)
            case ast.NamedExpr(target, value):
                values[target] = value
            case ast.AnnAssign(target):
                values[target] = node.value
            case ast.AugAssign(target):
                values[target] = node
    bindings: list[tuple[str, set[str]]] = []
    for node in ast.walk(code):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            source = ast.walk(values.get(node) or ast.Pass())
            bindings.append((node.id, {each.id for each in source if isinstance(each, ast.Name)}))
        elif isinstance(node, ast.arg) and node.arg not in item:
            bindings.append((node.arg, set()))
    derived = item | {name for name, _ in bindings}
    while lost := {name for name, used in bindings if name in derived and not used & derived}:
        derived -= lost
    return derived
