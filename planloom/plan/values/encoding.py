"""Plain data as stored text, and as a fingerprint."""

import base64
import hashlib
import json
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from planloom.plan.values.conversion import Opaque, as_exact_json, plain

# Ordinary JSON is stored as it is, and never opens with a space. In text that does, every object
# whose one key is "$" is a tag, and a dict that looks like one is itself stored under a tag.
_TAGGED = " "
_READERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "bytes": base64.b64decode,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "Opaque": lambda parts: Opaque(*parts),
}
# `plain` lets no lone surrogate through, so no data looks like this.
_FINGERPRINT_TAG = "\ud800"


def dumps(value: Any) -> str:
    """A value as the journal stores it. Keep the text as it is: its first space has a meaning."""
    if exact := as_exact_json(value):
        return exact
    text = json.dumps(_tagged(value), ensure_ascii=False, separators=(",", ":"))
    return _TAGGED + text.encode(errors="replace").decode()


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untagged if text.startswith(_TAGGED) else None)


def _tagged(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [_tagged(each) for each in value]
    if kind is dict:
        if "$" not in value and all(type(key) is str for key in value):
            return {key: _tagged(each) for key, each in value.items()}
        return {"$": ["dict", [[_tagged(key), _tagged(each)] for key, each in value.items()]]}
    if kind in (tuple, set, frozenset):
        return {"$": [kind.__name__, [_tagged(each) for each in value]]}
    if kind in (bytes, Decimal, date, time, datetime, timedelta, Opaque):
        return {"$": [kind.__name__, _payload(value)]}
    return _tagged(plain(value))


def _payload(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, timedelta):
        return [value.days, value.seconds, value.microseconds]
    return [value.type, value.text] if isinstance(value, Opaque) else str(value)


def _untagged(item: dict[str, Any]) -> Any:
    return _READERS[item["$"][0]](item["$"][1]) if "$" in item else item


def fingerprint(*parts: Any) -> str:
    """The same for equal values, whatever the order of their keys and whether 5 is written 5.0."""
    return hashlib.blake2b(_sorted_json(_canonical(parts)).encode(), digest_size=10).hexdigest()


def _sorted_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _canonical(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, list | tuple):
        return [_canonical(each) for each in value]
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _canonical(each) for key, each in value.items()}
        return [_FINGERPRINT_TAG, "dict", sorted(map(_canonical, value.items()), key=_sorted_json)]
    if isinstance(value, set | frozenset):
        return [_FINGERPRINT_TAG, "set", sorted(map(_canonical, value), key=_sorted_json)]
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 300:
        if isinstance(number := as_number(value), int | float):
            return _canonical(number)
        return [_FINGERPRINT_TAG, "Decimal", f"{value:f}".rstrip("0")]
    if type(value) in (bytes, Decimal, date, time, datetime, timedelta, Opaque):
        return [_FINGERPRINT_TAG, type(value).__name__, _payload(value)]
    return _canonical(plain(value))


def as_number(value: Decimal) -> int | float | Decimal:
    """The int or float that is written with the same digits, if there is one."""
    if not value.is_finite() or abs(value.adjusted()) >= 300:
        return value
    if value == int(value):
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else value
