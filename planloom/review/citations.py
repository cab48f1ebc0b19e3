"""Holding an answer's citations against what the run really read."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from planloom.plan.values import is_chinese
from planloom.run.run import Run
from planloom.storage.records import CallRecord

_URL = r"""https?://[^\s<>"'`)\]，。；）]*[^\s<>"'`)\]，。；）.,;:!?*]"""
_CITATION = re.compile(
    rf"\[(?:source|来源)\s*[:：]\s*(?P<cited>[^\]\n]+)\]|```.*?```|`[^`\n]+`|(?P<url>{_URL})\)?",
    re.IGNORECASE | re.DOTALL,
)
_PLACE = re.compile(
    r"(?:(?:[:：]L?|#L|,? *\(?\blines? +|，? *第)"
    r"(?P<lines>\d{1,9}(?:(?: *[-–,~] *)L?\d{1,9})*) *行?\)?"
    r"|#\S*|,? *\(?\b(?:pages?|p\.|rows?) +[\d –-]+\)?)$"
)
_NUMBERED = re.compile(r"^ *(\d{1,9})\t", re.MULTILINE)
_GREP_LINE = re.compile(r"^([^\s:]{1,300}):(\d{1,9}):", re.MULTILINE)
_LOCATORS = ("path", "file", "filename", "source", "url", "link", "href", "uri")
_CONTENTS = ("text", "content", "page_content", "snippet", "body", "excerpt")
_LISTED = 20


def _plain(source: str) -> str:
    return _PLACE.sub("", source.strip(" `<>")).replace("\\", "/").removeprefix("./").rstrip("/")


def _cited_lines(source: str) -> Iterator[range]:
    place = _PLACE.search(source.strip(" `<>"))
    for part in place["lines"].split(",") if place and place["lines"] else ():
        numbers = list(map(int, re.findall(r"\d+", part)))
        yield range(min(numbers), max(numbers) + 1)


def _lines_of(record: CallRecord) -> range:
    """The lines of its source that a read gave."""
    value = record.value
    if isinstance(value, str):
        start = record.args.get("start_line")
        first = max(int(start), 1) if str(start).isdecimal() and start else 1
        return range(first, first + value.count("\n") + (not value.endswith("\n") and value != ""))
    header = record.args.get("header_row")
    rows = len(value) + (header if isinstance(header, int) else 1) if isinstance(value, list) else 0
    return range(1, rows + 1)


class _Index:
    """What was read, with its lines, and the addresses that results only name."""

    def __init__(self, run: Run) -> None:
        self._read: dict[str, list[range]] = defaultdict(list)
        self._addresses: set[str] = set()
        for journal in {run.journal, *run.root.earlier_journals.values()}:
            for _, record in journal.calls():
                if record.tool and not record.failure:
                    self._add(record)

    def _add(self, record: CallRecord) -> None:
        if record.source:
            source = _plain(record.source)
            self._read[source].append(_lines_of(record))
            if "://" not in source:
                self._read.setdefault(source.rpartition("/")[0], [])  # its folder
        if record.write and isinstance(record.data, dict) and "path" in record.data:
            self._read.setdefault(_plain(str(record.data["path"])), [])  # the run wrote it
        values: list[Any] = [record.data]
        for value in values:
            if isinstance(value, dict | list | tuple):
                values += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str):
                self._addresses.update(map(_plain, re.findall(_URL, value)))
            # What a document says of other files is no look at them.
            if isinstance(value, dict) and not record.source:
                self._add_excerpt(value)
            elif isinstance(value, str) and not record.source:
                for path, line in _GREP_LINE.findall(value):
                    self._read[_plain(path)].append(range(int(line), int(line) + 1))

    def _add_excerpt(self, found: dict[Any, Any]) -> None:
        """A search result counts as read if it has some of its source's text."""
        fields = metadata | found if isinstance(metadata := found.get("metadata"), dict) else found
        if not any(isinstance(fields.get(name), str) and fields[name] for name in _CONTENTS):
            return
        lines = [fields["line"]] if isinstance(fields.get("line"), int) else []
        lines += map(int, _NUMBERED.findall(str(fields.get("context", ""))))
        for source in (fields[name] for name in _LOCATORS if isinstance(fields.get(name), str)):
            self._read[_plain(source)] += [range(line, line + 1) for line in lines]

    def _has_lines(self, source: str, lines: range) -> bool:
        reached = lines.start
        for read in sorted(self._read[source], key=lambda each: each.start):
            reached = max(reached, read.stop) if read.start <= reached else reached
        return reached >= lines.stop

    def _was_read(self, cited: str) -> bool:
        source = _plain(cited)
        return source in self._read and all(self._has_lines(source, r) for r in _cited_lines(cited))

    def supports(self, cited: str) -> bool:
        several = re.split(r"[;；] *|, +(?=\S*[./])", cited)
        return self._was_read(cited) or all(map(self._was_read, several))

    def has_address(self, url: str) -> bool:
        return _plain(url) in self._addresses or _plain(url) in self._read


def expected(run: Run) -> bool:
    """Whether the answer may have citations, and so cannot be streamed unchecked."""
    called = run.called_tools
    return any(tool.source and tool.name in called for tool in run.scope.tools.values())


def verify(run: Run, text: str) -> str:
    """The text, with every citation of something that was not read flagged."""
    known_sources = functools.cache(lambda: _Index(run))

    def flagged(match: re.Match[str]) -> str:
        if not (match["cited"] or (match["url"] and expected(run.root))):
            return match[0]
        index = known_sources()
        if match["cited"]:
            return (
                match[0]
                if index.supports(match["cited"])
                else f"[unverified source: {match['cited']}]"
            )
        known = index.has_address(match["url"]) or match["url"] in run.root.turn["goal"]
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
