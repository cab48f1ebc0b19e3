"""From a finished run to a proved plan: its own steps, a model's, or only its opening."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from planloom.errors import UsageError
from planloom.plan.header import read_header
from planloom.plan.python.syntax import free_names, parse_code
from planloom.plan.schema import Plan, Step
from planloom.plan.values import as_text, compact, preview
from planloom.redaction import is_secret, redact
from planloom.run.agent import Agent
from planloom.run.turns import GIVEN
from planloom.saving.files import SavedPlan, as_data, as_source, can_be_default
from planloom.saving.inputs import Substitution, as_number, check_names, escape, mentions, names_in
from planloom.saving.literals import literals, scalars
from planloom.saving.proof import Proof
from planloom.saving.recording import Recording
from planloom.saving.rewriting import NotGeneralError, rewrite
from planloom.saving.selection import AFRESH, Selection, refusal
from planloom.state import State
from planloom.storage.turn_journal import TurnJournal


def _findable(value: Any) -> bool:
    return value not in (None, [], {}) and type(value) is not bool and bool(as_text(value).strip())


class Generalisation:
    def __init__(
        self, state: State, journal: TurnJournal, asked: dict[str, Any], agent: Agent | None
    ) -> None:
        self._run, self._agent = Selection(state, journal), agent
        self._recording = Recording(state, journal, agent.tools if agent else {})
        self._goal = state["turn"]["goal"]
        self._notes: list[str] = []
        self._whole = self._run.whole()
        # A constant at the top of a given plan is an input, and so is one that the user names.
        constants = read_header(self._whole.steps).defaults
        self._hoisted = {
            name: value
            for name, value in constants.items()
            if name in asked
            or (self._run.is_given and (can_be_default(value) or is_secret(name, value)))
        }
        self._had = self._hoisted | journal.inputs
        self._new = self._new_inputs(asked)
        self._inputs = self._had | self._new
        check_names(self._new, names_in(self._whole))

    def _new_inputs(self, asked: dict[str, Any]) -> dict[str, Any]:
        for name, value in asked.items():
            had = self._had.get(name, value)
            if as_text(had) != as_text(value):
                shown = "a secret" if is_secret(name, had) else preview(had)
                raise UsageError(f"The run already has the input {name}, as {shown}: leave it out.")
            if name not in self._had and not _findable(value):
                raise UsageError(f"The input {name} needs the text or number that the run used.")
        return {name: value for name, value in asked.items() if name not in self._had}

    async def saved(self, in_python: bool) -> SavedPlan:
        own, places, unclear = self._with_inputs(self._whole)
        self._require_uses(places)
        doubt = self._run.lost_check or unclear or next(self._run.doubts(), None)
        doubt = doubt or self._derived_number(own)
        if not doubt and in_python and as_source(own, {}) is None:
            doubt = "it has JSON steps, and a Python file was asked for"
        elif not doubt and (doubt := await self._objection(own)):
            silent = self._run.without_answer(own)
            if silent.steps and not await self._objection(silent):
                own, doubt = silent, None
        if not doubt:
            if later := [entry["id"] for entry in self._run.informed]:
                self._notes.append(
                    f"Planned after results were seen: {preview(', '.join(later))}. A replay "
                    "found no result written in them; check that they suit other data too."
                )
            return self._finished(own, places)
        try:
            return await self._rewritten(doubt)
        except NotGeneralError as error:
            return await self._opening(doubt, str(error), in_python)

    def _derived_number(self, plan: Plan) -> str | None:
        """A planner that is told "15% off" may write 0.85, which would not follow the input."""
        numeric = [name for name, value in self._new.items() if as_number(value) is not None]
        if not numeric or self._run.is_given:
            return None
        numbers = (each for each in literals(plan.steps) if not isinstance(each, str))
        for number in numbers:
            if number not in (0, 1) and not mentions(self._goal, number):
                return f"{number} may have been worked out from the input {numeric[0]}"
        return None

    async def _rewritten(self, doubt: str) -> SavedPlan:
        agent = self._agent
        if self._run.lost_check:
            raise NotGeneralError("it would lack that check")
        if not (agent and agent.models.has("planner")):
            raise NotGeneralError("there is no model to write one")
        if agent.middleware.guards_models:
            raise NotGeneralError("asking a model outside a run would bypass the middleware")
        if absent := self._recording.named_tools - agent.tools.keys():
            raise NotGeneralError(f"the agent lacks the run's tool {min(absent)}")
        for name, value in self._new.items():  # the command line gives a number as text
            if (number := as_number(value)) is not None and number in literals(self._whole.steps):
                self._inputs[name] = number
        plan = await rewrite(agent, self._recording, self._inputs, doubt, self._objection)
        self._notes.append(
            f"A model wrote this plan, since {doubt}. A replay of the run made the same writes; "
            "read it before you run it on other data."
        )
        reads = {s.id: {n.id for n in free_names(parse_code(s.code or ""))} for s in plan.steps}
        places = {name: [id for id in reads if name in reads[id]] for name in self._new}
        return self._finished(plan, places)

    async def _opening(self, doubt: str, why_not: str, in_python: bool) -> SavedPlan:
        why = f"{doubt}, and there is no general plan, as {why_not}"
        if opening := self._run.opening() if self._run.informed else None:
            plan, places, unclear = self._with_inputs(opening)
            fits = not in_python or as_source(plan, {}) is not None
            if fits and not (unclear or await self._objection(plan)):
                self._notes.append(f"Only the first steps are saved: {why}.")
                return self._finished(plan, places)
        own = self._with_inputs(self._whole)[0]
        if date := self._run.fixed_date(own):
            raise refusal(why, f"make it an input, such as day={date}")
        raise refusal(why, f"name fixed values as inputs, save with a model, or {AFRESH}")

    async def _objection(self, plan: Plan) -> str | None:
        if date := self._run.fixed_date(plan):
            return f"it has the date {date}, which would stay the same on every later day"
        if not plan.open and (unused := self._new.keys() - names_in(plan)):
            return f"it does not use the input {min(unused)}"
        known = f"{self._run.known}\n{compact(self._inputs)}"
        return await Proof(self._recording, self._inputs, known, self._run.earlier).objection(plan)

    def _with_inputs(self, plan: Plan) -> tuple[Plan, dict[str, list[str]], str | None]:
        """The plan with inputs in the place of their values, those places, and any doubt."""
        steps, left = [], set(self._hoisted)
        for step in plan.steps:
            if step.code and (names := read_header([step]).defaults.keys() & left):
                left -= names
            else:
                steps.append(step)
        plan = plan.model_copy(update={"steps": steps})
        # A planner may write out the value of an input where it could have referred to it.
        used = names_in(plan)
        copied = {
            name: value
            for name, value in ({} if self._run.is_given else self._had).items()
            if _findable(value) and (name not in used or as_number(value) is None)
        }
        substitution = Substitution(_distinct(copied, self._new) | self._new)
        general = substitution.plan(plan)
        self._inputs |= {n: v for n, v in substitution.numbers.items() if n in self._new}
        return general, substitution.places, next(self._unclear(plan, substitution.places), None)

    def _unclear(self, plan: Plan, places: dict[str, list[str]]) -> Iterator[str]:
        """Equal values may be unrelated, and only a reader can tell which of them is the input."""
        for name, found in places.items():
            value = self._inputs[name]
            common = as_number(value) is not None or re.fullmatch(r"[a-z]+", as_text(value))
            calls = (call.record.args.values() for call in self._recording.calls)
            twice = any([*args].count(value) > 1 for args in calls)
            answers = {"answer", *(s.id for s in plan.steps if s.code and _is_answer(s))}
            count = (
                len(found) if as_number(value) is not None else sum(p not in answers for p in found)
            )
            if count > 1 and (common or twice or mentions(self._goal, value) > 1):
                where = preview(", ".join(dict.fromkeys(found)), 200)
                yield f"{name} has {len(found)} equal values (in {where}), which may be unrelated"

    def _require_uses(self, places: dict[str, list[str]]) -> None:
        for name, value in self._new.items():
            if places[name] or (self._run.informed and mentions(self._goal, value)):
                continue
            shown = f"The value of the input {name}"
            if not mentions(self._goal, value):
                raise UsageError(
                    f"{shown} is nowhere in the plan or its goal: spell it as they do."
                )
            raise UsageError(
                f"{shown} is only in the goal, so the steps would do the same for any other: "
                "give the value as the steps spell it."
            )

    def _goal_template(self, places: dict[str, list[str]]) -> str:
        turn, given = self._run.turn, self._run.journal.plan(GIVEN)
        stated = (
            given and not turn["message"] and (given.given or json.loads(given.text)).get("goal")
        )
        text = (
            stated + escape(self._goal.removeprefix(turn["request"]))
            if stated
            else escape(self._goal)
        )
        secrets = {n: v for n, v in self._inputs.items() if is_secret(n, v) and _findable(v)}
        text = Substitution(_distinct(secrets, {})).prose(text)
        values = _distinct({} if stated else self._had, self._new) | self._new
        # A number that the goal has twice may mean two things.
        clear = {
            name: value
            for name, value in values.items()
            if _findable(value)
            and name not in secrets
            and (as_number(value) is None or mentions(text, value) == 1)
        }
        substitution = Substitution(clear)
        text = substitution.value(text, "goal")
        for name, found in substitution.places.items():
            places.setdefault(name, []).extend(found)
        unsaid = [
            name for name in values if name not in secrets and "goal" not in places.get(name, ())
        ]
        if text and (unsaid := [n for n in unsaid if n in self._new or mentions(text, values[n])]):
            # Or else a replan, and the answer, would go by the goal's own words for the old value.
            text += "\n\nThese override the above: " + ", ".join(
                f"{n} = {{{{{n}}}}}" for n in unsaid
            )
        return redact(text)

    def _finished(self, plan: Plan, places: dict[str, list[str]]) -> SavedPlan:
        inputs = self._inputs
        self._require_no_secret(plan)
        for name, found in places.items():
            if len(found) > 1:
                self._notes.append(f"{name} stands for {len(found)} equal values: check each.")
        required = {n: v for n, v in inputs.items() if is_secret(n, v) or not can_be_default(v)}
        defaults = {name: value for name, value in inputs.items() if name not in required}
        plan = plan.model_copy(update={"goal": self._goal_template(places), "inputs": defaults})
        if plan.open:
            self._notes.append("The plan is open: on each run, the planner plans the rest.")
        elif not (plan.answer or any(map(_is_answer, plan.steps))):
            self._notes.append("The plan does not word its answer, so a model does on each run.")
        if self._run.earlier:
            self._notes.append("The run followed other turns: check that its goal stands alone.")
        texts = [
            each.casefold() for each in literals(plan.steps, plan.answer) if isinstance(each, str)
        ]
        for name, value in self._new.items():
            word = as_text(value).casefold()
            if any(map(str.isalpha, word)) and any(word in text for text in texts):
                self._notes.append(f"The value of {name} is still written out in some text.")
        where = {name: list(dict.fromkeys(found)) for name, found in places.items() if found}
        forms = as_data(plan, required), as_source(plan, required)
        return SavedPlan(*forms, where, list(required), self._notes)

    def _require_no_secret(self, plan: Plan) -> None:
        named = [*self._inputs.items()]
        named += (pair for call in self._recording.calls for pair in call.record.args.items())
        secrets = {v for name, value in named if is_secret(name, value) for v in scalars(value)}
        inputs = [v for n, x in self._inputs.items() if is_secret(n, x) for v in scalars(x)]
        for value in literals(plan.steps, plan.answer):
            text = as_text(value)
            if value in secrets or redact(text) != text or any(mentions(text, v) for v in inputs):
                raise refusal(
                    "a password or key is written into its steps",
                    "name it as an input, such as password=…, which is saved with no default",
                )


def _is_answer(step: Step) -> bool:
    nodes = ast.walk(parse_code(step.code)) if step.code and not step.tools else ()
    return any(isinstance(n, ast.Name) and n.id in ("answer", "plan_answer") for n in nodes)


def _distinct(values: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    """The first input of each value that none of the others has."""
    taken = set(map(as_text, others.values()))
    first = {as_text(value): name for name, value in reversed(values.items())}
    return {name: values[name] for text, name in first.items() if text not in taken}
