"""LangChain middleware as the runtime sees it: hooks in their order, whether sync or async."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import (
    ensure_config,
    get_async_callback_manager_for_config,
    patch_config,
    var_child_runnable_config,
)
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolCallTransformer

from planloom.compat import decision_type, trace_policy_of
from planloom.concurrency import in_thread
from planloom.errors import UsageError
from planloom.hints import as_tool, declare, read_only

Hook = Literal["before_agent", "before_model", "after_model", "after_agent"]
Wrapper = Literal["wrap_model_call", "wrap_tool_call"]
Handler = Callable[[Any], Awaitable[Any]]
Rule = Mapping[str, Any]
"""A tool's entry in an `interrupt_on`."""

_OWN_PACKAGES = ("langchain.agents.middleware.", "deepagents.")
_BY_POSITION = ("_DeepAgentsSummarizationMiddleware", "SummarizationToolMiddleware")
_READS = {"ls", "read_file", "glob", "grep", "glob_search", "grep_search"}
_EDITS = {"write_todos", "write_file", "edit_file"}


def _overrides(middleware: Any, name: str) -> bool:
    # By its owner's name, since importing LangChain's agents takes a good part of a second.
    owner = next((base for base in type(middleware).__mro__ if name in vars(base)), None)
    return owner is not None and owner.__name__ != "AgentMiddleware"


def is_kind(middleware: Any, name: str) -> bool:
    return any(base.__name__ == name for base in type(middleware).__mro__)


def _loads(middleware: Any, how: str) -> bool:
    return is_kind(middleware, "ToolSearchMiddleware") and middleware.loading == how


def searches_at_provider(middleware: Any) -> bool:
    return is_kind(middleware, "ProviderToolSearchMiddleware") or _loads(middleware, "native")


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
        self.reviewers = [each for each in active if is_kind(each, "HumanInTheLoopMiddleware")]
        """Those that ask a person by themselves."""
        self.is_active = any(self._by_hook.values())
        self.model_limits = [m for m in self.all if is_kind(m, "ModelCallLimitMiddleware")]
        self.pii = [each for each in self.all if is_kind(each, "PIIMiddleware")]
        self.dispatches = any(_loads(each, "dispatch") for each in self.all)

    def having(self, name: Hook | Wrapper) -> list[Any]:
        """Those with this hook, in the order in which it runs."""
        return self._by_hook[name][:: -1 if name.startswith("after") else 1]

    @property
    def call_reviewers(self) -> list[Any]:
        """Those whose `after_model` is shown each tool call. It is no model call to count."""
        return [each for each in self.having("after_model") if each not in self.model_limits]

    @property
    def result_editors(self) -> list[Any]:
        """Those whose `before_model` may edit a result. `PIIMiddleware` has had each already."""
        others = ("SummarizationMiddleware", "ModelCallLimitMiddleware", "PIIMiddleware")
        return [m for m in self.having("before_model") if not any(is_kind(m, k) for k in others)]

    @property
    def may_edit_answer(self) -> bool:
        wrappers = self.having("wrap_model_call")
        edits_after = self.having("after_model") or self.having("after_agent")
        return bool(edits_after) or not all(map(_has_built_in_wrapper, wrappers))

    def model_wrappers(self, plans: bool) -> list[Any]:
        """Only the planner has tools to search, and a judge may be of another provider."""
        searches = ("ToolSearchMiddleware", "ProviderToolSearchMiddleware")
        return [
            each
            for each in self.having("wrap_model_call")
            if plans or not any(is_kind(each, kind) for kind in searches)
        ]

    def tool_wrappers(self, tool: str) -> list[Any]:
        """deepagents' would put a notice in the place of a large result, which code can read."""
        return [
            each
            for each in self.having("wrap_tool_call")
            if not is_kind(each, "FilesystemMiddleware") or any(t.name == tool for t in each.tools)
        ]

    @property
    def tools(self) -> list[BaseTool]:
        return [_with_hints(m, as_tool(t)) for m in self.all for t in getattr(m, "tools", ())]

    @property
    def transformers(self) -> list[Any]:
        """For event streams, in which `PIIMiddleware` redacts by itself."""
        found: list[Any] = [ToolCallTransformer]
        for each in self.all:
            found += (t for t in getattr(each, "transformers", ()) if t not in found)
        return found

    @property
    def settings(self) -> dict[str, Any]:
        """Defaults that keep our own retries from multiplying those of middleware."""
        retries = any(is_kind(each, "ModelRetryMiddleware") for each in self.all)
        return {"model_retries": 0} if retries else {}

    def approval_rules(self, tool: str) -> list[Rule]:
        """Those of the middleware whose questions we ask for it."""
        return [rule for each in self._approvals if (rule := rule_of(each, tool))]

    def edit_notice(self, tool: str) -> str | None:
        """What the middleware that became `interrupt_on` would say of an edited call."""
        return next((m.edit_notice for m in self._approvals if tool in m.interrupt_on), None)

    def reply_type(self, question: object, tool: BaseTool) -> Any:
        """What a reply must be, if `HumanInTheLoopMiddleware` asked this about a single call."""
        if not (isinstance(question, dict) and question.get("type") == "tool_approval"):
            return None
        if (name := question.get("name")) != tool.name:  # an agent inside the tool is asking
            return None
        asking = [m for m in self.reviewers if m.interrupt_mode == "per_call"]
        rules = [m.interrupt_on[name] for m in asking if name in m.interrupt_on]
        return decision_type(rules[0]["allowed_decisions"], tool) if len(rules) == 1 else None

    @property
    def guards_models(self) -> bool:
        return bool(self.having("before_model") or self.having("wrap_model_call"))

    def redacted(self, text: str, author: Literal["human", "tool", "ai"], by: Any = None) -> str:
        """Text that is in no message, as `PIIMiddleware` would leave it in one by this author."""
        for each in [by] if by else self.pii:
            messages = {
                "human": [HumanMessage(text)],
                "tool": [AIMessage(""), ToolMessage(text, tool_call_id="")],
                "ai": [AIMessage(text)],
            }[author]
            hook = each.after_model if author == "ai" else each.before_model
            text = (hook({"messages": messages}, None) or {}).get("messages", messages)[-1].text
        return str(text)


