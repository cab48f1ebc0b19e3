"""Holding an answer's citations against what the run really read."""

import re

from planloom.execution.run import Run
from planloom.plan.values import as_text, is_chinese

INSTRUCTION = "Cite each file or page that you draw on as [source: its path or URL]."
_CITATION = re.compile(
    r"\[(?:source|来源)\s*[:：]\s*(?P<cited>[^\]\n]+)\]"
    r"|(?P<code>```.*?```|`[^`\n]+`)"
    r"""|(?P<url>https?://[^\s<>"'`)\]，。；）]*[^\s<>"'`)\]，。；）.,;:!?*])""",
    re.IGNORECASE | re.DOTALL,
)
_PLACE = re.compile(r"(#\S*|:\d+(-\d+)?|,? *\(?(lines?|pages?|p\.|rows?) *[\d –-]+\)?)$")
_LISTED = 20


def sources(run: Run) -> list[str]:
    earlier = (
        record["source"]
        for journal in {journal for journal, _ in run.root.findings.values()}
        for _, record in journal.under("call/")
        if "source" in record
    )
    return list(dict.fromkeys([*run.books.sources, *earlier]))


def _plain(source: str) -> str:
    return _PLACE.sub("", source.strip(" `<>")).replace("\\", "/").removeprefix("./").rstrip("/")


def verify(run: Run, text: str) -> str:
    """The text, with every citation that matches no recorded result flagged."""
    if not _CITATION.search(text):
        return text
    read = set(map(_plain, sources(run)))

    def recorded(source: str) -> bool:
        if _plain(source) in read:
            return True
        # A search result, or a match in a file, names its source in the result itself.
        whole = re.compile(rf"(?<![\w/.-]){re.escape(_plain(source))}/?(?![\w/-]|\.\w)")
        records = (record for records in run.books.results.values() for record in records)
        found = any(whole.search(as_text(record["value"])) for record in records)
        return found or bool(whole.search(run.root.turn["goal"]) and not read)

    known: dict[str, bool] = {}

    def flagged(match: re.Match[str]) -> str:
        cited = match["cited"] or (match["url"] if read else None)
        if not cited:
            return match[0]
        if cited not in known:
            each = re.split(r"[;；] *|, +(?=\S*[./])", cited)
            known[cited] = recorded(cited) or (len(each) > 1 and all(map(recorded, each)))
        if known[cited]:
            return match[0]
        return f"[unverified source: {cited}]" if match["cited"] else f"{cited} [unverified]"

    return _CITATION.sub(flagged, text)


def listing(run: Run, text: str) -> str:
    """What was read, for an answer that names none of it."""
    read = list(run.books.sources)
    if not read or any(source in text for source in read[:1000]):
        return ""
    more = f" (+{len(read) - _LISTED})" if len(read) > _LISTED else ""
    label = "来源：" if is_chinese(run.turn["goal"]) else "Sources: "
    return label + ", ".join(read[:_LISTED]) + more
