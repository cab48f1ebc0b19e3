"""What a turn has spent, and what it may still spend."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from planloom.failures import BudgetError
from planloom.settings import Settings
from planloom.state import Spent, Tokens, Turn, Usage
from planloom.storage.records import CallRecord, ReplyRecord
from planloom.storage.turn_journal import TurnJournal

Resource = Literal["tokens", "tool_calls"]
MAX_EQUAL_FAILURES = 2
"""A call that has failed so often since the last write is not made again."""
_COUNTS = ("input_tokens", "output_tokens", "total_tokens", "cached_tokens")


class Meter:
    """A turn's running totals, worked out from its journal and kept up as records are added."""

    def __init__(self, journal: TurnJournal) -> None:
        self.spent: Counter[tuple[str, Resource]] = Counter()
        """By sub-goal, which is empty for the whole turn."""
        self.failures: Counter[str] = Counter()
        """By fingerprint: how often a call has failed for good since the last write."""
        self.results: dict[str, list[CallRecord]] = {}
        """The successful calls of each tool."""
        self.sources: dict[str, None] = {}
        self._by_role: dict[str, Any] = {}
        calls = sorted((record for _, record in journal.calls()), key=lambda record: record.end)
        replies = list(journal.replies())
        for call in calls:
            self.count_call(call)
            self.spend(call.subgoals, "tool_calls", bool(call.tries))
        for reply in replies:
            self.count_reply(reply)
        moments = [*(call.end for call in calls), *(reply.end for reply in replies)]
        moments += (step.end or step.start or 0 for step in journal.steps())
        self._origin = time.monotonic() - max(moments, default=0)

    def clock(self) -> float:
        """Seconds of work in this turn. It stands still between runs."""
        return round(time.monotonic() - self._origin, 4)

    def spend(self, subgoals: Sequence[str], resource: Resource, amount: int) -> None:
        for each in ("", *subgoals):
            self.spent[each, resource] += amount

    def count_call(self, call: CallRecord) -> None:
        if not call.tool or call.same:
            return
        if call.failure:
            self.failures[call.fingerprint] += 1
            return
        self.results.setdefault(call.tool, []).append(call)
        if call.source:
            self.sources[call.source] = None
        if call.write:
            self.failures.clear()

    def count_reply(self, reply: ReplyRecord) -> None:
        usage = reply.usage or {}
        self.spend(reply.subgoals, "tokens", usage.get("total_tokens") or reply.estimate)
        totals = self._by_role.setdefault(reply.role, dict.fromkeys(("calls", *_COUNTS), 0))
        totals["calls"] += 1
        for name in _COUNTS:
            totals[name] = _sum([totals[name], usage.get(name)])

    def usage(self) -> Usage:
        by_role: dict[str, Tokens] = {role: each.copy() for role, each in self._by_role.items()}
        totals: Any = {
            name: _sum([each[name] for each in self._by_role.values()])
            for name in ("calls", *_COUNTS)
        }
        usage: Usage = totals | {"by_role": by_role, "tool_calls": self.spent["", "tool_calls"]}
        return usage

    def baseline(self) -> Spent:
        """What has been spent so far, for budgets that start now."""
        tokens, tool_calls = self.spent["", "tokens"], self.spent["", "tool_calls"]
        return {"tokens": tokens, "tool_calls": tool_calls, "seconds": self.clock()}


def _sum(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None


@dataclass(frozen=True)
class Budget:
    """The limits of a turn, or of a sub-goal within those of its parent."""

    meter: Meter
    settings: Settings
    turn: Turn
    subgoal: str = ""
    parent: "Budget | None" = None

    @property
    def subgoals(self) -> list[str]:
        return [*self.parent.subgoals, self.subgoal] if self.parent else []

    @property
    def steps(self) -> int:
        return int(self.turn["share"].get("steps", self.settings.max_steps))

    def _limit(self, resource: Resource) -> float:
        return self.turn["share"].get(resource) or getattr(self.settings, f"max_{resource}")

    def left(self, resource: Resource) -> float:
        spent = self.meter.spent[self.subgoal, resource]
        own = self._limit(resource) + self.turn["spent_before"].get(resource, 0) - spent
        return min(own, self.parent.left(resource)) if self.parent else own

    def require_time(self) -> None:
        if self.parent:
            self.parent.require_time()
        elif self.meter.clock() - self.turn["spent_before"]["seconds"] > self.settings.max_seconds:
            raise BudgetError("max_seconds", self.settings.max_seconds)

    def require(self, resource: Resource) -> None:
        self.require_time()
        if self.left(resource) <= 0:
            raise BudgetError(f"max_{resource}", self._limit(resource))

    def spend(self, resource: Resource, amount: int) -> None:
        self.meter.spend(self.subgoals, resource, amount)
