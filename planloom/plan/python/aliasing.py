"""Which variables a change in place may show in, apart from the one that it is made through."""

import ast
from collections.abc import Collection, Iterator

from planloom.plan.python.behaviour import Effects
from planloom.plan.python.syntax import COMPREHENSIONS, bound_names, called_name
from planloom.plan.sandbox.language import words

_GIVE_SCALARS = words("len sum str int float bool round abs any all join repr format")
_GIVE_NEW = words("list dict set sorted Counter defaultdict deque deepcopy loads split")
_NEW = (ast.List, ast.Dict, ast.Set, ast.BinOp, *COMPREHENSIONS)
_SCALARS = (ast.Constant, ast.JoinedStr, ast.Compare)


class Aliasing:
    def __init__(self) -> None:
        self._containers: set[str] = set()
        """Results of earlier statements that may be changed in place."""
        self._unshared: set[str] = set()
        """Variables that alone hold their object, though others may hold its parts."""
        self._scalars: set[str] = set()

    def note(self, tree: ast.Module, functions: Collection[str]) -> None:
        """Take the next statement. `functions` keep nothing that they are given."""
        nodes = list(ast.walk(tree))
        values: dict[ast.AST, ast.AST] = {
            node.targets[0]: node.value
            for node in nodes
            if isinstance(node, ast.Assign) and len(node.targets) == 1
        }
        updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
        own, bound = set(bound_names(tree)), dict[str, list[ast.AST]]()
        for node in nodes:
            stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if stored and node not in updated and (name := getattr(node, "id", "")) in own:
                bound.setdefault(name, []).append(values.get(node, node))
        self._scalars -= bound.keys()
        self._unshared -= bound.keys()
        for name, given in bound.items():
            if all(isinstance(v, _SCALARS) or called_name(v) in _GIVE_SCALARS for v in given):
                self._scalars.add(name)
            elif all(_is_new(value, functions) for value in given):
                self._unshared.add(name)
        spent = {part for node in nodes for part in _only_looked_into(node, functions)}
        loaded = (n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
        self._unshared -= {node.id for node in loaded if node not in spent}

    def note_results(self, results: list[str]) -> None:
        self._containers.update(results)

    def changed_with(self, effects: Effects, sharing: Collection[str]) -> set[str]:
        """Those of `sharing` that may look different after code with these effects."""
        private = (name in self._unshared or name in self._scalars for name in effects.changes)
        if all(private) and not effects.changes_parts:
            return set()
        return self._containers.intersection(sharing) - self._scalars


def _is_new(value: ast.AST, functions: Collection[str]) -> bool:
    name = called_name(value)
    return isinstance(value, _NEW) or name in _GIVE_NEW or name in functions


def _only_looked_into(node: ast.AST, functions: Collection[str]) -> Iterator[ast.AST]:
    match node:
        case ast.Subscript(value) | ast.Attribute(value) | ast.FormattedValue(value):
            yield value
        case ast.For(iter=value) | ast.comprehension(iter=value) | ast.If(value) | ast.While(value):
            yield value
        case ast.Compare() | ast.UnaryOp():
            yield from ast.iter_child_nodes(node)
        case ast.Call(_, arguments):
            if called_name(node) in _GIVE_SCALARS or _is_new(node, functions):
                yield from arguments
