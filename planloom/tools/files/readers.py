"""The file tools that change nothing."""

import base64
import io
import re
from functools import lru_cache
from typing import Any, Literal

from langchain_core.tools import BaseTool, ToolException

from planloom.hints import read_only
from planloom.remarks import collecting, remark
from planloom.tools.files.documents import document_text, is_document
from planloom.tools.files.profile import Profile, profile
from planloom.tools.files.search import Matches, find_files, find_lines, numbered_lines
from planloom.tools.files.tables import read_columns
from planloom.tools.files.text import MB
from planloom.tools.files.workspace import StrPath, Workspace, read_bytes, refuse_keys

MAX_IMAGE = 5 * MB  # providers refuse the whole request for a larger one

_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a.{0,16}\0)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)


def reading_tools(space: Workspace) -> list[BaseTool]:
    # A long PDF takes seconds to convert, and is searched and then read a few lines at a time.
    @lru_cache(maxsize=4)
    def converted(data: bytes, name: str) -> tuple[str, list[str]]:
        with collecting() as remarks:
            return document_text(data, name), remarks

    def text_of(data: bytes, name: str, encoding: str | None = None) -> str:
        if encoding or not is_document(data, name):
            return refuse_keys(document_text(data, name, encoding), name)
        text, remarks = converted(data, name)
        for each in remarks:
            remark(each)
        return refuse_keys(text, name)

    def list_files(path: str = ".", glob: str = "") -> list[str]:
        """Paths of the workspace's files under a folder, at any depth. glob: such as "*.py"."""
        return [name for name, _ in find_files(space, path, glob)]

    def search_files(
        pattern: str, path: str = ".", glob: str = "", ignore_case: bool = True, context: int = 0
    ) -> Matches:
        """Find the lines that match a regular expression in the workspace's files. context: how
        many lines to add on each side."""

        def read(place: StrPath, name: str) -> str:
            return text_of(read_bytes(place, name), name)

        return find_lines(find_files(space, path, glob), read, pattern, ignore_case, context)

    def read_file(
        path: str,
        start_line: int = 1,
        end_line: int | None = None,
        line_numbers: bool = False,
        encoding: str | None = None,
    ) -> str | list[dict[str, Any]]:
        """The text of a text, PDF, Word or PowerPoint file: all of it, or a range of lines
        (inclusive). An image file gives the image, to look at."""
        data = read_bytes(space.resolve(path), path)
        if image := _IMAGE.match(data):
            return _image_block(data, f"image/{image.lastgroup}", path)
        text = text_of(data, path, encoding)
        if start_line <= 1 and end_line is None and not line_numbers:
            return text
        lines, first = io.StringIO(text).readlines(), max(start_line, 1)
        if first > max(len(lines), 1):
            raise ToolException(f"start_line is past the end of {path}, line {len(lines):,}.")
        if end_line is not None and end_line < first:
            raise ToolException("end_line is before start_line: leave it out to read to the end.")
        lines = lines[first - 1 : end_line]
        return numbered_lines(lines, first) if line_numbers else "".join(lines)

    def columns_of(path: str, *options: Any) -> dict[str, list[Any]]:
        return read_columns(read_bytes(space.resolve(path), path), path, *options)

    def read_table(
        path: str,
        sheet: str | None = None,
        header_row: int | None = None,
        decimal: Literal[".", ","] | None = None,
        as_text: bool | list[str] = False,
        last_row: int | None = None,
        encoding: str | None = None,
    ) -> list[dict[str, Any]]:
        """The rows of a CSV, TSV or xlsx file, keyed by header, without notes and totals. Columns
        of numbers give numbers unless in as_text; empty cells give None. The rest is detected."""
        columns = columns_of(path, sheet, header_row, decimal, as_text, last_row, encoding)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def profile_table(
        path: str,
        sheet: str | None = None,
        header_row: int | None = None,
        decimal: Literal[".", ","] | None = None,
        as_text: bool | list[str] = False,
        last_row: int | None = None,
        encoding: str | None = None,
    ) -> Profile:
        """A first look at a table: the type, range and common values of each column."""
        return profile(columns_of(path, sheet, header_row, decimal, as_text, last_row, encoding))

    return [
        read_only(list_files),
        read_only(search_files, timeout=300),
        read_only(read_file, document=True, source="path", timeout=300),
        read_only(read_table, source="path"),
        read_only(profile_table, source="path"),
    ]


def _image_block(data: bytes, mime_type: str, name: str) -> list[dict[str, Any]]:
    encoded = base64.b64encode(data).decode()
    if len(encoded) > MAX_IMAGE:
        limit = MAX_IMAGE * 3 / 4 / MB
        raise ToolException(f"{name} is over the limit of {limit} MB for an image: scale it down.")
    return [{"type": "image", "base64": encoded, "mime_type": mime_type}]
