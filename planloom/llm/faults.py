"""What a failed model request means: try again, shorten the prompt, or tell the user."""

import contextlib
import random
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from langchain_core import exceptions
from pydantic import SecretStr

from planloom.errors import ModelError
from planloom.llm.providers import NO_KEY, base_url_of, name_of
from planloom.plan.values import preview

Fault = Literal[
    "overflow", "throttled", "timeout", "transient", "quota", "key", "missing", "filtered", "other"
]

_BY_TYPE: dict[type[Exception], Fault] = {
    exceptions.ModelAuthenticationError: "key",
    exceptions.ModelPermissionDeniedError: "key",
    exceptions.ModelNotFoundError: "missing",
    exceptions.ModelRateLimitError: "throttled",
    exceptions.ModelTimeoutError: "timeout",
    TimeoutError: "timeout",
    ConnectionError: "transient",
}
# LangChain types neither an error inside a stream, nor those of every provider's package.
_BY_STATUS: dict[int | None, Fault] = {
    401: "key",
    402: "quota",
    403: "key",
    404: "missing",
    408: "transient",
    409: "transient",
    413: "overflow",
    429: "throttled",
}
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_parameter_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "limit_requests": 429,
    "limit_burst_rate": 429,
}
_FILTERS = {"content_filter", "content_policy_violation", "data_inspection_failed"}
# Compatible servers say these two only in words of their own.
_OVERFLOW = re.compile(
    r"context[_ ](length|size|window)|maximum context|range of input length|input.{0,30}too long"
    r"|prompt is too long|max(imum)?[_ ]model[_ ]len|exceed_context|too many (input )?tokens",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|arrearage|credit balance is too low", re.IGNORECASE
)
_KEY = re.compile(r"\bsk-[\w*-]{4,}")

_ADVICE: dict[Fault, tuple[str, str]] = {
    "quota": ("has no quota left", "add credit or use another key"),
    "key": ("refused the API key", "check the key (OPENAI_API_KEY or the provider's own)"),
    "missing": ("was not found", "check the model's name and the base URL"),
    "throttled": ("is limiting requests", "resume later, or set max_model_requests"),
    "timeout": ("did not answer in time", "check the endpoint, or raise model_timeout"),
    "transient": ("cannot be reached", "check that it is up and its base URL, then resume"),
    "filtered": ("refused the content", "reword the request, or use another model"),
}
_LONGEST_WAIT = 120
_THROTTLE_SECONDS = 25  # for each retry allowed, so that the default outlasts a limit per minute


def classify(error: Exception, model: Any) -> Fault:
    body, status = _body(error), _status(error)
    words = f"{error} {' '.join(_codes(error))}"
    if _is_short_of_quota_for_now(words, body, model):
        return "throttled"
    if _NO_QUOTA.search(words):
        return "quota"
    is_throttled = status == 429 or isinstance(error, exceptions.ModelRateLimitError)
    is_overflow = isinstance(error, exceptions.ContextOverflowError) or _OVERFLOW.search(words)
    if is_overflow and not is_throttled:
        return "overflow"
    if _FILTERS & _codes(error):
        return "filtered"
    for kind, fault in _BY_TYPE.items():
        if isinstance(error, kind):
            return fault
    if status:
        return _BY_STATUS.get(status, "transient" if status >= 500 else "other")
    # By name, since clients bring different builds of httpx, which raises these in mid-stream.
    bases = {base.__name__ for base in type(error).__mro__}
    if "TimeoutException" in bases:
        return "timeout"
    # An error with a body and no status came inside a stream, so the request had been accepted.
    is_transient = getattr(error, "is_retryable", False) or "TransportError" in bases or body
    return "transient" if is_transient else "other"


def _is_short_of_quota_for_now(words: str, body: dict[str, Any], model: Any) -> bool:
    """DashScope's limit per minute and OpenRouter's on open requests look like no credit."""
    match body:
        case {"metadata": {"limit_source": "openrouter_in_flight_budget"} as about}:
            return bool(about.get("reason") != "weight_exceeds_budget")
        case {"code": "insufficient_quota"} if "free allocated quota" not in words.lower():
            is_qwen = getattr(model, "provider", None) == "qwen" or "model-studio" in words
            return is_qwen or (base_url_of(model).hostname or "").endswith(".aliyuncs.com")
    return False


def _body(error: Exception) -> dict[str, Any]:
    """The provider's error object. Gemini's is on the cause."""
    found = (
        getattr(e, name, None) for e in (error, error.__cause__) for name in ("body", "details")
    )
    body: dict[str, Any] = next((each for each in found if isinstance(each, dict)), {})
    return inner if isinstance(inner := body.get("error"), dict) else body


def _codes(error: Exception) -> set[str]:
    body = _body(error)
    # LangChain raises an error in a Responses stream as a plain ValueError("code: message").
    prefix = str(error).partition(": ")[0] if type(error) is ValueError else None
    codes = (body.get("code"), body.get("type"), getattr(error, "code", None), prefix)
    return {str(code) for code in codes if code}


def _status(error: Exception) -> int | None:
    """The HTTP status, or the one that an error inside a 200 stream stands for."""
    codes = [str(getattr(error, "status_code", "")), *sorted(_codes(error))]
    statuses = (int(c) if c.isdecimal() else _STATUS_OF_CODE.get(c, 0) for c in codes)
    return next((status for status in statuses if 400 <= status < 600), None)


def retry_after(error: Exception) -> float | None:
    """The seconds that the provider asks us to wait."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with contextlib.suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    with contextlib.suppress(LookupError, TypeError, ValueError):  # Gemini says it in the body
        delays = [part["retryDelay"] for part in _body(error)["details"] if "retryDelay" in part]
        return float(str(delays[0]).removesuffix("s"))
    return None


class Retries:
    """The waits between the tries of one request."""

    def __init__(self, allowed: int) -> None:
        self._failures_left, self._timeouts_left = allowed, min(allowed, 1)
        self._throttle_left: float = allowed * _THROTTLE_SECONDS
        self._backoff = 0.5

    def wait(self, fault: Fault, asked: float | None = None) -> float | None:
        """Seconds until the next try, or None to give up. `asked` is the provider's wish."""
        wait = max(self._backoff * random.uniform(0.7, 1), asked or 0)
        self._backoff = min(self._backoff * 2, 15)
        if fault == "throttled":  # a limit lasts for a time, however often it is tried
            again = self._throttle_left > 0
            self._throttle_left -= wait
        elif fault in ("transient", "timeout"):
            self._failures_left -= 1
            self._timeouts_left -= fault == "timeout"
            again = min(self._failures_left, self._timeouts_left) >= 0
        else:
            again = False
        return wait if again and wait <= _LONGEST_WAIT else None


def explain(fault: Fault, error: Exception, model: Any) -> ModelError:
    """One line with the cause and the remedy, and never the key."""
    host = base_url_of(model).netloc.rpartition("@")[2]
    where = f"{name_of(model)} at {host}" if host else name_of(model)
    said = str(_body(error).get("message") or error) or type(error).__name__
    fields = getattr(model, "__dict__", {}).values()
    keys = {field.get_secret_value() for field in fields if isinstance(field, SecretStr)}
    for key in keys - {NO_KEY, ""}:
        said = said.replace(key, "***")
    said = preview(_KEY.sub("***", " ".join(said.split())), 200)
    cause, remedy = _ADVICE.get(fault, ("failed", "check the model's name and options"))
    if fault == "key" and NO_KEY in keys:
        cause, remedy = "needs an API key, and none is set", "set OPENAI_API_KEY"
    return ModelError(f"The model {where} {cause} ({said}): {remedy}.")
