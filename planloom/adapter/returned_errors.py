"""Signs of failure in what a tool returned. A sign raises a doubt: it settles nothing."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from planloom.adapter.echoes import without_echo
from planloom.adapter.error_details import (
    PERMANENT,
    SHORT_TEXT,
    THROTTLED,
    TRANSIENT,
    is_transient_status,
    refused,
    retry_after,
    safe_text,
    seconds_in,
)
from planloom.plan.values import parse_json_text, preview
from planloom.plan.values.objects import http_status, peek

if TYPE_CHECKING:
    from planloom.adapter.tool import Tool

_OPENS_WITH_ERROR = re.compile(
    r"\W{0,4}(error\b(?!s| (rate|handling|budget|count|log|code \w+ means))"
    r"|\w*(error|exception):|traceback \(most|an? (\w+ )?error (has )?occurred"
    r"|(错误|异常|出错了?|(查询|请求|调用|获取)?失败)[:：,，])",
    re.IGNORECASE,
)
_MENTIONS_FAILURE = re.compile(
    r"(?<!no )(?<!\b0 )(?<!without )(?<![/_.-])"
    r"(\b(\w*errors?|\w*exception|fail(ed|ure|s)?|fatal|unable|cannot|can't|could ?n[o']t|denied"
    r"|declined|refused|rejected|invalid|unsuccessful|aborted|forbidden|unauthori[sz]ed|insufficient"
    r"|unavailable|timed? ?out|bad gateway|bad request|too many requests|rate.?limit(ed)?|exceeded"
    r"|went wrong|no such|does ?n[o']t exist|connection (reset|lost|closed)|try again"
    r"|not (be )?(found|sent|allowed|permitted|saved|delivered|completed|processed|created))\b"
    r"(?![/_-]|\.\w|[:=] ?0\b)|\b(http|status|code)\W{1,3}[45]\d\d\b)"
    r"|失败(?![:：]? ?0)|(?<![无没有])(错误|异常)|出错|超时|无法|不能|未能|未成功|不成功|拒绝|不足"
    r"|不存在|未找到|无效|无权|繁忙|请稍后|请重试",
    re.IGNORECASE | re.ASCII,
)
_MAY_BE_APPLIED = re.compile(
    r"time[d _-]*out|deadline|gateway|internal.?(server.?)?error|server.?error|unavailable"
    r"|(?<![\d$.,#-])5[0-2]\d(?![\d]|\.\d)|connection|disconnect|broken pipe|network|no response"
    r"|\beof\b|partial|interrupted|unknown (state|status|outcome|result)|may have|might have"
    r"|超时|网关|连接|网络|部分|中断|未知|内部错误|系统(错误|异常|繁忙)",
    re.IGNORECASE,
)
_FAILED_STATUS = re.compile(
    r"error|fail|declin|denied|reject|refus|time[d_ -]*out|abort|invalid|unsuccess|partial"
    r"|not.?(ok|found|sent)|unknown|bounced|forbidden|unauthori|失败|错误|异常|超时|拒绝",
    re.IGNORECASE,
)
_FAILED_WORD = re.compile(r"error|fail(ed|ure)?|declined|time[d_ ]*out|失败", re.IGNORECASE)
_QUOTED = re.compile(r""""[^"\n]*"|(?<!\w)'[^'\n]*'|“[^”\n]*”|「[^」\n]*」""")
_SUCCESS = ("ok", "success", "succeeded", "successful", "done", "completed", "成功")
# Keys are compared in lower case, without "_" and "-".
_ERROR_KEYS = {"error", "errors", "err", "errormessage", "errormsg", "exception", "iserror", "错误"}
_FAILURE_KEYS = {"failed", "failure", "failures", "failedcount", "errorcount", "usererrors", "失败"}
_FLAG_KEYS = {"ok", "success", "succeeded", "successful", "issuccess", "成功"}
_CODE_KEYS = {"errcode", "errorcode", "errno", "retcode", "ret"}
_WRAPPER_KEYS = {"result", "body", "data", "content", "response"}
# A command that exits with another code has still run, so that is no sign of failure.
_ZERO_IS_SUCCESS = _CODE_KEYS | {"exitcode", "returncode"}
_STATUS_KEYS = {"status", "state", "result", "outcome", "resultcode", "returncode", "code", "状态"}
_HTTP_KEYS = {"status", "statuscode", "httpstatus", "httpstatuscode", "code"}
_MESSAGE_KEYS = {"message", "msg", "errmsg", "detail", "reason", "errordescription"}
_ENVELOPE_KEYS = {
    *(_ERROR_KEYS | _FLAG_KEYS | _HTTP_KEYS | _MESSAGE_KEYS),
    *("errcode", "errorcode", "details", "type", "errortype", "requestid", "traceid", "retryafter"),
    *("hint", "retryable", "documentationurl"),
}
_TEXT_KEYS = (
    *("title", "subject", "summary", "name", "description", "text", "body", "content", "note"),
    *("comment", "type", "level", "severity", "label", "output", "stdout", "stderr"),
)
_DEEPEST = 3
_SHORTEST_QUOTE = 8


