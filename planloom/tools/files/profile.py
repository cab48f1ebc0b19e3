"""A short description of a table's columns, to plan with in place of its rows."""

from collections import Counter
from math import fsum
from typing import Any, NotRequired

from typing_extensions import TypedDict

_COMMON = 5
_SHOWN = 60  # characters of a value


class Column(TypedDict):
    name: str
    type: str
    missing: int
    distinct: int
    min: Any
    max: Any
    mean: NotRequired[float]
    common: NotRequired[dict[str, int]]


class Profile(TypedDict):
    rows: int
    columns: list[Column]


def profile(columns: dict[str, list[Any]]) -> Profile:
    rows = max(map(len, columns.values()), default=0)
    return Profile(rows=rows, columns=[_column(key, values) for key, values in columns.items()])


def _column(name: str, values: list[Any]) -> Column:
    counts = Counter(values)
    missing = counts.pop(None, 0)
    kinds = {type(value).__name__ for value in counts}
    kind = "float" if "float" in kinds else min(kinds, default="empty")
    column = Column(
        name=name,
        type=kind,
        missing=missing,
        distinct=len(counts),
        min=_short(min(counts, default=None)),
        max=_short(max(counts, default=None)),
    )
    if kind in ("int", "float"):
        total = fsum(value * count for value, count in counts.items())
        column["mean"] = float(f"{total / counts.total():.6g}")
    elif len(counts) < counts.total():
        column["common"] = {_short(str(value)): n for value, n in counts.most_common(_COMMON)}
    return column


def _short(value: Any) -> Any:
    return value[:_SHOWN] + "…" if isinstance(value, str) and len(value) > _SHOWN else value
