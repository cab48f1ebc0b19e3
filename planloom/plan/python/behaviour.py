"""What running a piece of Python may do, given what the names around it stand for.

Where the text leaves it open, code is taken to do more than it does.
"""

import ast
import enum
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from planloom.plan.order import Tools
from planloom.plan.python.syntax import (
    MUTATORS,
    called_name,
    changed_objects,
    declared_global,
    free_names,
    has_recursion,
    root_name,
)
from planloom.plan.sandbox.language import BUILTINS, words

MODEL_CALLS = frozenset({"think", "think_each", "agent"})
ENDINGS = frozenset({"answer", "ask"})
NOTES = frozenset({"print", "unmet", "todo", "criteria", "lesson"})
BUILT_INS = MODEL_CALLS | ENDINGS | NOTES | {"again", "values_of"}

ENDLESS = words("count cycle repeat")
_ITERATORS_OF_ITERATORS = words("groupby tee")
ITERATORS = (ENDLESS | _ITERATORS_OF_ITERATORS) | words(
    """iter map filter zip enumerate reversed finditer chain from_iterable islice product reader
    accumulate batched combinations combinations_with_replacement compress dropwhile filterfalse
    pairwise permutations starmap takewhile zip_longest merge DictReader writer DictWriter StringIO
    BytesIO Random cache lru_cache"""
)
"""These give an object that changes when it is only read."""
_TEXT_METHODS = words("count repeat")
_CONSUMERS = ITERATORS | words(
    """list tuple set frozenset dict sum min max sorted any all len next join Counter deque extend
    update reduce sub mean median fsum prod isinstance defaultdict str bool"""
)
"""These call or read their arguments, and keep at most the parts."""


@dataclass(frozen=True)
class Function:
    """What a name stands for before the plan binds it: a tool, or one of `BUILT_INS`."""

    name: str
    is_tool: bool


def functions_of(tools: Tools) -> dict[str, Function]:
    """By Python name. A tool keeps its name, and a built-in of that name becomes `plan_<name>`."""
    names = {tool.python_name: Function(name, True) for name, tool in tools.items()}
    return names | {f"plan_{n}" if n in names else n: Function(n, False) for n in BUILT_INS}


class Effects(NamedTuple):
    """What running some code may do, through the functions that it uses too."""

    reads: frozenset[str] = frozenset()
    tools: frozenset[str] = frozenset()
    built_ins: frozenset[str] = frozenset()
    rebinds: frozenset[str] = frozenset()
    """Names that a function declares `global`."""
    changes: frozenset[str] = frozenset()
    """Variables that it plainly changes in place. `mutates` covers the rest."""
    changes_parts: bool = False
    """It changes a part of a variable in place, or an argument of a function."""
    mutates: bool = False
    inserts: bool = False
    """It reads a defaultdict. That changes it, though doing so twice changes no more."""
    may_not_end: bool = False
    recurses: bool = False
    gives_active: bool = False
    """A result or a part of it may be a function or an iterator."""

    def __or__(self, other: "Effects") -> "Effects":
        return Effects._make(map(operator.or_, self, other))

    @property
    def makes_calls(self) -> bool:
        return bool(self.tools or self.built_ins & MODEL_CALLS)

    @property
    def ends_plan(self) -> bool:
        return bool(self.built_ins & ENDINGS)

    @property
    def leaves_trace(self) -> bool:
        return self.mutates or bool(self.built_ins & (NOTES | ENDINGS))


NOTHING = Effects()


def own_effects(node: ast.AST, mutators: frozenset[str] = MUTATORS) -> Effects:
    """What the node's own text shows."""
    reads = frozenset(name.id for name in free_names(node))
    changed = list(changed_objects(node, mutators))
    return Effects(
        reads=reads,
        rebinds=frozenset(declared_global(node)),
        changes=reads.intersection(map(root_name, changed)),
        changes_parts=any(_is_part(each, reads) for each in changed),
        mutates=bool(changed),
        recurses=has_recursion(node),
        may_not_end=any(isinstance(n, ast.While) or is_endless(n) for n in ast.walk(node)),
    )


def _is_part(changed: ast.AST, variables: frozenset[str]) -> bool:
    if isinstance(changed, ast.Name):
        return changed.id not in variables
    # In `counts[key] += 1` it is `counts` that changes.
    return isinstance(changed, ast.expr) and not isinstance(getattr(changed, "ctx", 0), ast.Store)


def makes_iterator(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(owner, name)) if name in _TEXT_METHODS:
            return getattr(owner, "id", "") == "itertools"
    return isinstance(node, ast.GeneratorExp) or called_name(node) in ITERATORS


def is_endless(node: ast.AST) -> bool:
    return called_name(node) in ENDLESS and makes_iterator(node)


class Use(enum.Enum):
    """What becomes of an expression's value."""

    BOUND = enum.auto()
    """A variable holds it as it is."""
    STORED = enum.auto()
    """It may end up anywhere."""
    SPENT = enum.auto()
    """It is called or read at once, so only its parts can last."""


