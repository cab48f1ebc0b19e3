"""A finished run's calls, as the answers that a replay gets in place of calling anything."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import StructuredTool

from planloom.adapter.tool import Tool, adapt
from planloom.execution.built_ins import SIGNATURES
from planloom.plan.order import tools_of
from planloom.plan.schema import Step
from planloom.plan.values import fingerprint, preview
from planloom.state import State
from planloom.storage.records import CallRecord
from planloom.storage.turn_journal import Position, TurnJournal


@dataclass(frozen=True)
class Recorded:
    key: str
    record: CallRecord
    identity: str
    """The same for calls that are one call."""
    step: int
    """The place of its step, in the order in which the steps made their first write."""

    @property
    def is_write(self) -> bool:
        """A sub-goal counts as one, since it may have written."""
        return bool(self.record.write or self.record.kind == "agent") and not self.record.failure

    def __str__(self) -> str:
        return describe(self.record.tool or self.record.kind, (), self.record.args)


def describe(name: str, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> str:
    named = (f"{key}={preview(value, 80)}" for key, value in keywords.items())
    return f"{name}({', '.join([*(preview(each, 80) for each in args), *named])})"


class Recording:
    def __init__(self, state: State, journal: TurnJournal, tools: Mapping[str, Tool]) -> None:
        self.state, self.journal, self._real = state, journal, tools
        entries = state["plan"]["steps"]
        own = [(k, r) for k, r in journal.calls() if not r.subgoals and r.kind in _CALLS]
        own.sort(key=lambda pair: pair[1].start)
        # A write that a later plan asked for again has two records, and was made once.
        first = {(r.write, bool(r.failure)): key for key, r in reversed(own) if r.write}
        places: dict[str, int] = {}
        self.calls: list[Recorded] = []
        for key, record in own:
            if record.write or record.kind == "agent":
                places.setdefault(Position.of(key).step, len(places))
            if not record.write or first[record.write, bool(record.failure)] == key:
                place = places.get(Position.of(key).step, 0)
                self.calls.append(Recorded(key, record, self._identity_of(key, record), place))

        self.named_tools = {call.record.tool for call in self.calls if call.record.tool}
        self.named_tools.update(n for entry in entries for n in tools_of(Step.read(entry), {}))
        wrote = {call.record.tool for call in self.calls if call.record.write}
        absent = [_stand_in(name, name in wrote) for name in self.named_tools - tools.keys()]
        self.tools = {**tools, **adapt(absent, {})}

        self.answers: dict[str, list[Recorded]] = defaultdict(list)
        """By identity: the calls that worked, in order, or else those that failed."""
        current = {entry["key"] for entry in entries}
        ranks = [
            (bool(c.record.failure), not (c.is_write or Position.of(c.key).step in current))
            for c in self.calls
        ]
        best: dict[str, tuple[bool, bool]] = {}
        for rank, call in sorted(zip(ranks, self.calls, strict=True), key=lambda pair: pair[0]):
            if best.setdefault(call.identity, rank) == rank:
                self.answers[call.identity].append(call)

    def _identity_of(self, key: str, record: CallRecord) -> str:
        if not record.tool:
            return key.rpartition("/")[2]
        if record.tool in self._real:
            return record.fingerprint
        return _loose_identity(record.tool, list(record.args.values()))

    def identity(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
        """Of a tool call. Raises TypeError if the tool cannot take these arguments."""
        if tool := self._real.get(name):
            named = tool.bind(args, keywords) if args else keywords
            return tool.fingerprint(tool.fit(named, self.journal.json_text))
        return _loose_identity(name, [*args, *keywords.values()])

    @staticmethod
    def built_in_identity(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
        return fingerprint(name, SIGNATURES[name].bind(*args, **keywords).arguments)


_CALLS = ("tool", "think", "agent")


def _loose_identity(name: str, values: list[Any]) -> str:
    """Without the tool there are no parameter names, and the journal has only a value's start."""
    starts = ("".join(preview(each, 200).split())[:100] for each in values if each is not None)
    return fingerprint(name, sorted(starts))


def _stand_in(name: str, writes: bool) -> StructuredTool:
    """It gives a plan the tool's name, and has no function to call."""
    return StructuredTool(
        name=name, args_schema={"type": "object"}, metadata={"readOnlyHint": not writes}
    )
