"""Text for a terminal. Whatever a tool, a model or a file wrote is shown, never obeyed."""

import re
import sys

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
