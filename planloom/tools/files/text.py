"""Bytes to text and back."""

import codecs
import re
from dataclasses import dataclass

from langchain_core.tools import ToolException

from planloom.remarks import CloseCall, remark

MB = 1_000_000

_ASCII, _FEW_CHARACTERS = frozenset(map(chr, range(128))), 3
_BINARY = re.compile("[\0-\x06\x0e-\x19]")


class NotText(ToolException):
    """The bytes are no text in any usual encoding."""


@dataclass(frozen=True)
class Decoded:
    raw: str
    """The text with its own line ends."""
    encoding: str = "utf-8"
    bom: str = ""

    @property
    def text(self) -> str:
        return with_newline(self.raw, "\n")

    @property
    def newline(self) -> str:
        """The line end that the text uses most."""
        crlf = self.raw.count("\r\n")
        counts = {
            "\n": self.raw.count("\n") - crlf,
            "\r\n": crlf,
            "\r": self.raw.count("\r") - crlf,
        }
        return max(counts, key=counts.__getitem__)

    def encode(self, raw: str) -> bytes:
        return (self.bom + raw).encode(self.encoding)


def with_newline(text: str, newline: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n", newline)


def decode(data: bytes, name: str, encoding: str | None = None) -> Decoded:
    """Read text in the given encoding, or else as UTF-8, or else in the one that chardet finds."""
    guessed = encoding is None and not _is_utf8(data)
    if guessed:
        import chardet

        found = chardet.detect(data, max_bytes=len(data), prefer_superset=True, compat_names=False)
        if not (encoding := found["encoding"]):
            raise NotText(f"{name} is not a text file. If it is one, pass its `encoding`.")
    try:
        codec = _codec(encoding or "utf-8", data)
        text = data.decode(codec)
    except LookupError:
        raise ToolException(f"{encoding!r} is not an encoding: use one such as gb18030.") from None
    except UnicodeError as error:
        raise ToolException(
            f"{name} does not read as {encoding} ({error}): pass the right `encoding`."
        ) from None
    if guessed and _BINARY.search(text):
        raise NotText(f"{name} is not a text file: it holds binary bytes, such as NUL.")
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    if guessed and not bom:
        said = f"{name} was read as {codec}, which is a guess: pass `encoding` if it is garbled."
        has_little_to_go_on = len({*text} - _ASCII) <= _FEW_CHARACTERS
        remark(CloseCall(said) if has_little_to_go_on else said)
    return Decoded(text.removeprefix(bom), codec, bom)


def _is_utf8(data: bytes) -> bool:
    # Not left to chardet, which takes a log with colour codes for binary, and "~{" for Chinese.
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _codec(encoding: str, data: bytes) -> str:
    """A codec that neither drops nor adds a byte-order mark, so that a write keeps it as it was."""
    codec = codecs.lookup(encoding).name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        return codec + ("-be" if data.startswith((codecs.BOM_BE, codecs.BOM_UTF32_BE)) else "-le")
    return codec
