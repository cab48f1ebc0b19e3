"""The form of a value without its data, for a model that writes code against it."""

import re
from collections.abc import Sequence
from typing import Any

from planloom.plan.conversion import Opaque

_SAMPLE = 200
_MOST_KEYS = 60
_FIELD_NAME = re.compile(r"[$@#]?[^\W\d][\w ()%/:.-]{0,39}")
_NUMBERED = re.compile(r"\d{3}|\d[a-zA-Z]+\d|\.(com|org|net|cn|io|[a-z]{2,3}/)$")


def shape(value: Any, depth: int = 8) -> str:
    """Such as `[{id:str,note?:str|None}]`, where `?` marks a key that some records lack."""
    return _merged([value], depth)


def _merged(values: Sequence[Any], depth: int) -> str:
    """One shape that covers all these values."""
    kinds: dict[str, list[Any]] = {}
    for value in values:
        name = f"<{value.type}>" if isinstance(value, Opaque) else type(value).__name__
        kinds.setdefault(name, []).append(value)
    nothing = ["None"] if kinds.pop("NoneType", None) else []
    return "|".join([*(_of_kind(name, alike, depth) for name, alike in kinds.items()), *nothing])


def _of_kind(name: str, values: list[Any], depth: int) -> str:
    if not depth or name not in ("dict", "list", "tuple", "set"):
        return name
    if name == "dict":
        return _of_dicts(values, depth - 1)
    if name == "tuple" and len({len(each) for each in values}) == 1 and len(values[0]) <= 20:
        columns = zip(*values, strict=True)
        return f"({','.join(_merged(column, depth - 1) for column in columns)})"
    inner = _merged([item for each in _sample(values) for item in _sample(each)], depth - 1)
    return f"[{inner}]" if name == "list" else f"{name}[{inner}]"


def _sample(items: Any) -> Sequence[Any]:
    """Dicts are all kept, since any of them may have a key that no other has."""
    items = items if isinstance(items, list | tuple) else list(items)
    if len(items) <= _SAMPLE or isinstance(items[0], dict):
        return items
    return [*items[:: len(items) // _SAMPLE], items[-1]]


def _of_dicts(dicts: list[dict[Any, Any]], depth: int) -> str:
    fields: dict[Any, list[Any]] = {}
    for each in dicts:
        for key, value in each.items():
            fields.setdefault(key, []).append(value)
    if _keys_are_data(fields, len(dicts)):
        kinds = _merged(list(fields), 1)
        inner = _merged([value for values in fields.values() for value in values], depth)
        return f"{{<{'key' if kinds == 'str' else kinds + ' key'}>:{inner}}}"
    shown = [
        f"{key if key.isidentifier() else repr(key)}{'?' * (len(values) < len(dicts))}"
        f":{_merged(values, depth)}"
        for key, values in list(fields.items())[:_MOST_KEYS]
    ]
    return "{" + ",".join(shown) + (",…}" if len(fields) > _MOST_KEYS else "}")


def _keys_are_data(fields: dict[Any, list[Any]], count: int) -> bool:
    """Whether the keys are ids, names or dates, as against the fields of a record."""
    if not all(isinstance(key, str) and _FIELD_NAME.fullmatch(key) for key in fields):
        return True
    if sum(bool(_NUMBERED.search(key)) for key in fields) * 2 > len(fields):
        return True
    values = [value for each in fields.values() for value in each]
    if len(fields) > 1 and all(isinstance(value, dict) and value for value in values):
        first = values[0].keys()
        return all(len(first & value.keys()) * 2 > len(value) for value in values)
    if len({type(value) for value in values}) > 1:
        return False
    rarely_shared = count > 2 and len(values) < len(fields) * 1.5
    return rarely_shared or len(fields) > _MOST_KEYS
