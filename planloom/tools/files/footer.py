"""Rows below a header that are not data: totals, notes and a second table.

A total would be counted twice, or acted on. Its label alone might be a customer's name, so a row
is left out for certain only if its figures add up.
"""

import re
from collections.abc import Iterable
from itertools import pairwise, product
from typing import Any, Literal

from planloom.remarks import close_call, remark
from planloom.tools.files.columns import NO_VALUE, amount
from planloom.tools.files.header import labelled_columns
from planloom.tools.files.rows import NUMBER, SAMPLE, Row, column_shape, filled, quoted, shape

_WORDS = (
    r"\b(?:(?:grand |sub-?)?total[es]?|(?:zwischen|gesamt)?summe|sum|gesamt|insgesamt|итого|всего"
    r")\b|合计|总计|小计|共计|汇总|总和|合計|總計|小計|総計|합계"
)
_HAS_TOTAL = re.compile(_WORDS, re.IGNORECASE)
_IS_TOTAL = re.compile(rf"\W*(?:{_WORDS})\W*(?:(?: \(|（).*[)）])?", re.IGNORECASE)
_IS_MEAN = re.compile(r"(?i)\W*(average|mean|avg|平均[值数分]?)\W*")
_NOTE = re.compile(
    r"(?i)^[*#†©(]|[:：]|\b(notes?|source|exported|generated|printed|page|end of|rows?|records?)\b"
    r"|^(备?注|说明|来源|数据来源|制表|导出)"
)
_TAIL = 20  # rows at the end that may be notes
_REMEDY = "pass last_row, the number of the last row of data"

Label = Literal["total", "mean", "mention"]
"""A mention has other words or cells before it, as in "North total"."""
Figure = tuple[int, str]
"""A column, and the decimal mark that its cells are read with."""


def data_rows(body: list[Row], name: str) -> list[Row]:
    body = _first_table(body, name)
    kept, totals = _without_totals(body, name)
    if totals:
        remark(f"Left out of {name} as totals: {quoted(totals)}.")
    kept = _without_notes(kept, body, totals[-1][0] if totals else None, name)
    if not totals and len(kept) > 2 and _is_unnamed_total(kept):
        close_call(
            f"In {name}, {quoted(kept[-1:])} is the sum of the rows above, so it may be a total",
            "It was left out",
            _REMEDY,
        )
        return kept[:-1]
    if len(kept) > 1 and len(filled(kept[-1][1])) == 1 < len(filled(kept[-2][1])):
        remark(f"In {name}, {quoted(kept[-1:])} has one cell and was kept: last_row leaves it out.")
    return kept


def _first_table(body: list[Row], name: str) -> list[Row]:
    gaps = [i for i, (above, row) in enumerate(pairwise(body), 1) if row[0] > above[0] + 1]
    for gap in gaps[:SAMPLE]:
        for index in range(gap, min(gap + 2, len(body) - 1)):  # it may have a title
            cells, below = body[index][1], body[index + 1 : index + SAMPLE]
            if (
                len(filled(cells)) > 1
                and not any(map(shape, cells))
                and any(column_shape(below, i) == NUMBER for i in labelled_columns(cells, below))
            ):
                close_call(
                    f"In {name}, {quoted([body[index]])} may be the header of a second table",
                    f"Only the first table was read; header_row={body[index][0]} reads the second",
                    _REMEDY,
                )
                return body[:gap]
    return body


def _label(cells: list[Any], from_end: int) -> Label | None:
    """What a row calls itself. Only the last rows are searched past their first filled cell."""
    first = next(cell for cell in cells if cell != "")
    text = _unspaced(str(first)[:80])
    if _HAS_TOTAL.search(text):
        return "total" if _IS_TOTAL.fullmatch(text) else "mention"
    if from_end <= 3:
        if _IS_MEAN.fullmatch(text):
            return "mean"
        if any(_IS_TOTAL.fullmatch(_unspaced(str(cell)[:80])) for cell in cells):
            return "mention"
    return None


def _unspaced(text: str) -> str:
    return text if text.isascii() or len(text) > 8 else "".join(text.split())  # as in 合 计


class _Sums:
    """Running sums of each column, under both decimal marks."""

    def __init__(self) -> None:
        self.count = 0
        self.sums: dict[Figure, float] = {}

    def add(self, figures: dict[Figure, float]) -> None:
        self.count += 1
        for key, figure in figures.items():
            self.sums[key] = self.sums.get(key, 0) + figure

    def match(self, figures: dict[Figure, float], *, mean: bool = False) -> bool:
        divisor = self.count if mean else 1
        return self.count > 0 and any(
            abs(self.sums.get(key, 0) / divisor - figure) < 0.011 for key, figure in figures.items()
        )


