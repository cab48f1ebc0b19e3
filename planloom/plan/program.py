"""A turn's Python statements in order: what each may do, and which earlier ones it depends on.

The statements share one interpreter, so this decides only what may overlap and what a failure
holds back. Where the text leaves it open, a statement is taken to do more than it does.
"""

import ast
import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from planloom.plan.order import Tools
from planloom.plan.sandbox import BUILTINS, MODULES
from planloom.plan.syntax import (
    MUTATORS,
    bound_names,
    changed_objects,
    declared_global,
    free_names,
    makes_stateful,
    parse_code,
    root_name,
)

MODEL_CALLS = frozenset({"think", "think_each", "agent"})
ENDINGS = frozenset({"answer", "ask"})
NOTES = frozenset({"print", "unmet", "todo", "criteria", "lesson"})
BUILT_INS = MODEL_CALLS | ENDINGS | NOTES | {"again", "values_of"}


@dataclass(frozen=True)
class Function:
    """What a name stands for before the plan binds it: a tool, or one of `BUILT_INS`."""

    name: str
    is_tool: bool


def functions_of(tools: Tools) -> dict[str, Function]:
    """By Python name. A tool keeps its name, and a built-in of that name becomes `plan_<name>`."""
    names = {tool.python_name: Function(name, True) for name, tool in tools.items()}
    return names | {f"plan_{n}" if n in names else n: Function(n, False) for n in BUILT_INS}


@dataclass(frozen=True)
class Effects:
    """What running some code may do, through the functions that it uses too."""

    reads: frozenset[str] = frozenset()
    tools: frozenset[str] = frozenset()
    built_ins: frozenset[str] = frozenset()
    rebinds: frozenset[str] = frozenset()
    """Names that a function declares `global`."""
    mutates: bool = False
    has_while: bool = False

    def __or__(self, other: "Effects") -> "Effects":
        return Effects(*(a | b for a, b in zip(*map(_fields, (self, other)), strict=True)))

    @property
    def makes_calls(self) -> bool:
        return bool(self.tools or self.built_ins & MODEL_CALLS)

    @property
    def ends_plan(self) -> bool:
        return bool(self.built_ins & ENDINGS)


def _fields(effects: Effects) -> Iterator[frozenset[str]]:
    return iter(vars(effects).values())


@dataclass(frozen=True)
class Statement:
    source: str
    effects: Effects
    binds: list[str]
    results: list[str]
    """The variables that hold its result."""
    outside: frozenset[str]
    """Names that it reads and no earlier statement has bound."""
    after: list[str]
    """The ids of the steps that must be done first."""
    is_one_call: bool
    """It is `x = tool(…)` or `tool(…)`, so its value is that call's result."""
    is_check: bool


@dataclass(eq=False)
class _Sharing:
    """Variables that may hold parts of the same objects."""

    names: set[str]
    mutated_by: set[str] = field(default_factory=set)
    used_by: set[str] = field(default_factory=set)


@functools.lru_cache(maxsize=16_384)
def _own_effects(node: ast.AST, mutators: frozenset[str]) -> Effects:
    return Effects(
        reads=frozenset(name.id for name in free_names(node)),
        rebinds=frozenset(declared_global(node)),
        mutates=any(True for _ in changed_objects(node, mutators)),
        has_while=any(isinstance(each, ast.While) for each in ast.walk(node)),
    )


