"""Telling a tool's failures apart: which are failures at all, and which a retry may cure."""

import contextlib
import json
import re
from typing import Any

from langchain_core.tools import ToolException

from planloom.plan.values import preview

_SHORT_TEXT = 1000
_OPENS_WITH_ERROR = re.compile(r"\s*(error\b(?!s)|错误[:：])", re.IGNORECASE)
_PASSING = re.compile(
    r"time[d -]*out|temporar|transient|unavailable|try again|retry|rate.?limit|too many requests"
    r"|overload|connection|busy|\b(408|429|50[0234])\b|超时|稍后|繁忙|重试",
    re.IGNORECASE,
)
_LASTING = re.compile(
    r"not found|no such|not exist|already|invalid|unknown|denied|forbidden|unauthori|not auth"
    r"|missing|must|required|cannot|\b40[0-9]\b|\b422\b|不存在|未找到|无效|权限",
    re.IGNORECASE,
)
_LASTING_TYPES = (
    *(ToolException, ValueError, TypeError, LookupError, ArithmeticError, AttributeError),
    *(NameError, ImportError, NotImplementedError, AssertionError, PermissionError),
    *(FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError),
)


def error_in(value: Any, document: bool) -> str | None:
    """The error that a tool returned as a value, if it did."""
    if isinstance(value, dict):
        if value.keys() == {"content", "artifact"}:
            return error_in(value["content"], document)
        if value.get("error") or value.get("isError") is True or value.get("status") == "error":
            return preview(value, _SHORT_TEXT)
    elif isinstance(value, str) and not document and len(value) <= _SHORT_TEXT:
        if value.startswith("{"):
            with contextlib.suppress(ValueError):
                return error_in(json.loads(value), document)
        return value.strip() if _OPENS_WITH_ERROR.match(value) else None
    return None


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, ToolException) else f"{type(error).__name__}: {error}"
    return preview(text.encode(errors="replace").decode().removesuffix(": "), _SHORT_TEXT)


def may_pass(error: BaseException | str) -> bool:
    """Whether the same call could succeed next time. When in doubt, it could."""
    response = getattr(error, "response", error)
    if isinstance(status := getattr(response, "status_code", None), int):
        return status in (408, 425, 429) or status >= 500
    if _PASSING.search(str(error)):
        return True
    return not isinstance(error, _LASTING_TYPES) and not _LASTING.search(str(error))
