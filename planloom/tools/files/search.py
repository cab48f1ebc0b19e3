"""Finding files, and lines in them."""

import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NotRequired

from langchain_core.tools import ToolException
from typing_extensions import TypedDict

from planloom.remarks import collecting, remark
from planloom.tools.files.text import NotText
from planloom.tools.files.workspace import Refused, Workspace, glob_matcher, os_errors

if TYPE_CHECKING:
    import regex

MAX_FILES = 200_000
MAX_MATCHES = 10_000
SEARCH_SECONDS = 100
MAX_CONTEXT = 50
_SHOWN = 500  # characters of a matching line


class Match(TypedDict):
    path: str
    line: int
    text: str
    context: NotRequired[str]


class Matches(TypedDict):
    matches: list[Match]
    unreadable: list[str]


def find_files(workspace: Workspace, path: str, glob: str) -> list[tuple[str, str]]:
    start = workspace.resolve(path)
    if re.search(r"[*?]", path) and not start.exists():
        raise ToolException(f"{path} is a pattern: pass it as `glob`, and a folder as `path`.")
    wanted = glob_matcher([glob.removeprefix("./")]) if glob else None
    folder = workspace.name(start) + "/"
    found = []
    with os_errors(path):
        for seen, (name, place) in enumerate(workspace.walk(start)):
            if seen == MAX_FILES:
                raise ToolException(f"{path} holds over {MAX_FILES:,} files: name a folder in it.")
            if not wanted or wanted(name) or (folder != "./" and wanted(name.removeprefix(folder))):
                found.append((name, place))
    return sorted(found)


def find_lines(
    files: list[tuple[str, str]],
    read: Callable[[str, str], str],
    pattern: str,
    ignore_case: bool,
    context: int,
) -> Matches:
    import regex  # unlike `re`, it can be stopped when a pattern backtracks without end

    if not 0 <= context <= MAX_CONTEXT:
        raise ToolException(f"context is a number of lines, from 0 to {MAX_CONTEXT}.")
    try:
        compiled = regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE * ignore_case))
    except regex.error as error:
        raise ToolException(
            f"{pattern!r} is not a regular expression ({error}): escape ( [ * + ? with a backslash."
        ) from None
    deadline = time.monotonic() + SEARCH_SECONDS
    found = Matches(matches=[], unreadable=[])
    doubtful = []
    for name, place in files:
        try:
            with collecting() as remarks:
                text = read(place, name)
        except (Refused, NotText):
            continue
        except ToolException:
            found["unreadable"].append(name)
            continue
        if remarks:
            doubtful.append(name)
        lines: list[str] = []
        for match in _matches(compiled, name, text, deadline):
            if len(found["matches"]) == MAX_MATCHES:
                raise ToolException(f"Over {MAX_MATCHES:,} lines match: narrow the search.")
            if context:
                lines = lines or text.removesuffix("\n").split("\n")
                match["context"] = _around(lines, match["line"], context)
            found["matches"].append(match)
    if doubtful:
        remark(
            f"{len(doubtful):,} of the files, such as {doubtful[0]}, have a guessed encoding or "
            "parts with no text, so matches may be missed: read_file says more."
        )
    return found


def _around(lines: list[str], line: int, context: int) -> str:
    first = max(1, line - context)
    near = lines[first - 1 : line + context]
    return numbered_lines(
        [text[:_SHOWN] + "…" * (len(text) > _SHOWN) + "\n" for text in near], first
    )


def numbered_lines(lines: list[str], first: int) -> str:
    return "".join(f"{number}\t{line}" for number, line in enumerate(lines, first))


def _matches(
    pattern: "regex.Pattern[str]", name: str, text: str, deadline: float
) -> Iterator[Match]:
    line, start, position = 1, 0, 0
    while position < len(text):
        try:
            hit = pattern.search(text, position, timeout=max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise ToolException(
                f"The search was stopped in {name} after {SEARCH_SECONDS} s: "
                "simplify the pattern, or search fewer files."
            ) from None
        if not hit or (hit.start() == len(text) and text.endswith("\n")):
            return
        at = hit.start()
        line += text.count("\n", start, at)
        start = text.rfind("\n", 0, at) + 1
        end = text.find("\n", at)
        end = len(text) if end < 0 else end
        left = max(start, min(at - _SHOWN // 2, end - _SHOWN))
        right = min(end, left + _SHOWN)
        shown = "…" * (left > start) + text[left:right] + "…" * (right < end)
        yield Match(path=name, line=line, text=shown)
        position = end + 1
