"""Everything that can be known to be wrong with a plan before it runs."""

import builtins
import contextlib
import graphlib
import keyword
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from jsonschema import Draft202012Validator, SchemaError

from planloom.plan.expressions import ExpressionError
from planloom.plan.order import Order, Tools, may_write
from planloom.plan.python.behaviour import MODEL_CALLS
from planloom.plan.python.code_checks import check_statement, suggestion
from planloom.plan.python.compiler import Linker
from planloom.plan.python.modules import missing_in_expression
from planloom.plan.python.program import Statement
from planloom.plan.python.syntax import bound_names, parse_code
from planloom.plan.sandbox.interpreter import MODULES
from planloom.plan.schema import Body, Plan, Step
from planloom.plan.templates import bare, holes

_AMBIENT = MODULES | {name for name in vars(builtins) if name not in ("id", "input", "dir")}
_RESERVED = {"item", "true", "false", "null"}
_QUOTED_HOLE = re.compile(r"""['"]\{\{""")


@dataclass(frozen=True)
class Rules:
    """What a plan may use."""

    tools: Tools
    names: Collection[str] = ()
    """Inputs and earlier findings."""
    finished: Sequence[Step] = ()
    """The steps of this turn that the plan builds on. Their ids are taken."""
    max_steps: int = 5000
    read_only: bool = False
    agents: bool = True
    model: bool = True
    titles: bool = False


@dataclass(frozen=True)
class Violation:
    where: str
    what: str
    about_tools: bool = False
    """A change to the tools, rather than a mistake in the plan, could explain it."""

    def __str__(self) -> str:
        return f"{self.where}: {self.what}" if self.where else self.what


class Validator:
    """Links and checks a plan's steps in their order, so it can follow a plan that streams."""

    def __init__(self, rules: Rules, coming: Sequence[Step] = ()) -> None:
        self._rules = rules
        self._linker = Linker(rules.tools, rules.finished, {step.id for step in coming})
        self._finished = {step.id for step in rules.finished}
        self._seen: set[str] = set()
        self._answered = False
        self.known = {*rules.names, *self._finished, *self._linker.program.bound_by}
        self._later: set[str] = set()
        for step in coming:
            self.known.add(step.id)
            with contextlib.suppress(ExpressionError):  # `check` reports it
                self._later.update(bound_names(parse_code(step.code)) if step.code else ())
        self._results = {s.id for s in (*rules.finished, *coming) if not s.code} | {*rules.names}

    def check(self, step: Step) -> list[Violation]:
        try:
            statement = self._linker.link(step)
            found = [Violation(step.id, what) for what in self._about_step(step)]
            if statement:
                found += self._about_code(step, statement)
            else:
                found += self._about_json(step)
        except ExpressionError as error:
            hint = "" if step.code else " (text with {{ of its own goes in `literal`)"
            found = [Violation(step.id, f"{error}{hint}")]
        self._seen.add(step.id)
        self.known.update([step.id, *step.variables])
        self._results.update([] if step.code else [step.id])
        return found

    def _about_step(self, step: Step) -> Iterator[str]:
        rules = self._rules
        reserved = step.id in _RESERVED and not step.code
        if not step.id.isidentifier() or keyword.iskeyword(step.id) or reserved:
            yield "this cannot be an id: use a Python name of your own, such as orders_2"
        if step.id in self._seen:
            yield "two steps have this id"
        if step.id in self._finished:
            yield "a finished step has this id: use its result, or give the new step a new id"
        if rules.read_only and may_write(step, rules.tools):
            yield "it may write in a read-only run (if the tool only reads, pass read_only(tool))"
        if stray := [name for name in step.after if name not in self.known]:
            yield f"`after` names no step: {', '.join(stray)}"

    def _about_code(self, step: Step, statement: Statement) -> Iterator[Violation]:
        rules, program, effects = self._rules, self._linker.program, statement.effects
        found = [*check_statement(statement, program, self._results, self._later)]
        if effects.built_ins & MODEL_CALLS and not rules.model:
            found.append((1, "it needs a model, and the agent has none", False))
        if "agent" in effects.built_ins and not rules.agents:
            found.append((1, "agent() cannot be nested this deep: do its work directly", False))
        if self._answered and effects.makes_calls:
            found.append((1, "it would never run, since the plan has ended by then", False))
        first = parse_code(statement.source).body[0]
        self._answered |= program.built_in(getattr(first, "value", first)) in ("answer", "ask")
        step.after = sorted({*step.after, *statement.outside & self._results - {*rules.names}})
        for line, what, about_tools in found:
            where = f"line {step.line + line - 1}" if step.line else step.id
            yield Violation(where, what, about_tools)

    def _about_json(self, step: Step) -> Iterator[Violation]:
        yield from (Violation(step.id, what) for what in _about_fields(step, self._rules))
        for body in step.bodies:
            yield from _about_body(step.id, body, self._rules)
        yield from _unknown(step.id, step.names - set(step.after), self.known)
        used = [expression for body in step.bodies for expression in body.expressions()]
        used += [*step.list_expressions, *(bare(text) for text in (step.when, step.check) if text)]
        for expression in used:
            causes = missing_in_expression(expression, self.known)
            yield from (Violation(step.id, cause) for cause in causes)


