"""Text and arguments with `{{expression}}` holes."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from planloom.plan.expressions import Expression, ExpressionError, parse
from planloom.plan.values import as_text

_CLOSE = re.compile(r"(?=\}\})")
_MAX_CLOSINGS = 20


@functools.lru_cache(maxsize=16_384)
def _split(text: str) -> tuple[str | Expression, ...]:
    parts: list[str | Expression] = []
    at = 0
    while (start := text.find("{{", at)) >= 0:
        parts.append(text[at:start])
        expression, at = _hole(text, start + 2)
        parts.append(expression)
    parts.append(text[at:])
    return tuple(part for part in parts if part != "")


def _hole(text: str, start: int) -> tuple[Expression, int]:
    """The shortest expression that ends at a `}}`, since it may hold braces of its own."""
    fault = None
    for close, _ in zip(_CLOSE.finditer(text, start), range(_MAX_CLOSINGS), strict=False):
        try:
            return parse(text[start : close.start()]), close.start() + 2
        except ExpressionError as error:
            fault = fault or error
    raise fault or ExpressionError(f"`{text[start - 2 : start + 40]}` has no closing braces")


def bare(text: str) -> Expression:
    """An expression where no braces are needed, though a model may have written them."""
    if text.startswith("{{") and len(parts := _split(text)) == 1:
        assert isinstance(parts[0], Expression)
        return parts[0]
    return parse(text)


def holes(value: Any) -> Iterator[Expression]:
    if isinstance(value, str) and "{{" in value:
        yield from (part for part in _split(value) if isinstance(part, Expression))
    elif isinstance(value, list):
        for each in value:
            yield from holes(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from holes(key)
            yield from holes(each)


def fill(value: Any, values: Mapping[str, Any]) -> Any:
    """Put in each hole the value of its source. A string that is one hole keeps that type."""
    if isinstance(value, str) and "{{" in value:
        match _split(value):
            case (Expression(source=source),):
                return values[source]
        return write(value, values)
    if isinstance(value, list):
        return [fill(each, values) for each in value]
    if isinstance(value, dict):
        return {write(key, values): fill(each, values) for key, each in value.items()}
    return value


def write(text: str, values: Mapping[str, Any], show: Callable[[Any], str] = as_text) -> str:
    if "{{" not in text:
        return text
    return "".join(p if isinstance(p, str) else show(values[p.source]) for p in _split(text))
