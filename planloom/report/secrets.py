"""Keeping a run's secrets off the page, also where they are quoted, escaped or cut short."""

import json
import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

from planloom.plan.header import read_header
from planloom.plan.schema import Plan
from planloom.plan.values import as_text
from planloom.redaction import REDACTED, is_secret, redact
from planloom.run.turns import GIVEN
from planloom.storage.turn_journal import TurnJournal

_PIECE = 8
"""Previews keep any part of a value, so every stretch of this length is hidden by itself."""
_MOST_PARTS = 1000
_CUT = re.compile(r"\n?…")


def _secrets_in(name: str, value: Any) -> Iterator[str]:
    if not is_secret(name, value):
        return
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _secrets_in(name if is_secret(name, 0) else f"{name}_{key}", each)
    elif isinstance(value, list | tuple | set):
        for each in value:
            yield from _secrets_in(name, each)
    else:
        # Of a URL with a password, the password may turn up alone, and the host is no secret.
        text = as_text(value)
        around = "(.*?)".join(map(re.escape, redact(text).split(REDACTED)))
        found = re.fullmatch(around, text, re.DOTALL)
        yield from found.groups() if found else ()
        yield from [text] if is_secret(name, 0) or not found else []


def _secret_fields(value: Any) -> Iterator[tuple[str, str]]:
    """In a call's arguments or result, as far as a page could show them."""
    pending = deque([value])
    for _ in range(_MOST_PARTS):
        if not pending:
            return
        each = pending.popleft()
        if isinstance(each, dict):
            fields = list(islice(each.items(), _MOST_PARTS))
            pending += (part for _, part in fields if isinstance(part, dict | list))
            long = ((str(k), v) for k, v in fields if isinstance(v, str) and len(v) >= _PIECE)
            yield from ((name, text) for name, text in long if _is_secret_name(name))
        elif isinstance(each, list):
            pending += each[:_MOST_PARTS]


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    return is_secret(name, 0)


class Secrets:
    def __init__(self, journal: TurnJournal) -> None:
        given = journal.plan(GIVEN)
        steps = Plan.read(given.given).steps if given and given.given else []
        inputs = [*journal.inputs.items(), *read_header(steps).defaults.items()]
        for _, call in journal.calls():
            inputs += _secret_fields([call.args, call.data])
        forms = {
            form
            for name, value in inputs
            for text in _secrets_in(name, value)
            for form in (
                *(text, " ".join(text.split()), repr(text)[1:-1], quote(text), quote_plus(text)),
                *(json.dumps(text, ensure_ascii=each)[1:-1] for each in (True, False)),
            )
        } - {""}
        self._pieces = {
            form[at : at + _PIECE] for form in forms for at in range(max(len(form) - _PIECE, 0) + 1)
        }
        self._starts = {form[:size] for form in forms for size in range(1, _PIECE)}

    def hide(self, text: str) -> str:
        spans = [
            (at, at + size)
            for size in set(map(len, self._pieces))
            for at in range(len(text) - size + 1)
            if text[at : at + size] in self._pieces
        ]
        for cut in _CUT.finditer(text) if self._pieces else ():
            end = cut.start()
            starts = range(max(end - _PIECE, 0), end - 1)
            spans += [(at, end) for at in starts if text[at:end] in self._starts]
        parts: list[str] = []
        reached = 0
        for start, end in sorted(spans):
            if start > reached or not parts:
                parts += [text[reached:start], REDACTED]
            reached = max(reached, end)
        return "".join([*parts, text[reached:]])
