"""Changes to text files: worked out first, shown as a diff, then made in one step."""

import difflib
import io
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from langchain_core.tools import ToolException

from planloom.tools.text import MB, Decoded, decode, with_newline
from planloom.tools.workspace import (
    MAX_FILE,
    Refused,
    Workspace,
    os_errors,
    read_bytes,
    refuse_keys,
)

Rewrite = Callable[[Decoded | None], str]
"""From a file's present content, or None if there is no file, to its new text."""

_CONTEXT = 3
_MAX_COMPARED_LINES = 3_000  # difflib takes quadratic time


@dataclass(frozen=True)
class Change:
    path: Path
    name: str
    before: Decoded | None
    after: str
    data: bytes

    def diff(self) -> str:
        old = io.StringIO(self.before.text if self.before else "").readlines()
        new = io.StringIO(with_newline(self.after, "\n")).readlines()
        if old == new:
            return f"{self.name}: no change" if self.before else f"{self.name}: a new, empty file"
        header = f"--- {self.name if self.before else '/dev/null'}\n+++ {self.name}\n"
        return header + "".join(
            line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"
            for line in _hunks(old, new)
        )


def _hunks(old: list[str], new: list[str]) -> list[str]:
    def shared(a: list[str], b: list[str]) -> int:
        differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
        return max(0, next(differing, min(len(a), len(b))) - _CONTEXT)

    head = shared(old, new)
    tail = shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        lines = [f"@@ -{int(bool(old))},{len(old)} +{int(bool(new))},{len(new)} @@\n"]
        lines += [f"-{line}" for line in old] + [f"+{line}" for line in new]
    else:
        lines = list(difflib.unified_diff(old, new, n=_CONTEXT))[2:]
    return [
        re.sub(r"(?<=[-+])\d+", lambda m: str(int(m[0]) + head), line) if line[0] == "@" else line
        for line in lines
    ]


def replace_all_text(content: str) -> Rewrite:
    def rewrite(before: Decoded | None) -> str:
        if before is None or not re.search("[\r\n]", before.raw):
            return content
        return before.raw if content == before.text else with_newline(content, before.newline)

    return rewrite


def replace_part(name: str, old: str, new: str, everywhere: bool) -> Rewrite:
    def rewrite(before: Decoded | None) -> str:
        if before is None:
            raise ToolException(f"{name} does not exist: write_file makes a new file.")
        if not old:
            raise ToolException("`old` is empty: give the exact text to replace.")
        # Matched in the text as stored, so that lines not edited keep their own ends.
        lines = map(re.escape, with_newline(old, "\n").split("\n"))
        replacement = with_newline(new, before.newline)
        text, count = re.subn(
            r"(?:\r\n|\r(?!\n)|\n)".join(lines), lambda _: replacement, before.raw
        )
        if not count:
            raise ToolException(f"`old` is not in {name}: read the file and copy the text exactly.")
        if count > 1 and not everywhere:
            raise ToolException(
                f"`old` is in {name} {count} times: include more of the text around it, "
                "or set replace_all."
            )
        return text

    return rewrite


def prepare(workspace: Workspace, given: str, rewrite: Rewrite) -> Change:
    path = workspace.resolve(given)
    name = workspace.name(path)
    if ".git" in name.lower().split("/"):
        raise Refused(f"{given} is inside .git, which only git should change.")
    if path.suffix.lower() in (".pdf", ".doc", ".docx", ".xls", ".xlsx"):
        raise ToolException(f"Only text files can be written, not {name}: use .md or .csv.")
    before = None
    if os.path.lexists(path):
        stored = read_bytes(path, name)
        before = decode(stored, name)
        refuse_keys(before.raw, name)
        if not os.access(path, os.W_OK):
            raise ToolException(f"{name} is read-only.")
        if before.encode(before.raw) != stored:
            raise ToolException(f"Saving {name} would alter other text: convert it to UTF-8.")
    after = rewrite(before)
    form = before or Decoded("")
    try:
        data = form.encode(after.removeprefix(form.bom))
    except UnicodeEncodeError as error:
        raise ToolException(
            f"{name} is saved as {form.encoding}, which has no {error.object[error.start]!r}: "
            "leave that out, or write a new file."
        ) from None
    if len(data) > MAX_FILE:
        raise ToolException(f"{name} would be over the limit of {MAX_FILE // MB} MB: split it.")
    return Change(path, name, before, after, data)


def apply(workspace: Workspace, given: str, rewrite: Rewrite) -> Change:
    from filelock import FileLock

    # Outside the workspace, and from a fixed set for each user, so that locks never pile up.
    user = zlib.crc32(os.fsencode(Path.home()))
    slot = zlib.crc32(os.fsencode(workspace.resolve(given)).lower()) % 64
    with (
        os_errors(given),
        FileLock(Path(tempfile.gettempdir(), f"planloom-{user}", f"{slot}.lock")),
    ):
        change = prepare(workspace, given, rewrite)
        change.path.parent.mkdir(parents=True, exist_ok=True)
        draft = change.path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with open(draft, "xb") as file:
                if change.before:
                    _copy_access(change.path, draft)
                file.write(change.data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, change.path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    return change


def _copy_access(original: Path, draft: Path) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # or root would take over a user's file
        status = original.stat()
        os.chown(draft, status.st_uid, status.st_gid)
    shutil.copymode(original, draft)
