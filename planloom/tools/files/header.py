"""Where a table starts, and what its columns are called."""

import re
from collections import Counter
from itertools import accumulate, zip_longest
from typing import Any

from langchain_core.tools import ToolException

from planloom.remarks import close_call, remark
from planloom.tools.files.columns import NO_VALUE
from planloom.tools.files.rows import NUMBER, SAMPLE, Row, column_shape, filled, quoted, shape

_YEAR = re.compile(r"(19|20)\d\d(\.?\d\d)?")
_FILLER = frozenset({"", "-", "---", "```"})


def split_header(rows: list[Row], given: int | None, name: str) -> tuple[list[Any], list[Row]]:
    """The header's cells, which are empty for a table with none, and the rows below it."""
    if given == 0:
        return _no_header(rows)
    if given is None:
        index = _second_opinion(rows[:SAMPLE], _header_index(rows[:SAMPLE]), name)
    elif (index := next((i for i, row in enumerate(rows) if row[0] == given), -1)) < 0:
        raise ToolException(f"Row {given} of {name} is empty, so it cannot be the header.")
    above, (number, header), below = rows[:index], rows[index], rows[index + 1 :]
    body = [row for row in below if row[1] != header and not _FILLER.issuperset(row[1])]
    if given is not None:
        return header, body
    is_data = _is_data(header, body[:SAMPLE])
    keys = header
    if not is_data and above and above[-1][0] == number - 1 and _are_groups(above[-1][1], header):
        keys = _with_groups(above.pop()[1], header)
    if first := _table_among(above):
        close_call(
            f"{name} seems to hold another table above row {number}",
            "The lower one was read",
            f"pass header_row={first} for the upper, or header_row={number} for the lower",
        )
    if above:
        remark(f"Left out above the table in {name}: {quoted(above)}.")
    if is_data:
        close_call(
            f"Row {number} of {name} looks like data, so it may not be the header",
            "It was read as data",
            f"pass header_row={number}, or header_row=0 for a table with no header",
        )
        return _no_header(rows[index:])
    if body and not any(column_shape(body[:SAMPLE], column) for column in filled(header)):
        remark(f"Row {number} of {name} was taken as the header: header_row=0 reads it as data.")
    if repeats := [row for row in below if row[1] == header]:
        remark(f"Left out of {name} as repeats of the header: {quoted(repeats)}.")
    if len(body) > 2 and body[0][1][0] == "" and _are_units(body[0][1], body[1:SAMPLE]):
        units = zip_longest(keys, body.pop(0)[1][: len(keys)], fillvalue="")
        keys = [key if unit in NO_VALUE else f"{key} ({unit.strip('()[]')})" for key, unit in units]
    return keys, body


def _table_among(notes: list[Row]) -> int | None:
    """The number of a row that has a word above a column of numbers, as a header has."""
    for at, (number, cells) in enumerate(notes[:-2]):
        below = notes[at + 1 :]
        if len(filled(cells)) > 1 and labelled_columns(cells, below) and not _values(cells, below):
            return number
    return None


def _no_header(rows: list[Row]) -> tuple[list[Any], list[Row]]:
    return [""] * max(len(cells) for _, cells in rows), rows


def labelled_columns(cells: list[Any], below: list[Row]) -> list[int]:
    """The columns in which a row has a word, and the rows below it have numbers, dates or codes."""
    words = (i for i, cell in enumerate(cells) if cell not in NO_VALUE and not shape(cell))
    return [column for column in words if column_shape(below, column)]


def _header_index(rows: list[Row]) -> int:
    """Skip the titles and notes above a table: rows that are much emptier, or stand apart."""
    used = [filled(cells) for _, cells in rows]
    widest = max(map(len, used))
    full = next(i for i, columns in enumerate(used) if len(columns) == widest)
    below = rows[full + 1 :]
    labels = labelled_columns(rows[full][1], below)
    if labels and not _values(rows[full][1], below):
        return _last_of_the_notes(rows, full)
    ((usual, _),) = Counter(len(cells) for _, cells in rows).most_common(1)
    candidates = []
    for index, columns in enumerate(used[:full]):
        apart = rows[full][0] - rows[index][0] > full - index
        if (
            1 < len(columns) == usual < len(rows[full][1])  # the widest row is the odd one
            or (
                # A header may lack the name of its first column, as pandas writes one.
                (columns == used[full][1:] or (len(columns) > 1 and len(columns) * 2 > widest))
                and (not apart or any(map(shape, rows[full][1])))
            )
        ):
            candidates.append(index)
    # Of equal rows the first is the header, since the others may be data with empty cells.
    return max(
        candidates,
        key=lambda index: (len(labelled_columns(rows[index][1], rows[full:])), -index),
        default=_last_of_the_notes(rows, full),
    )


