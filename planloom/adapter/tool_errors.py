"""What an exception from a tool says: whether the call was applied, and whether to try again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException
from pydantic import ValidationError, v1

from planloom.adapter.arguments import ArgumentsError
from planloom.adapter.error_details import (
    PERMANENT,
    SHORT_TEXT,
    THROTTLED,
    TRANSIENT,
    is_transient_status,
    refused,
    retry_after,
    safe_text,
)
from planloom.adapter.returned_errors import (
    ReturnedError,
    failure_sign,
    flags_success,
    returned_error,
)

if TYPE_CHECKING:
    from planloom.adapter.tool import Tool

__all__ = [
    "ReturnedError",
    "ToolFailure",
    "classify",
    "describe",
    "failure_sign",
    "flags_success",
    "returned_error",
]

_PERMANENT_TYPES = (
    *(ToolException, ValueError, TypeError, LookupError, ArithmeticError, AttributeError),
    *(NameError, ImportError, NotImplementedError, AssertionError, PermissionError),
    *(FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError),
)
# The classes with which the standard library, httpx, urllib3, aiohttp and botocore say so.
_NEVER_CONNECTED = {
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError"),
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "NewConnectionError", "ConnectTimeoutError"),
    *("ClientConnectorError", "ConnectionTimeoutError", "EndpointConnectionError"),
}
_CUT_OFF = re.compile(
    r"Timeout|Connection|Disconnect|Transport|Protocol|IncompleteRead|DeadlineExceeded"
)
_REFUSED_BY_JSON_RPC = (-32601, -32602)  # no such method, invalid parameters


@dataclass(frozen=True)
class ToolFailure:
    message: str
    """Safe for prompts and for questions to a person who oversees the run."""
    transient: bool = False
    not_applied: bool = False
    """Known to have changed nothing. Otherwise a write is in doubt."""
    retry_after: float | None = None
    throttled: bool = False
    public: str | None = None
    """What the tool's author wrote for the end user to see."""


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, ToolException) else f"{type(error).__name__}: {error}"
    return safe_text(text.removesuffix(": "))


def classify(error: BaseException, tool: "Tool") -> ToolFailure:
    handled = handled_text(error, tool)
    message = describe(error) if handled is None else safe_text(handled)
    written = isinstance(error, ToolException) and not isinstance(error, ArgumentsError)
    public = message if written or handled is not None else None
    if isinstance(error, ArgumentsError):
        return ToolFailure(message, not_applied=True, public=public)

    causes = list(_chain(error, context=False))
    related = list(_chain(error, context=True))
    cut_off = any(_CUT_OFF.search(name) for each in related for name in _class_names(each))
    not_applied = _not_applied(causes)
    if isinstance(error, ToolException) and not tool.from_mcp and not_applied is None:
        # What was being handled when it was raised can raise a doubt, but cannot settle one.
        verdict = _not_applied(related)
        not_applied = not cut_off if verdict is None else verdict

    text = str(error)[:SHORT_TEXT]
    status = next(filter(None, map(_status, related)), None)
    throttled = status == 429 or bool(THROTTLED.search(text))
    if status:
        transient = throttled or is_transient_status(status)
    elif cut_off or TRANSIENT.search(text) or _class_names(causes[-1]) & _NEVER_CONNECTED:
        transient = True
    else:
        transient = not isinstance(error, _PERMANENT_TYPES) and not PERMANENT.search(text)
    wait = next((each for each in map(retry_after, related) if each is not None), None)
    return ToolFailure(message, transient, bool(not_applied), wait, throttled, public)


def handled_text(error: BaseException, tool: "Tool") -> str | None:
    """What `handle_tool_error` or `handle_validation_error` makes of it, as LangChain would."""
    handler: Any = None
    if isinstance(error, ArgumentsError):
        error = error.__cause__ or error
    if isinstance(error, ValidationError | v1.ValidationError):
        handler, default = tool.original.handle_validation_error, "Tool input validation error"
    elif isinstance(error, ToolException):
        handler, default = tool.original.handle_tool_error, str(error) or "Tool execution error"
    if not handler:
        return None
    if not callable(handler):
        return default if handler is True else str(handler)
    try:
        return str(ToolMessage(handler(error), tool_call_id="").text)
    except Exception as raised:
        return None if raised is error else "The tool failed, and so did its error handler."


def _chain(error: BaseException, context: bool) -> Iterator[BaseException]:
    """The error and what it wraps. urllib and requests hold that in `reason` or an argument."""
    link: BaseException | None = error
    for _ in range(20):
        if link is None:
            return
        yield link
        wrapped = (link.__cause__, getattr(link, "reason", None), *link.args[:2])
        inner = (*wrapped, link.__context__) if context else wrapped
        link = next((each for each in inner if isinstance(each, BaseException)), None)


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _not_applied(chain: list[BaseException]) -> bool | None:
    """The verdict of the outermost error that has one."""
    for error in chain:
        if status := _status(error):
            return refused(status, getattr(error, "response", error))
        if _class_names(error) & _NEVER_CONNECTED:
            return True
        if isinstance(error, TimeoutError | ConnectionResetError | BrokenPipeError):
            return False
        if type(error).__name__.upper() == "MCPERROR":
            return getattr(getattr(error, "error", error), "code", None) in _REFUSED_BY_JSON_RPC
    return None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = [
        getattr(holder, name, None)
        for holder in (error, response, getattr(error, "resp", None))
        for name in ("status_code", "http_status", "status")
    ]
    if isinstance(response, dict):  # botocore
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((int(each) for each in found if isinstance(each, int) and 100 <= each < 600), None)
