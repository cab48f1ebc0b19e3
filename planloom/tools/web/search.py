"""Searching with ddgs, which needs no key."""

from typing_extensions import TypedDict

from planloom.extras import from_extra

# Every web engine has results for this, and the encyclopedias that ddgs also asks have none.
_CONTROL_QUERY = "best way to learn cooking at home tips"


class SearchResult(TypedDict):
    title: str
    url: str
    snippet: str


def search_ddgs(query: str, count: int) -> list[SearchResult]:
    found = _results(query, count)
    # ddgs reports a 403 or 429 from every engine as no results. A second query tells them apart.
    if not found and not _results(_CONTROL_QUERY, 1):
        raise ConnectionError("The search engines are unavailable, or are limiting requests.")
    return found


def _results(query: str, count: int) -> list[SearchResult]:
    with from_extra("web", "web_search"):
        from ddgs import DDGS
        from ddgs.exceptions import DDGSException

    try:
        found = DDGS().text(query, max_results=count)
    except DDGSException as error:
        if "No results found" in str(error):
            return []
        raise ConnectionError(f"The search engines did not answer: {error}") from error
    return [SearchResult(title=hit["title"], url=hit["href"], snippet=hit["body"]) for hit in found]
