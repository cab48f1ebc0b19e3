"""CSV, TSV and spreadsheet files as rows keyed by header."""

import csv
import datetime
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from langchain_core.tools import ToolException

from planloom.tools.columns import is_number, typed_columns
from planloom.tools.text import check_unpacked_size, decode
from planloom.tools.workspace import MAX_FILE, refuse_keys

MAX_CELLS = 5_000_000
_SAMPLE = 50  # rows that decide the delimiter and the header
_FILLER = frozenset({"", "-", "---", "```"})
_A_VALUE = re.compile(r"^[-(]?\d|^N/?A$|^-$", re.IGNORECASE)
_TOTAL = re.compile(
    r"(?i)((grand )?totals?|totale?|sum|summe|gesamt|合计|总计|合計|總計|итого)[:：]?"
)

Row = tuple[int, list[Any]]
"""A row's number in the file, and its cells: text, or a spreadsheet's own numbers."""


def table_rows(
    data: bytes,
    name: str,
    sheet: str | None,
    header_row: int | None,
    decimal: str | None,
    as_text: bool,
) -> list[dict[str, Any]]:
    delimiter = ""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        rows = _sheet_rows(data, name, sheet)
    else:
        text = refuse_keys(decode(data, name).text, name).rstrip("\x1a")
        if re.match(r'\s*(<[!?a-zA-Z][^>\n]*>\s*<|<[!?]|\{\s*"|\[\s*[\[{]|%PDF-)', text):
            raise ToolException(f"{name} is not a CSV, TSV or xlsx table: use read_file.")
        delimiter = _delimiter(text)
        rows = _csv_rows(text, delimiter, name)
    if not rows:
        return []
    header, body = _split_header(rows, header_row, name)
    width = len(header)
    _check_size(len(body) * width, name)
    for number, cells in body:
        if len(cells) != width:
            if any(cells[width:]):
                raise ToolException(
                    f"Row {number} of {name} has more cells than the header's {width}: quote the "
                    f"cell that holds {delimiter!r}, or pass header_row."
                )
            cells[:] = (cells + [""] * width)[:width]
    cells_by_row = [cells for _, cells in body]
    if header_row is None and "" in header[1:] and _is_second_header(cells_by_row):
        raise ToolException(
            f"{name} seems to have a header of two rows: pass header_row={body[0][0]} to use the "
            "lower one, or the upper one's number if the lower is data."
        )
    if header_row is None and _is_units_row(cells_by_row):
        units = zip(header, cells_by_row.pop(0), strict=True)
        header = [f"{key} ({unit.strip('()[]')})" if unit else key for key, unit in units]

    def records(cells_by_row: list[list[Any]]) -> list[dict[str, Any]]:
        columns = list(zip(*cells_by_row, strict=True))
        used = [i for i, cells in enumerate(columns) if header[i] != "" or set(cells) != {""}]
        named = dict(zip(_keys([header[i] for i in used]), (columns[i] for i in used), strict=True))
        values = typed_columns(named, name, decimal, delimiter, as_text)
        return [dict(zip(named, row, strict=True)) for row in zip(*values, strict=True)]

    table = records(cells_by_row)
    return records(cells_by_row[:-1]) if _ends_in_total(table) else table


def _names_numbers(rows: list[list[Any]], column: int) -> bool:
    """Whether the first row has a word in this column, and those below it only numbers."""
    below = {is_number(str(row[column])) for row in rows[1:_SAMPLE] if row[column] != ""}
    return below == {True} and not _A_VALUE.search(str(rows[0][column]))


def _is_units_row(rows: list[list[Any]]) -> bool:
    """Whether the first row holds only words above columns of numbers, such as kg and EUR."""
    if len(rows) < 3 or rows[0][0] != "":
        return False
    return all(_names_numbers(rows, i) for i, cell in enumerate(rows[0]) if cell != "")


def _is_second_header(rows: list[list[Any]]) -> bool:
    if len(rows) < 2 or any(cell == "" or is_number(str(cell)) for cell in rows[0]):
        return False
    return any(_names_numbers(rows, i) for i in range(len(rows[0])))


def _ends_in_total(table: list[dict[str, Any]]) -> bool:
    """A total would be counted twice, or acted on. Its label alone might be a customer's name."""
    last = table[-1] if table else {}
    labels = [cell for cell in last.values() if isinstance(cell, str)]
    return (
        len(labels) == 1
        and bool(_TOTAL.fullmatch(labels[0]))
        and any(
            cell and abs(cell - sum(row[key] or 0 for row in table[:-1])) < 0.011
            for key, cell in last.items()
            if type(cell) in (int, float)
        )
    )


def _check_size(cells: int, name: str) -> None:
    if cells > MAX_CELLS:
        raise ToolException(f"{name} has over {MAX_CELLS:,} cells: split it.")


