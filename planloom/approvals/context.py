"""Telling middleware's changes to a call from the context that it adds, such as a token.

Context says who calls, not what is done. It reaches the tool, and is neither shown nor recorded.
"""

import re
from typing import Any

from planloom.adapter.tool import Tool
from planloom.plan.values import jsonable, opaque_in, plain
from planloom.redaction import is_secret, redact

_CALLER = re.compile(
    r"(x|current|acting|auth)?"
    r"((user|tenant|org|organi[sz]ation|workspace|session|actor|caller)(id|name)?"
    r"|(thread|run|trace|span|request|correlation|client)id|(idempotency)?key"
    r"|jwt|bearer|authheaders?|locale)"
)


def without_context(tool: Tool, planned: dict[str, Any], sent: dict[str, Any]) -> dict[str, Any]:
    """The arguments that are sent, as a person or a model may see them."""
    unlisted = {*tool.signature.hidden, *tool.arguments.unknown(sent)} - planned.keys()
    return _shown(planned, {name: each for name, each in sent.items() if name not in unlisted})


def _shown(planned: dict[Any, Any], sent: dict[Any, Any]) -> dict[Any, Any]:
    shown = {}
    for name, value in plain(sent).items():
        before = planned.get(name)
        if name in planned and value == before:
            shown[name] = before
        elif _is_context(str(name), before, value):
            shown |= {name: before} if name in planned else {}
        elif isinstance(value, dict):
            inner = _shown(before if isinstance(before, dict) else {}, value)
            if inner or name in planned or not value:
                shown[name] = inner if inner or before or not value else before
        else:
            shown[name] = _without_secrets(value)
    return shown


def _is_context(name: str, before: Any, value: Any) -> bool:
    if is_secret(name, 0) and not isinstance(value, bool):  # by its name, but `skip_auth` is none
        return True
    names_caller = _CALLER.fullmatch(re.sub(r"[_-]", "", name).lower())
    return before in (None, "") and bool(names_caller or opaque_in(value))


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    if isinstance(value, dict):
        return {key: _without_secrets(each) for key, each in value.items()}
    return redact(value) if isinstance(value, str) else value


def with_context(decided: Any, shown: Any, sent: Any) -> Any:
    """What a person has decided on, with the context that was kept out of `shown`."""
    if decided == jsonable(shown):
        return sent
    if not all(isinstance(each, dict) for each in (decided, shown, sent)):
        return decided
    context = {name: each for name, each in sent.items() if name not in shown}
    return context | {
        name: with_context(each, shown[name], sent[name]) if name in shown else each
        for name, each in decided.items()
    }
