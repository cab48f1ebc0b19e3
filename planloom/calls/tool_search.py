"""LangChain's tool search middleware, whose hidden tools a plan calls by their names."""

from functools import partial
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool

from planloom import compat
from planloom.adapter.middleware import is_kind, searches_at_provider
from planloom.adapter.tool import Listed, Tool
from planloom.concurrency import in_thread
from planloom.run.run import Run


class Deferred(NamedTuple):
    """A tool that the planner may call, but has to look up first."""

    tool: BaseTool
    listed: Listed


class ToolSearch:
    """What the search middleware does to the tools of one request."""

    def __init__(self, run: Run, tools: list[Tool]) -> None:
        self._run, self._tools = run, tools
        self._catalogues: dict[Any, list[BaseTool]] = {}

    async def entering(self, middleware: Any, request: Any) -> Any:
        """The request to hand to this middleware."""
        if is_kind(middleware, "ProviderToolSearchMiddleware"):
            # It insists on every tool that it names, even if a sub-goal or a read-only run has
            # fewer. `offered_tools` takes these out again.
            lacking = middleware.searchable_tool_names - {tool.name for tool in self._tools}
            added = [tool.original for n, tool in self._run.agent.tools.items() if n in lacking]
            return request.override(tools=[*request.tools, *added])
        if is_kind(middleware, "ToolSearchMiddleware") and middleware.loading in ("dispatch", None):
            self._catalogues[middleware] = (
                await in_thread(partial(compat.searchable_tools, middleware, request))
                if self._run.services.is_sync
                else await compat.asearchable_tools(middleware, request)
            )
        return request

    def without_providers_search(self, request: Any) -> Any:
        """A provider cannot search for a plan, so the planner's own lookup takes its place."""
        if not any(map(searches_at_provider, self._run.agent.middleware.all)):
            return request
        return request.override(tools=[t for t in request.tools if not _is_providers_search(t)])

    def with_deferred(self, request: Any) -> Any:
        """The request, with each tool that has to be looked up as a `Deferred`."""
        by_name = any(map(searches_at_provider, self._run.agent.middleware.all))
        tools = {
            tool.name: Deferred(tool, "name") if by_name and _is_deferred(tool) else tool
            for tool in request.tools
        }
        for middleware, catalogue in self._catalogues.items():
            # A later middleware that takes the search away takes its catalogue too.
            if all(own.name in tools for own in middleware.tools):
                tools |= {t.name: Deferred(t, "hidden") for t in catalogue if t.name not in tools}
        return request.override(tools=list(tools.values()))


def _is_providers_search(tool: Any) -> bool:
    return isinstance(tool, dict) and str(tool.get("type")).startswith("tool_search")


def _is_deferred(tool: BaseTool) -> bool:
    return (tool.extras or {}).get("defer_loading") is True
