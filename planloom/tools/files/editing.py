"""Changes to text files, and the diffs that show them."""

import difflib
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import NotRequired

from langchain_core.tools import ToolException
from typing_extensions import TypedDict

from planloom.tools.files.documents import DOCUMENTS, SPREADSHEETS
from planloom.tools.files.saving import Change, Target
from planloom.tools.files.text import Decoded, decode, with_newline
from planloom.tools.files.workspace import refuse_keys

_MAX_COMPARED_LINES = 3_000  # difflib takes quadratic time
_LINE_END = re.compile(r"\r\n|\r(?!\n)|\n")

Span = tuple[int, int]


class Edit(TypedDict):
    old: str
    new: str
    replace_all: NotRequired[bool]


def replace_content(target: Target, content: str, encoding: str | None) -> Change:
    before = _stored_text(target, encoding)
    form = before or decode(b"", target.name, encoding)
    after = content
    if re.search("[\r\n]", form.raw):
        after = form.raw if content == form.text else with_newline(content, form.newline)

    def describe() -> str:
        old, new = _lines(form.raw), _lines(after)
        if old == new:
            return f"{target.name}: {'no change' if before else 'a new, empty file'}"
        header = f"--- {target.name if before else '/dev/null'}\n+++ {target.name}\n"
        return header + _joined(_hunks(old, new, context=3))

    data = _encoded(after, form, target.name)
    return Change(lambda: data, describe)


def apply_edits(target: Target, edits: list[Edit], encoding: str | None) -> tuple[Change, int]:
    """The change, and the number of places that it edits. The edits are made in order."""
    if (before := _stored_text(target, encoding)) is None:
        raise ToolException(f"{target.name} does not exist: write_file makes a new file.")
    after, newline = before.raw, before.newline
    steps: list[tuple[list[Span], str]] = []
    for number, edit in enumerate(edits, 1):
        label = "`old`" if len(edits) == 1 else f"`old` of edit {number}"
        spans = _find(after, edit, label, target.name)
        new = with_newline(edit["new"], newline)
        after = _replaced(after, spans, new, 0, len(after))
        steps.append((spans, new))
    data = _encoded(after, before, target.name)

    def describe() -> str:
        text, diff = before.raw, [f"--- {target.name}\n+++ {target.name}\n"]
        for spans, new in steps:
            diff += _changed_lines(text, spans, new)
            text = _replaced(text, spans, new, 0, len(text))
        return "".join(diff)

    return Change(lambda: data, describe), sum(len(spans) for spans, _ in steps)


def _find(text: str, edit: Edit, label: str, name: str) -> list[Span]:
    if not edit["old"]:
        raise ToolException(f"{label} is empty: give the exact text to replace.")
    # Matched in the text as stored, so that lines not edited keep their own ends.
    lines = map(re.escape, with_newline(edit["old"], "\n").split("\n"))
    spans = [found.span() for found in re.finditer(f"(?:{_LINE_END.pattern})".join(lines), text)]
    if not spans:
        raise ToolException(f"{label} is not in {name}: read the file and copy the text exactly.")
    if len(spans) > 1 and not edit.get("replace_all"):
        raise ToolException(
            f"{label} is in {name} {len(spans)} times: include more of the text around it, "
            "or set replace_all."
        )
    return spans


def _replaced(text: str, spans: list[Span], new: str, start: int, end: int) -> str:
    edges = [start, *chain.from_iterable(spans), end]
    return new.join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))


def _changed_lines(text: str, spans: list[Span], new: str) -> Iterator[str]:
    """A diff of the edited lines alone.

    An approval holds only while this text stays the same. Line numbers and nearby lines would
    change with every other edit of the batch.
    """
    hunks: list[tuple[int, int, list[Span]]] = []
    end = 0
    for first, last in spans:
        if hunks and first < end:
            start, _, inside = hunks.pop()
        else:
            start = max(end, text.rfind("\n", end, first) + 1, text.rfind("\r", end, first) + 1)
            inside = []
        if last >= end:
            # Replacing a line end joins the next line to this one.
            ends_line = text[last - 1] in "\r\n" and new[-1:] in "\r\n" and (new or first == start)
            found = _LINE_END.search(text, last)
            end = last if ends_line else found.end() if found else len(text)
        inside.append((first, last))
        hunks.append((start, end, inside))
    for start, end, inside in hunks:
        before, after = _lines(text[start:end]), _lines(_replaced(text, inside, new, start, end))
        if len(before) == len(after) == 1 and before != after:  # usual, and far quicker
            lines = [f"-{before[0]}", f"+{after[0]}"]
        else:
            lines = _hunks(before, after, context=len(before))
        yield "@@\n" + _joined([line for line in lines if line[0] != "@"])


def _stored_text(target: Target, encoding: str | None) -> Decoded | None:
    name = target.name
    if name.lower().endswith(DOCUMENTS + SPREADSHEETS):
        raise ToolException(f"Only text files can be written, not {name}: use .md, or write_table.")
    if target.stored is None:
        return None
    before = decode(target.stored, name, encoding)
    refuse_keys(before.raw, name)
    if before.encode(before.raw) != target.stored:
        raise ToolException(f"Saving {name} would alter other text: convert it to UTF-8.")
    return before


def _encoded(text: str, form: Decoded, name: str) -> bytes:
    try:
        return form.encode(text.removeprefix(form.bom))
    except UnicodeEncodeError as error:
        raise ToolException(
            f"{name} is saved as {form.encoding}, which has no {error.object[error.start]!r}: "
            "leave that out, or write a new file."
        ) from None


def _lines(raw: str) -> list[str]:
    return io.StringIO(with_newline(raw, "\n")).readlines()


def _joined(lines: list[str]) -> str:
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )


def _hunks(old: list[str], new: list[str], context: int) -> list[str]:
    def shared(a: list[str], b: list[str]) -> int:
        differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
        return max(0, next(differing, min(len(a), len(b))) - context)

    head = shared(old, new)
    tail = shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        lines = [f"@@ -{int(bool(old))},{len(old)} +{int(bool(new))},{len(new)} @@\n"]
        lines += [f"-{line}" for line in old] + [f"+{line}" for line in new]
    else:
        lines = list(difflib.unified_diff(old, new, n=context))[2:]
    return [
        re.sub(r"(?<=[-+])\d+", lambda m: str(int(m[0]) + head), line) if line[0] == "@" else line
        for line in lines
    ]
