"""Results as plain JSON, and the ways they are written for models and for people."""

import hashlib
import json
import re
from typing import Any

from pydantic_core import to_jsonable_python

MAX_RESULT_BYTES = 64_000_000
_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_KANA = re.compile(r"[\u3040-\u30ff]")


def _jsonable(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "tolist"):  # arrays and their scalars
        return value.tolist()
    return to_jsonable_python(value, fallback=str)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_jsonable).encode


def compact(value: Any) -> str:
    return _encode(value)


def dumps(value: Any) -> str:
    """A value as the journal stores it."""
    text = compact(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def loads(text: str) -> Any:
    return json.loads(text)


def plain(value: Any) -> Any:
    """A copy of the value as it will read back from the journal. Raises ValueError if it can't."""
    try:
        try:
            text = compact(value)
        except TypeError:  # keys that JSON has no form for
            text = compact(_jsonable(value))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    data = text.encode(errors="replace")
    if len(data) > MAX_RESULT_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_RESULT_BYTES // 10**6} MB")
    return json.loads(data)


def fingerprint(*parts: Any) -> str:
    """The same for equal values, whatever the order of their keys and whether 5 is written 5.0."""
    text = json.dumps(_whole_numbers(parts), sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def preview(value: Any, size: int = 120) -> str:
    if isinstance(value, list):
        value = value[:size]
    text = as_text(value)
    return text if len(text) <= size else text[: size - 1] + "…"


def brief(args: dict[str, Any], size: int = 200) -> dict[str, Any]:
    """Arguments with the long ones shortened, since those are results stored elsewhere."""
    return {
        name: value if len(as_text(value)) <= size else preview(value, size)
        for name, value in args.items()
    }


def shape(value: Any, depth: int = 3) -> str:
    """The form of a value without its data, such as `[{id:str,total:int}]`."""
    if isinstance(value, dict) and depth:
        fields = [f"{key}:{shape(value[key], depth - 1)}" for key in list(value)[:20]]
        return "{" + ",".join(fields) + (",…}" if len(value) > 20 else "}")
    if isinstance(value, list) and depth:
        return f"[{next((shape(each, depth - 1) for each in value if each is not None), '')}]"
    return "None" if value is None else type(value).__name__


def is_chinese(text: str) -> bool:
    return bool(_CHINESE.search(text)) and not _KANA.search(text)


def for_people(value: Any, chinese: bool = False) -> str:
    """A value as Markdown: prose where it is short, otherwise bullets or a table."""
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
