"""The data in other libraries' objects, known by what they offer so that none is imported."""

import dataclasses
import io
import ipaddress
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from planloom.plan.values.json_text import parse_json_text

NOT_DATA: Any = object()
_TEXT_LIKE = (UUID, PurePath, AnyUrl, ipaddress.IPv4Address, ipaddress.IPv6Address)


def peek(value: Any) -> Any:
    """An object's outermost data, or its type's name if reading would use it up or take long."""
    if value is None or type(value) in (str, int, float, bool, dict, list, tuple):
        return value
    lazy = isinstance(value, Iterator) or hasattr(type(value), "fetchall")
    if lazy or (hasattr(type(value), "shape") and value.shape):
        return f"<{type(value).__name__} object>"
    data = data_of(value)
    if isinstance(data, Iterator):
        return list(islice(data, 10_000))
    return str(value) if data is NOT_DATA else data


def data_of(value: Any) -> Any:
    """One step from an object towards plain data."""
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, type):
        return NOT_DATA
    for reader in (_scalar, _table, _response, _record, _collection):
        if (data := reader(value)) is not NOT_DATA:
            return data
    return NOT_DATA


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
    return str(value) if isinstance(value, _TEXT_LIKE) else NOT_DATA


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
    return NOT_DATA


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
        return NOT_DATA
    if isinstance(value, io.IOBase):
        body = getattr(value, "data", None) or value.read()
    else:
        body = getattr(value, "content", None)
    if not isinstance(body, bytes):
        return NOT_DATA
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
        return NOT_DATA
    return {name: getattr(value, name) for name in names}


def _collection(value: Any) -> Any:
    if isinstance(value, io.IOBase):
        return value.getvalue() if isinstance(value, io.BytesIO | io.StringIO) else NOT_DATA
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, Set) and not isinstance(value, MappingView):
        return set(value)
    rows = hasattr(type(value), "fetchall")
    if isinstance(value, Iterable) and (
        rows or isinstance(value, Iterator | Sequence | MappingView)
    ):
        return iter(value)
    return NOT_DATA
