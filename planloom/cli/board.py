"""The plan's source, or its JSON steps, with each status, kept up to date from a run's events."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rich.table import Table
from rich.text import Text

from planloom.cli.terminal import counted, one_line, safe

# Each status has a mark of its own, so that nothing is told by colour alone.
MARKS = {
    "done": ("✓", "green"),
    "running": ("▶", "cyan"),
    "waiting": ("?", "yellow"),
    "partial": ("◐", "yellow"),
    "failed": ("✗", "red"),
    "rejected": ("⊘", "red"),
    "skipped": ("–", "dim"),
    "blocked": ("■", "dim"),
    "pending": ("·", "dim"),
}
_URGENCY = {"running": 0, "waiting": 1, "failed": 1, "partial": 1, "rejected": 1}
_BAR = 12


def call_text(tool: str, args: Mapping[str, Any]) -> str:
    listed = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in args.items())
    return safe(f"{tool}({', '.join(listed)})")


def source_lines(entry: Mapping[str, Any]) -> list[str]:
    return safe(entry["code"]).expandtabs(4).split("\n")


def _action(entry: Mapping[str, Any]) -> str:
    if "code" in entry:
        return str(entry["code"])
    if "tool" in entry:
        return call_text(entry["tool"], entry.get("args", {}) | entry.get("literal", {}))
    return next(f"{kind}: {entry[kind]}" for kind in ("python", "think", "agent") if kind in entry)


@dataclass
class Row:
    entry: Mapping[str, Any]
    status: str
    note: str = ""
    """Its error, or else the start of its result."""
    done: int = 0
    total: int | None = None
    retries: int = 0
    started: float | None = None
    seconds: float | None = None
    printed: str = ""
    """Its status when it was last printed for good."""

    @cached_property
    def label(self) -> str:
        return one_line(self.entry.get("title") or _action(self.entry), 200)

    @cached_property
    def source(self) -> list[str]:
        """Empty for a JSON step."""
        return source_lines(self.entry) if "code" in self.entry else []

    @property
    def height(self) -> int:
        return len(self.source) + bool(self.entry.get("title")) if self.source else 1

    def lines(self, id: str, most: int | None) -> Iterator[tuple[Text, bool]]:
        """At most so many lines, each with whether it has the step's mark."""
        mark, source = MARKS[self.status], self.source
        if not source:
            texts = [Text.assemble(mark, " ", (one_line(id), "bold"), " ", self.label)]
        else:
            if self.entry.get("title") and most != 1:
                yield Text(f"  # {self.label}", "dim"), False
                most = most and most - 1
            item = id.removesuffix(self.entry["id"])
            first, *rest = source[:most]
            texts = [Text.assemble(mark, " ", item, first), *(Text(f"  {each}") for each in rest)]
            texts[-1].append(" …" * (len(texts) < len(source)), "dim")
        if self.status in ("failed", "partial") or (self.status == "running" and self.note):
            if most:
                texts[-1].truncate(40, overflow="ellipsis")
                texts[-1].append(f"  {one_line(self.note, 200)}", "red")
        elif self.status == "done" and self.note:
            texts[-1].append(f"  → {one_line(self.note, 200 if most else 60)}", "dim")
        yield from ((text, text is texts[0]) for text in texts)

    def figures(self, bar: bool = False) -> str:
        seconds = self.seconds
        if self.status == "running" and self.started:
            seconds = time.monotonic() - self.started
        parts = []
        if self.total is not None:
            filled = _BAR * self.done // max(self.total, 1)
            drawn = f"{'█' * filled}{'░' * (_BAR - filled)} " if bar else ""
            parts.append(f"{drawn}{self.done:,}/{self.total:,}")
        if self.retries:
            parts.append(f"{self.retries:,} {'retry' if self.retries == 1 else 'retries'}")
        if seconds is not None and self.status != "waiting":
            parts.append(f"{seconds:.1f} s")
        return "  ".join(parts)


