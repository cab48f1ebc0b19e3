"""Tools that read and write the files of one workspace."""

from collections.abc import Iterable

from langchain_core.tools import BaseTool

from planloom.tools.files.history import changed_files, undo
from planloom.tools.files.readers import reading_tools
from planloom.tools.files.workspace import StrPath, Workspace
from planloom.tools.files.writers import writing_tools

__all__ = ["changed_files", "file_tools", "undo"]


def file_tools(
    workspace: StrPath = ".", *, write: bool = True, deny: Iterable[StrPath] = ()
) -> list[BaseTool]:
    """File tools confined to a folder. `deny` adds paths or globs to those they refuse."""
    space = Workspace(workspace, deny)
    return reading_tools(space) + (writing_tools(space) if write else [])
