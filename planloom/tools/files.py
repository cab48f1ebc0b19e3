"""Tools that read and write the files of one workspace."""

import io
from collections.abc import Iterable
from typing import Any, Literal

from langchain_core.tools import BaseTool, ToolException
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from planloom.hints import Seen, declare, idempotent, read_only
from planloom.tools import writing
from planloom.tools.search import Matches, find_files, find_lines
from planloom.tools.tables import table_rows
from planloom.tools.workspace import StrPath, Workspace, read_bytes, read_text


class Written(TypedDict):
    path: str
    bytes: int


def file_tools(
    workspace: StrPath = ".", *, write: bool = True, deny: Iterable[StrPath] = ()
) -> list[BaseTool]:
    """File tools confined to a folder. `deny` adds paths or globs to those they refuse."""
    space = Workspace(workspace, deny)
    return _readers(space) + (_writers(space) if write else [])


def _readers(space: Workspace) -> list[BaseTool]:
    def list_files(path: str = ".", glob: str = "") -> list[str]:
        """Paths of the workspace's files under a folder, at any depth. glob: such as "*.py"."""
        return [name for name, _ in find_files(space, path, glob)]

    def search_files(
        pattern: str, path: str = ".", glob: str = "", ignore_case: bool = True
    ) -> Matches:
        """Find the lines that match a regular expression in the workspace's files."""
        return find_lines(find_files(space, path, glob), pattern, ignore_case)

    def read_file(path: str, start_line: int = 1, end_line: int | None = None) -> str:
        """The text of a text, PDF or docx file: all of it, or a range of lines (inclusive)."""
        text = read_text(space.resolve(path), path)
        if start_line <= 1 and end_line is None:
            return text
        lines = io.StringIO(text).readlines()
        if start_line > max(len(lines), 1):
            raise ToolException(f"start_line is past the end of {path}, line {len(lines):,}.")
        if end_line is not None and end_line < max(start_line, 1):
            raise ToolException("end_line is before start_line: leave it out to read to the end.")
        return "".join(lines[max(start_line, 1) - 1 : end_line])

    def read_table(
        path: str,
        sheet: str | None = None,
        header_row: int | None = None,
        decimal: Literal[".", ","] | None = None,
        as_text: bool = False,
    ) -> list[dict[str, Any]]:
        """The rows of a CSV, TSV or xlsx file, keyed by header. Columns of numbers give numbers
        unless as_text; empty cells give null. The other options are detected."""
        data = read_bytes(space.resolve(path), path)
        return table_rows(data, path, sheet, header_row, decimal, as_text)

    return [
        read_only(list_files),
        read_only(search_files),
        read_only(read_file, document=True, source="path", timeout=300),
        read_only(read_table, source="path"),
    ]


def _writers(space: Workspace) -> list[BaseTool]:
    def write_file(path: str, content: str) -> Written:
        """Create a text file, with its folders, or replace all of its content."""
        change = writing.apply(space, path, writing.replace_all_text(content))
        return Written(path=change.name, bytes=len(change.data))

    def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> Written:
        """Replace exact text in a file. `old` must occur once, unless replace_all."""
        change = writing.apply(space, path, writing.replace_part(path, old, new, replace_all))
        return Written(path=change.name, bytes=len(change.data))

    def ask_write(args: dict[str, Any], seen: Seen) -> str:
        path, content = _texts(args, "path", "content")
        return writing.prepare(space, path, writing.replace_all_text(content)).diff()

    def ask_edit(args: dict[str, Any], seen: Seen) -> str:
        path, old, new = _texts(args, "path", "old", "new")
        # Read as the call will read it, where "false" is false.
        everywhere = TypeAdapter(bool).validate_python(args.get("replace_all", False))
        return writing.prepare(space, path, writing.replace_part(path, old, new, everywhere)).diff()

    return [
        idempotent(write_file, ask=ask_write),
        declare(edit_file, readOnlyHint=False, ask=ask_edit),
    ]


def _texts(args: dict[str, Any], *names: str) -> list[str]:
    for name in names:
        if not isinstance(args.get(name), str):
            raise ToolException(f"`{name}` must be text, not {type(args.get(name)).__name__}.")
    return [args[name] for name in names]
