"""Reading an error's text, status and headers, whether it was raised or returned."""

import contextlib
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

from planloom.plan.values import preview
from planloom.plan.values.objects import http_status
from planloom.redaction import redact

SHORT_TEXT = 1000
THROTTLED = re.compile(
    r"rate.?limit|too many requests|throttl|slow.?down|\b429\b|限流|频繁|频率", re.IGNORECASE
)
TRANSIENT = re.compile(
    r"time[d -]*out|temporar|transient|unavailable|try again|retry|overload|connection|busy"
    rf"|\b(408|50[0234])\b|超时|稍后|繁忙|重试|{THROTTLED.pattern}",
    re.IGNORECASE,
)
PERMANENT = re.compile(
    r"not found|no such|not exist|already|invalid|unknown|denied|forbidden|unauthori|not auth"
    r"|missing|must|required|cannot|\b40[0-9]\b|\b422\b|不存在|未找到|无效|权限",
    re.IGNORECASE,
)


def safe_text(text: str) -> str:
    # Redacted before the last cut, which could leave half a secret that no pattern knows.
    text = text[: SHORT_TEXT * 4].encode(errors="replace").decode()
    return preview(redact(text), SHORT_TEXT)


def is_transient_status(status: int) -> bool:
    return status in (408, 425, 429) or status >= 500


def refused(status: int, response: Any) -> bool:
    """A 4xx, unless it is for the page that an accepted request was redirected to."""
    earlier = getattr(response, "history", None)
    redirects = map(http_status, earlier) if isinstance(earlier, list | tuple) else ()
    return 400 <= status < 500 and all(each in (307, 308, 401) for each in redirects)


def retry_after(source: Any) -> float | None:
    """The seconds that an error or a response asks to wait."""
    response = getattr(source, "response", None)
    if isinstance(response, dict):
        headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
    else:
        headers = getattr(response, "headers", None) or getattr(source, "headers", None)
    items = headers.items() if headers is not None and hasattr(headers, "items") else ()
    named = {str(name).lower(): value for name, value in items}
    if (wait := seconds_in(named.get("retry-after-ms"))) is not None:
        return wait / 1000
    return seconds_in(named.get("retry-after", getattr(source, "retry_after", None)))


def seconds_in(value: Any) -> float | None:
    """A Retry-After value, which is a number of seconds or a date."""
    with contextlib.suppress(TypeError, ValueError):
        return float(value) if 0 <= float(value) < float("inf") else None
    with contextlib.suppress(TypeError, ValueError):
        return max(parsedate_to_datetime(str(value)).timestamp() - time.time(), 0.0)
    return None
