"""Rewriting code where the sandbox differs from CPython, so that it means the same in both.

The names that the new code calls are in `prelude/_python` and `prelude/_methods`.
"""

import ast
import re
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from planloom.plan.sandbox.language import REPLACED_MODULES, reads_all, words

_TYPES = (str, bytes, list, tuple, dict, set, frozenset, int, float, datetime, date, time, Decimal)
_REPLACED_METHODS = words(
    """sort translate maketrans format_map difference_update intersection_update isocalendar
    fromisocalendar fromisoformat strptime today utcnow utcfromtimestamp"""
)
_TAKE_ONLY_TEXT = words("AssertionError Exception LookupError RuntimeError TypeError ValueError")


def bridge(tree: ast.Module) -> ast.Module:
    """The tree, changed in place for the sandbox. Nodes keep their line numbers."""
    _check_returns(_Bridge().visit(tree))
    return ast.fix_missing_locations(tree)


def _check_returns(node: ast.AST) -> None:
    """Monty lets `return` end a module, and that value leaves the sandbox too."""
    if isinstance(node, ast.Return) and node.value:
        node.value = _call("leave", node, node.value, module="_boundary")
    elif not isinstance(node, ast.FunctionDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            _check_returns(child)


def _call(function: str, at: ast.AST, *args: ast.expr, module: str = "_python") -> ast.Call:
    name = ast.Attribute(ast.Name(module, ast.Load()), function, ast.Load())
    return ast.copy_location(ast.Call(name, list(args), []), at)


def _expression(source: str, at: ast.AST) -> Any:
    tree = ast.parse(source, mode="eval").body
    for node in ast.walk(tree):
        ast.copy_location(node, at)
    return tree


def _method(function: str, at: ast.AST, owner: ast.expr, name: str, *more: ast.expr) -> Any:
    """The call that looks up an attribute, or None if no built-in type has such a method."""
    kinds = [kind.__name__ for kind in _TYPES if callable(getattr(kind, name, None))]
    if not kinds:
        return None
    call = _expression(f"lambda _o, *_a, **_k: _o.{name}(*_a, **_k)", at)
    names = ast.Constant(name), ast.Constant(" ".join(kinds))
    return _call(function, at, owner, *names, call, *more, module="_methods")


class _Bridge(ast.NodeTransformer):
    def visit_Import(self, node: ast.Import) -> ast.AST:
        for alias in node.names:
            if alias.name in REPLACED_MODULES:
                alias.name, alias.asname = f"_{alias.name}", alias.asname or alias.name
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.module in REPLACED_MODULES:
            node.module = f"_{node.module}"
        return node

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        return [ast.copy_location(each, node) for each in self._deletions(node.targets)]

    def _deletions(self, targets: list[ast.expr]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for target in targets:
            match target:
                case ast.Tuple(parts) | ast.List(parts):
                    statements += self._deletions(parts)
                case ast.Name(name):
                    gone = _call("deleted", target, ast.Name(name, ast.Load()))
                    statements.append(ast.Assign([ast.Name(name, ast.Store())], gone))
                case ast.Subscript(owner, key):
                    if isinstance(key, ast.Slice):
                        bounds = [b or ast.Constant(None) for b in (key.lower, key.upper, key.step)]
                        key = _call("slice", target, *bounds)
                    statements.append(ast.Expr(self.visit(_call("delete", target, owner, key))))
                case _:
                    statements.append(ast.Delete([target]))  # see `unsupported`
        return statements

    def visit_Call(self, node: ast.Call) -> ast.AST:
        whole = reads_all(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr not in _REPLACED_METHODS:
            if getattr(node.func.value, "id", None) in ("str", "set"):  # as in `str.lower(text)`
                node.func = self.visit(node.func)
            else:
                node.func.value = self.visit(node.func.value)
        else:
            node.func = self.visit(node.func)
        node.args = [self._drained(arg) if whole else self.visit(arg) for arg in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        match node:
            case ast.Call(ast.Name("int" | "float"), [text]) if not isinstance(text, ast.Starred):
                node.args = [_call("ascii_digits", text, text)]
            case ast.Call(ast.Name("format"), [value, ast.Constant(str(spec))]) if spec:
                node.args[0] = _call("formattable", value, value, ast.Constant("%" not in spec))
            case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]):
                return _method("has", node, owner, name) or node
            case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *default]):
                return _method("attribute", node, owner, name, *default) or node
            case ast.Call(ast.Name(name), [cause], []) if name in _TAKE_ONLY_TEXT:
                node.args = [_call("text", cause, cause)]
            case ast.Call(ast.Name("timedelta") | ast.Attribute(attr="timedelta")):
                node.args.insert(0, node.func)
                node.func = _call("timedelta", node).func
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        if node.format_spec and node.conversion < 0:
            pads = re.fullmatch(r"f'.?[<>^][^%]*'", ast.unparse(node.format_spec)) is not None
            node.value = _call("formattable", node, node.value, ast.Constant(pads))
        elif node.conversion < 0 and isinstance(node.value, ast.Name | ast.Call):
            node.value = _call("not_a_function", node, node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        match node.value:
            case ast.GeneratorExp() | ast.Call(ast.Name("map" | "filter")):
                node.target, node.value = self.visit(node.target), self._drained(node.value)
                return node
        return self.generic_visit(node)

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            node.value = self._drained(node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if not isinstance(node.targets[0], ast.Tuple | ast.List):
            return self.generic_visit(node)
        node.targets = [self.visit(target) for target in node.targets]
        node.value = self._drained(node.value)
        return node

    def _drained(self, node: ast.expr) -> Any:
        """An argument that is read to its end, computed first so that it may call the host."""
        if isinstance(node, ast.GeneratorExp):
            items = ast.copy_location(ast.ListComp(node.elt, node.generators), node)
            return self.generic_visit(items)
        if isinstance(node, ast.Call | ast.Name):
            return _call("drain", node, self.visit(node))
        return self.visit(node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self.generic_visit(node)
        value = node.elt
        for loop in reversed(node.generators):
            step = _expression("lambda _plan_next: [0 for _ in (_plan_next,)]", node)
            step.body.elt = value
            step.body.generators[0].target, step.body.generators[0].ifs = loop.target, loop.ifs
            value = _call("generator", node, loop.iter, step)
            if loop is not node.generators[-1]:
                value = _call("flatten", node, value)
        return value

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr.startswith("_") or not isinstance(node.ctx, ast.Load):
            return node
        return _method("attribute", node, node.value, node.attr) or node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # a pattern cannot hold a call