class Names:
    """The names of a program at one point: its functions, and the variables that are active.

    An active variable may hold a function or an iterator, so using it has effects.
    """

    def __init__(self, tools: Tools) -> None:
        self.tools, self.functions = tools, functions_of(tools)
        self.active: dict[str, Effects] = {}
        self.definitions: dict[str, ast.FunctionDef | ast.Lambda] = {}
        self.imported: set[str] = set()
        self.deleted: set[str] = set()
        self.mutators = MUTATORS

    def built_in(self, node: ast.AST) -> str:
        """The name of the built-in that this node calls, if it calls one."""
        match node:
            case ast.Call(ast.Name(name)) if function := self.functions.get(name):
                return "" if function.is_tool else function.name
        return ""

    def writes(self, effects: Effects) -> bool:
        return any(self.tools[name].writes for name in effects.tools)

    def reads(self, effects: Effects) -> bool:
        return any(not self.tools[name].writes for name in effects.tools)

    def effects(self, node: ast.AST, own: Effects | None = None) -> Effects:
        """`own` saves working out `own_effects` again."""
        effects = own or own_effects(node, self.mutators)
        if not effects.reads.isdisjoint(("agent", "plan_agent")):
            for call in (each for each in ast.walk(node) if self.built_in(each) == "agent"):
                effects |= Effects(tools=frozenset(self._agent_tools(call)))
        seen: set[str] = set()
        while new := effects.reads - seen:
            seen |= new
            if used := [self.functions[name] for name in new if name in self.functions]:
                effects |= Effects(
                    tools=frozenset(each.name for each in used if each.is_tool),
                    built_ins=frozenset(each.name for each in used if not each.is_tool),
                )
            for name in new & self.active.keys():
                effects |= self.active[name]
        return effects

    def is_pure(self, node: ast.AST) -> bool:
        """Whether it can be abandoned at a call and run again, with nothing to show for it."""
        known = (self.functions, self.active, self.imported, BUILTINS)
        called = {each.func for each in ast.walk(node) if isinstance(each, ast.Call)}
        unknown = (n for n in free_names(node) if n in called and all(n.id not in k for k in known))
        return not (self.effects(node).leaves_trace or any(unknown))

    def _agent_tools(self, call: ast.AST) -> set[str]:
        assert isinstance(call, ast.Call)
        given = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "tools")]
        if not given:
            return {name for name, tool in self.tools.items() if not tool.writes}
        names = {getattr(node, "value", None) for each in given for node in ast.walk(each)}
        return {n for n, tool in self.tools.items() if n in names or tool.python_name in names}

    def lasting(self, node: ast.AST, use: Use = Use.STORED) -> Effects | None:
        """The effects of using the functions and iterators that may outlast this code, if any."""
        total = None
        for effects in self._lasting(node, use):
            total = effects if total is None else total | effects
        return total

    def _lasting(self, node: ast.AST, use: Use) -> Iterator[Effects]:
        own = self._activity(node, use)
        if own is not None:
            yield own._replace(gives_active=True) if use is Use.STORED else own
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            for child, its_use in self._uses(node, use):
                yield from self._lasting(child, its_use)

    def _activity(self, node: ast.AST, use: Use) -> Effects | None:
        """What using this node's own value does, if that value is active and may last."""
        match node:
            case ast.Name(name, ast.Load()) if name in self.active or name in self.functions:
                effects = self.effects(node, Effects(reads=frozenset([name])))
                return effects if use is not Use.SPENT or effects.gives_active else None
            case ast.FunctionDef() | ast.ClassDef():
                inside = self.lasting(ast.Module(node.body, [])) or NOTHING
                # A class or a decorator may keep state of its own.
                keeps_state = bool(node.decorator_list) or isinstance(node, ast.ClassDef)
                gives_active = inside is not NOTHING or keeps_state
                extra = Effects(mutates=inside.mutates or keeps_state, gives_active=gives_active)
                return self.effects(node) | extra
            case ast.Call() if called_name(node) in _ITERATORS_OF_ITERATORS:
                return self.effects(node) | Effects(mutates=True, gives_active=True)
            case _ if use is Use.SPENT:
                return None
            case ast.Lambda():
                return self.effects(node)
            case ast.Attribute(attr=name) if name in self.mutators:
                return self.effects(node) | Effects(mutates=True)
            case ast.Call(_, arguments) if called_name(node) == "defaultdict":
                factory = (self.effects(each) for each in arguments[:1])
                return next(factory, NOTHING) | Effects(inserts=True)
        return self.effects(node) | Effects(mutates=True) if makes_iterator(node) else None

    def _uses(self, node: ast.AST, use: Use) -> Iterator[tuple[ast.AST, Use]]:
        spent: list[ast.AST] = []
        match node:
            case ast.Module([statement]):
                yield statement, Use.BOUND if use is Use.BOUND else Use.STORED
                return
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(
                ast.Name(), _, ast.expr() as value
            ):
                yield value, use
                return
            case ast.Call(ast.Name(name)) if name in self.functions:
                if self.built_in(node) != "again":
                    return  # it is given data, and gives data
                spent = [node.func]
            case ast.Call(function, arguments, keywords):
                spent = [function, *(each for each in keywords if each.arg == "key")]
                spent += arguments if called_name(node) in _CONSUMERS else []
            case ast.keyword(_, value):
                yield value, use
                return
            case ast.For(iter=value) | ast.comprehension(iter=value) | ast.Expr(value):
                spent = [value]
            case ast.Subscript(value) | ast.Attribute(value) | ast.Starred(value):
                spent = [value]
            case ast.Compare() | ast.FormattedValue() | ast.Assert() | ast.UnaryOp():
                spent = list(ast.iter_child_nodes(node))
            case ast.If(value) | ast.IfExp(value) | ast.While(value):
                spent = [value]
        for child in ast.iter_child_nodes(node):
            yield child, Use.SPENT if child in spent else Use.STORED
