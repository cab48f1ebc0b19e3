"""Holding an answer's citations against what the run really read."""

import re
import weakref
from typing import Any

from planloom.execution.run import Run
from planloom.plan.values import is_chinese
from planloom.storage.journal import Record

INSTRUCTION = "Cite each file or page that you draw on as [source: its path or URL]."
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
        self._counts: dict[str, int] = {}
        for journal in {journal for journal, _ in run.findings.values()}:
            for _, record in journal.under("call/"):
                if "tool" in record and "error" not in record:
                    self._add(record)

    def catch_up(self, results: dict[str, list[Record]]) -> None:
        for tool, records in results.items():
            for record in records[self._counts.get(tool, 0) :]:
                self._add(record)
            self._counts[tool] = len(records)

    def _add(self, record: Record) -> None:
        if "source" in record:
            source = _plain(record["source"])
            self.names.add(source)
            if "://" not in source:
                self.names.add(source.rpartition("/")[0])  # its folder
        values: list[Any] = [record.get("value")]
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


_indexes: weakref.WeakKeyDictionary[Run, _Index] = weakref.WeakKeyDictionary()


def expected(run: Run) -> bool:
    """Whether the answer may have citations, and so cannot be streamed unchecked."""
    called = run.called
    return any(tool.source and tool.name in called for tool in run.tools.values())


def verify(run: Run, text: str) -> str:
    """The text, with every citation that matches no recorded result flagged."""

    def flagged(match: re.Match[str]) -> str:
        if not (match["cited"] or (match["url"] and expected(run.root))):
            return match[0]
        index = _indexes[run.root] = _indexes.get(run.root) or _Index(run.root)
        index.catch_up(run.books.results)
        if match["cited"]:
            return (
                match[0] if index.has(match["cited"]) else f"[unverified source: {match['cited']}]"
            )
        known = index.has(match["url"]) or match["url"] in run.root.turn["goal"]
        return match[0] if known else f"{match[0]} [unverified]"

    return _CITATION.sub(flagged, text)


def listing(run: Run, text: str) -> str:
    """What was read, for an answer that names none of it."""
    read = list(run.books.sources)
    if not read or any(source in text for source in read[:1000]):
        return ""
    more = f" (+{len(read) - _LISTED})" if len(read) > _LISTED else ""
    label = "来源：" if is_chinese(run.turn["goal"]) else "Sources: "
    return label + ", ".join(read[:_LISTED]) + more
