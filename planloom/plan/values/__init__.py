"""Values between steps, and the ways they are written as text."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from planloom.plan.values.conversion import MAX_RESULT_BYTES, Opaque, opaque_in, plain
from planloom.plan.values.encoding import dumps, fingerprint, loads
from planloom.plan.values.json_text import parse_json_text
from planloom.plan.values.media import hide_data, media_in, without_media
from planloom.plan.values.objects import peek
from planloom.plan.values.shapes import shape

__all__ = [
    "MAX_RESULT_BYTES",
    "Opaque",
    "as_prompt_text",
    "as_text",
    "compact",
    "dumps",
    "fingerprint",
    "for_people",
    "is_chinese",
    "jsonable",
    "loads",
    "media_in",
    "opaque_in",
    "parse_json_text",
    "plain",
    "preview",
    "shape",
    "shorten_args",
]

_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_KANA = re.compile(r"[\u3040-\u30ff]")
_WRITTEN_AS_TEXT = (bytes, Decimal, date, time, timedelta, Opaque)


def jsonable(value: Any) -> Any:
    """Strict JSON data, for state and events. Types that JSON lacks become text or lists."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, dict):
        made = {as_text(jsonable(key)): jsonable(each) for key, each in value.items()}
        return made if len(made) == len(value) else jsonable(list(value.items()))
    if isinstance(value, list | tuple):
        return [jsonable(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(jsonable, value), key=compact)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Decimal | Opaque):
        return str(value)
    if type(value) in (date, time, datetime, timedelta):
        return to_jsonable_python(value)
    return jsonable(plain(value))


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=jsonable).encode


def compact(value: Any) -> str:
    """Readable JSON. It does not read back as the same value: `dumps` is for that."""
    try:
        return _encode(value)
    except TypeError:  # keys that JSON has no form for
        return _encode(jsonable(value))


def as_text(value: Any) -> str:
    """All of a value as text, as a template or a tool's argument needs it."""
    if isinstance(value, _WRITTEN_AS_TEXT):
        value = jsonable(value)
    return value if isinstance(value, str) else compact(value)


def as_prompt_text(value: Any) -> str:
    """`as_text` without the base64 of images and files, which `media_in` gives as blocks."""
    return as_text(without_media(value))


def preview(value: Any, size: int = 120) -> str:
    """The start of a value's text. It is quick for a huge value, and uses up no iterator."""
    text = as_text(_start_of(value, size, iter(range(size + 1))))
    return text if len(text) <= size else text[: size - 1] + "…"


def call_text(name: str, args: Mapping[str, Any]) -> str:
    """A call as a plan would write it, cut short."""
    listed = ", ".join(f"{key}={preview(compact(value), 120)}" for key, value in args.items())
    return f"{name}({preview(listed, 240)})"


def _start_of(value: Any, size: int, allowance: Iterator[int]) -> Any:
    """Each item takes at least a character, so `size` of them are enough."""
    value = hide_data(value if isinstance(value, Opaque) else peek(value))
    if isinstance(value, str | bytes):
        return value[: size + 1]
    if isinstance(value, dict):
        items = zip(value.items(), allowance, strict=False)
        return {key: _start_of(each, size, allowance) for (key, each), _ in items}
    if isinstance(value, list | tuple | set):
        return [_start_of(each, size, allowance) for each, _ in zip(value, allowance, strict=False)]
    return value


def shorten_args(args: dict[str, Any], size: int = 200) -> dict[str, Any]:
    """Arguments with the long ones shortened, since those are results stored elsewhere."""
    return {name: _shortened(value, size) for name, value in args.items()}


def _shortened(value: Any, size: int) -> Any:
    if len(preview(value, size + 1)) <= size and not media_in(value):
        return value
    return preview(value, size)


def is_chinese(text: str) -> bool:
    return bool(_CHINESE.search(text)) and not _KANA.search(text)


def for_people(value: Any, chinese: bool = False) -> str:
    """A value as Markdown: prose where it is short, otherwise bullets or a table."""
    return _markdown(jsonable(without_media(value)), chinese)


def _markdown(value: Any, chinese: bool) -> str:
    if isinstance(value, dict) and value:
        return _block([f"- {key}: {_inline(each, chinese)}" for key, each in value.items()])
    if not isinstance(value, list) or not value:
        return value if isinstance(value, str) else _inline(value, chinese)
    if all(isinstance(row, dict) and row.keys() == value[0].keys() and row for row in value):
        columns = list(value[0])
        rows = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in value)]
        cells = [[_inline(cell, chinese).replace("|", "\\|") for cell in row] for row in rows]
        return _block([f"| {' | '.join(row)} |" for row in cells])
    texts = [_inline(each, chinese) for each in value]
    if len(texts) <= 12 and all(len(text) <= 40 and "," not in text for text in texts):
        return _inline(value, chinese)
    return _block([f"- {text}" for text in texts])


def _block(lines: list[str]) -> str:
    return "\n\n" + "\n".join(lines) + "\n\n"


def _inline(value: Any, chinese: bool) -> str:
    if value is None or value in ([], {}):
        return "无" if chinese else "none"
    if isinstance(value, bool):
        return (("no", "yes"), ("否", "是"))[chinese][value]
    if isinstance(value, float):
        return f"{value:.15g}"
    if not isinstance(value, list | dict):
        return " ".join(str(value).splitlines())

    def part(each: Any) -> str:
        text = _inline(each, chinese)
        return f"({text})" if isinstance(each, list | dict) and len(each) > 1 else text

    if isinstance(value, dict):
        return ", ".join(f"{key}: {part(each)}" for key, each in value.items())
    return ("、" if chinese else ", ").join(map(part, value))