@dataclass(frozen=True)
class ReturnedError:
    message: str
    transient: bool = False
    ambiguous: bool = False
    """The result itself suggests a time-out, a 5xx, a lost connection or a partial effect."""
    not_applied: bool = False
    """Only ever true of an HTTP response object with a 4xx."""
    retry_after: float | None = None
    throttled: bool = False
    flags_success: bool = False
    """It also says that the call succeeded, so the sign may be a field of the saved record."""


def failure_sign(value: Any, tool: "Tool", args: Any = None) -> ReturnedError | None:
    """The failure that a tool's raw result shows. A record that a read returns is always data."""
    status = http_status(value)
    if status and status >= 400:
        message = safe_text(f"HTTP {status}: {preview(_data(value), SHORT_TEXT * 4)}")
        not_applied, transient = refused(status, value), is_transient_status(status)
        wait = retry_after(value)
        return ReturnedError(message, transient, not not_applied, not_applied, wait, status == 429)
    long_text = isinstance(value, str) and len(value) > SHORT_TEXT * 20
    if not tool.writes and (tool.document or long_text):
        return None
    data = _data(value)
    if status and isinstance(data, dict):
        data = data.get("body")
    if not tool.writes:
        return returned_error(data) if _is_bare_error(data) else None
    if tool.document and isinstance(data, str):
        return None
    found = _failed_part(data, 0) and _failed_part(without_echo(data, args), 0)
    if found is None:
        return None
    part, among_others = found
    if _has_success_flag(fields := _fields(data)) and not (_failed(fields) or _has_items(data)):
        return replace(returned_error(data), ambiguous=True, flags_success=True)
    return returned_error(data, part if among_others else None)


def returned_error(value: Any, failed_item: Any = None) -> ReturnedError:
    """What a result that is known to be an error says, as when `ToolResult.is_error` is set."""
    text = preview(value, SHORT_TEXT * 4)
    if failed_item is not None and len(text) > SHORT_TEXT:
        text = f"One of several items failed: {preview(failed_item, SHORT_TEXT * 4)}"
    broke_off = bool(_MAY_BE_APPLIED.search(text))
    return ReturnedError(
        safe_text(text.strip()),
        # Any other error is the service's answer, as when a search has no match.
        transient=bool(TRANSIENT.search(text)) or (broke_off and not PERMANENT.search(text)),
        ambiguous=failed_item is not None or broke_off,
        retry_after=seconds_in(_fields(value).get("retryafter")),
        throttled=bool(THROTTLED.search(text)),
    )


def words_failure(reply: Any, cause: str) -> bool:
    """Whether the reply that middleware gave for a failed read only tells of that failure."""
    data = _data(reply)
    if isinstance(data, str):
        return _says_failed(data) or (len(cause) >= _SHORTEST_QUOTE and cause in data)
    fields = _fields(data)
    return fields.keys() <= _ENVELOPE_KEYS | {"result"} and _failed(fields)


def flags_success(value: Any) -> bool:
    """Whether the value says outright that the call succeeded, and shows no sign against that."""
    data = _data(value)
    if status := http_status(value):
        body = data.get("body") if isinstance(data, dict) else None
        return 200 <= status < 300 and status not in (202, 207) and not _failed_part(body, 0)
    fields = _fields(data)
    said = (
        data is True
        or _is_success_word(data)
        or _has_success_flag(fields)
        or any(_is_success_word(fields.get(key)) for key in _STATUS_KEYS)
        or any(fields.get(key) == 0 and fields[key] is not False for key in _ZERO_IS_SUCCESS)
    )
    return said and _failed_part(data, 0) is None


def _has_success_flag(fields: dict[str, Any]) -> bool:
    return any(fields.get(key) is True for key in _FLAG_KEYS)


def _has_items(value: Any) -> bool:
    """Whether it lists several records, each of which may be a result of its own."""
    if isinstance(value, list | tuple):
        return sum(isinstance(each, dict) for each in value) > 1 or any(map(_has_items, value))
    return isinstance(value, dict) and any(map(_has_items, value.values()))


