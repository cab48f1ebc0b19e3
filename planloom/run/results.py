"""Steps' results, which state refers to and the journal holds."""

from collections.abc import Iterable
from typing import Any

from planloom.run.steps import has_value, progressed
from planloom.state import FINISHED, Finding, StepState
from planloom.storage.records import Item, StatementOutput
from planloom.storage.turn_journal import Position, TurnJournal


def combine(journal: TurnJournal, items: list[Item], many: bool) -> Any:
    """A step's value. An item with no result leaves None in its place, so that nothing shifts."""
    values = [journal.value(i.result) if i.status == "done" and i.result else None for i in items]
    return values if many else next(iter(values), None)


def value_of(journal: TurnJournal, step: StepState | Finding) -> Any:
    record = journal.step(step["key"])
    value = combine(journal, record.items, record.many)
    return value[variable] if (variable := step.get("variable")) else value


def names_of(step: StepState) -> list[str]:
    """What its result goes by: a statement's variables, or else its id."""
    return step.get("variables") or [step["id"]]


def named_values(journal: TurnJournal, steps: Iterable[StepState]) -> dict[str, Any]:
    """The results by name. A later step's variable replaces an earlier one's."""
    values: dict[str, Any] = {}
    for step in filter(has_value, steps):
        value, names = value_of(journal, step), names_of(step)
        if len(names) > 1:
            values |= value or {}
        elif value is not None or "code" not in step or "variables" in step:
            values[names[0]] = value
    return values


def current_steps(journal: TurnJournal, steps: Iterable[StepState]) -> list[StepState]:
    """The steps as the journal has them, which is ahead of state while the executor works."""
    current = []
    for step in steps:
        record = journal.step(step["key"])
        if record.progress and step["status"] not in FINISHED:
            step = progressed(step, record.progress)
        if "items" in step:
            calls = journal.calls_of(step["key"]) if step["status"] == "running" else ()
            done = {Position.of(key).item for key, call in calls if not call.failure}
            step = {
                **step,
                "items_done": len(done) or sum(i.status in FINISHED for i in record.items),
            }
        current.append(step)
    return current


def plan_output(journal: TurnJournal, steps: Iterable[StepState], plan_id: str) -> StatementOutput:
    """All that the finished statements of one plan have told the runtime."""
    total = StatementOutput()
    for step in steps:
        if step["plan"] == plan_id and step["status"] == "done" and "code" in step:
            output = journal.step(step["key"]).output
            total.printed += output.printed
            total.unmet += output.unmet
            total.todo += output.todo
            total.criteria += output.criteria
            if not total.ends_plan:
                total.answer, total.question = output.answer, output.question
    return total
