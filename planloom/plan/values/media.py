"""Finding images and files in a result, whose bytes are for a model's eyes and not for its text."""

import re
from typing import Any

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w.=-]+)*?;base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]{4,}")
_KINDS = ("image", "audio", "video")
_BLOCK_TYPES = (
    *(*_KINDS, "file", "document", "resource"),
    *("image_url", "input_image", "input_file", "input_audio"),
)


def media_block(value: Any) -> dict[str, Any] | None:
    """The value as a LangChain content block, if it is one of LangChain's, OpenAI's or MCP's."""
    if isinstance(value, str):
        return _from_url(value) if _DATA_URL.match(value) else None
    if not isinstance(value, dict) or not isinstance(kind := value.get("type"), str):
        return None
    if kind not in _BLOCK_TYPES:
        return None
    inner: dict[str, Any] = next(
        (value[key] for key in (kind, "source") if isinstance(value.get(key), dict)), {}
    )
    fields = {key: each for key, each in (value | inner).items() if isinstance(each, str)}
    mime = fields.get("mime_type") or fields.get("mimeType") or fields.get("media_type")
    if kind == "input_audio":
        mime = f"audio/{fields.get('format', 'wav')}"
    url = fields.get("file_data") or fields.get("image_url") or fields.get("url") or ""
    data = fields.get("base64") or fields.get("data") or fields.get("blob")
    named = {"filename": fields["filename"]} if "filename" in fields else {}
    if _DATA_URL.match(url):
        return _from_url(url) | named
    is_text = "text" in (fields.get("source_type"), fields["type"])
    if data and mime and not is_text and _BASE64.fullmatch(data[:200]):
        return _from_data(data, mime) | named
    # An API's own record may have a type and an address too, but then it has other keys.
    if value.keys() <= {"type", "url", "image_url", "mime_type", "source_type", "detail", "extras"}:
        if url and "image" in kind:
            return {"type": "image", "url": url} | ({"mime_type": mime} if mime else {})
        if url and mime and kind in (*_KINDS, "file"):
            return {"type": kind, "url": url, "mime_type": mime}
    return None


def _from_url(url: str) -> dict[str, Any]:
    head, _, data = url.partition(",")
    return _from_data(data, head.removeprefix("data:").partition(";")[0])


def _from_data(data: str, mime: str) -> dict[str, Any]:
    kind = mime.partition("/")[0]
    return {"type": kind if kind in _KINDS else "file", "base64": data, "mime_type": mime}


def media_in(value: Any) -> list[dict[str, Any]]:
    """The images and files in a value, in order, as LangChain's standard content blocks."""
    found, pending = [], [value]
    while pending:
        each = pending.pop()
        if block := media_block(each):
            found.append(block)
        elif isinstance(each, dict | list | tuple):
            pending += reversed(each.values() if isinstance(each, dict) else each)
    return found


def hide_data(value: Any) -> Any:
    """A content block with a note in place of its base64. Any other value is returned as it is."""
    block = media_block(value)
    if not block or "base64" not in block:
        return value
    return _replaced(value, block["base64"], block["mime_type"])


def _replaced(value: Any, data: str, mime: str) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(each, data, mime) for key, each in value.items()}
    if isinstance(value, str) and data and value.endswith(data):
        return f"<{mime}, {len(data) * 3 // 4} bytes>"
    return value


def without_media(value: Any) -> Any:
    """A copy with a note in place of each image's or file's base64."""
    if (hidden := hide_data(value)) is not value:
        return hidden
    if isinstance(value, dict):
        return {key: without_media(each) for key, each in value.items()}
    return [without_media(each) for each in value] if isinstance(value, list | tuple) else value
