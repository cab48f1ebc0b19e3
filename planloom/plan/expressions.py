"""Reading expressions: the names they use, and their translation for the sandbox."""

import ast
import functools
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any

from planloom.plan.sandbox.bridges import bridge
from planloom.plan.sandbox.language import unsupported

_CONSTANTS = {"true": True, "false": False, "null": None}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)


class ExpressionError(Exception):
    """An expression cannot be read, or failed when it ran."""


class NoneUsedError(ExpressionError):
    """An expression failed because it used None as if it were a value."""


@dataclass(frozen=True)
class Expression:
    source: str
    names: frozenset[str]
    """The names it reads and does not define."""
    path: ast.expr | None
    """Set if it only picks a part of a value, which takes no sandbox."""
    filters: str | None
    """The list's name, if it has the form `[… for x in name if …]`."""
    code: str

    @property
    def name(self) -> str | None:
        return self.path.id if isinstance(self.path, ast.Name) else None


@functools.lru_cache(maxsize=16_384)
def parse(source: str) -> Expression:
    """Read an expression, or a python step: statements that end in one."""
    try:
        with warnings.catch_warnings(action="ignore"):  # such as '\d' outside a raw string
            tree = _Spelling().visit(ast.parse(textwrap.dedent(source).strip()))
        last = _end_in_expression(tree)
        alone = len(tree.body) == 1
        if alone and _is_path(last):
            return Expression(source, frozenset(_path_names(last)), last, None, "")
        names = _free_names(tree)
        for line, why in unsupported(tree):
            raise ValueError(f"line {line}: {why}")
        filters = _filtered_list(last) if alone else None
        code = ast.unparse(bridge(_KeysAsAttributes().visit(tree)))
        return Expression(source, names, None, filters, code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise ExpressionError(f"`{source[:200]}` is not valid Python: {cause}") from None


def follow(path: ast.expr, names: dict[str, Any]) -> Any:
    """The part of a value that a path picks."""
    if isinstance(path, ast.Constant):
        return path.value
    if isinstance(path, ast.Name):
        if path.id not in names:
            raise ExpressionError(f"there is no result named {path.id!r}")
        return names[path.id]
    assert isinstance(path, ast.Attribute | ast.Subscript)
    whole = follow(path.value, names)
    key = path.attr if isinstance(path, ast.Attribute) else follow(path.slice, names)
    try:
        if isinstance(whole, dict) and type(key) is int and key not in whole:
            return whole[str(key)]  # JSON has only text keys
        return whole[key]
    except (LookupError, TypeError):
        why = "is None, and has" if whole is None else "has"
        kind = NoneUsedError if whole is None or key is None else ExpressionError
        raise kind(f"{ast.unparse(path.value)} {why} no {key!r}") from None


def _is_path(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        return _is_path(node.value) and _is_path(node.slice)
    if isinstance(node, ast.Attribute):
        return _is_path(node.value) and not ast.unparse(node).startswith("math.")
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | int | float | None)
    return isinstance(node, ast.Name)


def _path_names(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Subscript):
        return _path_names(node.value) + _path_names(node.slice)
    if isinstance(node, ast.Attribute):
        return _path_names(node.value)
    return [node.id] if isinstance(node, ast.Name) else []


def _filtered_list(node: ast.expr) -> str | None:
    if isinstance(node, ast.ListComp) and node.generators[0].ifs:
        name = getattr(node.generators[0].iter, "id", None)
        if name and sum(getattr(each, "id", None) == name for each in ast.walk(node)) == 1:
            return str(name)
    return None


def _end_in_expression(tree: ast.Module) -> ast.expr:
    match tree.body[-1:]:
        case [ast.Expr(ast.Call(ast.Name("print"), [value])) | ast.Expr(value)]:
            tree.body.pop()
        case [ast.Return(ast.expr() as value)]:
            tree.body.pop()
        case [ast.Assign([ast.Name(name)])]:
            value = ast.Name(name, ast.Load())
        case _:
            raise ValueError("it must end in an expression, which is its value")
    tree.body.append(ast.Expr(value))
    return value


def _free_names(tree: ast.Module) -> frozenset[str]:
    """Names read before they are bound. One that is called is a function, never a result."""
    free: set[str] = set()
    functions: list[tuple[ast.FunctionDef | ast.Lambda, set[str]]] = []

    def visit(node: ast.AST, bound: set[str]) -> None:
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)) if name not in bound:
                free.add(name)
            case ast.Name(name) | ast.ExceptHandler(name=str(name)) | ast.ClassDef(name):
                bound.add(name)
            case ast.alias(name, alias):
                bound.add(alias or name.partition(".")[0])
            case ast.FunctionDef() | ast.Lambda():
                bound.add(getattr(node, "name", ""))
                functions.append((node, bound))  # its body runs later, and sees later names
                return
            case ast.arg(name):
                bound.add(name)
            case ast.Call(ast.Name()):
                children = children[1:]
            case ast.Assign(value=first) | ast.NamedExpr(value=first) | ast.For(iter=first):
                children.sort(key=lambda child: child is not first)
            case ast.IfExp(test=first) | ast.comprehension(iter=first):
                children.sort(key=lambda child: child is not first)
            case _ if isinstance(node, _COMPREHENSIONS):
                bound = set(bound)
                children.sort(key=lambda child: not isinstance(child, ast.comprehension))
        for child in children:
            visit(child, bound)

    visit(tree, set())
    for function, outer in functions:
        inner = set(outer)
        for part in ast.iter_child_nodes(function):
            visit(part, inner)
    return frozenset(free)


class _Spelling(ast.NodeTransformer):
    """Accept JSON's constants, and template braces where none are needed."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node  # the inherited method is slow

    def visit_Set(self, node: ast.Set) -> Any:
        match node:
            case ast.Set([ast.Set([inner])]):
                return self.visit(inner)
        return self.generic_visit(node)


class _KeysAsAttributes(ast.NodeTransformer):
    """Accept `order.id` for `order['id']`."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Attribute):
            node.func.value = self.visit(node.func.value)
        else:
            node.func = self.visit(node.func)
        node.args = [self.visit(arg) for arg in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load) or node.attr == "get":  # as in `key=counts.get`
            return node
        pick = f"lambda o: o[{node.attr!r}] if isinstance(o, dict) else o.{node.attr}"
        return ast.Call(ast.parse(pick, mode="eval").body, [node.value], [])
