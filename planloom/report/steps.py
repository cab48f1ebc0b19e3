"""Every step that a run has had, joined with its calls and sub-goals from the journal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from planloom.plan.schema import Step
from planloom.plan.values.media import without_media
from planloom.run.results import current_steps
from planloom.state import FINISHED, State, StepState
from planloom.storage.records import CallRecord, ReplyRecord, StepRecord, SubGoalRecord
from planloom.storage.turn_journal import Position, TurnJournal

MOST_STEPS = 1000
_MOST_CALLS = 8
_MOST_SUBGOALS = 5
_MOST_INNER_STEPS = 200


def busy(spans: Iterable[tuple[float, float]]) -> float:
    """For how long at least one of these was under way."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


@dataclass
class Call:
    key: str
    record: CallRecord

    @property
    def place(self) -> list[int]:
        return _place(self.key)


@dataclass(frozen=True)
class ShownCall:
    record: CallRecord
    number: int
    """That of its item, or in a statement its own."""
    value: Any
    fault: str
    passed_check: bool
    """The user's own check has passed it."""


@dataclass
class SubGoal:
    key: str
    label: str
    state: State
    steps: list["Traced"]


@dataclass(eq=False)
class Traced:
    entry: StepState
    record: StepRecord
    """Its times and items."""
    calls: list[Call]
    """In the order of its items. A statement's own value is not among them."""
    dropped: bool
    """A revision has taken it out of the plan."""
    anchor: str = ""
    shown: list[ShownCall] = field(default_factory=list)
    subgoals: list[SubGoal] = field(default_factory=list)
    subgoal_count: int = 0
    round: int = 0
    """Which reply of the planner it came with, from 1."""
    value: Any = None
    """What a statement left in its variables."""

    @cached_property
    def step(self) -> Step:
        return Step.read(self.entry)

    @property
    def status(self) -> str:
        return self.entry["status"]

    @property
    def count(self) -> int | None:
        """Its items, or a statement's calls if it made several."""
        return len(self.calls) if self.step.code and self.calls[1:] else self.entry.get("items")

    @property
    def time(self) -> float | None:
        """That of its calls, which may have begun while the plan was still being written."""
        spans = [(call.record.start, call.record.end) for call in self.calls]
        return busy(spans) if spans else None

    @property
    def verdict(self) -> str:
        """What its checks came to."""
        if self.entry.get("failure") in ("check", "broken_check"):
            return "failed"
        passed = any(item.status == "done" for item in self.record.items)
        return "passed" if passed else "not run"


class Records:
    def __init__(self, state: State, journal: TurnJournal) -> None:
        self.journal = journal
        self.calls: dict[str, list[Call]] = defaultdict(list)
        """By the key of their step."""
        self.replies: dict[str, list[ReplyRecord]] = defaultdict(list)
        """By the key of their step, or else of their sub-goal, which is empty at the top."""
        self._agents: dict[str, list[tuple[str, SubGoalRecord]]] = defaultdict(list)
        for key, record in journal.calls():
            if record.kind != "code":
                self.calls[Position.of(key).step].append(Call(key, record))
        for calls in self.calls.values():
            calls.sort(key=lambda call: (call.place, call.record.start))
        for reply in journal.replies():
            self.replies[reply.step or ["", *reply.subgoals][-1]].append(reply)
        states = [state]
        for key, subgoal in journal.subgoals():
            self._agents[Position.of(key).step].append((key, subgoal))
            states.append(subgoal.state)
        known = {entry.get("key") for each in states for entry, _ in _entries(each)}
        self.superseded = {key: calls for key, calls in self.calls.items() if key not in known}
        """Calls of steps that were redone, or that began early in a plan that was not used."""
        self.steps = self._trace(state)
        self.listed: list[Traced] = []
        """The steps that the page has room for, those of sub-goals included."""
        self._list(_troubled_first(self.steps, MOST_STEPS))

    def _trace(self, state: State) -> list[Traced]:
        order = {exchange["plan"]: at for at, exchange in enumerate(state["turn"]["history"])}
        pairs = [({"key": "", "status": "pending"} | e, gone) for e, gone in _entries(state)]
        pairs.sort(key=lambda pair: order.get(pair[0].get("plan", ""), len(order)))
        current = current_steps(self.journal, [entry for entry, _ in pairs])
        return [
            Traced(
                entry,
                self.journal.step(entry["key"]),
                self.calls.get(entry["key"], []),
                dropped,
                round=order.get(entry.get("plan", ""), len(order)) + 1,
            )
            for entry, (_, dropped) in zip(current, pairs, strict=True)
        ]

    def _list(self, steps: list[Traced]) -> None:
        for traced in steps:
            traced.anchor = f"step-{len(self.listed)}"
            traced.shown = self._shown(traced)
            traced.value = self._own_value(traced)
            self.listed.append(traced)
        for traced in steps:
            agents = self._agents.get(traced.entry["key"], [])
            traced.subgoal_count = len(agents)
            agents.sort(key=lambda a: (_met(a[1].state), _place(a[0])))
            for key, record in agents[:_MOST_SUBGOALS]:
                inner = self._trace(record.state)
                room = min(_MOST_INNER_STEPS, MOST_STEPS - len(self.listed))
                if room > 0:
                    traced.subgoals.append(SubGoal(key, record.label, record.state, inner))
                    self._list(_troubled_first(inner, room))

    def _own_value(self, traced: Traced) -> Any:
        """Unless it is only the result of its one call, which is shown anyway."""
        own = self.journal.find_call(traced.record.items[0].result) if traced.record.items else None
        if not own or own.kind != "code" or own.same:
            return None
        return without_media(self.journal.value(traced.record.items[0].result or ""))

    def _shown(self, traced: Traced) -> list[ShownCall]:
        """The calls worth reading: those that went wrong, and then the first."""
        journal, of_items = self.journal, {i.result: i.error for i in traced.record.items}
        checks = [journal.verdict(call.key) for call in traced.calls]
        faults = [
            call.record.error or of_items.get(call.key) or (check.fault if check else None) or ""
            for call, check in zip(traced.calls, checks, strict=True)
        ]
        chosen = sorted(range(len(faults)), key=lambda at: not faults[at])[:_MOST_CALLS]
        shown = []
        for at in sorted(chosen):
            call = traced.calls[at]
            number = (at if traced.step.code else call.place[0]) + 1
            value = without_media(journal.value(call.key))
            passed = (check := checks[at]) is not None and not check.fault
            shown.append(ShownCall(call.record, number, value, faults[at], passed))
        return shown


def _place(key: str) -> list[int]:
    return list(map(int, Position.of(key).item.split(".")))


def _entries(state: State) -> Iterator[tuple[StepState, bool]]:
    """The steps of the plan, and those that revisions have dropped from it."""
    current = state["plan"]["steps"]
    seen = {entry.get("key") for entry in current}
    yield from ((entry, False) for entry in current)
    for entry in (entry for revision in state["revisions"] for entry in revision["steps"]):
        if entry["key"] not in seen:
            seen.add(entry["key"])
            yield entry, True


def _met(state: State) -> bool:
    outcome = state.get("outcome")
    return outcome is not None and outcome["status"] == "done"


def _troubled_first(steps: list[Traced], room: int) -> list[Traced]:
    quiet = (*FINISHED, "pending", "blocked")
    chosen = set(sorted(steps, key=lambda traced: traced.status in quiet)[:room])
    return [traced for traced in steps if traced in chosen]
