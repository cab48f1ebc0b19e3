"""The part of a `for` loop that leads to its reads, so that they can be made ahead of it.

The loop itself then runs unchanged and in order, and is handed the results whose arguments match.
So a wrong guess here costs a read, and never changes a value.
"""

import ast
import copy
from collections.abc import Iterator

from planloom.plan.python.behaviour import Names
from planloom.plan.python.syntax import bound_names, changed_objects, in_scope, root_name

_CONDITIONAL = (ast.BoolOp, ast.IfExp, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp)
_EXITS = (ast.Break, ast.Return, ast.Raise)


def reads_ahead(loop: ast.For, names: Names) -> list[ast.stmt]:
    """The statements that make one turn's reads, or none if the loop's turns may not overlap."""
    body = ast.Module(loop.body, [])
    effects = names.effects(body)
    if not effects.makes_calls or names.writes(effects) or effects.ends_plan:
        return []
    if any(changed_objects(loop.target)):  # as in `for row["n"] in …`
        return []
    if "agent" in effects.built_ins or any(isinstance(node, _EXITS) for node in in_scope(body)):
        return []
    varying = (_changes(body) | effects.rebinds | effects.changes) - {*bound_names(loop.target)}
    kept = _Slice(names).block(loop.body, set(varying), in_inner_loop=False)
    return copy.deepcopy(kept) if names.effects(ast.Module(kept, [])).makes_calls else []


def _changes(node: ast.AST) -> set[str]:
    return {*bound_names(node), *map(root_name, changed_objects(node))}


class _Slice:
    def __init__(self, names: Names) -> None:
        self._names = names

    def _known(self, node: ast.AST, varying: set[str]) -> bool:
        """Whether its value is the same whatever the loop's earlier turns did."""
        names = self._names
        effects = names.effects(node)
        # A wrong guess must not leave a key in a defaultdict.
        return names.is_pure(node) and not effects.inserts and varying.isdisjoint(effects.reads)

    def block(self, body: list[ast.stmt], varying: set[str], in_inner_loop: bool) -> list[ast.stmt]:
        """`varying` has the names whose values are unknown, and is updated along the way."""
        kept: list[ast.stmt] = []
        for node in body:
            if sliced := self._statement(node, varying, in_inner_loop):
                kept.append(sliced)
                continue
            header = getattr(node, "test", None) or getattr(node, "iter", None)
            if header or not hasattr(node, "body"):
                kept += map(ast.Expr, self._calls_in(header or node, varying))
            varying |= _changes(node)
            if any(isinstance(each, ast.Continue) for each in in_scope(node)):
                break
        return kept or [ast.Pass()]

    def _statement(self, node: ast.stmt, varying: set[str], inner: bool) -> ast.stmt | None:
        match node:
            case ast.Continue():
                return node if inner else ast.Return(None)
            case ast.Assign([ast.Name() | ast.Tuple()]) if self._known(node, varying):
                varying.difference_update(bound_names(node))
                return node
            case ast.If(test, body, orelse) if self._known(test, varying):
                other = set(varying)
                branches = self.block(body, varying, inner), self.block(orelse, other, inner)
                varying |= other
                return ast.If(test, *branches)
            case ast.For(target, items, body) if self._known(items, varying):
                varying |= _changes(node)
                within = varying - {*bound_names(target)}
                return ast.For(target, items, self.block(body, within, True), [], lineno=0)
            case ast.Try(body, handlers):
                # A read that fails ends this turn's look ahead.
                tried = self.block(body, varying, inner)
                varying |= _changes(ast.Module([*node.orelse, *node.finalbody], []))
                varying.update(*map(_changes, handlers) if not _all_leave(handlers) else ())
                return ast.If(ast.Constant(True), tried, [])
        return None

    def _calls_in(self, node: ast.AST, varying: set[str]) -> Iterator[ast.expr]:
        """The largest parts that make calls, are sure to be evaluated, and can be so now."""
        if not self._names.effects(node).makes_calls:
            return
        is_value = isinstance(node, ast.Call | ast.ListComp | ast.DictComp | ast.BoolOp | ast.IfExp)
        if isinstance(node, ast.expr) and is_value and self._known(node, varying):
            yield node
        elif isinstance(node, ast.BoolOp):
            yield from self._calls_in(node.values[0], varying)
        elif not isinstance(node, (*_CONDITIONAL, ast.GeneratorExp)):
            for child in ast.iter_child_nodes(node):
                yield from self._calls_in(child, varying)


def _all_leave(handlers: list[ast.ExceptHandler]) -> bool:
    return all(isinstance(handler.body[-1], ast.Continue) for handler in handlers)
