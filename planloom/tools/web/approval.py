"""Asking before an address or a query could carry a file's text out.

A plan can reword or encode what it read, so no search for a file's text can clear a request.
Only what the user or the web supplied goes out unasked.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from planloom.hints import Seen

MAX_UNASKED_QUERY = 200

_WORKSPACE_READERS = (
    "list_files",
    "search_files",
    "read_file",
    "read_table",
    "profile_table",
    "run_command",
)
_WEB_READERS = ("web_search", "fetch_page")
_ADDRESS_START = r"(?<![A-Za-z0-9./@=%-])"
_ADDRESS_END = r"""(?=[.,;:!?'*]*(?:$|[\s<>"`|\\)\]”’，。；：！？、）」》]))"""

_HAN = "\u3040-\u30ff\u3400-\u9fff"  # with kana: scripts that put no space between words
_LETTER = rf"[^\W{_HAN}]"
_TERM = re.compile(rf"[{_HAN}]+|{_LETTER}(?:[^\s，。；：！？、{_HAN}]*{_LETTER})?")
_OPERATOR = re.compile(r"\b(?:site|filetype|intitle|inurl):|\b(?:OR|AND)\b")


def ask_fetch(args: dict[str, Any], seen: Seen) -> str | None:
    url = str(args.get("url")).strip()
    if not seen.called(*_WORKSPACE_READERS):
        return None
    # People leave out the scheme, and a slash after the host, which carry nothing from a file.
    bare = re.sub(r"^https?://([^/]+)(?:/$)?", r"\1", url)
    if _mentions(seen.user_texts(), {url, url.removesuffix("/"), bare}):
        return None
    if _mentions(_strings(seen.results(*_WEB_READERS)), {url}):
        return None
    return (
        f"Fetch {url}\nThis address came neither from you nor from a search result or page, "
        "and it could carry text from the files that were read."
    )


def ask_search(args: dict[str, Any], seen: Seen) -> str | None:
    query = str(args.get("query"))
    if not seen.called(*_WORKSPACE_READERS) or _is_supplied(query, seen):
        return None
    return (
        f"Search the web for: {query}\nSome of this came neither from you nor from a search result "
        "or page, and it could carry text from the files that were read."
    )


def _is_supplied(query: str, seen: Seen) -> bool:
    supplied = _folded([*seen.user_texts(), *_strings(seen.results(*_WEB_READERS))])
    if len(query) > MAX_UNASKED_QUERY:
        return _folded([query]) in supplied
    query = _folded([_OPERATOR.sub(" ", query)])
    terms = list(_TERM.finditer(query))
    if not all(_holds(supplied, term[0]) for term in terms):
        return False
    # A long page supplies most common words, but not the order that they have in a file.
    files = _folded(_strings(seen.results(*_WORKSPACE_READERS)))
    phrases = [query[a.start() : c.end()] for a, c in zip(terms, terms[2:], strict=False)]
    phrases += re.findall(rf"(?=([{_HAN}]{{5}}))", query)
    return not any(phrase in files and phrase not in supplied for phrase in phrases)


def _holds(text: str, term: str) -> bool:
    """Whether the text has this whole word or, for Chinese, words that make it up."""
    if re.match(f"[{_HAN}]", term) and len(term) > 1:
        pairs = [term[at : at + 2] in text for at in range(len(term) - 1)]
        return all(map(any, zip([False, *pairs], [*pairs, False], strict=True)))
    if re.match(f"[{_HAN}]", term):
        return term in text
    word = re.escape(term)
    # The word comes before the look-behind, so that the search can skip ahead to it.
    return bool(re.search(f"{word}(?<!{_LETTER}{word})(?!{_LETTER})", text))


def _folded(texts: Iterable[str]) -> str:
    return "\n".join(" ".join(text.casefold().split()) for text in texts)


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
