"""Tools that search the web and read its pages."""

from collections.abc import Callable, Collection, Iterable

from langchain_core.tools import BaseTool, ToolException

from planloom.hints import read_only
from planloom.tools.web.approval import ask_fetch, ask_search
from planloom.tools.web.search import SearchResult, search_ddgs

__all__ = ["Search", "SearchResult", "web_tools"]

MAX_RESULTS = 50

Search = Callable[[str, int], Iterable[SearchResult]]
"""From a query and the number of results wanted to the results."""


def web_tools(
    *, allow_private: bool | Collection[str] = False, search: Search | None = None
) -> list[BaseTool]:
    """`web_search` and `fetch_page`. `allow_private` is True, or the private hosts to allow."""
    if isinstance(allow_private, str):
        allow_private = [allow_private]

    def may_be_private(host: str) -> bool:
        if isinstance(allow_private, bool):
            return allow_private
        return host in map(str.lower, allow_private)

    def web_search(query: str, max_results: int = 8) -> list[SearchResult]:
        """Search the web."""
        if not query.strip() or not 1 <= max_results <= MAX_RESULTS:
            raise ToolException(f"Give a query, and max_results from 1 to {MAX_RESULTS}.")
        return list((search or search_ddgs)(query, max_results))[:max_results]

    def fetch_page(url: str) -> str:
        """The readable text of a web page or PDF, with its links. JSON comes as text."""
        from planloom.tools.web.fetch import page_text

        return page_text(url.strip(), may_be_private)

    return [
        read_only(web_search, ask=ask_search, max_concurrency=2),
        read_only(fetch_page, ask=ask_fetch, document=True, source="url", timeout=300),
    ]
