"""CSV, TSV and spreadsheet files as rows keyed by header."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from langchain_core.tools import ToolException

from planloom.tools.files.columns import typed_columns
from planloom.tools.files.footer import data_rows
from planloom.tools.files.header import column_keys, split_header
from planloom.tools.files.rows import SAMPLE, Row, check_size
from planloom.tools.files.sheets import sheet_rows
from planloom.tools.files.text import decode
from planloom.tools.files.workspace import MAX_FILE, refuse_keys

_NOT_A_TABLE = re.compile(r'\s*(<[!?a-zA-Z][^>\n]*>\s*<|<[!?]|\{\s*"|\[\s*[\[{]|%PDF-)')
_ESCAPED = re.compile(r"'(?=\s*'*[-=+@])")  # how write_table and others keep text as text


def read_columns(
    data: bytes,
    name: str,
    sheet: str | None,
    header_row: int | None,
    decimal: str | None,
    as_text: bool | list[str],
    last_row: int | None,
    encoding: str | None,
) -> dict[str, list[Any]]:
    """The values of each column, by its key."""
    delimiter = ""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        rows = sheet_rows(data, name, sheet, formulas=as_text is True)
    else:
        text = refuse_keys(decode(data, name, encoding).text, name).rstrip("\x1a")
        if _NOT_A_TABLE.match(text):
            raise ToolException(f"{name} is not a CSV, TSV or xlsx table: use read_file.")
        delimiter = _delimiter(text)
        rows = _csv_rows(text, delimiter, name)
        if _ESCAPED.search(text):
            for _, cells in rows:
                cells[:] = [cell[1:] if _ESCAPED.match(cell) else cell for cell in cells]
    if last_row is not None:
        if last_row < max(1, header_row or 0):
            raise ToolException("last_row is a row's number in the file, from the header's on.")
        rows = [row for row in rows if row[0] <= last_row]
    if not rows:
        return {}
    header, body = split_header(rows, header_row, name)
    width = len(header)
    check_size(len(body) * width, name)
    for _, cells in body:
        cells += [""] * (width - len(cells))
    if last_row is None:
        body = data_rows(body, name)
    for number, cells in body:
        if any(cells[width:]):
            raise ToolException(
                f"Row {number} of {name} has more cells than the header's {width}: quote the "
                f"cell that holds {delimiter!r}, or pass header_row or last_row."
            )
    columns = list(zip(*(cells for _, cells in body), strict=False)) or [()] * width
    used = [i for i in range(width) if header[i] != "" or any(c != "" for c in columns[i])]
    keys = column_keys([header[i] for i in used])
    as_typed = keys if as_text is True else as_text or []
    if unknown := set(as_typed).difference(keys):
        raise ToolException(f"{name} has no column {min(unknown)!r}: use one of {keys}.")
    named = dict(zip(keys, (columns[i] for i in used), strict=True))
    return dict(zip(keys, typed_columns(named, name, decimal, delimiter, as_typed), strict=True))


def _reader(text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE))
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(text: str) -> str:
    """csv.Sniffer is misled by a title and by decimal commas, which split some rows only."""

    def score(delimiter: str) -> tuple[float, int]:
        rows = islice(filter(any, _reader(text[:1_000_000], delimiter, False)), SAMPLE)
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
                check_size(count := count + len(cells), name)
    except csv.Error as error:
        raise ToolException(
            f"Row {number + 1} of {name} has a quotation mark out of place ({error}): "
            "close it, or double it if it is part of the text."
        ) from None
    return rows
