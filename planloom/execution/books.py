"""A turn's journal, with the running totals that are derived from it."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from planloom.execution.ledger import Ledger
from planloom.state import Tokens, Usage
from planloom.storage.journal import Journal, Record

_COUNTS = ("input_tokens", "output_tokens", "total_tokens", "cached_tokens")


class Books:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.ledger = Ledger(journal)
        self.spent: Counter[tuple[str, str]] = Counter()
        """By agent step ("" for the whole turn) and budget."""
        self.failures: Counter[str] = Counter()
        """How often each action has failed for good since a write last changed the world."""
        self.results: dict[str, list[Record]] = {}
        """The successful calls of each tool."""
        self.sources: dict[str, None] = {}
        self._by_role: dict[str, Any] = {}
        calls = sorted((record for _, record in journal.under("call/")), key=lambda r: r["end"])
        replies = [record for _, record in journal.under("model/")]
        for record in calls:
            self._count_call(record)
            if "tool" in record and "same" not in record:
                self.spend(record.get("who", ()), "tool_calls", 1)
        for record in replies:
            self._count_reply(record)
        records = [*calls, *replies, *(record for _, record in journal.under("step/"))]
        moments = (record.get("end", record.get("start", 0)) for record in records)
        self._origin = time.monotonic() - max(moments, default=0)

    def clock(self) -> float:
        """Seconds of work in this turn. It stands still between runs."""
        return round(time.monotonic() - self._origin, 4)

    def spend(self, who: Sequence[str], budget: str, amount: int) -> None:
        for each in ("", *who):
            self.spent[each, budget] += amount

    async def record_call(self, key: str, record: Record) -> None:
        record["end"] = self.clock()
        record.setdefault("start", record["end"])
        self._count_call(record)
        await self.journal.put(key, record)

    async def record_reply(self, key: str, record: Record) -> None:
        record["end"] = self.clock()
        self._count_reply(record)
        await self.journal.put(key, record)

    def _count_call(self, record: Record) -> None:
        if "tool" not in record or "same" in record:
            return
        if "error" in record:
            self.failures[record["mark"]] += 1
            return
        self.results.setdefault(record["tool"], []).append(record)
        if "source" in record:
            self.sources[record["source"]] = None
        if "action" in record:
            self.failures.clear()

    def _count_reply(self, record: Record) -> None:
        usage: Record = record["usage"] or {}
        self.spend(record.get("who", ()), "tokens", usage.get("total_tokens") or record["estimate"])
        totals = self._by_role.setdefault(record["role"], dict.fromkeys(("calls", *_COUNTS), 0))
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


def _sum(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None