def _figures(cells: list[Any], wanted: Iterable[Figure] = ()) -> dict[Figure, float]:
    keys = wanted or product(filled(cells), ".,")
    found = {(i, mark): amount(cells[i], mark) for i, mark in keys if i < len(cells)}
    return {key: figure for key, figure in found.items() if figure}


def _without_totals(body: list[Row], name: str) -> tuple[list[Row], list[Row]]:
    labels = {i: label for i, row in enumerate(body) if (label := _label(row[1], len(body) - i))}
    # A column of such words is data, as in a list of statistics.
    if not labels or len(labels) == len(body):
        return body, []
    wanted = {key for index in labels for key in _figures(body[index][1])} or {(0, ".")}
    everything, section = _Sums(), _Sums()
    totals, doubtful = set(), []
    for index, (_, cells) in enumerate(body):
        figures = _figures(cells, wanted)
        if index in labels:
            exact = labels[index] == "total"
            sums = [each for each in (section, everything) if exact or each.count > 1]
            is_formula = any(
                str(cell).upper().startswith(("=SUM(", "=SUBTOTAL(")) for cell in cells
            )
            if is_formula or any(
                each.match(figures, mean=labels[index] == "mean") for each in sums
            ):
                totals.add(index)
                section = _Sums()
                continue
            if not exact and index == len(body) - 1:
                remark(f"In {name}, {quoted(body[-1:])} was kept: last_row leaves it out.")
            if exact and figures:
                doubtful.append(index)
                if index == 0:
                    continue
        everything.add(figures)
        section.add(figures)
    if doubtful[:1] == [0] and everything.match(_figures(body[0][1])):  # as statistics put it
        totals.add(doubtful.pop(0))
    if doubtful:
        rows = [body[index] for index in doubtful]
        close_call(
            f"In {name}, {quoted(rows)} is labelled as a total, but the rows do not add up to it",
            "It was kept as data",
            _REMEDY,
        )
    kept = [row for index, row in enumerate(body) if index not in totals]
    return kept, [body[index] for index in sorted(totals)]


def _is_unnamed_total(rows: list[Row]) -> bool:
    """Whether the last row holds the sum of a column, and that is unlikely to be chance."""
    last, above = rows[-1][1], [cells for _, cells in rows[:-1]]
    lacks_a_cell = not set.intersection(*(set(filled(cells)) for cells in above[:SAMPLE])).issubset(
        filled(last)
    )
    for (column, mark), figure in _figures(last).items():
        # The first column numbers the rows, and 1 + 2 is 3.
        if column == 0 or abs(figure) + 0.011 < abs(
            sum(amount(c[column], mark) for c in above[-2:])
        ):
            continue
        parts = [part for cells in above if (part := amount(cells[column], mark))]
        is_telling = len(parts) > 1 if lacks_a_cell else len(parts) > 2 and abs(figure) >= 100
        if is_telling and abs(sum(parts) - figure) < 0.011:
            return True
    return False


def _without_notes(rows: list[Row], body: list[Row], total: int | None, name: str) -> list[Row]:
    """Leave out the nearly empty rows at the end, if there are signs that they are notes."""
    width = max((len(filled(cells)) for _, cells in rows[:SAMPLE]), default=0)
    if width == 1 and not column_shape(rows[:SAMPLE], filled(rows[0][1])[0]):
        return rows  # in a list of texts, a note looks like any other row
    start = len(rows)
    while start > max(1, len(rows) - _TAIL) and len(filled(rows[start - 1][1])) * 2 <= width + 1:
        start -= 1
    gaps = [row[0] for above, row in pairwise(body) if row[0] > above[0] + 1]
    for index in range(start, len(rows)):
        number, cells = rows[index]
        data = rows[max(0, start - SAMPLE) : start]
        signs = _signs_of_a_note(cells, data)
        signs += gaps[:1] == [number]
        signs += total is not None and rows[index - 1][0] < total < number
        if signs > 1:
            remark(f"Left out below the table in {name}: {quoted(rows[index:])}.")
        elif signs:
            close_call(
                f"In {name}, {quoted(rows[index:])} may be a note", "It was left out", _REMEDY
            )
        if signs:
            return rows[:index]
    return rows


def _signs_of_a_note(cells: list[Any], data: list[Row]) -> int:
    misfit = worded = False
    for column in filled(cells):
        text = str(cells[column])
        if text in NO_VALUE:
            continue
        others = [str(row[column]) for _, row in data if column < len(row)]
        usual, found = column_shape(data, column), shape(text)
        longest = max(map(len, others), default=0)
        misfit |= (usual is not None and usual != found) or len(text) > max(20, 3 * longest)
        worded |= bool(_NOTE.search(text)) and not any(map(_NOTE.search, others))
    return misfit + worded