def _is_success_word(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 20 and value.strip(" .!。\n").lower() in _SUCCESS


def _data(value: Any) -> Any:
    try:
        return parse_json_text(peek(value))
    except Exception:  # the object's own code runs here, and whoever keeps it reports that
        return None


def _fields(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {}
    return {
        key.lower().replace("_", "").replace("-", ""): each if type(each) is str else _data(each)
        for key, each in value.items()
        if isinstance(key, str)
    }


def _is_bare_error(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= SHORT_TEXT and bool(_OPENS_WITH_ERROR.match(value.lstrip()))
    if not isinstance(value, dict) or len(value) > 12:
        return False
    fields = {key: each for key, each in _fields(value).items() if each is not None}
    if not fields.keys() <= _ENVELOPE_KEYS or len(_fields(value)) < len(value):
        return False
    explained = any(_is_set(fields.get(key)) for key in _MESSAGE_KEYS)
    return (
        any(_is_set(fields.get(key)) for key in _ERROR_KEYS - {"errors"})
        or (
            isinstance(fields.get("errors"), list)
            and fields.keys() == {"errors"}
            and _failed(fields)
        )
        or (isinstance(fields.get("status"), str) and fields["status"].lower() == "error")
        or (explained and "status" not in fields and _has_failed_field(fields))
    )


def _is_set(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() not in ("", "0", "none", "null", "false", *_SUCCESS)
    if isinstance(value, int | float | dict | list | tuple):
        return bool(value)
    return value is not None


def _has_failed_field(fields: dict[str, Any]) -> bool:
    for key, value in fields.items():
        if key in _FLAG_KEYS and isinstance(value, int | str):
            if str(value).lower() in ("false", "0", "no"):
                return True
        elif key in _ERROR_KEYS | _FAILURE_KEYS | _CODE_KEYS and _is_set(value):
            return True
        if not isinstance(value, int | str) or isinstance(value, bool) or len(str(value)) > 40:
            continue
        if key in _HTTP_KEYS and re.fullmatch(r"[45]\d\d", str(value)):
            return True
        if key in _STATUS_KEYS and _FAILED_STATUS.search(str(value)):
            return True
        if key.endswith("status") and _FAILED_WORD.fullmatch(str(value)):
            return True
    code = fields.get("code")
    numbered = type(code) is int and code != 0 and not 200 <= code < 300
    return numbered and any(_is_set(fields.get(key)) for key in _MESSAGE_KEYS)


def _failed(fields: dict[str, Any]) -> bool:
    if _has_failed_field(fields):
        return True
    if _has_success_flag(fields):
        return False
    # Beside other fields, a message may be the very text that was sent.
    bare = fields.keys() <= _ENVELOPE_KEYS | {"result"}
    said = (fields.get(key) for key in _MESSAGE_KEYS | {"result"})
    return bare and any(isinstance(each, str) and _says_failed(each) for each in said)


def _says_failed(text: str) -> bool:
    """Words in quotation marks are what was sent or saved, unless they are all there is."""
    start = text[:SHORT_TEXT].strip()
    own = _QUOTED.sub("", start) or start
    return bool(_OPENS_WITH_ERROR.match(start) or _MENTIONS_FAILURE.search(own))


def _failed_part(value: Any, depth: int) -> tuple[Any, bool] | None:
    """The part of a write's result that shows a failure, and whether it is one item of several."""
    if isinstance(value, BaseException):
        return repr(value), False
    if (status := http_status(value)) and status >= 400:
        return f"HTTP {status}", False
    value = _data(value)
    if isinstance(value, str):
        return (value, False) if _says_failed(value) else None
    if isinstance(value, dict):
        if _failed(_fields(value)):
            return value, False
        parts = [each for key, each in value.items() if _may_be_a_result(key, each, value)]
        wrapper = not value.keys().isdisjoint({*_WRAPPER_KEYS, "text"})
        several = len(parts) > 1 or (len(value) > 1 and not wrapper)
    elif isinstance(value, list | tuple):
        if isinstance(value, tuple) and len(value) == 2 and value[0] is False:
            return value, False
        parts, several = list(value), len(value) > 1
        if depth and all(isinstance(each, str) for each in parts):  # such as a record's labels
            parts = [each for each in parts if _opens_with_error(each) or each[:1] in "{["]
    else:
        return (value, False) if value is False and not depth else None
    for part in parts if depth < _DEEPEST else ():
        if found := _failed_part(part, depth + 1):
            return found[0], several or found[1]
    return None


def _opens_with_error(text: str) -> bool:
    return bool(_OPENS_WITH_ERROR.match(text)) and not _FAILED_WORD.fullmatch(text)


def _may_be_a_result(key: Any, part: Any, holder: dict[Any, Any]) -> bool:
    """Most text in a record is what was written, such as a title, and says nothing of the call."""
    if not isinstance(part, str):
        return not isinstance(part, int | float | None)
    if key == "text" and holder.get("type") == "text":
        return True
    if key in _WRAPPER_KEYS and (part[:1] in "{[" or len(holder) <= 2):
        return True
    # A result for each recipient or id: {"ann": "sent", "bob": "failed"}.
    failed = _FAILED_WORD.fullmatch(part) or _OPENS_WITH_ERROR.match(part)
    return bool(failed) and key not in _TEXT_KEYS
