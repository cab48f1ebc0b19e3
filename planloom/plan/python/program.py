"""A turn's Python statements in order: what each may do, and which earlier ones it depends on.

The statements share one interpreter, so this decides only what may overlap and what a failure
holds back.
"""

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from planloom.plan.order import Tools
from planloom.plan.python.aliasing import Aliasing
from planloom.plan.python.behaviour import (
    NOTHING,
    Effects,
    Function,
    Names,
    Use,
    functions_of,
    makes_iterator,
    own_effects,
)
from planloom.plan.python.modules import imported_modules
from planloom.plan.python.syntax import (
    MUTATORS,
    bound_names,
    called_name,
    changed_objects,
    definition,
    parse_code,
    root_name,
)
from planloom.plan.sandbox.language import BUILTINS, MODULES

__all__ = ["Program", "Statement", "aliases", "functions_of"]

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_SURE_TO_BIND = (ast.Assign, *_DEFINITIONS)
_RANDOM = Effects(reads=frozenset({"random"}), mutates=True)


@dataclass(frozen=True)
class Statement:
    source: str
    effects: Effects
    results: list[str]
    """The variables that hold its result."""
    outside: frozenset[str]
    """Names that it may need, and that no earlier statement has bound."""
    after: list[str]
    """The ids of the steps that must be done first."""
    is_one_call: bool
    """It is `x = tool(…)` or `tool(…)`, so its value is that call's result."""
    is_check: bool


@dataclass(frozen=True)
class _Text:
    """What a statement's text shows, whatever came before it."""

    tree: ast.Module
    effects: Effects
    binds: list[str]
    surely_binds: frozenset[str]
    imports: frozenset[str]
    from_random: frozenset[str]
    methods: frozenset[str]
    deleted: frozenset[str]
    iterated: frozenset[str]
    """Variables whose items it changes in a loop."""
    uncalled: frozenset[str]
    may_be_active: bool


@functools.lru_cache(maxsize=16_384)
def _read(source: str) -> _Text:
    tree = parse_code(source)
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    random = [node for node in imports if getattr(node, "module", "") == "random"]
    aliased = (n for n in nodes if isinstance(n, ast.alias) and n.name == "random")
    loops = [node for node in nodes if isinstance(node, ast.For) and _changes_its_items(node)]
    binds, plain = bound_names(tree), [n for n in tree.body if isinstance(n, _SURE_TO_BIND)]

    def may_be_active(node: ast.AST) -> bool:
        method = isinstance(node, ast.Attribute) and node not in called
        defines = isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef)
        return method or defines or makes_iterator(node) or called_name(node) == "defaultdict"

    return _Text(
        tree,
        own_effects(tree),
        binds,
        frozenset(binds if plain == tree.body else bound_names(*plain)),
        frozenset(bound_names(*imports)),
        frozenset(bound_names(*random, *aliased)),
        frozenset(bound_names(*(n for c in nodes if isinstance(c, ast.ClassDef) for n in c.body))),
        frozenset(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Del)),
        frozenset(name for loop in loops for name in own_effects(loop.iter).reads),
        frozenset(n.id for n in nodes if isinstance(n, ast.Name) and n not in called),
        any(map(may_be_active, nodes)),
    )


def _target(loop: ast.AST) -> list[str]:
    return bound_names(loop.target) if isinstance(loop, ast.For) else []


def _changes_its_items(loop: ast.For) -> bool:
    return not set(_target(loop)).isdisjoint(map(root_name, changed_objects(loop)))


@dataclass(eq=False)
class _Sharing:
    """Variables that may hold parts of the same objects."""

    names: set[str]
    mutated_by: set[str] = field(default_factory=set)
    used_by: set[str] = field(default_factory=set)