def _has_built_in_wrapper(middleware: Any) -> bool:
    """Those leave an answer's text alone. What `@wrap_model_call` makes runs the user's code."""
    methods = (getattr(middleware, name) for name in ("wrap_model_call", "awrap_model_call"))
    return all(
        getattr(each, "__module__", "").startswith(_OWN_PACKAGES)
        and not each.__qualname__.startswith("wrap_model_call.")
        for each in methods
    )


def _require_supported(middleware: Any) -> None:
    if not is_kind(middleware, "AgentMiddleware"):
        raise UsageError(f"{middleware!r} is no middleware: pass an AgentMiddleware instance.")
    if any(is_kind(middleware, kind) for kind in _BY_POSITION):
        raise UsageError(
            f"deepagents' {middleware.name} cuts each request at a position in the thread, and "
            "Planloom's requests are not the thread: use SummarizationMiddleware from "
            "langchain.agents.middleware, or none, since Planloom summarises a long thread itself."
        )
    for hook in ("before_agent", "before_model", "after_agent"):
        if declares_jump(middleware, hook, "tools"):
            raise UsageError(
                f"{middleware.name}.{hook} may jump to the tools, which only a plan can call: "
                "give a plan instead."
            )


def _with_hints(middleware: Any, tool: BaseTool) -> BaseTool:
    """The tools of LangChain's and deepagents' own middleware declare nothing of themselves."""
    if not type(middleware).__module__.startswith(_OWN_PACKAGES):
        return tool
    if tool.name in _READS or is_kind(middleware, "ToolSearchMiddleware"):
        return read_only(tool, document=True)
    if tool.name in _EDITS:
        return declare(tool, rerun=True, errors_are_refusals=True)
    is_command = tool.name == "execute" or is_kind(middleware, "ShellToolMiddleware")
    return declare(tool, rerun=True) if is_command else tool


def rule_of(approval: Any, tool: str) -> Rule | None:
    """What a `HumanInTheLoopMiddleware` says of this tool."""
    if not (rule := approval.interrupt_on.get(tool)):
        return None
    return {"description": partial(_description, approval.description_prefix), **rule}


def _description(prefix: str, call: Mapping[str, Any], *_: Any) -> str:
    return f"{prefix}\n\nTool: {call['name']}\nArgs: {call['args']}"


def declares_jump(middleware: Any, hook: str, target: str) -> bool:
    methods = (getattr(type(middleware), each) for each in (hook, f"a{hook}"))
    return any(target in getattr(method, "__can_jump_to__", ()) for method in methods)


def _async_twin(middleware: Any, name: str, is_sync: bool) -> Any:
    """Under `invoke` a sync hook goes first, since its store or client may have no async side."""
    has_twin = _overrides(middleware, f"a{name}") and not (is_sync and _overrides(middleware, name))
    return getattr(middleware, f"a{name}") if has_twin else None


async def call_hook(
    middleware: Any, name: Hook, is_sync: bool, runtime: Any, state: Any, config: RunnableConfig
) -> Any:
    twin = _async_twin(middleware, name, is_sync)
    hook = twin or getattr(middleware, name)
    # A hook is a node in `create_agent`, so it may ask for what a node can.
    extras = {"config": config, "store": runtime.store, "writer": runtime.stream_writer}
    wanted = inspect.signature(hook).parameters
    work = partial(hook, state, runtime, **{k: v for k, v in extras.items() if k in wanted})
    policy = trace_policy_of(middleware)
    span = await get_async_callback_manager_for_config(config).on_chain_start(
        None, policy.process_inputs(state), name=f"{middleware.name}.{name}"
    )
    # On top of the config in force, which inside a tool call holds that call's interrupts.
    token = var_child_runnable_config.set(patch_config(ensure_config(), callbacks=span.get_child()))
    try:
        update = await (work() if twin else in_thread(work))
    except BaseException as error:
        await span.on_chain_error(error)
        raise
    finally:
        var_child_runnable_config.reset(token)
    await span.on_chain_end(policy.process_outputs(update))
    return update


async def call_wrapper(
    middleware: Any, name: Wrapper, is_sync: bool, handler: Handler, request: Any
) -> Any:
    if twin := _async_twin(middleware, name, is_sync):
        return await twin(request, handler)
    loop, tasks = asyncio.get_running_loop(), list[asyncio.Task[Any] | None]()
    over = False

    async def work(inner: Any) -> Any:
        if over:  # a thread cannot be stopped, and must start no call that nobody waits for
            raise asyncio.CancelledError
        tasks.append(asyncio.current_task())
        return await handler(inner)

    def handle(inner: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work(inner), loop).result()

    try:
        return await in_thread(partial(getattr(middleware, name), request, handle))
    finally:
        over = True
        for task in filter(None, tasks):
            task.cancel()