def validate(plan: Plan, rules: Rules) -> list[Violation]:
    """Everything that is wrong with the plan. Its steps are given their ids and links."""
    if len(plan.steps) > rules.max_steps:
        too_many = f"{len(plan.steps)} steps are over the limit of {rules.max_steps}: use a loop"
        return [Violation("", too_many)]
    validator = Validator(rules, plan.steps)
    found = [violation for step in plan.steps for violation in validator.check(step)]
    try:
        names = (name for hole in holes(plan.answer) for name in hole.names)
        found += _unknown("answer", names, validator.known)
    except ExpressionError as error:
        found.append(Violation("answer", str(error)))
    return found or _cycle(plan, rules.tools)


def _about_fields(step: Step, rules: Rules) -> Iterator[str]:
    if rules.titles and not step.title:
        yield "it needs a `title`, since a person will review the plan"
    if step.done_when and not rules.model:
        yield "`done_when` needs a model, and the agent has none"
    if any(_QUOTED_HOLE.search(text or "") for text in (step.when, step.check)):
        yield "`when` and `check` are Python: write names without quotes or braces"
    if step.returns is not None:
        try:
            Draft202012Validator.check_schema(step.returns)
        except SchemaError as error:
            yield f"`returns` is not a JSON Schema: {error.message}"


def _about_body(where: str, body: Body, rules: Rules) -> Iterator[Violation]:
    if body.kind in ("think", "agent") and not rules.model:
        yield Violation(where, f"a {body.kind} step needs a model, and the agent has none")
    if body.agent and not rules.agents:
        yield Violation(where, "agent steps cannot be nested this deep: plan its work directly")
    for name in [body.tool] if body.tool else body.tools or []:
        if name not in rules.tools:
            yield Violation(
                where, f"there is no tool {name!r}{suggestion(name, rules.tools)}", True
            )
    if body.tool and body.tool in rules.tools:
        unknown = {name for name, value in body.args.items() if any(holes(value))}
        errors = rules.tools[body.tool].argument_errors(body.args | body.literal, unknown)
        yield from (Violation(where, error, True) for error in errors)


def _unknown(where: str, names: Iterable[str], known: Collection[str]) -> list[Violation]:
    hints = {"item": " (it exists only under for_each)", "result": " (it exists only in a check)"}
    return [
        Violation(where, f"unknown name {name!r}{hints.get(name) or suggestion(name, known)}")
        for name in sorted(set(names))
        if name not in known and name not in _AMBIENT
    ]


def _cycle(plan: Plan, tools: Tools) -> list[Violation]:
    order, ids = Order(tools), {step.id for step in plan.steps}
    waits = {step.id: (step.names & ids).union(order.add(step)) for step in plan.steps}
    try:
        graphlib.TopologicalSorter(waits).prepare()
    except graphlib.CycleError as error:
        circle = " → ".join(error.args[1][:12])
        what = f"steps wait for each other in a cycle ({circle}): list each after those it uses"
        return [Violation("", what)]
    return []
