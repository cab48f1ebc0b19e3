"""Everything that can be known to be wrong with a plan before it runs."""

import builtins
import difflib
import graphlib
import keyword
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from jsonschema import Draft202012Validator, SchemaError

from planloom.plan.expressions import ExpressionError
from planloom.plan.order import Order, Tools, may_write
from planloom.plan.sandbox import MODULES
from planloom.plan.schema import Body, Plan, Step
from planloom.plan.templates import holes

_AMBIENT = MODULES | {name for name in vars(builtins) if name not in ("id", "input", "dir")}
_RESERVED = {"item", "true", "false", "null"}
_QUOTED_HOLE = re.compile(r"""['"]\{\{""")


@dataclass(frozen=True)
class Rules:
    """What a plan may use."""

    tools: Tools
    names: Collection[str] = ()
    """Inputs and earlier findings."""
    finished: Collection[str] = ()
    """The ids of this turn's finished steps, which are locked."""
    max_steps: int = 5000
    read_only: bool = False
    agents: bool = True
    model: bool = True
    titles: bool = False


def name_steps(steps: Iterable[Step], taken: Collection[str], first: int = 1) -> None:
    """Give an id to each step that has none."""
    for number, step in enumerate(steps, first):
        if not step.id:
            step.id = f"step{number}"
            while step.id in taken:
                step.id += "_"


def plan_faults(plan: Plan, rules: Rules) -> list[str]:
    if len(plan.steps) > rules.max_steps:
        return [f"{len(plan.steps)} steps are over the limit of {rules.max_steps}: use for_each"]
    ids = {step.id for step in plan.steps}
    known = ids | {*rules.names, *rules.finished}
    faults, seen = [], set()
    for step in plan.steps:
        if step.id in seen:
            faults.append(f"{step.id}: two steps have this id")
        seen.add(step.id)
        faults += step_faults(step, known, rules)
    try:
        faults += _unknown("answer", (n for e in holes(plan.answer) for n in e.names), known)
    except ExpressionError as error:
        faults.append(f"answer: {error}")
    return faults or _cycle(plan, ids, rules.tools)


def step_faults(step: Step, known: Collection[str], rules: Rules) -> list[str]:
    try:
        faults = [*_own_faults(step, rules)]
        for body in step.bodies:
            faults += _body_faults(body, rules)
        if stray := [name for name in step.after if name not in known]:
            faults.append(f"`after` names no step: {', '.join(stray)}")
        names = step.names - set(step.after)
        return [f"{step.id}: {fault}" for fault in faults] + _unknown(step.id, names, known)
    except ExpressionError as error:
        return [f"{step.id}: {error} (text with {{{{ of its own goes in `literal`)"]


def _own_faults(step: Step, rules: Rules) -> Iterator[str]:
    if not step.id.isidentifier() or keyword.iskeyword(step.id) or step.id in _RESERVED:
        yield "this cannot be an id: use a Python name of your own, such as orders_2"
    if step.id in rules.finished:
        yield "a finished step has this id: use its result, or give the new step a new id"
    if rules.read_only and may_write(step, rules.tools):
        yield "it may write in a read-only run (if the tool only reads, pass read_only(tool))"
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


def _body_faults(body: Body, rules: Rules) -> Iterator[str]:
    if body.kind in ("think", "agent") and not rules.model:
        yield f"a {body.kind} step needs a model, and the agent has none"
    if body.agent and not rules.agents:
        yield "agent steps cannot be nested this deep: plan its work directly"
    for name in [body.tool] if body.tool else body.tools or []:
        if name not in rules.tools:
            yield f"there is no tool {name!r}{_suggestion(name, rules.tools)}"
    if body.tool and body.tool in rules.tools:
        unknown = {name for name, value in body.args.items() if any(holes(value))}
        yield from rules.tools[body.tool].faults(body.args | body.literal, unknown)


def _unknown(where: str, names: Iterable[str], known: Collection[str]) -> list[str]:
    hints = {"item": " (it exists only under for_each)", "result": " (it exists only in a check)"}
    return [
        f"{where}: unknown name {name!r}{hints.get(name) or _suggestion(name, known)}"
        for name in sorted(set(names))
        if name not in known and name not in _AMBIENT
    ]


def _suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, 1) if len(known) < 500 else []
    return f" (did you mean {close[0]!r}?)" if close else ""


def _cycle(plan: Plan, ids: set[str], tools: Tools) -> list[str]:
    order = Order(tools)
    waits = {step.id: (step.names & ids).union(order.add(step)) for step in plan.steps}
    try:
        graphlib.TopologicalSorter(waits).prepare()
    except graphlib.CycleError as error:
        circle = " → ".join(error.args[1][:12])
        return [f"steps wait for each other in a cycle ({circle}): list each after those it uses"]
    return []


def about_tools(fault: str) -> bool:
    """Whether a change to the tools, rather than a mistake in the plan, could explain a fault."""
    return ": there is no tool " in fault or " cannot take these arguments " in fault
