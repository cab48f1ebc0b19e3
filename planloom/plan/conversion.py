"""Turning whatever a tool returns into plain data, which the journal and the sandbox can hold.

Objects of other libraries are recognised by what they offer, so none of those is imported.
"""

import dataclasses
import io
import ipaddress
import json
import math
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

MAX_RESULT_BYTES = 64_000_000
_TOO_LARGE = f"it is larger than the limit of {MAX_RESULT_BYTES // 10**6} MB"
_ITEM_BYTES = 8
_SCALARS = frozenset({type(None), bool, int, float, Decimal, date, timedelta})
_TEXT_LIKE = (UUID, PurePath, AnyUrl, ipaddress.IPv4Address, ipaddress.IPv6Address)
_NOT_DATA: Any = object()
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
        if exact := as_exact_json(value):
            if len(exact[0]) > MAX_RESULT_BYTES:
                raise ValueError(_TOO_LARGE)
            return exact[1]
        return _Copier().copy(value)
    except RecursionError:
        raise ValueError("it contains itself, or is nested too deeply") from None


def as_exact_json(value: Any) -> tuple[bytes, Any] | None:
    """The value's JSON and a copy read from it, if JSON loses nothing. All of it runs in C."""
    try:
        data = _encode(value).encode()
    except (TypeError, ValueError):
        return None
    copy = json.loads(data.decode())
    return (data, copy) if copy == value else None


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


def parse_json_text(value: Any) -> Any:
    """The dict or list that this text is, or the value itself if reading it would change data."""
    if not isinstance(value, str) or value[:64].lstrip()[:1] not in ("{", "["):
        return value
    try:
        parsed = json.loads(
            value, object_pairs_hook=_unique, parse_float=_exact, parse_constant=_exact
        )
        if "\\ud" in value or "\\uD" in value:
            _encode(parsed).encode()  # half a surrogate pair cannot be stored
    except (ValueError, ArithmeticError, RecursionError):
        return value
    return parsed


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    made = dict(pairs)
    if len(made) < len(pairs):
        raise ValueError("two of its keys are the same")
    return made


def _exact(text: str) -> float:
    number = float(text)
    if not math.isfinite(number) or (
        repr(number) != text and Decimal(repr(number)) != Decimal(text)
    ):
        raise ValueError(f"a float cannot hold {text}")
    return number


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
            return _unique([(self._key(key), self.copy(each)) for key, each in value.items()])
        if kind is list:
            return [self.copy(each) for each in value]
        if kind is tuple:
            return tuple(self.copy(each) for each in value)
        if kind is set:
            return set(_unique([(self._key(each), None) for each in value]))
        if kind is datetime or kind is time:
            # A fixed offset is what reads back, so the first run sees the same as a replay.
            offset = value.utcoffset()
            return value.replace(tzinfo=None if offset is None else timezone(offset), fold=0)
        if (data := _data_of(value)) is _NOT_DATA:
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


def _data_of(value: Any) -> Any:
    """One step from an object towards plain data."""
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, type):
        return _NOT_DATA
    for reader in (_scalar, _table, _response, _record, _collection):
        if (data := reader(value)) is not _NOT_DATA:
            return data
    return _NOT_DATA


def _scalar(value: Any) -> Any:
    match value:
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case Decimal():
            return Decimal(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case datetime():
            return datetime.combine(value.date(), value.timetz())
        case date():
            return date(value.year, value.month, value.day)
        case time():
            return time.fromisoformat(time.isoformat(value))
        case timedelta():
            return timedelta(value.days, value.seconds, value.microseconds)
    return str(value) if isinstance(value, _TEXT_LIKE) else _NOT_DATA


def _table(value: Any) -> Any:
    """Frames, series and arrays: pandas, Polars, Arrow and NumPy."""
    kind = type(value)
    if hasattr(kind, "iloc"):
        return _pandas(value)
    if hasattr(kind, "dtype") and hasattr(kind, "tolist"):
        if names := getattr(value.dtype, "names", None):
            return [*map(_record_of(names), value)] if value.ndim else _record_of(names)(value)
        if (unit := str(value.dtype)).endswith("64[ns]"):  # `tolist` would give integers
            value = value.astype(unit.replace("[ns]", "[us]"))
    for method in ("to_dicts", "to_pylist", "tolist", "to_list"):
        if hasattr(kind, method):
            return getattr(value, method)()
    return _NOT_DATA


def _pandas(value: Any) -> Any:
    index = value.index
    numbered = list(index.names) == [None] and index.tolist() == list(range(len(index)))
    if value.ndim == 2 and not numbered:
        value = value.reset_index(allow_duplicates=True)
    cells = value.astype(object).where(value.notna(), None).to_numpy().tolist()
    if value.ndim == 2:
        return list(map(_record_of(value.columns.tolist()), cells))
    return cells if numbered else _record_of(index.tolist())(cells)


def _record_of(names: Sequence[Any]) -> Any:
    """A maker of dicts with these keys, or of pairs where a dict would lose a repeated name."""
    container = dict if len(set(names)) == len(names) else list
    return lambda cells: container(zip(names, cells, strict=True))


def http_status(value: Any) -> int | None:
    """The status of an HTTP client's response object."""
    if isinstance(value, BaseModel | type) or not hasattr(value, "headers"):
        return None
    status = getattr(value, "status_code", None) or getattr(value, "status", None)
    return int(status) if isinstance(status, int) else None


def _response(value: Any) -> Any:
    if (status := http_status(value)) is None:
        return _NOT_DATA
    if isinstance(value, io.IOBase):
        body = getattr(value, "data", None) or value.read()
    else:
        body = getattr(value, "content", None)
    if not isinstance(body, bytes):
        return _NOT_DATA
    kind = value.headers.get("content-type", "text/plain")
    if any(word in kind for word in ("text/", "json", "/xml", "+xml")):
        body = parse_json_text(getattr(value, "text", None) or body.decode(errors="replace"))
    return {"status": status, "body": body}


def _record(value: Any) -> Any:
    """Models, dataclasses and database rows."""
    kind = type(value)
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if hasattr(kind, "__fields_set__") and hasattr(kind, "dict"):  # pydantic 1
        return value.dict(by_alias=True)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(kind, "_mapping") and hasattr(kind, "_fields"):  # SQLAlchemy's Row
        return _record_of(value._fields)(value)
    if kind.__name__ in ("Row", "Record", "DictRow") and hasattr(kind, "keys"):
        names = list(value.keys())
        return _record_of(names)([value[at] for at in range(len(names))])
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__mapper__"):  # SQLAlchemy's ORM
        names = list(kind.__mapper__.column_attrs.keys())
    else:
        return _NOT_DATA
    return {name: getattr(value, name) for name in names}


def _collection(value: Any) -> Any:
    if isinstance(value, io.IOBase):
        return value.getvalue() if isinstance(value, io.BytesIO | io.StringIO) else _NOT_DATA
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, Set) and not isinstance(value, MappingView):
        return set(value)
    rows = hasattr(type(value), "fetchall")
    if isinstance(value, Iterable) and (
        rows or isinstance(value, Iterator | Sequence | MappingView)
    ):
        return iter(value)
    return _NOT_DATA
