"""Rows as the bytes of a CSV, TSV or xlsx file, in which text stays text."""

import csv
import datetime
import io
import json
import math
import re
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NotRequired

from langchain_core.tools import ToolException
from typing_extensions import TypedDict

from planloom.tools.files.rows import check_size
from planloom.tools.files.saving import Change, Target, digest
from planloom.tools.files.sheets import open_workbook
from planloom.tools.files.workspace import refuse_keys

if TYPE_CHECKING:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

Rows = list[dict[str, Any]]

_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT, _MAX_DIGITS = 1_048_575, 16_384, 32_767, 15  # Excel's own
_RUNS_AS_FORMULA = re.compile(r"(?![-+]?[\d.,]*$)\s*'*[-=+@]")
_PREVIEW = 5
_DATE_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
}


class Chart(TypedDict):
    kind: Literal["bar", "barh", "line", "scatter", "pie"]
    x: str
    y: str | list[str]
    title: NotRequired[str]
    sheet: NotRequired[str]


def table_change(target: Target, rows: Rows | dict[str, Rows], chart: Chart | None) -> Change:
    sheets = rows if isinstance(rows, dict) else {"Sheet1": rows}
    suffix = target.path.suffix.lower()
    check_size(sum(len(each) * len(keys_of(each)) for each in sheets.values()), target.name)
    if suffix == ".xlsx":
        _keep_other_sheets(target, sheets)
        if chart:
            _chart_series(sheets, chart)
        build = partial(_workbook, sheets, chart)
    elif suffix not in (".csv", ".tsv"):
        raise ToolException(f"write_table cannot write {target.name}: use .csv, .tsv or .xlsx.")
    elif chart or isinstance(rows, dict):
        raise ToolException(f"{target.name} cannot hold sheets or a chart: use .xlsx.")
    else:
        refuse_keys((target.stored or b"").decode(errors="replace"), target.name)
        build = partial(_text_file, rows, "\t" if suffix == ".tsv" else ",")

    def describe() -> str:
        previews = [
            f"{f'{name}: ' if suffix == '.xlsx' else ''}{len(each):,} rows\n"
            + _delimited(each[:_PREVIEW], ",").replace("\r\n", "\n")
            for name, each in sheets.items()
        ]
        return f"{replacing(target)}\n{''.join(previews)}"

    return Change(build, describe)


def replacing(target: Target) -> str:
    """The digest makes an approval lapse if the file changes meanwhile."""
    if target.stored is None:
        return f"Create {target.name}"
    return f"Replace {target.name} ({len(target.stored):,} bytes, {digest(target.stored)[:8]})"


def keys_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def series_of(rows: Rows, x: str, y: str | list[str]) -> dict[str, list[float]]:
    """The values of each `y` column of a chart, with NaN for a missing one."""
    keys, names = keys_of(rows), [y] if isinstance(y, str) else y
    if not rows or not names:
        raise ToolException("A chart needs at least one row, and one column as `y`.")
    if unknown := {x, *names}.difference(keys):
        raise ToolException(f"The rows have no column {min(unknown)!r}: use one of {keys}.")
    for name in names:
        for row in rows:
            if not isinstance(value := row.get(name), int | float | Decimal | None):
                raise ToolException(f"Column {name!r} holds {value!r}: convert it to numbers.")
    return {
        name: [math.nan if row.get(name) is None else float(row[name]) for row in rows]
        for name in names
    }


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if isinstance(value, float | Decimal) and math.isnan(value) else value


def _delimited(rows: Rows, delimiter: str) -> str:
    def cell(value: Any) -> Any:
        value = _plain(value)
        return f"'{value}" if isinstance(value, str) and _RUNS_AS_FORMULA.match(value) else value

    text, keys = io.StringIO(), keys_of(rows)
    if keys:
        # With one column, only quotes show that a semicolon or a tab is no delimiter.
        lone = len(keys) == 1 and any(re.search(r"[;\t|,]", str(r.get(keys[0]))) for r in rows)
        quoting: Any = csv.QUOTE_ALL if lone else csv.QUOTE_MINIMAL
        writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
        writer.writerow(map(cell, keys))
        writer.writerows([cell(row.get(key)) for key in keys] for row in rows)
    return text.getvalue()


