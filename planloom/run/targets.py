"""Whether two calls of one tool may be about the same thing, in other words.

A match only holds a call back for the plan's author to look at, so it errs towards matching.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from planloom.plan.values import as_text, shorten_args

_WORDING = re.compile(
    r"body|text|message$|msg|subject|content|note|description|comment|title|summary|reason|memo"
    r"|amount|price|total|quantity|qty|request|prompt|priority",
    re.IGNORECASE,
)
_KEY = re.compile(
    r"(^|_)(id|ids|key|to|name|path|url|number|no|row|date|day|start|user|who|order|invoice|sku)$"
    r"|(?-i:[a-z]Id$)|mail|recipient|phone|account|channel|customer",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"\s|[，。！？；]|[\u4e00-\u9fff]{7}")
_LOOKUP = re.compile(r"(get|list|find|search|look_?up|read|fetch|describe)(_|$|(?=[A-Z]))")
_AND_MORE = re.compile(r"_(and|or|then)_|And[A-Z]|Or[A-Z]")


def is_named_as_lookup(tool: str) -> bool:
    """A name settles nothing: an equal call of such a tool is still never repeated unasked."""
    return bool(_LOOKUP.match(tool)) and not _AND_MORE.search(tool)


@dataclass(frozen=True)
class Target:
    args: dict[str, Any]
    """In the order of the tool's parameters."""

    @classmethod
    def of(cls, args: dict[str, Any], parameters: Iterable[str]) -> "Target":
        return cls(shorten_args({name: args[name] for name in parameters if name in args} | args))

    @cached_property
    def _identifiers(self) -> dict[str, str]:
        """The first argument that names something, and each later one that looks like a key."""
        found: dict[str, str] = {}
        for name, value in _leaves(self.args):
            text = as_text(value).strip().casefold()
            is_key = bool(_KEY.search(name))
            wording = _SENTENCE.search(text) or _WORDING.search(name) or isinstance(value, bool)
            if is_key or (not wording and (not found or "@" in text)):
                found.setdefault(name, text)
        return found

    @property
    def first(self) -> str:
        """Equal for calls that match, so it serves as an index."""
        return next(iter(self._identifiers.values()), "")

    def matches(self, other: "Target") -> bool:
        ours, theirs = self._identifiers, other._identifiers
        return all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())

    @property
    def key(self) -> tuple[str, ...]:
        """All that the call names."""
        return tuple(self._identifiers.values())


def _leaves(args: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in args.items():
        if isinstance(value, dict):
            yield from _leaves(value)
        elif isinstance(value, list) and all(isinstance(each, str) for each in value):
            yield str(name), ",".join(sorted(value))
        elif value is not None:
            yield str(name), value
