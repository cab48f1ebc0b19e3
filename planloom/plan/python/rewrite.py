"""A statement as the sandbox runs it, on top of `prelude/_plan`.

Calls overlap without threads. Code that changes nothing can be abandoned at a call whose result
is not there yet, and run again later: so a comprehension is run for each of its items until every
one has asked for its call, and a whole statement gives way to the next in the same manner.
"""

import ast
import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from planloom.plan.python.asserts import with_evidence
from planloom.plan.python.behaviour import Function, Names, Use, is_endless, makes_iterator
from planloom.plan.python.independence import Comprehension, items_are_independent
from planloom.plan.python.lines import keep_lines
from planloom.plan.python.lookahead import reads_ahead
from planloom.plan.python.program import Statement
from planloom.plan.python.syntax import called_name, in_scope, parse_python, runtime_call
from planloom.plan.sandbox.bridges import bridge
from planloom.plan.sandbox.language import RESERVED_PREFIX, SIGNALS, reads_all

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "dict": "object"}


@dataclass(frozen=True)
class Runnable:
    code: str
    """Its value is None once it has ended, and else the calls that it waits for.

    It raises SystemExit if it ends the plan.
    """
    restartable: bool
    """It changes nothing before its calls have returned, or before `_plan.commit`."""
    tree: ast.Module

    def own_line(self, line: int | None) -> int:
        """The statement's own line for a line of `code`."""
        reread = ast.Module(parse_python(self.code).body[1:-1], [])
        pairs = zip(_statements(reread), _statements(self.tree), strict=False)
        return next((own.lineno for written, own in pairs if written.lineno == line), 1)


def _statements(tree: ast.Module) -> list[ast.stmt | ast.ExceptHandler]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.ExceptHandler)]


def prelude(functions: Mapping[str, Function]) -> str:
    lines = (f"{name} = _plan.function({f.name!r}, {f.is_tool})" for name, f in functions.items())
    return "\n".join(["import _plan", *lines])


def runnable(statement: Statement, names: Names) -> Runnable:
    tree = parse_python(statement.source)
    only = tree.body[0] if len(tree.body) == 1 else None
    walrus = any(isinstance(node, ast.NamedExpr) for node in in_scope(tree))
    restartable = isinstance(only, ast.Assign | ast.Expr | ast.Assert)
    restartable &= not (statement.effects.mutates or walrus)
    looks_ahead = isinstance(only, ast.For) and names.is_pure(only.iter) and not walrus
    has_handlers = any(isinstance(node, ast.Try | ast.With) for node in ast.walk(tree))

    tree = _Rewriter(names).visit(tree)
    if isinstance(only, ast.Expr):
        only.value = runtime_call("keep", only.value)
    if isinstance(only, ast.For) and looks_ahead:
        items = ast.copy_location(ast.Assign([_name("items", ast.Store)], only.iter), only)
        only.iter = runtime_call("commit", _name("items"))
        tree.body = [_giving_way([*tree.body[:-1], items], then=[only])]
    elif restartable:
        tree.body = [_giving_way(tree.body, then=[])]
    tree = bridge(ast.fix_missing_locations(tree))
    if has_handlers:
        keep_lines(tree, statement.source)
    code = f"_plan.begin(_plan_ready, _plan_blocking)\n{ast.unparse(tree)}\n_plan.end()"
    return Runnable(code, restartable or looks_ahead, tree)


def _giving_way(body: list[ast.stmt], then: list[ast.stmt]) -> ast.stmt:
    """`then` stays outside the `try`, since an error that passes a handler loses its line."""
    signal = ast.Name("KeyboardInterrupt", ast.Load())
    handler = ast.ExceptHandler(signal, None, [ast.Expr(runtime_call("give_way"))])
    return ast.Try(body, [handler], then, [])


def _name(name: str, context: type[ast.Load | ast.Store] = ast.Load) -> ast.Name:
    return ast.Name(f"{RESERVED_PREFIX}_{name}", context())


def _lambda(body: ast.expr, *parameters: str) -> ast.Lambda:
    names = [ast.arg(_name(name).id) for name in parameters]
    return ast.Lambda(ast.arguments([], names, None, [], [], None, []), body)


def _spread(parts: list[ast.expr]) -> ast.Starred:
    return ast.Starred(runtime_call("together", *map(_lambda, parts)), ast.Load())


