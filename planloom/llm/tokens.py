"""Estimating tokens, and fitting text to a number of them. Nothing is cut without a mark."""

import json
from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage

# Providers charge by pixels and pages, not by bytes: about a full-size image, and a few pages.
_MEDIA_TOKENS = {
    **dict.fromkeys(("image", "image_url", "input_image"), 1500),
    **dict.fromkeys(("file", "input_file", "document", "media"), 3000),
    **dict.fromkeys(("audio", "input_audio", "video"), 3000),
}


def estimate(text: str) -> int:
    """On the high side: three ASCII characters to a token, and over one for a Chinese one."""
    extra_bytes = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
    return int(len(text) / 3 + extra_bytes * 0.4) + 1


def size_of(messages: Sequence[BaseMessage]) -> int:
    return sum(map(_size, messages))


def _size(message: BaseMessage) -> int:
    size = estimate(message.text) + 4
    for block in message.content if isinstance(message.content, list) else ():
        if isinstance(block, dict) and block.get("type") == "text-plain":
            size += estimate(block.get("text") or block.get("base64") or "")
        elif isinstance(block, dict):
            size += _MEDIA_TOKENS.get(block.get("type", ""), 0)
    for call in getattr(message, "tool_calls", ()):
        size += estimate(call["name"] + json.dumps(call["args"], ensure_ascii=False, default=str))
    return size


def _length(text: str, tokens: int) -> int:
    """How many characters from the start fit."""
    length = min(len(text), max(tokens, 1) * 3)
    while length > 1 and (size := estimate(text[:length])) > tokens:
        length = min(length - 1, int(length * tokens / size))
    return max(length, 1)


def clip(text: str, tokens: int) -> str:
    """The head and the tail, with a mark that says how much is missing between them."""
    if len(text) <= tokens * 3 and estimate(text) <= tokens:
        return text
    room = max(tokens - 15, 8)
    head = _length(text, room * 3 // 4)
    tail = _length(text[: -room * 3 : -1], room // 4)
    if head + tail >= len(text):
        return text
    return f"{text[:head]}[… {len(text) - head - tail} characters not shown …]{text[-tail:]}"


def allowance(texts: Sequence[str], tokens: int) -> int:
    """The most that any one text may take if all are to fit: short ones stay whole."""
    for count, size in zip(range(len(texts), 0, -1), sorted(map(estimate, texts)), strict=True):
        if size * count > tokens:
            return max(tokens // count, 0)
        tokens -= size
    return max(map(estimate, texts), default=0)


def parts(text: str, tokens: int) -> Iterator[str]:
    """The whole text in pieces that each fit, ending at a natural break where there is one."""
    at = 0
    while at < len(text):
        piece = text[at : at + tokens * 3]
        piece = piece[: _length(piece, tokens)]
        if at + len(piece) < len(text):
            ends = (
                piece.rfind(mark, len(piece) // 2) for mark in ("\n", "\\n", "}", "。", ". ", " ")
            )
            piece = piece[: next((end + 1 for end in ends if end > 0), len(piece))]
        yield piece
        at += len(piece)
