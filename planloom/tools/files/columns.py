"""The type of a table's column. It is decided for the whole column, so that ids stay as typed."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.tools import ToolException

from planloom.remarks import close_call, remark

NO_VALUE = frozenset({"", "-", "–", "—", "NA", "N/A", "n/a", "#N/A", "NaN", "null", "NULL"})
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
_VERSION_HEADER = re.compile(r"(?i)version|release|\b(ver|rev|section|clause)\b|版本|章节|条款")
_DATE_HEADER = re.compile(r"(?i)(?<![a-z])(date|day|datum|fecha)(?![a-z])|日期|时间")
_FIGURE = re.compile(r"[-(]?[$€£¥￥]? ?-?\d[\d.,]*\)? ?[%$€£元万]?")
_TWO_PARTS = re.compile(r"\d+\.\d+")
_AMOUNT = re.compile(r"[^\d(−-]{0,4}?([-−(]?)[^\d\w]{0,2}(\d[\d.,'’\s]*?)\s?[^\d)-]{0,4}([-)]?)")


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def amount(cell: Any, decimal: str) -> float:
    """What a cell adds to its column's sum, with any currency or unit ignored."""
    if not isinstance(cell, str):
        return float(cell)
    found = _AMOUNT.fullmatch(cell.translate(_FULL_WIDTH))
    if not found or not _NUMBER[decimal].fullmatch(found[2]):
        return 0
    return _number(found[2], decimal) * (-1 if found[1] or found[3] else 1)


def typed_columns(
    columns: Mapping[str, Sequence[Any]],
    name: str,
    decimal: str | None,
    delimiter: str,
    as_text: Collection[str],
) -> list[list[Any]]:
    texts = {
        key: {cell for cell in cells if isinstance(cell, str)} - NO_VALUE
        for key, cells in columns.items()
        if key not in as_text
    }
    if decimal is None:
        texts = {key: found for key, found in texts.items() if not _are_versions(found, key, name)}
    spelled = {key: _usual_spellings(found, columns[key]) for key, found in texts.items()}
    fitting = {
        key: [mark for mark in decimal or ".," if all(map(_NUMBER[mark].fullmatch, usual.values()))]
        for key, usual in spelled.items()
    }
    proven = {marks[0] for marks in fitting.values() if len(marks) == 1}
    typed = []
    for key, cells in columns.items():
        if key not in texts:
            typed.append(_as_text(cells))
            continue
        marks, values = fitting[key], texts[key]
        meaning: dict[str, Any]
        if not marks and all(text.lower() in ("true", "false") for text in values):
            meaning = {text: text.lower() == "true" for text in values}
        elif not marks or NO_VALUE.issuperset(cells) or any(map(_IP_ADDRESS.fullmatch, values)):
            _report_strays(cells, key, name)
            typed.append(_as_text(cells))
            continue
        else:
            usual = spelled[key]
            if len(marks) > 1:
                marks = [_settle(set(usual.values()), proven, delimiter, key, name)]
            meaning = {text: _number(number, marks[0]) for text, number in usual.items()}
        meaning |= dict.fromkeys(NO_VALUE)
        typed.append([meaning.get(cell, cell) for cell in cells])
        if decimal is None and _DATE_HEADER.search(key):
            _doubt_serial_dates(typed[-1], key, name)
    return typed


def _are_versions(texts: set[str], key: str, name: str) -> bool:
    """Whether a column holds labels such as 1.9 and 1.10, which numbers would merge or reorder."""
    dotted = set(filter(_TWO_PARTS.fullmatch, texts))
    if not dotted or not all(map(str.isdigit, texts - dotted)):
        return False
    if _VERSION_HEADER.search(key):
        remark(f'Column {key!r} of {name} was kept as text: pass decimal="." for numbers.')
        return True
    for text in sorted(text for text in dotted if text.endswith("0")):
        alike = {text[:-1], text[:-2] + "9"} if text.endswith(".10") else {text[:-1]}
        if alike := alike & dotted:
            close_call(
                f"Column {key!r} of {name} holds {min(alike)} and {text}, which may be versions",
                "It was kept as text",
                f'pass decimal="." for numbers or as_text=[{key!r}] for text',
            )
            return True
    return False


def _doubt_serial_dates(values: list[Any], key: str, name: str) -> None:
    numbers = [value for value in values if value is not None]
    if numbers and all(25_569 <= number < 55_000 for number in numbers):  # from 1970 to 2050
        close_call(
            f"Column {key!r} of {name} holds {numbers[0]}, which may be days since 1899-12-30",
            "It was read as numbers, not as dates",
            'pass decimal="." to take the numbers as they are',
        )


def _report_strays(cells: Sequence[Any], key: str, name: str) -> None:
    """Say why a column that is mostly figures was kept as text."""
    sample = [str(cell) for cell in cells[:50] if cell not in NO_VALUE]
    if sum(bool(_FIGURE.fullmatch(text)) for text in sample) * 2 > len(sample):
        strays = (cell for cell in cells if cell not in NO_VALUE and not is_number(str(cell)))
        if stray := next(strays, None):
            remark(f"Column {key!r} of {name} is text, not numbers, as it holds {stray[:40]!r}.")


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