class Program:
    def __init__(self, tools: Tools) -> None:
        self.tools, self.functions = tools, functions_of(tools)
        self.bound_by: dict[str, str] = {}
        self._read_by: dict[str, set[str]] = {}
        self._sharing: dict[str, _Sharing] = {}
        self._callables: dict[str, Effects] = {}
        """What using a variable does, if it may hold a function or an iterator."""
        self._imported: set[str] = set()
        self._mutators = MUTATORS
        self._since_ending: list[str] = []
        self._ending: list[str] = []

    def built_in(self, node: ast.AST) -> str:
        """The name of the built-in that this node calls, if it calls one."""
        match node:
            case ast.Call(ast.Name(name)) if name not in self.bound_by:
                function = self.functions.get(name)
                return function.name if function and not function.is_tool else ""
        return ""

    def writes(self, effects: Effects) -> bool:
        return any(self.tools[name].writes for name in effects.tools)

    def effects(self, node: ast.AST) -> Effects:
        return self._through_functions(self._direct(node))

    def is_pure(self, node: ast.AST) -> bool:
        """Whether it can be abandoned at a call and run again, with nothing to show for it."""
        effects = self.effects(node)
        known = (self.functions, self._callables, self._imported, BUILTINS)
        called = {each.func for each in ast.walk(node) if isinstance(each, ast.Call)}
        unknown = (n for n in free_names(node) if n in called and all(n.id not in k for k in known))
        return not (effects.mutates or effects.built_ins & (NOTES | ENDINGS) or any(unknown))

    def _direct(self, node: ast.AST) -> Effects:
        effects = _own_effects(node, self._mutators)
        if effects.reads.isdisjoint(("agent", "plan_agent")):
            return effects
        for call in (each for each in ast.walk(node) if self.built_in(each) == "agent"):
            effects |= Effects(tools=frozenset(self._agent_tools(call)))
        return effects

    def _agent_tools(self, call: ast.AST) -> set[str]:
        assert isinstance(call, ast.Call)
        given = [*call.args[1:], *(each.value for each in call.keywords if each.arg == "tools")]
        if not given:
            return {name for name, tool in self.tools.items() if not tool.writes}
        names = {getattr(node, "value", None) for each in given for node in ast.walk(each)}
        return {n for n, tool in self.tools.items() if n in names or tool.python_name in names}

    def _through_functions(self, effects: Effects) -> Effects:
        seen: set[str] = set()
        while new := effects.reads - seen:
            seen |= new
            used = [self.functions[name] for name in new & self.functions.keys()]
            effects |= Effects(
                tools=frozenset(each.name for each in used if each.is_tool),
                built_ins=frozenset(
                    self.functions[name].name
                    for name in new & self.functions.keys()
                    if not self.functions[name].is_tool and name not in self.bound_by
                ),
            )
            for name in new & self._callables.keys():
                effects |= self._callables[name]
        return effects

    def add(self, step_id: str, source: str) -> Statement:
        """Take the next statement. Raises ExpressionError if it is not valid Python."""
        tree = parse_code(source)
        node = tree.body[0] if len(tree.body) == 1 else tree
        self._learn_names(tree)
        direct = self._direct(tree)
        defines = isinstance(node, ast.FunctionDef) and not node.decorator_list
        reached = self._through_functions(direct)
        effects = Effects(reads=direct.reads) if defines else reached
        binds = [*bound_names(tree), *sorted(effects.rebinds)]
        changed = [name for name in map(root_name, changed_objects(tree)) if name and not defines]
        statement = Statement(
            source,
            effects,
            binds,
            self._results(node, binds, changed),
            effects.reads - self.bound_by.keys() - self.functions.keys(),
            sorted(self._dependencies(step_id, tree, effects, binds) - {step_id}),
            is_one_call=self._only_a_call(tree),
            is_check=isinstance(node, ast.Assert),
        )
        if makes_stateful(tree) or isinstance(node, ast.ClassDef):
            direct |= Effects(mutates=True)
        if makes_stateful(tree) or self._hands_on_function(tree):
            for name in (*binds, *changed):
                self._callables[name] = self._callables.get(name, Effects()) | direct
        self.bound_by |= dict.fromkeys(binds, step_id)
        return statement

    def _learn_names(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._imported.update(bound_names(node))
            elif isinstance(node, ast.ClassDef):
                self._mutators |= {*bound_names(*node.body)}

    def _hands_on_function(self, tree: ast.Module) -> bool:
        """Whether a variable may come to hold a function."""
        used_up: set[ast.AST] = set()
        functions = ChainMap[str, Any](self._callables, self.functions)
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                used_up |= {node.func, *(k.value for k in node.keywords if k.arg == "key")}
                if self.built_in(node) == "agent":
                    used_up.update(ast.walk(node))
            elif node in used_up:
                continue
            elif (
                isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef)
                or (isinstance(node, ast.Attribute) and node.attr in self._mutators)
                or (isinstance(node, ast.Name) and node.id in functions)
            ):
                return True
        return False

    def _results(self, node: ast.AST, binds: list[str], changed: list[str]) -> list[str]:
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom):
            return []
        names = dict.fromkeys([*binds, *(name for name in changed if name in self.bound_by)])
        if isinstance(node, ast.For | ast.While):  # the rest are the loop's own
            return [name for name in names if name in self.bound_by and name not in _target(node)]
        return [name for name in names if name not in self._imported]

    def _dependencies(
        self, step_id: str, tree: ast.Module, effects: Effects, binds: list[str]
    ) -> set[str]:
        modules = (MODULES | self._imported) - {"random"}
        variables = {
            name
            for name in effects.reads
            if name in self.bound_by or not (name in self.functions or name in BUILTINS)
        }
        after = {self.bound_by[name] for name in (*variables, *binds) if name in self.bound_by}
        for name in binds:
            after |= self._read_by.pop(name, set())
        for name in variables:
            self._read_by.setdefault(name, set()).add(step_id)

        data = variables - modules
        groups = {self._group(name) for name in data}
        for group in groups:
            after |= group.mutated_by | (group.used_by if effects.mutates else set())
            if effects.mutates:
                group.mutated_by, group.used_by = {step_id}, set()
            group.used_by.add(step_id)
        if (binds or effects.mutates) and not self._only_a_call(tree):
            self._share(groups | {self._group(name) for name in {*binds} - modules})

        after.update(self._ending)
        self._since_ending.append(step_id)
        if effects.ends_plan:
            after.update(self._since_ending)
            self._since_ending, self._ending = [], [step_id]
        return after

    def _only_a_call(self, tree: ast.Module) -> bool:
        """A tool is given copies, so its result shares nothing with its arguments."""
        match tree.body:
            case [
                ast.Assign([ast.Name()], ast.Call(ast.Name(name)))
                | ast.Expr(ast.Call(ast.Name(name)))
            ] if name in self.functions:
                return self.functions[name].is_tool and name not in self.bound_by
        return False

    def _group(self, name: str) -> _Sharing:
        return self._sharing.setdefault(name, _Sharing({name}))

    def _share(self, groups: set[_Sharing]) -> None:
        largest = max(groups, key=lambda group: len(group.names), default=None)
        for group in groups - {largest}:
            assert largest
            largest.names |= group.names
            largest.mutated_by |= group.mutated_by
            largest.used_by |= group.used_by
            self._sharing |= dict.fromkeys(group.names, largest)


def _target(loop: ast.For | ast.While) -> list[str]:
    return bound_names(loop.target) if isinstance(loop, ast.For) else []


def aliases(functions: Mapping[str, Function]) -> dict[str, str]:
    """The built-ins that a tool has pushed aside, with the names that they go by."""
    return {f.name: name for name, f in functions.items() if not f.is_tool and name != f.name}
