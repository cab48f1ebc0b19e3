"""The rows of a table as a file holds them, before their values get types."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from langchain_core.tools import ToolException

from planloom.tools.files.columns import NO_VALUE, is_number

MAX_CELLS = 5_000_000
SAMPLE = 50  # rows that decide the delimiter, the header and what a column looks like
NUMBER = "number"

Row = tuple[int, list[Any]]
"""A row's number in the file, and its cells: text, or a spreadsheet's own numbers."""


def check_size(cells: int, name: str) -> None:
    if cells > MAX_CELLS:
        raise ToolException(f"{name} has over {MAX_CELLS:,} cells: split it.")


def filled(cells: list[Any]) -> list[int]:
    return [index for index, cell in enumerate(cells) if cell != ""]


def shape(cell: Any) -> str | None:
    """The form of a value that is not a word: a number, an address, a date or a code."""
    text = str(cell)[:200]
    if is_number(text) or re.fullmatch(r"[^\w\s]{0,2} ?\d[\d.,]* ?[^\w\s]?", text):
        return NUMBER
    if re.fullmatch(r"\S+@\S+\.\w+", text):
        return "email"
    if re.fullmatch(r"\w+://\S+", text):
        return "url"
    if re.search(r"\d", text):
        return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text))
    return None


def column_shape(rows: Iterable[Row], column: int) -> str | None:
    """The shape that most of a column's values have."""
    values = (cells[column] for _, cells in rows if column < len(cells))
    shapes = Counter(shape(value) for value in values if value not in NO_VALUE)
    return next((found for found, count in shapes.items() if count * 2 > shapes.total()), None)


def quoted(rows: list[Row]) -> str:
    """A few rows, for a message."""
    texts = [
        f"row {number} {' | '.join(str(cell) for cell in cells if cell != '')[:120]!r}"
        for number, cells in rows[:5]
    ]
    return ", ".join(texts) + (f" and {len(rows) - 5:,} more" if len(rows) > 5 else "")
