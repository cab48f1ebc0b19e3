"""The cells of a spreadsheet."""

import datetime
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from langchain_core.tools import ToolException

from planloom.remarks import close_call, remark
from planloom.tools.files.archives import attribute, open_archive, parser_errors, repacked
from planloom.tools.files.rows import Row, check_size

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_LITERAL = r'"[^"]*"|\\.|[-() /]'
_PADDED = re.compile(rf"(?:{_LITERAL})*(?:0(?:{_LITERAL})*){{2,}}")
_FORMULA = re.compile(rb"[<:]f[ >]")


def open_workbook(data: bytes, name: str) -> tuple["CalamineWorkbook", zipfile.ZipFile | None]:
    import python_calamine as calamine

    with parser_errors(name):
        if archive := open_archive(data, name):
            data = repacked(archive)
            archive = zipfile.ZipFile(io.BytesIO(data))
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(data)), archive


def sheet_rows(data: bytes, name: str, wanted: str | None, formulas: bool) -> list[Row]:
    """`formulas` accepts a formula's own text where the file stores no value for it."""
    book, archive = open_workbook(data, name)
    is_xlsx = archive is not None and "xl/workbook.xml" in archive.namelist()
    with parser_errors(name):
        if not (sheet := _choose(book, name, wanted, is_xlsx)):
            return []
        check_size(sheet.height * sheet.width, name)
        top, left = sheet.start or (0, 0)
        grid = [[*map(_cell, row)] for row in sheet.to_python(preserve_errors=True)]
        cells = {}
        if archive and is_xlsx:
            cells = _merged_labels(sheet, grid) | _as_shown(archive, sheet.name, name, formulas)
    if cells:
        _put(grid, cells, top, left, name)
    return [(number, row) for number, row in enumerate(grid, top + 1) if row.count("") < len(row)]


def _choose(
    book: "CalamineWorkbook", name: str, wanted: str | None, merges: bool
) -> "CalamineSheet | None":
    from python_calamine import SheetVisibleEnum

    if wanted is None:
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if hidden := [each for each in book.sheet_names if each not in names]:
            remark(f"{name} also has the hidden sheets {hidden}: pass one as `sheet` to read it.")
    elif not (names := [n for n in book.sheet_names if n.casefold() == wanted.casefold()]):
        raise ToolException(f"{name} has no sheet {wanted!r}: use one of {book.sheet_names}.")
    loaded = (book.get_sheet_by_name(each, load_merged_cells=merges) for each in names)
    sheets = list(islice((sheet for sheet in loaded if sheet.height), 2))
    if len(sheets) > 1:
        doubt, remedy = f"{name} has several sheets", f"pass one of {names} as `sheet`"
        if len(names) > 2 or sheets[0].width == 1 or sheets[1].width > 1:
            raise ToolException(f"{doubt}: {remedy}.")
        close_call(doubt, "The first was read, as the other has one column", remedy)
    return next(iter(sheets), None)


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


def _put(
    grid: list[list[Any]], cells: dict[tuple[int, int], str], top: int, left: int, name: str
) -> None:
    """Set cells by their place on the sheet. Formulas may lie past the last stored value."""
    height = max(len(grid), max(row for row, _ in cells) - top + 1)
    width = max(len(grid[0]), max(column for _, column in cells) - left + 1)
    check_size(height * width, name)
    grid += [[] for _ in range(height - len(grid))]
    for cells_of_row in grid:
        cells_of_row += [""] * (width - len(cells_of_row))
    for (row, column), text in cells.items():
        if row >= top and column >= left:
            grid[row - top][column - left] = text


def _merged_labels(sheet: "CalamineSheet", grid: list[list[Any]]) -> dict[tuple[int, int], str]:
    """A label merged down several rows belongs to each. A number would be counted again."""
    (top, left), (bottom, right) = sheet.start or (0, 0), sheet.end or (0, 0)
    labels: dict[tuple[int, int], str] = {}
    for (first, column), (last, _) in sheet.merged_cell_ranges:
        if top <= first <= bottom and left <= column <= right:
            label = grid[first - top][column - left]
            if isinstance(label, str):
                labels |= {(row, column): label for row in range(first + 1, min(last, bottom) + 1)}
    return labels


def _as_shown(
    archive: zipfile.ZipFile, sheet: str, name: str, formulas: bool
) -> dict[tuple[int, int], str]:
    """What calamine does not give: codes padded by a number format, and uncalculated formulas."""
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    source = archive.read(_sheet_part(archive, workbook, sheet))
    padded = _padded_styles(archive)
    if not padded and not _FORMULA.search(source):
        return {}
    codes, empty, zeros, calculated = {}, {}, {}, False
    for place, cell in _cells(source):
        prefix = cell.tag[:-1]
        value, formula = cell.findtext(prefix + "v", ""), cell.findtext(prefix + "f")
        if formula is not None:
            if not value and cell.get("t") not in ("str", "inlineStr"):
                empty[place] = f"={formula}"
            elif value == "0":
                zeros[place] = f"={formula}"
            else:
                calculated = True
        if cell.get("s") in padded and cell.get("t", "n") == "n" and value.isdigit():
            codes[place] = _pad(value, padded[cell.get("s", "")])
    # Libraries that cannot calculate store 0, and ask the application to calculate on opening.
    if not calculated and attribute(workbook.find("{*}calcPr"), "fullCalcOnLoad") in ("1", "true"):
        empty |= zeros
    if empty and not formulas:
        close_call(
            f"{name} stores no value for {len(empty):,} formulas, the first in row "
            f"{min(empty)[0] + 1}",
            "Those cells hold the formula's text, so calculate them from the other columns",
            "save the file from a spreadsheet application, or pass as_text=True for the formulas",
        )
    return codes | empty


def _sheet_part(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    entry = next(each for each in workbook.iterfind(".//{*}sheet") if each.get("name") == sheet)
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(
        link.attrib["Target"] for link in links if link.get("Id") == attribute(entry, "id")
    )
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _cells(source: bytes) -> Iterator[tuple[tuple[int, int], ElementTree.Element]]:
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(source)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                letters = cell.get("r", "").rstrip("0123456789")
                column = _column_index(letters) if letters else column + 1
                yield (row, column), cell
            element.clear()


def _column_index(letters: str) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - 64
    return number - 1


def _padded_styles(archive: zipfile.ZipFile) -> dict[str, list[str]]:
    """By the index of a cell style, the sections of a format such as 00000 or "A-"0000."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = {}
    for entry in styles.iterfind("{*}numFmts/{*}numFmt"):
        code = entry.get("formatCode", "")
        sections = re.sub(r"\[[^]]*\]", "", code).split(";")[: None if "[<" in code else 1]
        if all(map(_PADDED.fullmatch, sections)):
            formats[entry.get("numFmtId")] = sections
    used = (style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): formats[id] for index, id in enumerate(used) if id in formats}


def _pad(digits: str, sections: list[str]) -> str:
    layouts = [re.findall(f"0|{_LITERAL}", section) for section in sections]
    parts = next((each for each in layouts if each.count("0") >= len(digits)), layouts[-1])
    digits = digits.zfill(parts.count("0"))
    extra = len(digits) - parts.count("0")
    groups = iter([digits[: extra + 1], *digits[extra + 1 :]])
    return "".join(next(groups) if part == "0" else part.strip('"\\') for part in parts).strip()
