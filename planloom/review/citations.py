"""Holding an answer's citations against what the run really read."""

import functools
import re
from typing import Any

from planloom.plan.values import is_chinese
from planloom.run.context import Run
from planloom.storage.records import CallRecord

_URL = r"""https?://[^\s<>"'`)\]，。；）]*[^\s<>"'`)\]，。；）.,;:!?*]"""
_CITATION = re.compile(
    rf"\[(?:source|来源)\s*[:：]\s*(?P<cited>[^\]\n]+)\]|```.*?```|`[^`\n]+`|(?P<url>{_URL})\)?",
    re.IGNORECASE | re.DOTALL,
)
_PLACE = re.compile(r"(#\S*|:\d+(-\d+)?|,? *\(?\b(lines?|pages?|p\.|rows?) +[\d –-]+\)?)$")
_LONGEST_NAME = 500
_LISTED = 20


def _plain(source: str) -> str:
    return _PLACE.sub("", source.strip(" `<>")).replace("\\", "/").removeprefix("./").rstrip("/")


class _Index:
    """What may be cited: what was read, and the addresses and paths that results name."""

    def __init__(self, run: Run) -> None:
        self.names: set[str] = set()
        for journal in {run.journal, *run.root.earlier_journals.values()}:
            for _, record in journal.calls():
                if record.tool and not record.failure:
                    self._add(record)

    def _add(self, record: CallRecord) -> None:
        if record.source:
            source = _plain(record.source)
            self.names.add(source)
            if "://" not in source:
                self.names.add(source.rpartition("/")[0])  # its folder
        values: list[Any] = [record.data]
        for value in values:
            if isinstance(value, dict | list):
                values += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str):
                self.names.update(map(_plain, re.findall(_URL, value)))
                if len(value) <= _LONGEST_NAME and ("." in value or "/" in value):
                    self.names.add(_plain(value))

    def has(self, cited: str) -> bool:
        several = re.split(r"[;；] *|, +(?=\S*[./])", cited)
        return _plain(cited) in self.names or self.names.issuperset(map(_plain, several))


def expected(run: Run) -> bool:
    """Whether the answer may have citations, and so cannot be streamed unchecked."""
    called = run.called_tools
    return any(tool.source and tool.name in called for tool in run.scope.tools.values())


def verify(run: Run, text: str) -> str:
    """The text, with every citation that matches no recorded result flagged."""
    known_sources = functools.cache(lambda: _Index(run))

    def flagged(match: re.Match[str]) -> str:
        if not (match["cited"] or (match["url"] and expected(run.root))):
            return match[0]
        index = known_sources()
        if match["cited"]:
            return (
                match[0] if index.has(match["cited"]) else f"[unverified source: {match['cited']}]"
            )
        known = index.has(match["url"]) or match["url"] in run.root.turn["goal"]
        return match[0] if known else f"{match[0]} [unverified]"

    return _CITATION.sub(flagged, text)


def listing(run: Run, text: str) -> str:
    """What was read, for an answer that names none of it."""
    read = list(run.meter.sources)
    if not read or any(source in text for source in read[:1000]):
        return ""
    more = f" (+{len(read) - _LISTED})" if len(read) > _LISTED else ""
    label = "来源：" if is_chinese(run.turn["goal"]) else "Sources: "
    return label + ", ".join(read[:_LISTED]) + more