def _second_opinion(rows: list[Row], index: int, name: str) -> int:
    """Of two rows that each have a word above every column of numbers, take the lower."""

    def doubt(upper: int, lower: int) -> int:
        close_call(
            f"{name} seems to have a header of two rows",
            f"Row {rows[lower][0]} was used",
            f"pass header_row={rows[lower][0]} for the lower, or {rows[upper][0]} for the upper",
        )
        return lower

    for lower in range(index + 1, min(index + 5, len(rows) - 1)):
        cells, below = rows[lower][1], rows[lower + 1 :]
        numbers = {i for i in range(len(cells)) if column_shape(below, i) == NUMBER}
        if not numbers or numbers.intersection(_values(cells, below)):
            break
        if len(numbers) > 1 and cells[0] != "" and numbers <= set(labelled_columns(cells, below)):
            if not _are_groups(rows[lower - 1][1], cells):
                return doubt(index, lower)
            return lower
    if index == 1 and rows[0][0] + 1 == rows[1][0] and not _are_groups(rows[0][1], rows[1][1]):
        upper, labels = rows[0][1], labelled_columns(rows[1][1], rows[2:])
        is_wide = len(filled(upper)) * 2 > len(filled(rows[1][1])) and len(filled(upper)) > 1
        if labels and is_wide and set(labels) <= set(labelled_columns(upper, rows[2:])):
            return doubt(0, 1)
    return index


def _last_of_the_notes(rows: list[Row], full: int) -> int:
    """Notes can be as wide as a narrow table. An empty row then parts them from a better header."""
    width = len(filled(rows[full][1]))
    for index in range(full + 1, min(full + 10, len(rows) - 1)):
        (number, cells), below = rows[index], rows[index + 1 :]
        if (
            number > rows[index - 1][0] + 1
            and len(filled(cells)) == width
            and len(below) >= index - full
            and labelled_columns(cells, below)
            and not _values(cells, below)
            and not any(
                column_shape(rows[full + 1 : index], column) == column_shape(below, column)
                for column in labelled_columns(cells, below)
            )
        ):
            return index
    return full


def _values(cells: list[Any], below: list[Row]) -> list[int]:
    """The columns in which a row has the kind of value that the rows below it have."""

    def is_value(column: int) -> bool:
        found = shape(cells[column])
        others = [str(row[column]) for _, row in below if column < len(row) and row[column] != ""]
        if found == NUMBER and _YEAR.fullmatch(str(cells[column])):
            return bool(others) and all(map(_YEAR.fullmatch, others))
        return found == NUMBER or (found is not None and found == column_shape(below, column))

    return list(filter(is_value, filled(cells)))


def _is_data(cells: list[Any], below: list[Row]) -> bool:
    values, labels = _values(cells, below), labelled_columns(cells, below)
    if labels:
        # A word may stand in for a missing number, but not for half of them.
        return len(values) > len(labels) and any(shape(cells[i]) == NUMBER for i in values)
    recurs = (row[i] == cells[i] for _, row in below for i in filled(cells) if i < len(row))
    return bool(values) or any(recurs)


def _are_groups(upper: list[Any], header: list[Any]) -> bool:
    """Whether the header needs the row above it to tell its columns apart."""
    names = [cell for cell in header if cell != ""]
    spans = len(filled(upper)) > 1 or filled(upper) != [0]
    return spans and (
        len(set(names)) < len(names) or bool(set(filled(upper)) - set(filled(header)))
    )


def _with_groups(upper: list[Any], header: list[Any]) -> list[str]:
    padded = upper + [""] * len(header)
    groups: list[Any] = list(accumulate(padded, lambda group, cell: group if cell == "" else cell))
    return [
        str(cell) if group == cell else f"{group} {cell}".strip()
        for group, cell in zip(groups, header, strict=False)
    ]


def _are_units(cells: list[Any], below: list[Row]) -> bool:
    """Whether a row holds only words above columns of numbers, such as kg and EUR."""
    units = [column for column, cell in enumerate(cells) if cell not in NO_VALUE]
    return bool(units) and all(
        not re.match(r"[-(]?\d", str(cells[column])) and column_shape(below, column) == NUMBER
        for column in units
    )


def column_keys(header: list[Any]) -> list[str]:
    keys: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        key = base = " ".join(str(cell).split()) or f"column {position}"
        while key in keys:
            repeats[base] += 1
            key = f"{base} ({repeats[base] + 1})"
        keys[key] = None
    return list(keys)
