"""Results as the planner sees them: close to Python's own notation, in far fewer tokens."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from planloom.plan.values.json_text import parse_json_text
from planloom.plan.values.media import hide_data, media_in
from planloom.plan.values.shapes import shape
from planloom.plan.values.shortening import CutText, Gap, JsonText, shorten, size_of

__all__ = ["media_in", "shape", "show", "show_within"]

_LOOKS_LIKE_A_VALUE = re.compile(
    r"""\s*(\Z|[-+.\d][\d_.eE+-]*\s*\Z|(None|True|False|nan|inf)\s*\Z|b?["']|[\[{(]"""
    r"|(Decimal|set|json\.dumps)\(|<(date|time))"
)
_NEEDS_ESCAPES = re.compile(r'[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]|"""|["\\]\Z')
_ABSENT: Any = object()
_LONGEST_BYTES = 200
_SHORT_CELL = 8
_BEST_SAVING = 20
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def show(value: Any) -> str:
    """All of a value. Records that are alike become one table, and text stays text."""
    return _Writer(whole=True).top(value)


def show_within(value: Any, characters: int) -> tuple[str, bool]:
    """A value in at most so many characters, and whether that is all of it."""
    most = characters * _BEST_SAVING
    if size_of(value, most) <= most and len(text := show(value)) <= characters:
        return text, True
    # A table is shorter than its estimate by a factor that only trying shows.
    best, room = "…"[:characters], characters
    for _ in range(8):
        text = _Writer(whole=False).top(shorten(value, room))
        if len(best) <= len(text) <= characters:
            if len(text) == len(best) or len(text) > characters * 0.85:
                return text, False
            best = text
        room = min(int(room * 0.95 * characters / max(len(text), 1)), most)
    return best, False


class _Writer:
    def __init__(self, whole: bool) -> None:
        self._whole = whole
        """Only then can it be said that all records share a value."""

    def top(self, value: Any) -> str:
        value = hide_data(value)
        if isinstance(value, CutText):
            return f"{value.head}\n{value.mark}\n{value.tail}"
        if isinstance(value, str) and not _LOOKS_LIKE_A_VALUE.match(value):
            return value
        return self.write(value)

    def write(self, value: Any) -> str:
        value = hide_data(value)
        if isinstance(value, str):
            if (parsed := parse_json_text(value)) is value or len(value) < 8:
                return _text(value)
            value = JsonText(parsed)
        if isinstance(value, JsonText):
            return f"json.dumps({self.write(value.value)})"
        if isinstance(value, dict):
            if table := self._table(list(value.values()), list(value)):
                return f"{{{table}}}"
            return "{" + ",".join(self._entry(key, each) for key, each in value.items()) + "}"
        if isinstance(value, list):
            return f"[{self._table(value) or self._items(value)}]"
        if isinstance(value, tuple):
            return f"({self._table(value) or self._items(value)}{',' * (len(value) == 1)})"
        if isinstance(value, set | frozenset):
            return "{" + ",".join(sorted(map(self.write, value))) + "}" if value else "set()"
        return _scalar(value)

    def _items(self, items: Iterable[Any]) -> str:
        return ",".join(map(self.write, items))

    def _entry(self, key: Any, value: Any) -> str:
        return str(key) if isinstance(key, Gap) else f"{_key(key)}:{self.write(value)}"

    def _table(self, items: Sequence[Any], keys: Sequence[Any] = ()) -> str | None:
        rows = [hide_data(each) for each in items if not isinstance(each, Gap)]
        if len(rows) < (3 if keys else 2) or not (columns := _columns(rows)):
            return None
        shared: list[str] = []
        varying: dict[str, tuple[str, ...]] = {}
        twins: dict[tuple[str, ...], str] = {}
        for name, values in columns.items():
            cells = tuple("absent" if each is _ABSENT else self.write(each) for each in values)
            if self._whole and len(set(cells)) == 1:
                shared.append(f"{name}={cells[0]}")
            elif self._whole and cells in twins and len(cells[0]) > _SHORT_CELL:
                shared.append(f"{name} equal to {twins[cells]}")
            else:
                varying[name] = cells
                twins.setdefault(cells, name)
        count = len(rows) + sum(each.count for each in items if isinstance(each, Gap))
        head = f"{count} dicts{' by key' if keys else ''}"
        if shared:
            head += f", all with {','.join(shared)}"
        if not varying:
            return head + (f"; keys {self._items(keys)}" if keys else "")
        lines = map(",".join, zip(*varying.values(), strict=True))
        labels = [f"{self.write(key)}: " for key in keys] or [""] * len(items)
        body = [
            str(each) if isinstance(each, Gap) else label + next(lines)
            for label, each in zip(labels, items, strict=True)
        ]
        return "\n".join([f"{head}, one per line: {','.join(varying)}", *body])


def _columns(rows: Sequence[Any], path: str = "") -> dict[str, list[Any]] | None:
    """The values under each key, if the rows are dicts that have most of their keys in common."""
    if not all(isinstance(row, dict) and row for row in rows):
        return None
    keys = dict.fromkeys(key for row in rows for key in row)
    if len(keys) * len(rows) > 1.5 * sum(map(len, rows)):
        return None
    if not all(isinstance(key, str) for key in keys):
        return None
    columns: dict[str, list[Any]] = {}
    for key in keys:
        name = f"{path}[{_text(key)}]" if path else _key(key)
        values = [hide_data(row.get(key, _ABSENT)) for row in rows]
        columns |= _columns(values, name) or {name: values}
    return columns


def _key(key: Any) -> str:
    if not isinstance(key, str):
        return repr(key) if isinstance(key, tuple | frozenset) else _scalar(key)
    bare = key.isidentifier() and key not in ("None", "True", "False", "nan", "inf")
    return key if bare else _text(key)


def _text(text: str) -> str:
    if "\n" in text and not _NEEDS_ESCAPES.search(text):
        return ("r" if "\\" in text else "") + f'"""{text}"""'
    return repr(text) if '"' in text else _quoted(text)


def _scalar(value: Any) -> str:
    if isinstance(value, CutText):
        return _text(f"{value.head}{value.mark}{value.tail}")
    if isinstance(value, Decimal):
        return f'Decimal("{value}")'
    if isinstance(value, date | time | timedelta):
        return f"<{type(value).__name__} {value}>"
    if isinstance(value, bytes) and len(value) > _LONGEST_BYTES:
        return f"{value[:40]!r}…<{len(value)} bytes in all>"
    return repr(value) if isinstance(value, bytes) else str(value)
