"""A statement as the sandbox runs it, on top of `runtime.txt`.

Calls overlap without threads. Code that changes nothing can be abandoned at a call whose result
is not there yet, and run again later: so a comprehension is run for each of its items until every
one has asked for its call, and a whole statement gives way to the next in the same manner.
"""

import ast
import copy
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from planloom.plan.bridges import bridge
from planloom.plan.lookahead import reads_ahead
from planloom.plan.program import Function, Program, Statement
from planloom.plan.sandbox import BUILTINS
from planloom.plan.syntax import called_name, free_names, in_scope, parse_code

RESERVED_PREFIX = "_plan_"
_READ_ALL = {"list", "tuple", "set", "dict", "sum", "min", "max", "sorted", "join", "Counter"}
_RUNTIME = (files("planloom.plan") / "runtime.txt").read_text(encoding="utf-8")
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "dict": "object"}

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp


@dataclass(frozen=True)
class Runnable:
    code: str
    restartable: bool
    """It changes nothing before its calls have returned, or before `_plan_commit`."""
    lines: Mapping[int, int]
    """The statement's own line for each line of `code`."""


def prelude(functions: Mapping[str, Function]) -> str:
    lines = [
        f"{_sandbox_name(name)} = _plan_function({function.name!r}, {function.is_tool})"
        for name, function in functions.items()
    ]
    return "\n".join([_RUNTIME, *lines])


def _sandbox_name(name: str) -> str:
    """A tool named `list` must not replace the `list` that the runtime uses."""
    return f"{RESERVED_PREFIX}named_{name}" if name in BUILTINS else name


def runnable(statement: Statement, program: Program) -> Runnable:
    tree = copy.deepcopy(parse_code(statement.source))
    first = tree.body[0]
    simple = len(tree.body) == 1 and isinstance(first, ast.Assign | ast.Expr | ast.Assert)
    walrus = any(isinstance(node, ast.NamedExpr) for node in in_scope(tree))
    restartable = simple and not (statement.effects.mutates or walrus)
    looks_ahead = isinstance(first, ast.For) and program.is_pure(first.iter) and not walrus
    shadowing = (program.functions.keys() & BUILTINS) - program.bound_by.keys()

    tree = _Rewriter(program).visit(tree)
    for name in free_names(tree):
        name.id = _sandbox_name(name.id) if name.id in shadowing else name.id
    if looks_ahead:
        loop = next(node for node in tree.body if isinstance(node, ast.For))
        loop.iter = _call("commit", loop.iter)
    if isinstance(first, ast.Expr) and len(tree.body) == 1:
        tree.body = [ast.copy_location(ast.Expr(_call("keep", first.value)), first)]
    body = bridge(ast.fix_missing_locations(tree)).body
    # The wrapper catches the runtime's two signals, and leaves errors their traceback.
    wrapped: Any = ast.parse(
        "_plan_begin(_plan_ready, _plan_blocking)\ntry: pass\n"
        "except KeyboardInterrupt: _plan_state['ending'] = 'waiting'\n"
        "except SystemExit: _plan_state['ending'] = 'ended'\n"
        "(_plan_state['ending'], _plan_state['wanted'])"
    )
    wrapped.body[1].body = body
    code = ast.unparse(ast.fix_missing_locations(wrapped))
    return Runnable(code, restartable or looks_ahead, _line_map(wrapped, code))


def _line_map(tree: ast.Module, code: str) -> dict[int, int]:
    if code.count("\n") <= 7:
        return {}
    pairs = zip(*(_statements(each) for each in (ast.parse(code), tree)), strict=False)
    return {written.lineno: original.lineno for written, original in pairs}


def _statements(tree: ast.Module) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(RESERVED_PREFIX + name, ast.Load()), list(arguments), [])


def _name(name: str, context: type[ast.Load | ast.Store] = ast.Load) -> ast.Name:
    return ast.Name(RESERVED_PREFIX + name, context())