class _Rewriter(ast.NodeTransformer):
    def __init__(self, names: Names) -> None:
        self._names, self._loops, self._classes = names, 0, 0

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self._classes += 1
        self.generic_visit(node)
        self._classes -= 1
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._names.deleted and isinstance(node.ctx, ast.Load):
            # The sandbox cannot unbind a name, so `del` leaves a mark in it.
            check = ast.Attribute(ast.Name("_python", ast.Load()), "still_set", ast.Load())
            return ast.Call(check, [node, ast.Constant(node.id)], [])
        # No handler may catch the runtime's signals.
        if node.id == "BaseException":
            node.id = "Exception"
        elif node.id in SIGNALS:
            node.id = "MemoryError"
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        node.type = node.type or ast.Name("Exception", ast.Load())
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return self.generic_visit(with_evidence(node))

    def visit_For(self, node: ast.For) -> Any:
        ahead = reads_ahead(node, self._names)
        # An iterator cannot be looked into, so the reads ahead go through a second one like it.
        lazy = makes_iterator(node.iter) and not is_endless(node.iter)
        second = (
            copy.deepcopy(node.iter) if ahead and lazy and self._can_repeat(node.iter) else None
        )
        self.generic_visit(node)
        if not ahead:
            return node
        self._loops += 1
        name = _name(f"ahead_{self._loops}")
        function: Any = ast.parse(f"def {name.id}({_name('item').id}): pass").body[0]
        function.body = [ast.Assign([copy.deepcopy(node.target)], _name("item"), lineno=0), *ahead]
        function = self.generic_visit(ast.fix_missing_locations(function))
        if second:
            items = runtime_call("preview", _lambda(self.visit(second)))
            return [function, ast.Expr(runtime_call("read_ahead", name, items)), node]
        node.iter = runtime_call("read_ahead", name, node.iter)
        return [function, node]

    def _can_repeat(self, node: ast.expr) -> bool:
        effects = self._names.effects(node)
        only_reads = not (self._names.writes(effects) or "agent" in effects.built_ins)
        walrus = any(isinstance(each, ast.NamedExpr) for each in ast.walk(node))
        return only_reads and not walrus and self._names.is_pure(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        built_in = self._names.built_in(node)
        match node:
            case ast.Call(_, [ast.GeneratorExp(element, generators), *_]) if (
                reads_all(node) and self._names.effects(node.args[0]).makes_calls
            ):
                node.args[0] = ast.ListComp(element, generators)  # so that its calls overlap
            case ast.Call(_, [call]) if built_in == "again":
                return runtime_call("again", _lambda(self.visit(call)))
        if built_in in ("think", "think_each", "agent"):
            typed = node.args[2:3] if built_in != "think" else []
            if typed and (schema := _schema(typed[0])):
                node.args[2] = _literal(schema)
            for keyword in node.keywords:
                if keyword.arg == "returns" and (schema := _schema(keyword.value)):
                    keyword.value = _literal(schema)
        if built_in == "agent":
            given = [*node.args[1:2], *(k.value for k in node.keywords if k.arg == "tools")]
            for listed in (each for each in given if isinstance(each, ast.List | ast.Tuple)):
                listed.elts = [self._tool_name(each) for each in listed.elts]
        overlaps = called_name(node) in self._names.functions and self._overlap(node.args)
        self.generic_visit(node)
        if overlaps:
            node.args = [_spread(node.args)]
        return node

    def _overlap(self, parts: list[ast.expr]) -> bool:
        """Whether these parts of one expression make several reads, and change nothing."""
        names, whole = self._names, ast.Tuple(parts, ast.Load())
        calling = (each for each in parts if not isinstance(each, ast.Constant | ast.Name))
        if self._classes or len(parts) < 2:  # a lambda could not see a class's variables
            return False
        if sum(names.effects(each).makes_calls for each in calling) < 2:
            return False
        spreads = any(isinstance(each, ast.Starred) for each in parts)
        return self._can_repeat(whole) and not (spreads or names.lasting(whole, Use.SPENT))

    def _sequence(self, node: ast.List | ast.Tuple) -> ast.expr:
        overlaps = isinstance(node.ctx, ast.Load) and self._overlap(node.elts)
        self.generic_visit(node)
        if overlaps:
            node.elts = [_spread(node.elts)]
        return node

    visit_List = visit_Tuple = _sequence

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        overlaps = self._overlap([*filter(None, node.keys), *node.values])
        self.generic_visit(node)
        entries = (ast.Dict([k], [v]) for k, v in zip(node.keys, node.values, strict=True))
        return runtime_call("merged", *map(_lambda, entries)) if overlaps else node

    def _tool_name(self, node: ast.expr) -> ast.expr:
        name = getattr(node, "id", "")
        return ast.Constant(name) if name in self._names.functions else node

    def _comprehension(self, node: Comprehension) -> ast.expr:
        first = node.generators[0]
        rest = copy.copy(node)
        rest.generators = [copy.copy(first), *node.generators[1:]]
        rest.generators[0].iter = ast.Constant(None)
        effects = self._names.effects(rest)
        overlaps = effects.makes_calls and self._names.is_pure(rest)
        # Items that are iterators could not be read twice, and functions would outlast their item.
        overlaps = overlaps and not self._names.lasting(rest, Use.SPENT)
        overlaps = overlaps and not self._names.lasting(first.iter, Use.SPENT)
        overlaps = overlaps and items_are_independent(node, self._names)
        walrus = any(isinstance(each, ast.NamedExpr) for each in ast.walk(rest))
        self.generic_visit(node)
        if not overlaps or (walrus and self._names.writes(effects)):
            return node
        element = (
            ast.Tuple([node.key, node.value], ast.Load())
            if isinstance(node, ast.DictComp)
            else node.elt
        )
        if walrus:  # its variable belongs to the scope around, so the comprehension must stay
            generators = copy.deepcopy(node.generators)
            generators[0].iter = ast.List([_name("item")], ast.Load())
            ahead = _lambda(ast.ListComp(copy.deepcopy(element), generators), "item")
            first.iter = runtime_call("read_ahead", ahead, first.iter)
            return node
        values: ast.expr = ast.List([element], ast.Load())
        mixed = self._names.writes(effects) and self._names.reads(effects)
        overlap = "overlap_if_apart" if mixed else "overlap"
        for generator in reversed(node.generators):
            values = runtime_call(overlap, _per_item(generator, values), generator.iter)
        kinds = {ast.SetComp: "as_set", ast.DictComp: "as_dict"}
        return runtime_call(kinds[type(node)], values) if type(node) in kinds else values

    visit_ListComp = visit_SetComp = visit_DictComp = _comprehension


def _per_item(generator: ast.comprehension, values: ast.expr) -> ast.Lambda:
    """From one item to the list `values`, or to an empty one if a condition leaves it out."""
    one = ast.comprehension(generator.target, ast.List([_name("item")], ast.Load()), [], 0)
    one.ifs = generator.ifs
    spread = ast.comprehension(_name("value", ast.Store), values, [], 0)
    return _lambda(ast.ListComp(_name("value"), [one, spread]), "item")


def _literal(value: Any) -> ast.expr:
    return ast.parse(repr(value), mode="eval").body


def _schema(node: ast.expr) -> dict[str, Any] | None:
    """`returns=list[str]`, `{"name": str}` or `["yes", "no"]` as a JSON Schema."""
    match node:
        case ast.Name(name) if name in _TYPES:
            return {"type": _TYPES[name]}
        case ast.Constant(None):
            return {"type": "null"}
        case ast.BinOp(left, ast.BitOr(), right) if _schema(left) and _schema(right):
            return {"anyOf": [_schema(left), _schema(right)]}
        case ast.Subscript(ast.Name("list"), item) | ast.List([item]) if _schema(item):
            return {"type": "array", "items": _schema(item)}
        case ast.Subscript(ast.Name("dict"), ast.Tuple([_, item])):
            return {"type": "object", "additionalProperties": _schema(item) or True}
        case ast.List(options) if options and all(isinstance(o, ast.Constant) for o in options):
            return {"enum": ast.literal_eval(node)}
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            names = [getattr(key, "value", "") for key in keys]
            fields = dict(zip(names, map(_schema, values), strict=True))
            if fields and all(fields.values()) and names != ["enum"]:
                return {"type": "object", "properties": fields, "required": names}
    return None
