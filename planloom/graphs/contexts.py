"""Holding a resume to the context that its turn began in. Only hashes are stored."""

import enum
import re
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from planloom.errors import UsageError
from planloom.plan.values import fingerprint
from planloom.redaction import is_secret
from planloom.settings import Settings, fields_of

_PLAIN = (str, int, float, bool, Decimal, UUID, PurePath, enum.Enum, type(None))
_PER_REQUEST = re.compile(
    r"(^|_)(request|trace|span|correlation|run|checkpoint)_?id$|(^|_)(at|now|time|timestamp)$"
)


def hashes_of(context: Any, turn: str) -> dict[str, str]:
    """A hash of each field of the caller's own. A secret or an object need only be there."""
    return {
        str(name): fingerprint(turn, str(value))[:8]
        if isinstance(value, _PLAIN)
        and not is_secret(str(name), value)
        and not _PER_REQUEST.search(str(name))
        else ""
        for name, value in fields_of(context).items()
        if not isinstance(context, Settings)
        and not (isinstance(context, dict) and name in Settings.model_fields)
    }


def require_same(began: dict[str, str], now: dict[str, str]) -> None:
    if differing := sorted(name for name, value in began.items() if now.get(name) != value):
        raise UsageError(
            f"This run began with a context whose {', '.join(differing[:5])} is now missing or "
            "different, and its calls must not run without it: pass the same `context` again."
        )
