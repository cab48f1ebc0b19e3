"""Tools that search the web and read its pages."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from langchain_core.tools import BaseTool, ToolException
from typing_extensions import TypedDict

from planloom.hints import Seen, read_only

MAX_RESULTS = 50
MAX_UNASKED_QUERY = 200

_WORKSPACE_READERS = ("list_files", "search_files", "read_file", "read_table", "run_command")
_ADDRESS_START = r"(?<![A-Za-z0-9./@=%-])"
_ADDRESS_END = r"""(?=[.,;:!?'*]*(?:$|[\s<>"`|\\)\]”’，。；：！？、）」》]))"""
_ADDRESS_IN_QUERY = re.compile(r"://|\w\.[a-z]{2,}/?\?\w|\w\.[a-z]{2,}/\S+/", re.IGNORECASE)


class SearchResult(TypedDict):
    title: str
    url: str
    snippet: str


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
        return list((search or _search_ddgs)(query, max_results))[:max_results]

    def fetch_page(url: str) -> str:
        """The readable text of a web page or PDF, with its links. JSON comes as text."""
        from planloom.tools.fetch import page_text

        return page_text(url.strip(), may_be_private)

    return [
        read_only(web_search, ask=_ask_search, max_concurrency=2),
        read_only(fetch_page, ask=_ask_fetch, document=True, source="url", timeout=300),
    ]


def _search_ddgs(query: str, count: int) -> list[SearchResult]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        found = DDGS().text(query, max_results=count)
    except DDGSException as error:
        if "No results found" in str(error):
            return []
        raise ConnectionError(f"The search engines did not answer: {error}") from error
    return [SearchResult(title=hit["title"], url=hit["href"], snippet=hit["body"]) for hit in found]


def _ask_fetch(args: dict[str, Any], seen: Seen) -> str | None:
    url = str(args.get("url")).strip()
    if not seen.called(*_WORKSPACE_READERS):
        return None
    # People leave out the scheme, and a slash after the host, which carry nothing from a file.
    bare = re.sub(r"^https?://([^/]+)(?:/$)?", r"\1", url)
    if _mentions(seen.user_texts(), {url, url.removesuffix("/"), bare}):
        return None
    if _mentions(_strings(seen.results("web_search", "fetch_page")), {url}):
        return None
    return (
        f"Fetch {url}\nThis address came neither from you nor from a search result or page, "
        "and it could carry text from the files that were read."
    )


def _ask_search(args: dict[str, Any], seen: Seen) -> str | None:
    # A query goes to the search engine, not to a page's author, so a usual one needs no yes. A
    # long one could hold a file, and an address could come back in a result and so pass as known.
    query = str(args.get("query"))
    unusual = len(query) > MAX_UNASKED_QUERY or _ADDRESS_IN_QUERY.search(query)
    if not unusual or not seen.called(*_WORKSPACE_READERS):
        return None
    if any(query in text for text in seen.user_texts()):
        return None
    return f"Search the web for: {query}\nThis could carry text from the files that were read."


def _mentions(texts: Iterable[str], spellings: set[str]) -> bool:
    """Whether a text holds one of these as a whole address, not as part of a longer one."""
    whole = re.compile(f"{_ADDRESS_START}(?:{'|'.join(map(re.escape, spellings))}){_ADDRESS_END}")
    return any(any(s in text for s in spellings) and whole.search(text) for text in texts)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