def _text_file(rows: Rows, delimiter: str) -> bytes:
    text = _delimited(rows, delimiter)
    # Without a byte-order mark, Excel reads the file in the system's code page.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


def _keep_other_sheets(target: Target, sheets: dict[str, Rows]) -> None:
    if target.stored:
        book, _ = open_workbook(target.stored, target.name)
        if lost := [name for name in book.sheet_names if name not in sheets]:
            raise ToolException(
                f"Writing {target.name} would drop its sheets {lost}: write a new file, or give "
                "rows as {sheet: rows} with each of them."
            )


def _workbook(sheets: dict[str, Rows], chart: Chart | None) -> bytes:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import XlsxWriterException  # type: ignore[import-untyped]

    saved = io.BytesIO()
    try:
        book = Workbook(saved, {"in_memory": True})
        for name, rows in sheets.items():
            _add_sheet(book, name, rows)
        if chart:
            _add_chart(book, sheets, chart)
        book.close()
    except (XlsxWriterException, UnicodeError) as error:
        raise ToolException(f"The workbook cannot be made: {error}") from error
    return saved.getvalue()


def _add_sheet(book: "Workbook", name: str, rows: Rows) -> None:
    sheet, keys = book.add_worksheet(name), keys_of(rows)
    if len(rows) > _MAX_ROWS or len(keys) > _MAX_COLUMNS:
        raise ToolException(f"Sheet {name!r} has more rows or columns than Excel allows: use .csv.")
    dates = {kind: book.add_format({"num_format": code}) for kind, code in _DATE_FORMATS.items()}
    bold = book.add_format({"bold": True})
    for column, key in enumerate(keys):
        _write_text(sheet, 0, column, key, bold)
        for number, row in enumerate(rows, 1):
            if (value := _plain(row.get(key))) is None:
                continue
            if isinstance(value, bool):
                sheet.write_boolean(number, column, value)
            elif _fits_a_number(value):
                sheet.write_number(number, column, float(value))
            elif type(value) in dates and _fits_a_date(value):
                sheet.write_datetime(number, column, value, dates[type(value)])
            else:
                _write_text(sheet, number, column, str(value))
        texts = [key, *(str(row.get(key, "")) for row in rows[:200])]
        widest = max(len(text.encode("gb18030", "replace")) for text in texts)  # 2 for a wide one
        sheet.set_column(column, column, min(widest + 2, 60))
    sheet.freeze_panes(1, 0)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any = None) -> None:
    if len(text) > _MAX_TEXT:
        raise ToolException(f"Row {row + 1} has a text of over {_MAX_TEXT:,} characters: use .csv.")
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text, style)


def _fits_a_number(value: Any) -> bool:
    if isinstance(value, int):
        return bool(abs(value) < 10**_MAX_DIGITS)
    return isinstance(value, float | Decimal) and math.isfinite(value)


def _fits_a_date(value: Any) -> bool:
    return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1901) > 1900


def _chart_series(sheets: dict[str, Rows], chart: Chart) -> tuple[str, list[str]]:
    """The sheet and the columns that a chart shows."""
    name = chart.get("sheet", next(iter(sheets), ""))
    if name not in sheets:
        raise ToolException(f"The chart's sheet {name!r} is not one of {list(sheets)}.")
    series = list(series_of(sheets[name], chart["x"], chart["y"]))
    if chart["kind"] == "pie" and len(series) > 1:
        raise ToolException("A pie chart shows one column: give one as `y`.")
    return name, series


def _add_chart(book: "Workbook", sheets: dict[str, Rows], chart: Chart) -> None:
    name, series = _chart_series(sheets, chart)
    rows, keys = sheets[name], keys_of(sheets[name])
    kind = {"bar": "column", "barh": "bar"}.get(chart["kind"], chart["kind"])
    drawing, x = book.add_chart({"type": kind}), keys.index(chart["x"])
    for y in map(keys.index, series):
        drawing.add_series(
            {
                "name": [name, 0, y],
                "categories": [name, 1, x, len(rows), x],
                "values": [name, 1, y, len(rows), y],
            }
        )
    if title := chart.get("title"):
        # A zero-width space keeps a title such as "Sheet1!A1" from becoming a reference.
        drawing.set_title({"name": title.replace("!", "!\u200b")})
    book.get_worksheet_by_name(name).insert_chart(1, len(keys) + 1, drawing)
