"""LangChain middleware as the runtime sees it: hooks in their order, whether sync or async."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal

from langchain_core.tools import BaseTool

from planloom.concurrency import in_thread
from planloom.errors import UsageError
from planloom.hints import as_tool, declare, read_only

Hook = Literal["before_agent", "before_model", "after_model", "after_agent"]
Wrapper = Literal["wrap_model_call", "wrap_tool_call"]
Handler = Callable[[Any], Awaitable[Any]]

_OWN_PACKAGES = ("langchain.agents.middleware.", "deepagents.")
_READS = {"ls", "read_file", "glob", "grep", "glob_search", "grep_search"}
_RERUNS = {"write_todos", "write_file", "edit_file", "execute", "shell", "task"}
_UNSUPPORTED = {
    "ProviderToolSearchMiddleware": "pass all the tools, and the planner looks up those it needs",
    "ToolSearchMiddleware": "pass all the tools, and the planner looks up those it needs",
}


def _overrides(middleware: Any, name: str) -> bool:
    # By its owner's name, since importing LangChain's agents takes a good part of a second.
    owner = next((base for base in type(middleware).__mro__ if name in vars(base)), None)
    return owner is not None and owner.__name__ != "AgentMiddleware"


def _is(middleware: Any, name: str) -> bool:
    return any(base.__name__ == name for base in type(middleware).__mro__)


class Middleware:
    def __init__(self, given: Iterable[Any] = ()) -> None:
        self.all = list(given)
        for each in self.all:
            _require_supported(each)
        if len({each.name for each in self.all}) < len(self.all):
            raise UsageError("Two middleware have the same name: remove one, or rename it.")
        # Our own approvals do the same, and ask about a whole fan-out at once.
        self._approvals = [
            each
            for each in self.all
            if type(each).__name__ == "HumanInTheLoopMiddleware"
            and getattr(each, "interrupt_mode", "batched") == "batched"
        ]
        active = [each for each in self.all if each not in self._approvals]
        self._by_hook = {
            name: [m for m in active if _overrides(m, name) or _overrides(m, f"a{name}")]
            for name in (*Hook.__args__, *Wrapper.__args__)  # type: ignore[attr-defined]
        }
        self.is_active = any(self._by_hook.values())

    def having(self, name: Hook | Wrapper) -> list[Any]:
        """Those with this hook, in the order in which it runs."""
        return self._by_hook[name][:: -1 if name.startswith("after") else 1]

    @property
    def call_reviewers(self) -> list[Any]:
        """Those whose `after_model` is shown each tool call. It is no model call to count."""
        return [m for m in self.having("after_model") if not _is(m, "ModelCallLimitMiddleware")]

    @property
    def tools(self) -> list[BaseTool]:
        return [_with_hints(m, as_tool(t)) for m in self.all for t in getattr(m, "tools", ())]

    def interrupt_on(self, tools: Iterable[str]) -> dict[str, Mapping[str, Any]]:
        return {
            name: {"description": partial(_description, each.description_prefix), **config}
            for each in self._approvals
            for name, config in each.interrupt_on.items()
            if name in tools
        }

    async def wrap(self, name: Wrapper, request: Any, handler: Handler) -> Any:
        """The handler's result, through every wrapper. The first middleware is the outermost."""
        for each in reversed(self.having(name)):
            handler = partial(call_wrapper, each, name, handler)
        return await handler(request)


def _require_supported(middleware: Any) -> None:
    if not _is(middleware, "AgentMiddleware"):
        raise UsageError(f"{middleware!r} is no middleware: pass an AgentMiddleware instance.")
    for name, instead in _UNSUPPORTED.items():
        if _is(middleware, name):
            raise UsageError(f"{name} needs native tool calling, which plans replace: {instead}.")
    for hook in ("before_agent", "before_model", "after_agent"):
        methods = (getattr(type(middleware), each) for each in (hook, f"a{hook}"))
        if any("tools" in getattr(method, "__can_jump_to__", ()) for method in methods):
            raise UsageError(
                f"{middleware.name}.{hook} may jump to the tools, which only a plan can call: "
                "give a plan instead."
            )


def _with_hints(middleware: Any, tool: BaseTool) -> BaseTool:
    """The tools of LangChain's and deepagents' own middleware declare nothing of themselves."""
    if not type(middleware).__module__.startswith(_OWN_PACKAGES):
        return tool
    if tool.name in _READS:
        return read_only(tool, document=True)
    refuses = tool.name in ("write_todos", "write_file", "edit_file")
    return declare(tool, rerun=True, errors_are_refusals=refuses) if tool.name in _RERUNS else tool


def _description(prefix: str, call: Mapping[str, Any], *_: Any) -> str:
    return f"{prefix}\n\nTool: {call['name']}\nArgs: {call['args']}"


async def call_hook(middleware: Any, name: Hook, state: Any, runtime: Any) -> Any:
    if _overrides(middleware, f"a{name}"):
        return await getattr(middleware, f"a{name}")(state, runtime)
    return await in_thread(partial(getattr(middleware, name), state, runtime))


async def call_wrapper(middleware: Any, name: Wrapper, handler: Handler, request: Any) -> Any:
    if _overrides(middleware, f"a{name}"):
        return await getattr(middleware, f"a{name}")(request, handler)
    loop, tasks = asyncio.get_running_loop(), list[Future[Any]]()

    def handle(inner: Any) -> Any:
        async def work() -> Any:
            return await handler(inner)

        tasks.append(contextvars.copy_context().run(asyncio.run_coroutine_threadsafe, work(), loop))
        return tasks[-1].result()

    try:
        return await in_thread(partial(getattr(middleware, name), request, handle))
    finally:
        for task in tasks:
            task.cancel()
