"""Text for a terminal. Whatever a tool, a model or a file wrote is shown, never obeyed."""

import json
import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_LONGEST_MARKDOWN = 200_000

# Controls, the marks that reverse the direction of text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object) -> str:
    """The text with each control character, bar line ends and tabs, written as its escape."""
    lines = str(text).replace("\r\n", "\n")
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), lines)


def one_line(text: object, size: int | None = None) -> str:
    line = " ".join(safe(text).split())
    return line if size is None or len(line) <= size else line[: size - 1] + "…"


def say(text: object) -> None:
    """A remark for people. It goes to standard error, which leaves the output to the answer."""
    print(safe(text), file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: object) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=2, default=str)
    print(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text), flush=True)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_answer(text: str) -> None:
    """As Markdown in a terminal, and otherwise as it was written."""
    if not sys.stdout.isatty() or len(text) > _LONGEST_MARKDOWN:
        print(safe(text), flush=True)
        return
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    page = Markdown("", hyperlinks=False)  # a link's address is shown, so it cannot mislead
    # Rich would drop what looks like HTML, such as <token>, and join a file's lines.
    page.parsed = MarkdownIt("js-default").parse(safe(text))
    for token in (child for block in page.parsed for child in block.children or ()):
        token.type = token.type.replace("softbreak", "hardbreak")
        token.content = safe(token.content)
    console().print(page, "")


def someone_is_there() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
