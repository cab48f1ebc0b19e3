"""Telling what a write's result says from the record that it hands back."""

from collections.abc import Iterator
from typing import Any

from planloom.plan.values import parse_json_text


def without_echo(result: Any, args: Any) -> Any:
    """The result without the fields that were sent, such as a saved row's `"Status": "Failed"`.

    One equal field may be chance, so it stays.
    """
    sent = set(_fields(args))

    def was_sent(key: Any, value: Any) -> bool:
        return isinstance(value, str | int | float) and (key, str(value)) in sent

    def stripped(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(stripped, value))
        if not isinstance(value, dict):
            return value
        echoed = {key for key, each in value.items() if was_sent(key, each)}
        dropped = echoed if len(echoed) > 1 else ()
        return {key: stripped(each) for key, each in value.items() if key not in dropped}

    return stripped(result)


def _fields(value: Any) -> Iterator[tuple[Any, str]]:
    value = parse_json_text(value)
    if isinstance(value, list):
        for each in value:
            yield from _fields(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            if isinstance(each, str | int | float):
                yield key, str(each)
            yield from _fields(each)