def _lambda(body: ast.expr, *parameters: str) -> ast.Lambda:
    names = [ast.arg(RESERVED_PREFIX + name) for name in parameters]
    return ast.Lambda(ast.arguments([], names, None, [], [], None, []), body)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, program: Program) -> None:
        self._program, self._loops = program, 0

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """No handler may catch the runtime's signals."""
        node.type = node.type or ast.Name("Exception", ast.Load())
        for each in ast.walk(node.type):
            if isinstance(each, ast.Name) and each.id == "BaseException":
                each.id = "Exception"
            elif isinstance(each, ast.Name) and each.id in ("KeyboardInterrupt", "SystemExit"):
                each.id = "MemoryError"
        return self.generic_visit(node)

    def visit_For(self, node: ast.For) -> Any:
        ahead = reads_ahead(node, self._program)
        self.generic_visit(node)
        if not ahead:
            return node
        self._loops += 1
        name = f"ahead_{node.lineno}_{self._loops}"
        function: Any = ast.parse(f"def {_name(name).id}({_name('item').id}): pass").body[0]
        function.body = [ast.Assign([copy.deepcopy(node.target)], _name("item"), lineno=0), *ahead]
        function = self.generic_visit(ast.fix_missing_locations(function))
        node.iter = _call("read_ahead", _name(name), node.iter)
        return [function, node]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        built_in = self._program.built_in(node)
        match node:
            case ast.Call(_, [ast.GeneratorExp(element, generators), *_]) if (
                called_name(node) in _READ_ALL and self._program.effects(node.args[0]).makes_calls
            ):
                node.args[0] = ast.ListComp(element, generators)  # so that its calls overlap
            case ast.Call(_, [call]) if built_in == "again":
                return _call("again", _lambda(self.visit(call)))
        if built_in in ("think", "think_each", "agent"):
            for keyword in node.keywords:
                if keyword.arg == "returns" and (schema := _schema(keyword.value)):
                    keyword.value = ast.parse(repr(schema), mode="eval").body
        if built_in == "agent":
            given = [*node.args[1:2], *(k.value for k in node.keywords if k.arg == "tools")]
            for listed in (each for each in given if isinstance(each, ast.List | ast.Tuple)):
                listed.elts = [self._tool_name(each) for each in listed.elts]
        return self.generic_visit(node)

    def _tool_name(self, node: ast.expr) -> ast.expr:
        name = getattr(node, "id", "")
        return ast.Constant(name) if name in self._program.functions else node

    def _comprehension(self, node: Comprehension) -> ast.expr:
        first = node.generators[0]
        rest = copy.copy(node)
        rest.generators = [copy.copy(first), *node.generators[1:]]
        rest.generators[0].iter = ast.Constant(None)
        effects = self._program.effects(rest)
        overlaps = effects.makes_calls and self._program.is_pure(rest)
        walrus = any(isinstance(each, ast.NamedExpr) for each in ast.walk(rest))
        self.generic_visit(node)
        if not overlaps or (walrus and self._program.writes(effects)):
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
            first.iter = _call("read_ahead", ahead, first.iter)
            return node
        values: ast.expr = ast.List([element], ast.Load())
        for generator in reversed(node.generators):
            values = _call("overlap", _per_item(generator, values), generator.iter)
        kinds = {ast.SetComp: "set", ast.DictComp: "dict"}
        return _call(kinds[type(node)], values) if type(node) in kinds else values

    visit_ListComp = visit_SetComp = visit_DictComp = _comprehension


def _per_item(generator: ast.comprehension, values: ast.expr) -> ast.Lambda:
    """From one item to the list `values`, or to an empty one if a condition leaves it out."""
    one = ast.comprehension(generator.target, ast.List([_name("item")], ast.Load()), [], 0)
    one.ifs = generator.ifs
    spread = ast.comprehension(_name("value", ast.Store), values, [], 0)
    return _lambda(ast.ListComp(_name("value"), [one, spread]), "item")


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
