"""The host's half of moving values in and out of the sandbox. `prelude/_boundary` is the other."""

import dataclasses
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

_SCALARS = {type(None), bool, int, float, str, bytes, Decimal, date, time, datetime, timedelta}


class Crossing:
    """Keeps frozen dataclass instances on the host, and gives the sandbox stand-ins for them."""

    def __init__(self, proxy: Any) -> None:
        self._proxy = proxy
        self._kept: list[Any] = []

    def send(self, value: Any) -> tuple[Any, bool]:
        """The value for the sandbox, and whether it holds stand-ins."""
        return (self._mark(value), True) if _holds_opaque([value]) else (value, False)

    def receive(self, value: Any) -> Any:
        return self._restore(value) if self._kept else value

    def _mark(self, value: Any) -> Any:
        if _is_opaque(value):
            self._kept.append(value)
            return ..., len(self._kept) - 1, str(getattr(value, "type", type(value).__name__))
        if isinstance(value, dict):
            return {key: self._mark(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._mark, value))
        return value

    def _restore(self, value: Any) -> Any:
        if isinstance(value, self._proxy):
            return self._kept[value.attributes["_index"]]
        if isinstance(value, dict):
            return {key: self._restore(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._restore, value))
        return value


def _is_opaque(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _holds_opaque(pending: list[Any]) -> bool:
    seen = set()
    while pending:
        value = pending.pop()
        if type(value) in _SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif _is_opaque(value):
            return True
    return False