def _reader(text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE))
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(text: str) -> str:
    """csv.Sniffer is misled by a title and by decimal commas, which split some rows only."""

    def score(delimiter: str) -> tuple[float, int]:
        rows = islice(filter(any, _reader(text[:1_000_000], delimiter, False)), _SAMPLE)
        split = [len(row) > 1 for row in rows]
        if sum(split) < min(2, len(split)) or not split:
            return 0, 0
        return sum(split) / len(split[split.index(True) :]), sum(split)

    scores = {delimiter: score(delimiter) for delimiter in "\t;,|"}
    best = max(share for share, _ in scores.values())
    return max(scores, key=scores.__getitem__) if best > 0.5 else "\0"


def _csv_rows(text: str, delimiter: str, name: str) -> list[Row]:
    rows: list[Row] = []
    number = count = 0
    try:
        for number, row in enumerate(_reader(text, delimiter, True), 1):
            if any(cells := list(map(str.strip, row))):
                rows.append((number, cells))
                _check_size(count := count + len(cells), name)
    except csv.Error as error:
        raise ToolException(
            f"Row {number + 1} of {name} has a quotation mark out of place ({error}): "
            "close it, or double it if it is part of the text."
        ) from None
    return rows


def _sheet_rows(data: bytes, name: str, wanted: str | None) -> list[Row]:
    import python_calamine as calamine

    try:
        check_unpacked_size(data, name)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        if wanted is None:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        elif not (names := [n for n in book.sheet_names if n.casefold() == wanted.casefold()]):
            raise ToolException(f"{name} has no sheet {wanted!r}: use one of {book.sheet_names}.")
        loaded = (book.get_sheet_by_name(n, load_merged_cells=False) for n in names)
        sheets = list(islice((sheet for sheet in loaded if sheet.height), 2))
    except ToolException:
        raise
    except Exception as error:  # zipfile and calamine raise many kinds on a damaged file
        raise ToolException(
            f"{name} is not a spreadsheet, is damaged or needs a password ({error})."
        ) from error
    if len(sheets) > 1:
        raise ToolException(f"{name} has several sheets: pass one of {names} as `sheet`.")
    if not sheets:
        return []
    (sheet,) = sheets
    _check_size(sheet.height * sheet.width, name)
    first = (sheet.start or (0, 0))[0] + 1
    rows = enumerate(([*map(_cell, row)] for row in sheet.to_python(preserve_errors=True)), first)
    return [(number, cells) for number, cells in rows if cells.count("") < len(cells)]


def _cell(value: object) -> str | float:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float):  # to the 15 digits that a spreadsheet shows
        return int(value) if value.is_integer() else float(f"{value:.15g}")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return value
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    return str(getattr(value, "value", value))  # an error, such as #DIV/0!


def _split_header(rows: list[Row], given: int | None, name: str) -> tuple[list[Any], list[Row]]:
    if given == 0:
        return [""] * max(len(cells) for _, cells in rows), rows
    if given is None:
        index = _header_index(rows[:_SAMPLE])
        number, cells = rows[index]
        years = re.compile(r"(19|20)\d\d")
        if odd := [cell for cell in map(str, cells) if is_number(cell) and not years.match(cell)]:
            raise ToolException(
                f"Row {number} of {name} holds {odd[0]}, so it may not be the header: pass "
                "header_row, which is 0 for a table with no header."
            )
    elif (index := next((i for i, row in enumerate(rows) if row[0] == given), -1)) < 0:
        raise ToolException(f"Row {given} of {name} is empty, so it cannot be the header.")
    header = rows[index][1]
    body = rows[index + 1 :]
    return header, [row for row in body if row[1] != header and not _FILLER.issuperset(row[1])]


def _header_index(rows: list[Row]) -> int:
    """Skip the titles and notes above a table: rows that are much emptier, or stand apart."""
    filled = [[i for i, cell in enumerate(cells) if cell != ""] for _, cells in rows]
    widest = max(map(len, filled))
    full = next(i for i, cells in enumerate(filled) if len(cells) == widest)
    ((usual, _),) = Counter(len(cells) for _, cells in rows).most_common(1)
    for index, cells in enumerate(filled[:full]):
        if 1 < len(cells) == usual < len(rows[full][1]):
            return index  # the widest row is the odd one
        # A header may lack the name of its first column, as pandas writes one.
        if cells == filled[full][1:] or (len(cells) > 1 and len(cells) * 2 > widest):
            apart = rows[full][0] - rows[index][0] > full - index
            if not apart or any(is_number(str(cell)) for cell in rows[full][1]):
                return index
    return full


def _keys(header: list[Any]) -> list[str]:
    keys: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        key = base = " ".join(str(cell).split()) or f"column {position}"
        while key in keys:
            repeats[base] += 1
            key = f"{base} ({repeats[base] + 1})"
        keys[key] = None
    return list(keys)
