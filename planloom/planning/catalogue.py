"""With hundreds of tools the planner gets their names, and looks up the few that it needs."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolRuntime

from planloom.adapter.tool import Tool
from planloom.hints import read_only
from planloom.llm.prompting import sections
from planloom.llm.tokens import estimate
from planloom.state import LOOKUP

FEW = 20
"""An agent with no more tools than this has no need to look any up."""
_MOST_LISTED = 24_000
_FOUND = 10


def terms(text: str) -> set[str]:
    """Words, and pairs of characters for Chinese, which has no spaces."""
    pairs = re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)
    words = re.findall(
        r"[^\W_\u4e00-\u9fff]{3,}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    )
    return {*(word.removesuffix("s") for word in words), *pairs}


def best_for(text: str, tools: Iterable[Tool]) -> list[Tool]:
    """The tools whose names and descriptions share the rarest words with the text."""
    wanted = terms(text)
    shared = {tool: wanted & terms(f"{tool.name} {tool.original.description}") for tool in tools}
    counts = Counter(word for words in shared.values() for word in words)

    def score(tool: Tool) -> float:
        named = terms(tool.name)
        return sum(math.log(1 + len(shared) / counts[w]) * (1 + (w in named)) for w in shared[tool])

    return sorted((tool for tool in shared if shared[tool]), key=score, reverse=True)[:_FOUND]


def lookup_tool(tools: Mapping[str, Tool]) -> BaseTool:
    def describe_tools(*names_or_words: str, runtime: ToolRuntime[Any, Any]) -> str:
        """The signatures of the tools with these names, or of those that best match these words."""
        offered = (tools.get(each.name) or Tool(each) for each in runtime.tools)
        known = {tool.python_name: tool for tool in offered if tool.name != LOOKUP}
        found = [
            tool
            for each in names_or_words
            for tool in ([known[each]] if each in known else best_for(each, known.values()))
        ]
        return "\n".join(dict.fromkeys(tool.listing for tool in found)) or "No tool matches."

    return read_only(describe_tools, document=True)


def is_too_long(tools: list[Tool], limit: int) -> bool:
    size = sum(estimate(tool.listing) for tool in tools if tool.listed == "signature")
    return any(tool.name == LOOKUP for tool in tools) and size > min(limit // 2, _MOST_LISTED)


def listing(tools: list[Tool], limit: int) -> str:
    """The tools for the planner's system prompt, within its `limit` of tokens."""
    others = [tool for tool in tools if tool.name != LOOKUP and tool.listed != "hidden"]
    if is_too_long(tools, limit):
        return _names(others)
    can_look_up = any(tool.name == LOOKUP for tool in tools)
    named = [tool for tool in others if tool.listed == "name" and can_look_up]
    whole = "\n".join(tool.listing for tool in others if tool.listed != "name" or not can_look_up)
    return sections(
        f"Tools:\n{whole or 'none'}" if whole or not named else None,
        _names(named) if named else None,
    )


def _names(tools: list[Tool]) -> str:
    return (
        f'Tools, by name only. Before you call one, see its signature: print({LOOKUP}("name", '
        '"or words to search for")).\n' + " ".join(tool.python_name for tool in tools)
    )