class Board:
    def __init__(self) -> None:
        self.rows: dict[str, dict[str, Row]] = {}
        """By the path of the agent step that they belong to, then by id."""
        self.todo: list[str] = []

    def set_plan(self, parent: str, entries: Iterable[Mapping[str, Any]]) -> None:
        old, rows = self.rows.get(parent, {}), {}
        for entry in entries:
            row = rows[entry["id"]] = Row(
                entry,
                entry["status"],
                entry.get("error") or entry.get("preview", ""),
                entry.get("items_done", 0),
                entry.get("items"),
                seconds=entry.get("seconds"),
            )
            if (before := old.get(entry["id"])) and before.entry["key"] == entry["key"]:
                row.retries, row.seconds, row.done = before.retries, before.seconds, before.done
                row.printed = before.printed
        self.rows[parent] = rows

    def take(self, event: Mapping[str, Any]) -> Row | None:
        """Apply an event, and return the row that it is about."""
        if event["type"] == "plan":
            self.set_plan(event["parent"], event["steps"])
            self.todo = self.todo if event["parent"] else event["todo"]
        row = self.rows.get(event["parent"], {}).get(event.get("id", ""))
        if row and event["type"] == "retry":
            row.retries += 1
            row.note = event["error"]
        elif row:
            if event["status"] == "running" and row.status != "running":
                row.started = time.monotonic()
            row.status = event["status"]
            row.note = event.get("error") or event.get("preview", "")
            row.done, row.total = event.get("done", row.done), event.get("total", row.total)
            if row.status == "done":  # a statement's last count may be out of date
                row.done = row.total = event.get("total", 0)
            row.seconds = event.get("seconds", row.seconds)
        return row

    def _lines(self) -> Iterator[tuple[int, str, Row]]:
        below: dict[str, list[str]] = {}
        for path in filter(None, self.rows):
            below.setdefault(re.sub(r"\[\d+\]$", "", path), []).append(path)

        def walk(parent: str, depth: int) -> Iterator[tuple[int, str, Row]]:
            item = re.search(r"\[\d+\]$", parent)
            for id, row in self.rows.get(parent, {}).items():
                yield depth, f"{item[0]} {id}" if item else id, row
                for path in below.get(f"{parent}.{id}".lstrip("."), ()):
                    yield from walk(path, depth + 1)

        return walk("", 0)

    def listing(self) -> Table:
        """Every line in full, with the id of each step that sets no variable."""
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(overflow="fold", ratio=1)
        table.add_column(no_wrap=True, justify="right")
        for _, id, row in self._lines():
            unnamed = row.source and not row.entry.get("variables")
            figures = f"{one_line(id) if unnamed else ''}  {row.figures()}".strip()
            for line, marked in row.lines(id, None):
                table.add_row(line, Text(figures if marked else "", "dim"))
        return table

    def tree(self, height: int) -> Table:
        """At most `height` lines: what runs and what failed come first, then what is near them."""
        return self._table(list(self._lines()), height)

    def news(self, height: int) -> Table:
        """The steps that have changed since this was last asked."""
        lines = [line for line in self._lines() if line[2].status != line[2].printed]
        for *_, row in lines:
            row.printed = row.status
        return self._table(lines, height)

    @staticmethod
    def _table(lines: list[tuple[int, str, Row]], height: int) -> Table:
        room = len(lines) if len(lines) <= height else max(height - 1, 1)
        # The longest statements are folded first, down to one line each.
        heights, most = [row.height for *_, row in lines[: height + 1]], max(height, 1)
        while most > 1 and sum(min(each, most) for each in heights) > height:
            most -= 1
        front = next(
            (at for at, (*_, row) in enumerate(lines) if row.status in ("running", "pending")),
            len(lines),
        )
        order = sorted(
            range(len(lines)),
            key=lambda at: (_URGENCY.get(lines[at][2].status, 2), abs(at - front)),
        )
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        table.add_column(no_wrap=True, justify="right")
        for depth, id, row in (lines[at] for at in sorted(order[:room])):
            for line, marked in row.lines(id, most):
                figures = row.figures(bar=True) if marked else ""
                table.add_row(Text("  " * depth) + line, Text(figures, "dim"))
        if hidden := Counter(lines[at][2].status for at in order[room:]):
            counts = ", ".join(f"{count:,} {status}" for status, count in hidden.items())
            table.add_row(Text(f"… and {counted(hidden.total(), 'more step')}: {counts}", "dim"))
        return table


def usage_text(usage: Mapping[str, Any] | None) -> str:
    if not usage or not usage["calls"]:
        return "no model call"
    tokens = usage["total_tokens"]
    spent = "tokens not reported" if tokens is None else counted(tokens, "token")
    return f"{counted(usage['calls'], 'model call')}, {spent}"
