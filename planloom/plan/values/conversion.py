"""Turning whatever a tool returns into plain data, which the journal and the sandbox can hold."""

import dataclasses
import json
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import chain
from typing import Any

from planloom.plan.values.json_text import unique_keys
from planloom.plan.values.objects import NOT_DATA, data_of

MAX_RESULT_BYTES = 64_000_000
_TOO_LARGE = f"it is larger than the limit of {MAX_RESULT_BYTES // 10**6} MB"
_ITEM_BYTES = 8
_JSON_TYPES = frozenset({type(None), bool, int, float, str, list, dict})
_SCALARS = frozenset({type(None), bool, int, float, Decimal, date, timedelta})
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclasses.dataclass(frozen=True)
class Opaque:
    """An object with no faithful form as data. It may be shown, but not computed on or passed."""

    type: str
    text: str

    def __str__(self) -> str:
        return f"<{self.type} object: {self.text}>"


def plain(value: Any) -> Any:
    """A copy of the value as it will read back from the journal. Raises ValueError if it can't."""
    try:
        if text := as_exact_json(value):
            if len(text.encode()) > MAX_RESULT_BYTES:
                raise ValueError(_TOO_LARGE)
            return json.loads(text)
        return _Copier().copy(value)
    except RecursionError:
        raise ValueError("it contains itself, or is nested too deeply") from None


def as_exact_json(value: Any) -> str | None:
    """The value's JSON, if that loses nothing. This is the usual case, so it has to be quick."""
    try:
        text = _encode(value)
        text.encode()  # raises for half a surrogate pair
    except (TypeError, ValueError):
        return None
    # The encoder also takes tuples, integer keys and subclasses, so each level is looked over.
    level = [value]
    while level:
        kinds = set(map(type, level))
        dicts = [each for each in level if type(each) is dict] if dict in kinds else []
        lists = [each for each in level if type(each) is list] if list in kinds else []
        if not kinds <= _JSON_TYPES or not set(map(type, chain.from_iterable(dicts))) <= {str}:
            return None
        level = list(chain.from_iterable([*map(dict.values, dicts), *lists]))
    return text


def opaque_in(value: Any) -> Opaque | None:
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, Opaque):
            return each
        if isinstance(each, dict | list | tuple | set | frozenset):
            pending += each
        if isinstance(each, dict):
            pending += each.values()
    return None


class _Copier:
    """Counts as it copies, so that an endless iterator meets the size limit."""

    def __init__(self) -> None:
        self._left = MAX_RESULT_BYTES

    def copy(self, value: Any) -> Any:
        kind = type(value)
        self._left -= len(value) if kind is str or kind is bytes else _ITEM_BYTES
        self._left -= 1
        if self._left < 0:
            raise ValueError(_TOO_LARGE)
        if kind in _SCALARS or kind is bytes or kind is Opaque:
            return value
        if kind is str:
            return value if value.isascii() else value.encode(errors="replace").decode()
        if kind is dict:
            return unique_keys([(self._key(key), self.copy(each)) for key, each in value.items()])
        if kind is list:
            return [self.copy(each) for each in value]
        if kind is tuple:
            return tuple(self.copy(each) for each in value)
        if kind is set:
            return set(unique_keys([(self._key(each), None) for each in value]))
        if kind is datetime or kind is time:
            # A fixed offset is what reads back, so the first run sees the same as a replay.
            offset = value.utcoffset()
            return value.replace(tzinfo=None if offset is None else timezone(offset), fold=0)
        if (data := data_of(value)) is NOT_DATA:
            return self._opaque(value)
        return [self.copy(each) for each in data] if isinstance(data, Iterator) else self.copy(data)

    def _key(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return tuple(map(self._key, key))
        if isinstance(key, frozenset):
            return frozenset(map(self._key, key))
        copy = self.copy(key)
        return self._opaque(key) if isinstance(copy, dict | list | set) else copy

    def _opaque(self, value: Any) -> Opaque:
        return Opaque(type(value).__name__, self.copy(str.__str__(str(value))))
