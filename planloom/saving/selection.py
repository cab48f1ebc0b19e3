"""Which of a finished run's steps may run again.

What a model wrote before any result existed cannot hold one. What it wrote afterwards may, copied,
computed or reworded, so that is kept only where each of its words has another origin.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from planloom.errors import UsageError
from planloom.plan.compiler import Linker
from planloom.plan.replies import json_reply
from planloom.plan.schema import Plan, Step
from planloom.plan.validation import Rules, validate
from planloom.plan.values import compact, preview
from planloom.saving.wording import Vocabulary, Wording
from planloom.state import FINISHED, State, StepState
from planloom.storage.turn_journal import TurnJournal

AFRESH = "run the whole goal in a new thread, and save that"


def refusal(why: str, remedy: str = AFRESH) -> UsageError:
    return UsageError(f"This run cannot be saved: {why}. To go on, {remedy}.")


@dataclass
class Selection:
    state: State
    journal: TurnJournal
    vouched: Collection[str]
    """Values that the user has named as inputs."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.turn, self.entries = self.state["turn"], self.state["plan"]["steps"]
        self.inputs = self.journal.inputs
        self.said = [self.turn["goal"], compact(self.inputs)]
        # A value from the goal needs no vouching, and must not hide that it was chosen by looking.
        goal = Vocabulary([self.turn["goal"]])
        self.vouched = [value for value in self.vouched if goal.stranger([value])]

    def plan(self) -> Plan:
        self._require_own_work()
        history = [exchange["plan"] for exchange in self.turn["history"]]
        blind = history[: self._first_informed(history)]
        first = self._written(blind[-1])
        self._known = Vocabulary([*self.said, *self.vouched, *Wording.of(*first.steps).all])
        originals = {step.id: step for step in first.steps}
        early = [entry for entry in self.entries if entry["plan"] in blind]
        later = [entry for entry in self.entries if entry["plan"] not in blind]
        steps = [self._unrepaired(Step.read(e), originals.get(e["id"])) for e in early]
        plan = Plan(steps=steps, criteria=first.criteria, open=first.open, todo=first.todo)
        plan.answer = first.answer if len(blind) == len(history) else None

        done = {entry["id"] for entry in early if entry["status"] in FINISHED}
        replaced = [step for step in first.steps if step.id not in done]
        if doubt := self._doubt(later, replaced):
            if not steps:
                raise refusal(doubt)
            plan.open = True
            self.notes.append(f"Only the first plan's finished steps are saved: {doubt}.")
        elif later:
            plan.steps += [self._without_stale_title(Step.read(entry)) for entry in later]
            plan.open, plan.todo = False, []
            self.notes.append(
                f"Planned after results were seen: {preview(', '.join(e['id'] for e in later))}. "
                "No result is written in them; check that they suit other data too."
            )
        if plan.open:
            self.notes.append("The plan is open: on each run, the planner plans the rest anew.")
        if self.state["plan"].get("answer") and not plan.answer:
            self.notes.append("The answer template is left out: it was written after the results.")
        self._require_no_earlier_turn(plan, blind[-1] == "given")
        return plan

    def _require_own_work(self) -> None:
        outcome = self.state.get("outcome")
        if not outcome:
            raise refusal("it has not ended", "resume it, and save it once it is done")
        if outcome["status"] != "done":
            why = f"it ended {outcome['status']} ({preview(outcome['reason'], 200)})"
            raise refusal(why, "save a run that ended done")
        if any("code" in entry for entry in self.entries):
            raise refusal("its plan is in Python", "copy the plan from `planloom show`")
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

    def _written(self, plan_id: str) -> Plan:
        """A plan as it was proposed, before any repair."""
        try:
            record = self.journal.plan(plan_id)
            plan = Plan.read(record and (record.given or json_reply(record.text)))
        except ValueError:
            raise refusal("it did not start with a plan") from None
        linker = Linker({}, (), {step.id for step in plan.steps})
        for step in plan.steps:
            linker.name(step)
        return plan

    def _unrepaired(self, step: Step, original: Step | None) -> Step:
        """The critic saw real data. Its repair stays if it mended references and no more."""
        if original is None or step.dump() == original.dump():
            return step
        now, before = Wording.of(step), Wording.of(original)
        guarded = step.when or not original.when
        if guarded and now.plain == before.plain and not self._known.stranger(now.constants):
            return step
        self.notes.append(
            f"Step {step.id} is saved as first planned: its repair wrote in values from this run."
        )
        return original

    def _doubt(self, later: list[StepState], replaced: list[Step]) -> str | None:
        """Why the steps that were planned in sight of results cannot be trusted to hold again."""
        old = [entry for revision in self.state["revisions"] for entry in revision["steps"]]
        for entry in (*self.entries, *old):
            if entry["status"] == "partial":
                return f"step {entry['id']} failed for some items, and later steps made up for them"
            if entry.get("failure") == "check":
                return f"step {entry['id']} failed its check, and later steps went on without it"
        failed = {entry["id"] for entry in old if entry["status"] == "failed"}
        meant = Wording.of(*(step for step in replaced if step.id not in failed))
        if word := Vocabulary(Wording.of(*map(Step.read, later)).all).stranger(meant.all):
            return f"the first plan's {preview(word, 60)!r} was given up after results were seen"
        planned = Vocabulary([*self.vouched, *Wording.of(*replaced).plain])
        writers = {write.origin[0].run for write in self.journal.writes()}
        for entry in later:
            step = Step.read(entry)
            wording, start = Wording.of(step), f"step {step.id} was planned after results were seen"
            if word := planned.stranger(wording.plain) or self._known.stranger(wording.constants):
                return f"{start}, and its {preview(word, 60)!r} may come from them"
            if (record := self.journal.plan(entry["plan"])) and record.open:
                return f"{start}, and they also decided what came next"
            alike = [other for other in replaced if step.tool and step.tool == other.tool]
            if any(step.when or not other.when for other in alike):
                continue
            guarded = step.when or any(each.names for each in step.list_expressions)
            if entry["key"] in writers and not guarded:
                return f"{start}, and it would write whatever they are next time"
            if not (step.names - set(step.after) or replaced):
                return f"{start}, and it would run whatever they are next time"
        if replaced and not later:
            return f"step {replaced[0].id} did not finish, and no step took its place"
        return None

    def _without_stale_title(self, step: Step) -> Step:
        if step.title and self._known.stranger([step.title]):
            step.title = None
        return step

    def _require_no_earlier_turn(self, plan: Plan, given: bool) -> None:
        findings = self.state.get("memory", {}).get("findings", ())
        earlier = {each["id"] for each in findings if each["turn"] != self.turn["id"]}
        earlier -= self.inputs.keys()
        # The thread forgets old findings, and the name of one is then simply unknown.
        faults = list(map(str, validate(Plan(steps=plan.steps), Rules({}, self.inputs))))
        unknown = [f for f in faults if ": unknown name " in f or "`after` names no step" in f]
        unknown += [f"{s.id}: {min(s.names & earlier)!r}" for s in plan.steps if s.names & earlier]
        if unknown:
            raise refusal(f"a step uses a result that is not the plan's own ({unknown[0]})")
        if given or not any(m.type in ("ai", "tool") for m in self.state["messages"][:-1]):
            return
        said = Vocabulary([*self.said, *self.vouched])
        for step in plan.steps:
            if word := said.stranger(Wording.of(step).all):
                raise refusal(
                    f"step {step.id} has {preview(word, 60)!r}, which is not in the goal and may "
                    "come from an earlier answer in the thread"
                )
        plan.answer, plan.criteria, plan.todo = None, [], []
        self.notes.append("The run followed other turns: check that its goal makes sense alone.")
