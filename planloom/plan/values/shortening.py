"""Cutting a value down to about a size while keeping its structure, without reading all of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from planloom.plan.values.conversion import Opaque
from planloom.plan.values.json_text import parse_json_text
from planloom.plan.values.media import hide_data

_SMALLEST_PART = 24
_COLLECTIONS = (dict, list, tuple, set, frozenset)


@dataclass(frozen=True)
class Gap:
    """Stands for items that were left out."""

    count: int

    def __str__(self) -> str:
        return f"…{self.count} more…"


@dataclass(frozen=True)
class CutText:
    head: str
    mark: str
    tail: str


@dataclass(frozen=True)
class JsonText:
    """Text that holds this value as JSON."""

    value: Any


def size_of(value: Any, most: int) -> int:
    """About how many characters the value takes. Counting stops soon after `most`."""
    value = hide_data(value)
    if not isinstance(value, _COLLECTIONS):
        if isinstance(value, bytes):
            return min(len(value), 200) + 4
        return len(value if isinstance(value, str) else str(value)) + 2
    size = 2
    for each in chain.from_iterable(value.items()) if isinstance(value, dict) else value:
        size += size_of(each, most - size)
        if size > most:
            break
    return size


def shorten(value: Any, room: int) -> Any:
    """The value with `Gap` and `CutText` in place of what does not fit."""
    value = hide_data(value)
    if size_of(value, room) <= max(room, _SMALLEST_PART):
        return value
    if isinstance(value, Opaque):
        return Opaque(value.type, value.text[:room] + "…")
    if isinstance(value, str):
        parsed = parse_json_text(value)
        return _cut(value, room) if parsed is value else JsonText(shorten(parsed, room))
    if isinstance(value, dict):
        if len(value) * _SMALLEST_PART / 2 <= room and not _is_table(value):
            left = room - sum(size_of(key, room) for key in value)
            return dict(zip(value, _shared_out(list(value.values()), left), strict=True))
        head, tail = _ends(value.items(), reversed(value.items()), len(value), room)
        gap = Gap(len(value) - len(head) - len(tail))
        return dict([*head, *([(gap, gap)] if gap.count else []), *tail])
    if isinstance(value, list | tuple):
        if len(value) <= 3:
            return type(value)(_shared_out(list(value), room))
        head, tail = _ends(enumerate(value), enumerate(reversed(value)), len(value), room)
        gap = Gap(len(value) - len(head) - len(tail))
        pairs = [*head, *([(gap, gap)] if gap.count else []), *tail]
        return type(value)(each for _, each in pairs)
    if isinstance(value, set | frozenset):
        kept = [each for each, _ in zip(value, range(room // _SMALLEST_PART), strict=False)]
        return {*kept, Gap(len(value) - len(kept))} if len(kept) < len(value) else value
    return value


def _is_table(value: dict[Any, Any]) -> bool:
    return len(value) > 10 and all(isinstance(each, dict) for each in value.values())


def _cut(text: str, room: int) -> CutText | str:
    kept = max(room - 30, 12)
    head, tail = text[: kept - kept // 4], text[len(text) - kept // 4 :]
    if len(text) <= kept + _SMALLEST_PART:
        return text
    return CutText(head, f"…<{len(text) - kept} characters cut>…", tail)


def _shared_out(parts: list[Any], room: int) -> list[Any]:
    """Small parts stay whole, and the large ones share what is left."""
    sizes = sorted((size_of(part, room), at) for at, part in enumerate(parts))
    for done, (size, at) in enumerate(sizes):
        share = max(room, 0) // (len(parts) - done)
        parts[at] = shorten(parts[at], share)
        room -= min(size, share)
    return parts


Pairs = list[tuple[Any, Any]]


def _ends(
    forwards: Iterable[tuple[Any, Any]], backwards: Iterable[tuple[Any, Any]], count: int, room: int
) -> tuple[Pairs, Pairs]:
    """The first items in three quarters of the room, and the last in the rest."""
    largest = max(room // 4, min(room, 200))
    head, used = _taken(forwards, count, room * 3 // 4, largest)
    tail, _ = _taken(backwards, count - len(head), room - used, largest)
    return head, tail[::-1]


def _taken(pairs: Iterable[tuple[Any, Any]], most: int, room: int, each: int) -> tuple[Pairs, int]:
    taken: Pairs = []
    used = 0
    for key, value in pairs:
        size = min(size_of(value, each), each) + (len(key) if isinstance(key, str) else 0)
        if len(taken) == most or (used + size > room and (taken or room < _SMALLEST_PART)):
            break
        taken.append((key, shorten(value, each)))
        used += size
    return taken, used