class Program(Names):
    def __init__(self, tools: Tools) -> None:
        super().__init__(tools)
        self.bound_by: dict[str, str] = {}
        self.modules = {name: name for name in MODULES if name not in self.functions}
        """By the name that each goes by."""
        self._aliasing = Aliasing()
        self._read_by: dict[str, set[str]] = {}
        self._sharing: dict[str, _Sharing] = {}
        self._since_ending: list[str] = []
        self._ending: list[str] = []
        self._last_bound: frozenset[str] = frozenset()

    def add(self, step_id: str, source: str) -> Statement:
        """Take the next statement. Raises ExpressionError if it is not valid Python."""
        text = _read(source)
        # Only now, since in `search = search(…)` the name is still the tool's.
        for name in self._last_bound:
            self.functions.pop(name, None)
        self._last_bound = text.surely_binds
        self._learn_names(text)
        tree = text.tree
        node = tree.body[0] if len(tree.body) == 1 else tree
        own = text.effects if self.mutators is MUTATORS else own_effects(tree, self.mutators)
        if isinstance(node, ast.FunctionDef) and not _runs_code(node):
            effects = Effects(reads=own.reads)
        else:
            effects = self.effects(tree, own)
        binds = [*text.binds, *sorted(effects.rebinds)]
        needs = effects.reads | {*binds} - text.surely_binds
        self._aliasing.note(tree, self.functions)
        changed = effects.changes | text.iterated | self._changed_with(effects)
        results = self._results(node, binds, changed)
        self._aliasing.note_results(results)
        is_one_call = self._only_a_call(tree) and len(results) == isinstance(node, ast.Assign)
        statement = Statement(
            source,
            effects,
            results,
            frozenset(n for n in needs if n not in self.bound_by and n not in self.functions),
            sorted(self._dependencies(step_id, effects, binds, is_one_call) - {step_id}),
            is_one_call,
            is_check=isinstance(node, ast.Assert),
        )
        self._note_active(text, effects, binds)
        self._note_meanings(node, text, binds)
        self.bound_by |= dict.fromkeys(binds, step_id)
        return statement

    def _learn_names(self, text: _Text) -> None:
        self.imported |= text.imports
        self.deleted |= text.deleted
        self.active |= dict.fromkeys(text.from_random, _RANDOM)
        if text.methods:
            self.mutators |= text.methods

    def _note_active(self, text: _Text, effects: Effects, binds: list[str]) -> None:
        """Mark the variables that may have come to hold a function or an iterator."""
        if not (
            text.may_be_active
            or any(name in self.active for name in text.effects.reads)
            or any(name in self.functions for name in text.uncalled)
        ):
            return
        if (lasting := self.lasting(text.tree, Use.BOUND)) is None:
            return
        holders = set(binds)
        if effects.mutates and lasting.gives_active:  # it may have been put into any of these
            groups = (self._sharing[name] for name in effects.reads if name in self._sharing)
            holders.update(*(group.names for group in groups))
        for name in holders:
            self.active[name] = self.active.get(name, NOTHING) | lasting

    def _note_meanings(self, node: ast.AST, text: _Text, binds: list[str]) -> None:
        """Keep track of the names that surely stand for one function or module."""
        for name in binds:
            self.definitions.pop(name, None)
            self.modules.pop(name, None)
        if text.imports:
            self.modules |= {n: m for n, m in imported_modules(node).items() if n in binds}
        if defined := definition(node):
            name, function = defined
            if not getattr(function, "decorator_list", None):
                self.definitions[name] = function
            if name in self.active.get(name, NOTHING).reads:
                self.active[name] |= Effects(recurses=True)

    def _changed_with(self, effects: Effects) -> set[str]:
        if not effects.mutates:
            return set()
        groups = {self._sharing[name] for name in effects.reads if name in self._sharing}
        sharing = {name for group in groups for name in group.names}
        found = self._aliasing.changed_with(effects, sharing)
        return {name for name in found if name not in self.definitions}

    def _results(self, node: ast.AST, binds: list[str], changed: frozenset[str]) -> list[str]:
        if isinstance(node, _DEFINITIONS):
            return []
        names = dict.fromkeys([*binds, *sorted(name for name in changed if name in self.bound_by)])
        if isinstance(node, ast.For | ast.While):  # the rest are the loop's own
            own = _target(node)
            return [name for name in names if name in self.bound_by and name not in own]
        return [name for name in names if name not in self.imported]

    def _dependencies(
        self, step_id: str, effects: Effects, binds: list[str], is_one_call: bool
    ) -> set[str]:
        variables = {
            name
            for name in effects.reads
            if name in self.bound_by or not (name in self.functions or name in BUILTINS)
        }
        after = {self.bound_by[name] for name in (*variables, *binds) if name in self.bound_by}
        for name in binds:
            after |= self._read_by.pop(name, set())
        for name in effects.reads:
            self._read_by.setdefault(name, set()).add(step_id)

        groups = {self._group(name) for name in variables if not self._is_module(name)}
        changes = effects.mutates or effects.inserts
        for group in groups:
            after |= group.mutated_by
            if changes:
                after |= group.used_by
                group.mutated_by, group.used_by = {step_id}, set()
            group.used_by.add(step_id)
        # A tool is given copies, so its result shares nothing with its arguments.
        if changes or (binds and not is_one_call):
            self._share(groups | {self._group(n) for n in binds if not self._is_module(n)})

        after.update(self._ending)
        self._since_ending.append(step_id)
        if effects.ends_plan:
            after.update(self._since_ending)
            self._since_ending, self._ending = [], [step_id]
        return after

    def _is_module(self, name: str) -> bool:
        """Or something from one, which has no state. That of `random` counts as data."""
        if name in self.imported:
            return name != "random"
        return name in MODULES and name not in self.bound_by and name not in self._last_bound

    def _only_a_call(self, tree: ast.Module) -> bool:
        match tree.body:
            case [
                ast.Assign([ast.Name()], ast.Call(ast.Name(name)))
                | ast.Expr(ast.Call(ast.Name(name)))
            ] if name in self.functions:
                return self.functions[name].is_tool and name not in self.bound_by
        return False

    def _group(self, name: str) -> _Sharing:
        if name not in self._sharing:
            self._sharing[name] = _Sharing({name})
        return self._sharing[name]

    def _share(self, groups: set[_Sharing]) -> None:
        largest = max(groups, key=lambda group: len(group.names), default=None)
        for group in groups - {largest}:
            assert largest
            largest.names |= group.names
            largest.mutated_by |= group.mutated_by
            largest.used_by |= group.used_by
            self._sharing |= dict.fromkeys(group.names, largest)


def _runs_code(function: ast.FunctionDef) -> bool:
    """Whether defining it already calls something."""
    defaults = (node for node in ast.walk(function.args) if isinstance(node, ast.Call))
    return bool(function.decorator_list) or any(defaults)


def aliases(functions: Mapping[str, Function]) -> dict[str, str]:
    """The built-ins that a tool has pushed aside, with the names that they go by."""
    return {f.name: name for name, f in functions.items() if not f.is_tool and name != f.name}
