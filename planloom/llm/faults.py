"""What a failed model request means: try again, shorten the prompt, or tell the user."""

import contextlib
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from langchain_core import exceptions

from planloom.errors import ModelError
from planloom.llm.providers import NO_KEY
from planloom.plan.values import preview

_OVERFLOW = re.compile(
    r"context[_ ](length|size|window)|maximum context|range of input length|input.{0,30}too long"
    r"|prompt is too long|max(imum)?[_ ]model[_ ]len|exceed_context|too many (input )?tokens",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(r"insufficient[_ ](quota|balance|credits)|arrearage", re.IGNORECASE)
_KEY = re.compile(r"\bsk-[\w*-]{4,}")


def _status(error: Exception) -> int | None:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else None


def _all_of(error: Exception) -> str:
    return f"{error} {getattr(error, 'code', '')} {getattr(error, 'type', '')}"


def is_overflow(error: Exception) -> bool:
    return isinstance(error, exceptions.ContextOverflowError) or (
        _status(error) != 429 and (_status(error) == 413 or bool(_OVERFLOW.search(_all_of(error))))
    )


def may_pass(error: Exception) -> bool:
    if _NO_QUOTA.search(_all_of(error)):
        return False
    if status := _status(error):
        return status in (408, 409, 429) or status >= 500
    transport = any("TransportError" in base.__name__ for base in type(error).__mro__)
    retryable = getattr(error, "is_retryable", False)
    return retryable or transport or isinstance(error, ConnectionError | TimeoutError)


def retry_after(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with contextlib.suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


def explain(error: Exception, model: Any) -> ModelError:
    """One line with the cause and the remedy, and never the key."""
    name = getattr(model, "model_name", None) or getattr(model, "model", type(model).__name__)
    host = urlsplit(getattr(model, "openai_api_base", None) or "").netloc.rpartition("@")[2]
    where = f"{name} at {host}" if host else name
    body = getattr(error, "body", None)
    said = str((isinstance(body, dict) and body.get("message")) or error) or type(error).__name__
    if secret := getattr(getattr(model, "openai_api_key", None), "get_secret_value", None):
        said = said.replace(secret(), "***") if secret() != NO_KEY else said
    said = preview(_KEY.sub("***", " ".join(said.split())), 200)
    status = _status(error)
    if status == 402 or _NO_QUOTA.search(_all_of(error)):
        cause, remedy = "has no quota left", "add credit or use another key"
    elif status in (401, 403) and secret and secret() == NO_KEY:
        cause, remedy = "needs an API key, and none is set", "set OPENAI_API_KEY"
    elif status in (401, 403):
        cause, remedy = (
            "refused the API key",
            "check the key (OPENAI_API_KEY or the provider's own)",
        )
    elif status == 404:
        cause, remedy = "was not found", "check the model's name and the base URL"
    elif status == 429:
        cause, remedy = "is limiting requests", "resume later, or set max_model_requests"
    elif isinstance(error, TimeoutError):
        cause, remedy = "did not answer in time", "check the endpoint, or raise model_timeout"
    elif may_pass(error):
        cause, remedy = "cannot be reached", "check that it is up and its base URL, then resume"
    else:
        cause, remedy = "failed", "check the model's name and options"
    return ModelError(f"The model {where} {cause} ({said}): {remedy}.")
