"""Reading text that is JSON, where that loses nothing."""

import json
import math
from decimal import Decimal
from typing import Any


def parse_json_text(value: Any) -> Any:
    """The dict or list that this text is, or the value itself if reading it would change data."""
    if not isinstance(value, str) or value[:64].lstrip()[:1] not in ("{", "["):
        return value
    try:
        parsed = json.loads(
            value, object_pairs_hook=unique_keys, parse_float=_exact, parse_constant=_exact
        )
        if "\\ud" in value or "\\uD" in value:
            json.dumps(
                parsed, ensure_ascii=False
            ).encode()  # half a surrogate pair cannot be stored
    except (ValueError, ArithmeticError, RecursionError):
        return value
    return parsed


def unique_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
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
