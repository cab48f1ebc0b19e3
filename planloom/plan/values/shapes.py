"""The form of a value without its data, for a model that writes code against it."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from planloom.plan.values.conversion import Opaque
from planloom.plan.values.json_text import parse_json_text

_SAMPLE = 200
_MOST_KEYS = 60
_FIELD_NAME = re.compile(r"[$@#]?[^\W\d][\w ()%/:.?#'&-]{0,49}")
_LOOKS_LIKE_AN_ID = re.compile(r"\d{3}|\d[a-zA-Z]+\d|://|\.(com|org|net|cn|io)$")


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
    if depth and name == "str" and parse_json_text(values[0]) is not values[0]:
        parsed = [parse_json_text(each) for each in _sample(values)]
        if not any(isinstance(each, str) for each in parsed):
            return f"json.dumps({_merged(parsed, depth - 1)})"
    if not depth or name not in ("dict", "list", "tuple", "set"):
        return name
    if name == "dict":
        return _of_dicts(values, depth - 1)
    if name == "tuple" and len({len(each) for each in values}) == 1 and len(values[0]) <= 20:
        columns = zip(*values, strict=True)
        return f"({','.join(_merged(column, depth - 1) for column in columns)})"
    inner = _merged([item for each in _sample(values) for item in _sample(each)], depth - 1)
    return f"[{inner}]" if name == "list" else f"{name}[{inner}]"


def _sample(collection: Collection[Any]) -> Sequence[Any]:
    """Dicts are all kept, since any of them may have a key that no other has."""
    items = collection if isinstance(collection, list | tuple) else list(collection)
    if len(items) <= _SAMPLE or isinstance(items[0], dict):
        return items
    return [*items[:: len(items) // _SAMPLE], items[-1]]


def _of_dicts(dicts: list[dict[Any, Any]], depth: int) -> str:
    fields: dict[Any, list[Any]] = {}
    for each in dicts:
        for key, value in each.items():
            fields.setdefault(key, []).append(value)
    named = {key: values for key, values in fields.items() if _is_field_name(key)}
    if len(named) * 2 <= len(fields) or _keys_are_data(named, len(dicts)):
        named = {}
    shown = [
        f"{key if key.isidentifier() else repr(key)}{'?' * (len(values) < len(dicts))}"
        f":{_merged(values, depth)}"
        for key, values in list(named.items())[:_MOST_KEYS]
    ]
    if others := [key for key in fields if key not in named]:
        kinds = _merged(others, 0)
        inner = _merged([value for key in others for value in fields[key]], depth)
        shown.append(f"<{'key' if kinds == 'str' else kinds + ' key'}>:{inner}")
    return "{" + ",".join(shown) + (",…}" if len(named) > _MOST_KEYS else "}")


def _is_field_name(key: Any) -> bool:
    if not isinstance(key, str) or not _FIELD_NAME.fullmatch(key):
        return False
    return bool(re.match(r"(sha|e|iso|rfc)\d{3,4}$", key)) or not _LOOKS_LIKE_AN_ID.search(key)


def _keys_are_data(fields: dict[str, list[Any]], count: int) -> bool:
    """Whether keys that could each be a field's name are ids or people's names, taken together."""
    if len(fields) > 1 and len({key.rstrip("0123456789") for key in fields}) == 1:
        return True
    values = [value for each in fields.values() for value in each]
    if len(fields) > 2 and all(isinstance(value, dict) and value for value in values):
        first = values[0].keys()
        return all(len(first & value.keys()) * 2 > len(value) for value in values)
    if len({type(value) for value in values}) > 1:
        return False
    rarely_shared = count > 2 and len(fields) > 2 and len(values) < len(fields) * 1.5
    return rarely_shared or len(fields) > _MOST_KEYS
