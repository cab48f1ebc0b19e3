"""The type of a table's column. It is decided for the whole column, so that ids stay as typed."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.tools import ToolException

_NO_VALUE = frozenset({"", "-", "–", "—", "NA", "N/A", "n/a", "#N/A", "NaN", "null", "NULL"})
_MAX_DIGITS = 15  # beyond this a float, and so JSON, changes digits: it is a card number or an id
_SPACES = "'’\u00a0\u202f"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # A plain space groups digits only before decimals, since "612 345 678" is a phone number.
    grouped = (
        rf"[1-9]\d{{0,2}}(?:(?:[{thousands}{_SPACES}]\d{{3}})+|(?: \d{{3}})+(?=[{decimal}]))"
        rf"|[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}(?=[{decimal}])"
    )
    whole = rf"(?:0|[1-9]\d{{0,{_MAX_DIGITS - 1}}}|{grouped}|(?=[{decimal}]))"
    return re.compile(rf"[-−]?{whole}(?:[{decimal}]\d+)?(?:[eE][-+]\d\d?)?", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("−", "-", f", {_SPACES}"),
    ",": str.maketrans("−,", "-.", f". {_SPACES}"),
}
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")
_IP_ADDRESS = re.compile(r"\d{1,3}(\.\d{3}){3}")


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def typed_columns(
    columns: Mapping[str, Sequence[Any]],
    name: str,
    decimal: str | None,
    delimiter: str,
    as_text: bool,
) -> list[list[Any]]:
    if as_text:
        return [_as_text(cells) for cells in columns.values()]
    texts = {
        key: {cell for cell in cells if isinstance(cell, str)} - _NO_VALUE
        for key, cells in columns.items()
    }
    spelled = {key: _usual_spellings(texts[key], cells) for key, cells in columns.items()}
    fitting = {
        key: [mark for mark in decimal or ".," if all(map(_NUMBER[mark].fullmatch, usual.values()))]
        for key, usual in spelled.items()
    }
    proven = {marks[0] for marks in fitting.values() if len(marks) == 1}
    typed = []
    for key, cells in columns.items():
        marks, values = fitting[key], texts[key]
        meaning: dict[str, Any]
        if not marks and all(text.lower() in ("true", "false") for text in values):
            meaning = {text: text.lower() == "true" for text in values}
        elif not marks or _NO_VALUE.issuperset(cells) or any(map(_IP_ADDRESS.fullmatch, values)):
            typed.append(_as_text(cells))
            continue
        else:
            usual = spelled[key]
            if len(marks) > 1:
                marks = [_settle(set(usual.values()), proven, delimiter, key, name)]
            meaning = {text: _number(number, marks[0]) for text, number in usual.items()}
        meaning |= dict.fromkeys(_NO_VALUE)
        typed.append([meaning.get(cell, cell) for cell in cells])
    return typed


def _usual_spellings(texts: set[str], cells: Sequence[Any]) -> dict[str, str]:
    """Read full-width digits, and the (12) and 12- that accountants write for -12."""
    usual = {text: text if text.isascii() else text.translate(_FULL_WIDTH) for text in texts}
    negative = [text for text, plain in usual.items() if plain[-1] in ")-"]
    # With no plain number beside them, they are labels.
    if negative and (len(negative) < len(usual) or not all(isinstance(c, str) for c in cells)):
        for text in negative:
            usual[text] = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", usual[text])
    return usual


def _settle(values: set[str], proven: set[str], delimiter: str, key: str, name: str) -> str:
    """The decimal mark of a column that fits both, as 1.234 does."""
    if len(proven) == 1:
        return min(proven)
    doubtful = [text for text in values if "," in text or ("." in text and delimiter == ";")]
    if doubtful:
        raise ToolException(
            f"In column {key!r} of {name}, {min(doubtful)} may have decimals or thousands: "
            'pass the decimal mark as decimal="." or decimal=",".'
        )
    return "."


def _number(text: str, decimal: str) -> float:
    if text.isdigit():
        return int(text)
    plain = text.translate(_TO_PYTHON[decimal])
    return int(plain) if plain.lstrip("-").isdigit() else float(plain)


def _as_text(cells: Sequence[Any]) -> list[str | None]:
    return [str(cell) or None for cell in cells]
