"""A finished run's own steps as one plan, and the doubts about running that again."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from planloom.errors import UsageError
from planloom.plan.header import read_header
from planloom.plan.python.syntax import called_name, free_names, parse_code
from planloom.plan.schema import Plan, Step
from planloom.plan.templates import bare, holes
from planloom.plan.values import compact, preview
from planloom.run.steps import has_value
from planloom.run.turns import GIVEN
from planloom.saving.inputs import mentions, tree_of
from planloom.saving.literals import literals
from planloom.state import State, StepState
from planloom.storage.turn_journal import TurnJournal

AFRESH = "run the whole goal in a new thread, and save that"
_MISTAKES = ("reference", "arguments", "broken_check")
"""Failures of the plan's own text, which say nothing about the data."""


def refusal(why: str, remedy: str = AFRESH) -> UsageError:
    return UsageError(f"This run cannot be saved: {why}. To go on, {remedy}.")


def _built_in(step: Step) -> str:
    """`answer` for a statement that is only a call of `answer`."""
    node = parse_code(step.code).body[0] if step.code and not step.tools else None
    return called_name(node.value).removeprefix("plan_") if isinstance(node, ast.Expr) else ""


class Selection:
    def __init__(self, state: State, journal: TurnJournal) -> None:
        self.state, self.journal = state, journal
        self.turn, self.entries = state["turn"], state["plan"]["steps"]
        self._require_own_work()
        history = [exchange["plan"] for exchange in self.turn["history"]]
        self._blind = history[: self._first_informed(history)]
        """The plans that were written before any result existed."""
        self._dropped = [entry for revision in state["revisions"] for entry in revision["steps"]]
        self.is_given = all(entry["plan"] == GIVEN for entry in self.entries)
        self.informed = [e for e in self.entries if e["plan"] not in self._blind or "remedies" in e]
        """The steps that a model wrote or repaired with results in view."""

        ids = [message.id for message in state["messages"]]
        before = ids.index(self.turn["message"]) if self.turn["message"] in ids else 0
        said = (m.text for m in state["messages"][:before] if m.type in ("ai", "tool"))
        self.earlier = "" if self.is_given else "\n".join(said)
        """What the planner could read of the thread's earlier turns."""
        records = () if self.earlier else filter(None, map(journal.plan, self._blind))
        texts = [re.sub(r"\\[nt]", " ", record.text) for record in records]
        # The `def` of a saved plan that a plan calls is in no reply.
        texts += (
            e["code"] for e in self.entries if e.get("code", "")[:4] == "def " and "line" not in e
        )
        self.known = "\n".join([self.turn["goal"], compact(journal.inputs), *texts])

    def _require_own_work(self) -> None:
        outcome = self.state.get("outcome")
        if not outcome:
            raise refusal("it has not ended", "resume it, and save it once it is done")
        if outcome["status"] != "done":
            why = f"it ended {outcome['status']} ({preview(outcome['reason'], 200)})"
            raise refusal(why, "save a run that ended done")
        if not self.entries:
            raise refusal("it was answered with no steps", "save a run that has a plan")
        for decision in self.journal.decisions(self.turn["decisions"]).values():
            if decision.kind == "approval" and decision.type in ("edit", "reject"):
                raise refusal(
                    f"a person {decision.type}ed one of its calls, so the plan would make "
                    "the call that was turned down",
                    "put the correction in the goal, run that and save it",
                )
        ran = {entry["plan"] for entry in self.entries}
        begun = False
        for exchange in self.turn["history"]:
            begun |= exchange["plan"] in ran
            if begun and exchange["note"] and exchange["note"]["reason"] in ("message", "feedback"):
                raise refusal("the user changed its goal or plan after some steps had run")

    def _first_informed(self, history: list[str]) -> int:
        """The place of the first reply that the planner gave after a call had ended."""
        seen = min((call.end for _, call in self.journal.calls()), default=None)
        for at, plan in enumerate(history[1:], 1):
            asked = self.journal.reply(f"{plan}/plan/0")
            after_a_step = any(entry["plan"] in history[:at] for entry in self.entries)
            if after_a_step or (asked and seen is not None and seen <= asked.start):
                return at
        return len(history)

    def whole(self) -> Plan:
        """Every round's steps, without what only served the planner between the rounds."""
        last, plan = self.entries[-1]["plan"], self.state["plan"]
        steps = []
        for entry in self.entries:
            step = Step.read(entry)
            if entry["plan"] not in self._blind and re.search(r"\d", step.title or ""):
                step.title = None
            between = ("todo", "lesson") if entry["plan"] == last else ("todo", "lesson", "print")
            if _built_in(step) not in between:
                steps.append(step)
        stated = not self.informed and not any(step.code for step in steps)
        criteria = plan.get("criteria", []) if stated else []
        whole = Plan(steps=steps, answer=plan.get("answer"), criteria=criteria)
        if not self._answered_in_hindsight(whole):
            return whole
        # The planner saw that there was nothing to do. On other data there may be.
        looked = self.turn["history"][-1]["plan"] != last
        whole.open = bool(self.turn["goal"]) and looked and not self._has_written
        return self.without_answer(whole)

    @property
    def _has_written(self) -> bool:
        return any(write.status == "made" for write in self.journal.writes())

    def _answered_in_hindsight(self, plan: Plan) -> bool:
        """With every result in view, its very wording may be a conclusion from them."""
        last = self.turn["history"][-1]["plan"]
        had_more_to_learn = any(self._has_called(e) for e in self.entries if e["plan"] == last)
        is_fixed = bool(plan.answer) and not any(holes(plan.answer))
        return last not in self._blind and (is_fixed or not had_more_to_learn)

    def _has_called(self, entry: StepState) -> bool:
        calls = self.journal.calls_of(entry["key"])
        return any(call.kind not in ("code", "python") for _, call in calls)

    @staticmethod
    def without_answer(plan: Plan) -> Plan:
        steps = [step for step in plan.steps if _built_in(step) != "answer"]
        return plan.model_copy(update={"steps": steps, "answer": None})

    def opening(self) -> Plan | None:
        """The steps before the first that was planned in sight of results, as an open plan."""
        steps = []
        for entry in self.entries:
            if entry in self.informed[:1] or not has_value(entry):
                break
            steps.append(Step.read(entry))
        steps = [step for step in steps if _built_in(step) != "todo"]
        has_work = bool(read_header(steps).body) and self.turn["goal"] and not self.earlier
        return self.without_answer(Plan(steps=steps, open=True)) if has_work else None

    @property
    def lost_check(self) -> str | None:
        """A guard that stopped the run, and that no plan which replays the run can keep."""
        failed = next((e["id"] for e in self._dropped if e.get("failure") == "check"), None)
        return failed and f"step {failed} failed its check, and the run went on without it"

    def doubts(self) -> Iterator[str]:
        """Choices that the planner made by looking, which a replay on the same data cannot show."""
        for entry in (*self.entries, *self._dropped):
            failed = entry["status"] == "failed" and entry.get("failure") not in _MISTAKES
            if failed or entry["status"] == "partial":
                yield f"step {entry['id']} failed, and later steps were planned around that"
        writers = {write.origin[0].step for write in self.journal.writes()}
        writers.difference_update(self._following())
        for entry in self.informed:
            step, start = Step.read(entry), f"step {entry['id']} was planned in sight of results"
            is_new = entry["plan"] not in self._blind and not self._is_restated(entry)
            if is_new and step.id in writers:
                yield f"{start}, and would write the same whatever they are next time"
            for number in _thresholds(step):
                if number not in (0, 1) and not mentions(self.known, number):
                    yield f"{start}, and compares with {number}, which the goal does not give"

    def _is_restated(self, entry: StepState) -> bool:
        """Whether a plan that failed had meant to do the same."""
        same = ("code", "tool", "args", "literal")
        blind = (each for each in self._dropped if each["plan"] in self._blind)
        return any(all(each.get(name) == entry.get(name) for name in same) for each in blind)

    def _following(self) -> Iterator[str]:
        """The steps in which a call's result decides what happens, through any variables."""
        results: set[str] = set()
        for entry in self.entries:
            step = Step.read(entry)
            if step.code:
                reads = {name.id for name in free_names(parse_code(step.code))}
                follows = bool(reads & results) or len(step.tools or ()) > 1
            else:
                follows = bool(step.when or any(each.names for each in step.list_expressions))
            if follows or not step.code or self._has_called(entry):
                results.update(step.variables or [step.id])
            else:
                results.difference_update(step.variables)
            yield from [step.id] if follows else []

    def fixed_date(self, plan: Plan) -> str | None:
        """The planner is told the date, and turns "today" into one that would never move on."""
        year, said = int(self.turn["started"][:4]), self.turn["goal"] + compact(self.journal.inputs)
        years = "|".join(str(each) for each in (year - 1, year, year + 1) if str(each) not in said)
        date = rf"(?<![\d.])(?:{years or '(?!)'})(?:[-/]?[01]\d(?:[-/]?[0-3]\d)?)?(?!\d)"
        found = re.search(date, "\n".join(map(str, literals(plan.steps))))
        return found[0] if found and not self.is_given else None


def _thresholds(step: Step) -> Iterator[Any]:
    conditions = [each for each in (step.when, step.for_each) if isinstance(each, str)]
    sources = [step.code, step.python, *(bare(each).source for each in conditions)]
    for tree in map(tree_of, filter(None, sources)):
        # An assert that goes stale fails, and says so.
        for node in () if isinstance(tree.body[0], ast.Assert) else ast.walk(tree):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            values = (side.value for side in sides if isinstance(side, ast.Constant))
            yield from (value for value in values if type(value) in (int, float))
