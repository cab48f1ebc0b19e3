"""Saving a finished run as a plan with inputs, which runs again with no planner call."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planloom.errors import UsageError
from planloom.plan.schema import KINDS, Plan, Step
from planloom.plan.values import as_text, plain, preview
from planloom.run.turns import GIVEN
from planloom.saving.inputs import Substitution, check_names, escape
from planloom.saving.selection import Selection, refusal
from planloom.saving.wording import Wording
from planloom.state import State
from planloom.storage.turn_journal import TurnJournal

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from planloom.graphs.compiled import PlanGraph

__all__ = ["SavedPlan", "plan_schema", "save_plan", "saved_plan"]

_SCHEMA = "schema/plan.json"  # beside the plans, so that editors find it with no network
_FIRST = ("id", "title", *KINDS, "tools", "for_each", "when", "args", "literal")


@dataclass(frozen=True)
class SavedPlan:
    plan: dict[str, Any]
    """The file's content, which `graph.invoke({"plan": …})` takes as it is."""
    places: dict[str, list[str]]
    """Where each input took the place of its value."""
    notes: list[str]
    """What was left out, or deserves a look."""

    def write(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        file = Path(path)
        schema = file.parent / _SCHEMA
        try:
            if force:  # the old plan stays whole if the new one cannot be written
                draft = file.with_name(f".{file.name}.{os.getpid()}")
                _create(draft, self.plan)
                draft.replace(file)
            elif file.exists():
                raise UsageError(f"{file} exists: choose another name, or replace it with --force.")
            else:
                _create(file, self.plan)
            if not schema.exists():
                _create(schema, plan_schema())
        except OSError as error:
            raise UsageError(f"{file} cannot be written: {error}.") from None


def _create(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8", newline="\n") as out:
        out.write(json.dumps(content, ensure_ascii=False, indent=2) + "\n")


def plan_schema() -> dict[str, Any]:
    """The JSON Schema of a plan."""
    schema = Plan.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string", "description": "Where this schema is."}
    for part in ("Step", "Body"):
        schema["$defs"][part]["oneOf"] = [{"required": [kind]} for kind in KINDS]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def save_plan(
    graph: "PlanGraph",
    config: "RunnableConfig",
    path: str | os.PathLike[str],
    inputs: Mapping[str, Any] | None = None,
    *,
    force: bool = False,
) -> SavedPlan:
    """Write the thread's last run to a file. In async code, use `saved_plan` and `graph.aread`."""
    saved = saved_plan(*graph.read(config), inputs)
    saved.write(path, force=force)
    return saved


def saved_plan(
    state: State, journal: TurnJournal, inputs: Mapping[str, Any] | None = None
) -> SavedPlan:
    """The plan of a run that ended done. Each value in `inputs` becomes the input of its name."""
    had, turn = journal.inputs, state["turn"]
    new = _new_inputs(plain(dict(inputs or {})), had)
    selection = Selection(state, journal, [as_text(value) for value in new.values()])
    plan = selection.plan()
    check_names(new, plan.steps, plan.answer)

    # A planner may write out the value of an input where it could have referred to it.
    copied = {name: value for name, value in had.items() if _findable(value)}
    given = {entry["id"] for entry in state["plan"]["steps"] if entry["plan"] == "given"}
    by_user = Substitution(new)
    by_model = by_user if len(given) == len(plan.steps) else Substitution(copied | new)
    steps = [
        (by_user if step.id in given else by_model).step(step.dump(), step.id)
        for step in plan.steps
    ]
    in_steps = {name for each in (by_user, by_model) for name, at in each.places.items() if at}
    rest = by_user if given else by_model
    template = _goal_template(state, journal)
    goal = (by_user if template else by_model).value(template or escape(turn["goal"]), "goal")
    ending = {
        "open": plan.open,
        "todo": [rest.prose(text, "todo") for text in plan.todo],
        "criteria": [rest.prose(text, "criteria") for text in plan.criteria],
        "answer": plan.answer and rest.value(plan.answer, "answer"),
    }
    places = {
        name: list(dict.fromkeys(by_model.places.get(name, []) + by_user.places.get(name, [])))
        for name in by_model.places
    }
    read = [Step.read(step) for step in steps]
    _require_uses(new, places, {name for s in read for name in s.names} & in_steps, plan.open)
    _require_no_date([step for step in read if step.id not in given], selection)
    if goal and (unsaid := [name for name in new if "goal" not in places[name]]):
        # Or else a replan, and the answer, would go by the goal's own words for the old value.
        goal += "\n\nThese override the above: " + ", ".join(f"{n} = {{{{{n}}}}}" for n in unsaid)

    numbers = by_user.numbers | by_model.numbers
    content: dict[str, Any] = {"$schema": _SCHEMA, "format": 1, **({"goal": goal} if goal else {})}
    content["inputs"] = had | {name: numbers.get(name, value) for name, value in new.items()}
    content["steps"] = [_tidy(step) for step in read]
    content |= {name: value for name, value in ending.items() if value}
    notes = [*selection.notes, *_leftovers(new, read)]
    return SavedPlan(content, {name: at for name, at in places.items() if at}, notes)


def _findable(value: Any) -> bool:
    return value not in (None, [], {}) and type(value) is not bool and bool(as_text(value).strip())


def _new_inputs(asked: dict[str, Any], had: dict[str, Any]) -> dict[str, Any]:
    for name, value in asked.items():
        if name in had and as_text(had[name]) != as_text(value):
            raise UsageError(
                f"The run already has the input {name}, as {preview(had[name])}: leave it out."
            )
        if name not in had and not _findable(value):
            raise UsageError(f"The input {name} needs the text or number that the run used.")
    return {name: value for name, value in asked.items() if name not in had}


def _goal_template(state: State, journal: TurnJournal) -> str | None:
    """The goal of a given plan, with its holes, if that is what the run went by."""
    given, turn = journal.plan(GIVEN), state["turn"]
    template = given and not turn["message"] and (given.given or json.loads(given.text)).get("goal")
    return template + escape(turn["goal"].removeprefix(turn["request"])) if template else None


def _require_uses(
    new: dict[str, Any], places: dict[str, list[str]], used: set[str], is_open: bool
) -> None:
    for name, value in new.items():
        shown = f"The value {preview(value, 60)!r} of the input {name}"
        if not places[name]:
            raise UsageError(f"{shown} is nowhere in the plan or its goal: spell it as they do.")
        if name not in used and not is_open:
            raise UsageError(
                f"{shown} is only in {', '.join(places[name])}, so the steps would do the same "
                "for any other: give the value as the steps spell it."
            )


def _require_no_date(steps: list[Step], selection: Selection) -> None:
    """The planner is told the date, and turns "today" into one that would never move on."""
    year, said = int(selection.turn["started"][:4]), "\n".join(selection.said)
    years = "|".join(str(each) for each in (year - 1, year, year + 1) if str(each) not in said)
    date = re.compile(rf"(?<![\d.])(?:{years or '(?!)'})(?:[-/]?[01]\d(?:[-/]?[0-3]\d)?)?(?!\d)")
    for step in steps:
        if found := date.search("\n".join(Wording.of(step).all)):
            raise refusal(
                f"step {step.id} has the date {found[0]}, which the goal does not give and "
                "which would stay the same on every later day",
                f"make it an input, such as day={found[0]}",
            )


def _leftovers(new: dict[str, Any], steps: list[Step]) -> Iterator[str]:
    for name, value in new.items():
        text = as_text(value).casefold()
        left = [s.id for s in steps if any(text in each.casefold() for each in Wording.of(s).all)]
        if left and any(letter.isalpha() for letter in text):
            yield (
                f"{preview(value, 60)} is still in {preview(', '.join(left))}, in another case or "
                f"inside a longer word, and there it does not follow the input {name}."
            )


def _tidy(step: Step) -> dict[str, Any]:
    fields = step.dump()
    return {name: fields[name] for name in _FIRST if name in fields} | fields
