"""What ran when: a row for each step and each role, with a lane for each call beside another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from planloom.report.steps import Records, Traced, busy
from planloom.report.text import seconds
from planloom.storage.records import CallRecord, ReplyRecord

_MOST_LANES = 16
_MOST_ROWS_IN_VIEW = 40
_MOST_BARS = 1200
_FEWEST_BARS = 8


@dataclass
class Bar:
    start: float
    end: float
    kind: str
    count: int = 1


@dataclass
class Row:
    label: str
    depth: int
    bars: list[Bar]
    traced: Traced | None = None
    inner: list["Row"] = field(default_factory=list)
    lanes: list[list[Bar]] = field(default_factory=list)

    @property
    def start(self) -> float:
        return min(bar.start for bar in self.bars)

    @property
    def time(self) -> float:
        return busy((bar.start, bar.end) for bar in self.bars)


def _bar(record: CallRecord | ReplyRecord) -> Bar:
    if isinstance(record, ReplyRecord):
        return Bar(record.start, record.end, "model")
    kind = "write" if record.write else "read" if record.tool else record.kind
    return Bar(record.start, record.end, "failed" if record.failure else kind)


class Timeline:
    def __init__(self, records: Records) -> None:
        self._records = records
        journal = records.journal
        moments = [call.end for _, call in journal.calls()]
        moments += (reply.end for reply in journal.replies())
        moments += (step.end or step.start or 0 for step in journal.steps())
        self.total = max(moments, default=0)
        rows = self._rows(records.steps, "", 0)
        if unused := [_bar(c.record) for calls in records.superseded.values() for c in calls]:
            rows.append(Row("superseded calls", 0, unused))
        self.rows = list(_flat(rows))
        self.dense = len(self.rows) > _MOST_ROWS_IN_VIEW
        if self.dense:
            calls = [bar for row in self.rows for bar in row.bars if bar.kind != "agent"]
            self.rows.insert(0, Row("all calls", 0, calls))
        crowd = sum(len(row.bars) for row in self.rows)
        for row in self.rows:
            self._pack(row, max(_MOST_BARS * len(row.bars) // max(crowd, 1), _FEWEST_BARS))
        self.kinds = list(dict.fromkeys(bar.kind for row in self.rows for bar in row.bars))
        self.merged = any(bar.count > 1 for r in self.rows for lane in r.lanes for bar in lane)

    def _rows(self, steps: list[Traced], goal: str, depth: int) -> list[Row]:
        roles: dict[str, Row] = {}
        for reply in self._records.replies.get(goal, ()):
            row = roles.setdefault(reply.role, Row(f"{reply.role} model", depth, []))
            row.bars.append(_bar(reply))
        rows = list(roles.values())
        for traced in (each for each in steps if each.anchor):
            # A think step's time is that of its model calls, which are drawn instead.
            calls = [call.record for call in traced.calls if call.record.kind != "think"]
            replies = self._records.replies.get(traced.entry["key"], [])
            row = Row(traced.step.id, depth, [*map(_bar, calls), *map(_bar, replies)], traced)
            if traced.status == "running" or (traced.status == "waiting" and not row.bars):
                start = max([traced.record.start or 0, *(bar.end for bar in row.bars)])
                end = self.total if traced.status == "running" else start
                row.bars.append(Bar(start, end, traced.status))
            for sub in traced.subgoals:
                inner = self._rows(sub.steps, sub.key, depth + 1)
                row.inner += sorted(inner, key=lambda each: each.start)
            if not row.bars and row.inner:
                row.bars.append(Bar(row.inner[0].start, self.total, "agent"))
            rows += [row] if row.bars else []
        return sorted(rows, key=lambda row: row.start)

    def _pack(self, row: Row, room: int) -> None:
        for bar in sorted(row.bars, key=lambda each: each.start):
            lane = next((lane for lane in row.lanes if lane[-1].end <= bar.start), None)
            if lane is None and len(row.lanes) < _MOST_LANES:
                row.lanes.append(lane := [])
            (min(row.lanes, key=lambda each: each[-1].end) if lane is None else lane).append(bar)
        gap = self.total / 2000
        while sum(map(len, row.lanes)) > max(room, 3 * len(row.lanes)) and gap <= self.total * 2:
            row.lanes, gap = [_merged(lane, gap) for lane in row.lanes], gap * 2 or 1

    def percent(self, time: float) -> str:
        return f"{100 * time / (self.total or 1):.2f}%"

    def length(self, bar: Bar) -> str:
        """Never too thin to see."""
        return self.percent(max(bar.end - bar.start, (self.total or 1) / 400))

    @property
    def ticks(self) -> list[tuple[str, str]]:
        if not self.total:
            return []
        unit = max(10 ** math.floor(math.log10(self.total / 8)), 0.001)
        step = next(unit * n for n in (1, 2, 5, 10) if self.total / (unit * n) <= 8)
        times = [step * n for n in range(int(self.total * 0.95 / step) + 1)]
        return [(self.percent(time), seconds(time) if time else "0") for time in times]


def _flat(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        yield row
        yield from _flat(row.inner)


def _merged(lane: list[Bar], gap: float) -> list[Bar]:
    """Bars of one kind with no more than this gap between them become one. Failures lie on top."""
    bars: list[Bar] = []
    last: dict[str, Bar] = {}
    for bar in lane:
        if (before := last.get(bar.kind)) and bar.start - before.end <= gap:
            before.end, before.count = max(before.end, bar.end), before.count + bar.count
        else:
            last[bar.kind] = Bar(bar.start, bar.end, bar.kind, bar.count)
            bars.append(last[bar.kind])
    return sorted(bars, key=lambda bar: bar.kind == "failed")
