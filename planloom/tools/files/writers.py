"""The file tools that write. Each works out its change first, so that a person can be shown it."""

import threading
from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from planloom.hints import Seen, declare
from planloom.tools.files.charts import Kind, draw
from planloom.tools.files.editing import Edit, apply_edits, replace_content
from planloom.tools.files.export import Chart, Rows, replacing, table_change
from planloom.tools.files.history import recorded
from planloom.tools.files.saving import Change, Target, digest, locked, replace_file
from planloom.tools.files.text import MB
from planloom.tools.files.workspace import MAX_FILE, Workspace

Prepare = Callable[[Target], Change]
"""From a file as it is now to the change that a call makes."""

_MAX_SHOWN = 1_000


class Written(TypedDict):
    ok: bool
    """Always true, which spares a plan that ignores the result a model's check of it."""
    path: str
    bytes: int


class _ShownEdits:
    """The diffs that were shown for edits, for as long as only these tools change their file.

    An approval lapses when its text changes. Without this, the second of two edits to one line
    would be asked about again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shown: dict[tuple[str, str], tuple[str, str]] = {}

    def text(self, target: Target, edits: str, diff: Callable[[], str]) -> str:
        key, content = (target.name, edits), digest(target.stored)
        with self._lock:
            if self._shown.get(key, ("", ""))[0] != content:
                self._shown[key] = content, diff()
            text = self._shown[key][1]
            if len(self._shown) > _MAX_SHOWN:
                del self._shown[next(iter(self._shown))]
            return text

    def edited(self, target: Target, edits: str, data: bytes) -> None:
        before, after = digest(target.stored), digest(data)
        with self._lock:
            self._shown.pop((target.name, edits), None)
            for key, (content, diff) in self._shown.items():
                if key[0] == target.name and content == before:
                    self._shown[key] = after, diff


def writing_tools(space: Workspace) -> list[BaseTool]:
    shown = _ShownEdits()

    def write_file(path: str, content: str, encoding: str | None = None) -> Prepare:
        """Create a text file, with its folders, or replace all of its content."""
        return lambda target: replace_content(target, content, encoding)

    def edit_file(
        path: str,
        old: str | None = None,
        new: str | None = None,
        replace_all: bool = False,
        edits: list[Edit] | None = None,
        encoding: str | None = None,
    ) -> Prepare:
        """Replace exact text in a file. `old` must occur once, unless replace_all. Give `edits`
        instead for several, which are made in order, all or none."""
        if old is not None and new is not None and edits is None:
            edits = [Edit(old=old, new=new, replace_all=replace_all)]
        elif not edits or old is not None or new is not None or replace_all:
            raise ToolException("Give either `old` and `new`, or a list of them as `edits`.")

        def prepare(target: Target) -> Change:
            change, places = apply_edits(target, edits, encoding)
            key = digest(ascii((edits, places)).encode())
            return Change(
                change.build,
                describe=lambda: shown.text(target, key, change.describe),
                saved=lambda: shown.edited(target, key, change.build()),
            )

        return prepare

    def write_table(path: str, rows: Rows | dict[str, Rows], chart: Chart | None = None) -> Prepare:
        """Write rows as .csv, .tsv or .xlsx. An .xlsx takes {sheet: rows} too, and a chart of the
        columns x and y. Text is never a formula."""
        return lambda target: table_change(target, rows, chart)

    def plot(
        path: str, rows: Rows, kind: Kind, x: str, y: str | list[str] | None = None, title: str = ""
    ) -> Prepare:
        """Draw the columns y against x as a .png or .svg. hist counts the values of x."""

        def prepare(target: Target) -> Change:
            if (format := target.path.suffix.lower()[1:]) not in ("png", "svg"):
                raise ToolException(f"plot cannot write {target.name}: use .png or .svg.")
            about = f"{replacing(target)}\nA {kind} chart of {len(rows):,} rows. {title}"
            image = draw(rows, kind, x, y, title, format)
            return Change(lambda: image, about.strip)

        return prepare

    return [
        _writer(space, write_file, idempotent=True),
        _writer(space, edit_file, idempotent=False),
        _writer(space, write_table, idempotent=True),
        _writer(space, plot, idempotent=True),
    ]


def _writer(space: Workspace, function: Callable[..., Prepare], idempotent: bool) -> BaseTool:
    """The tool that makes a function's change, and shows it when it is asked about."""
    template = StructuredTool.from_function(function)
    schema: Any = template.args_schema

    def write(**args: Any) -> Written:
        prepare = function(**args)
        with locked(space, args["path"]) as target:
            change = prepare(target)
            if len(data := change.build()) > MAX_FILE:
                raise ToolException(f"{target.name} would be over {MAX_FILE // MB} MB: split it.")
            with recorded(space, target, data):
                replace_file(target, data)
            change.saved()
        return Written(ok=True, path=target.name, bytes=len(data))

    def ask(given: dict[str, Any], seen: Seen) -> str:
        try:  # read as the call will read them, where "false" is false
            args = dict(schema.model_validate(given))
        except ValidationError as error:
            first = error.errors()[0]
            raise ToolException(f"`{first['loc'][0]}` is not valid: {first['msg']}.") from None
        return function(**args)(Target.of(space, args["path"])).describe()

    tool: BaseTool = template.model_copy(update={"func": write, "metadata": {"rerun": True}})
    tool = declare(tool, readOnlyHint=False, ask=ask, returns=TypeAdapter(Written).json_schema())
    return declare(tool, idempotentHint=True) if idempotent else tool
