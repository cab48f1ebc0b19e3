"""Running a tool once, inside a span that LangChain's callbacks see as a standard tool call."""

import copy
import inspect
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import AsyncCallbackManager, AsyncCallbackManagerForToolRun
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, patch_config, var_child_runnable_config
from langchain_core.tools import InjectedToolCallId, ToolException
from langgraph.constants import TAG_NOSTREAM
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.types import Command

from planloom.adapter.tool_errors import handled_text
from planloom.concurrency import in_thread
from planloom.plan.values import plain, preview, shorten_args

if TYPE_CHECKING:
    from planloom.adapter.tool import Tool

_SPAN_CHARACTERS = 4000
_MARKS = ("lc_source", "lc_data")
_MISSING: Any = object()


@dataclass
class ToolResult:
    value: Any
    """As the tool returned it, not yet through `plain`."""
    artifact: Any = None
    is_error: bool = False
    """The tool returned an error status, and `value` is its text."""
    commands: list[Command[Any]] = field(default_factory=list)
    marks: dict[str, Any] = field(default_factory=dict)
    """The `lc_source` and `lc_data` of the message that it came in."""
    notice: str = ""
    """What middleware put ahead of the value, to say that a person edited the call."""
    is_fallback: bool = False
    """The tool is a read that failed, and middleware gave this in its place."""


async def invoke(
    tool: "Tool",
    args: dict[str, Any],
    call_id: str,
    config: RunnableConfig,
    runtime: ToolRuntime[Any, Any],
) -> ToolResult:
    config, original = ensure_config(config), tool.original
    manager = AsyncCallbackManager.configure(
        config.get("callbacks"),
        original.callbacks,
        original.verbose,
        config.get("tags"),
        original.tags,
        config.get("metadata"),
        {key: value for key, value in (original.metadata or {}).items() if key != "ask"},
    )
    # The call is in the `tools` stream. Models inside it still get the tag, from the config.
    if TAG_NOSTREAM not in (original.tags or ()):  # as `PIIMiddleware` hides a raw result
        manager.remove_tags([TAG_NOSTREAM])
    watched = bool(manager.handlers)
    shown = {name: each for name, each in args.items() if name not in tool.signature.hidden}
    span = await manager.on_tool_start(
        {"name": tool.name, "description": original.description},
        str(shorten_args(shown, _SPAN_CHARACTERS)) if watched else "",
        name=config.get("run_name"),
        run_id=config.pop("run_id", None),
        inputs=shown,
        tool_call_id=call_id,
    )
    child = patch_config(config, callbacks=span.get_child())
    token = var_child_runnable_config.set(child)
    try:
        injected = _injected(tool, call_id, child, runtime, span)
        result = await _run(tool, copy.deepcopy(args), injected, call_id, child)
    except BaseException as error:
        if watched and (handled := handled_text(error, tool)) is not None:
            failed = _message(ToolResult(handled, is_error=True), tool.name, call_id)
            await span.on_tool_end(failed, name=tool.name)
        else:
            await span.on_tool_error(error, tool_call_id=call_id)
        if isinstance(error, SystemExit):  # in a task it would stop the loop, and every run on it
            raise RuntimeError(repr(error)) from error
        raise
    finally:
        var_child_runnable_config.reset(token)
    if watched:
        await span.on_tool_end(_message(result, tool.name, call_id), name=tool.name)
    return result


def _message(result: ToolResult, name: str, call_id: str) -> ToolMessage:
    try:
        text = preview(result.value, _SPAN_CHARACTERS)
    except Exception:  # the call has been made, and whoever keeps the value reports this
        text = f"<{type(result.value).__name__} object>"
    status = "error" if result.is_error else "success"
    return ToolMessage(
        text, tool_call_id=call_id, name=name, artifact=result.artifact, status=status
    )


def _injected(
    tool: "Tool",
    call_id: str,
    config: RunnableConfig,
    runtime: ToolRuntime[Any, Any],
    span: AsyncCallbackManagerForToolRun,
) -> dict[str, Any]:
    """LangGraph does this only inside its ToolNode, which would also turn the result into text."""
    values: dict[str, Any] = {}
    for name, mark in tool.signature.hidden.items():
        value = _MISSING
        if mark is ToolRuntime:
            value = copy.copy(runtime)
            value.config = config
        elif mark is InjectedStore:
            value = runtime.store
        elif mark is InjectedToolCallId:
            value = call_id
        elif isinstance(mark, InjectedState) and mark.field:
            state = runtime.state if isinstance(runtime.state, Mapping) else vars(runtime.state)
            value = state.get(mark.field, _MISSING)
        elif mark is InjectedState or isinstance(mark, InjectedState):
            value = runtime.state
        elif not tool.signature.direct:
            continue
        elif mark is RunnableConfig:
            value = config
        elif mark in ("callbacks", "run_manager"):
            manager = span if tool.signature.is_async else span.get_sync()
            value = manager.get_child() if mark == "callbacks" else manager
        if value is not _MISSING:
            values[name] = value
    return values


async def _run(
    tool: "Tool",
    args: dict[str, Any],
    injected: dict[str, Any],
    call_id: str,
    config: RunnableConfig,
) -> ToolResult:
    signature = tool.signature
    values = tool.arguments.parse(args, injected)
    if signature.direct:
        positional, keywords = signature.spread(values)
        work = partial(signature.function, *positional, **keywords)
    else:
        given: dict[str, Any] = args | injected
        if InjectedToolCallId in signature.hidden.values() or "type" in given:
            given = {"type": "tool_call", "name": tool.name, "args": given, "id": call_id}
        # Without callbacks, or the call would have two spans.
        method = tool.unhandled.ainvoke if signature.is_async else tool.unhandled.invoke
        work = partial(method, given, {**config, "callbacks": []})
    try:
        value = work() if signature.is_async else await in_thread(lambda: _drained(work()))
        # A decorator can hide that a function is async, and a generator works only when read.
        while inspect.isawaitable(value):
            value = await value
        if inspect.isasyncgen(value):
            value = [each async for each in value]
        elif _is_lazy(value):
            value = await in_thread(partial(_drained, value))
    except ToolException as error:
        if tool.from_mcp and error.__cause__ is None:
            return ToolResult(str(error), is_error=True)  # how MCP adapters carry `isError`
        raise
    return unwrapped(value, tool, call_id)


def _is_lazy(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def _drained(value: Any) -> Any:
    """A cursor can be read only on the thread that opened it."""
    return plain(value) if _is_lazy(value) else value


def unwrapped(value: Any, tool: "Tool", call_id: str) -> ToolResult:
    result = ToolResult(value)
    if tool.has_artifact and isinstance(value, tuple) and len(value) == 2:
        result = ToolResult(*value)
    elif tool.has_artifact and not isinstance(value, ToolMessage | Command | list):
        raise ValueError(
            f"{tool.name} has response_format='content_and_artifact', so it must return a pair."
        )
    parts = result.value if isinstance(result.value, list) else [result.value]
    if parts and all(isinstance(each, Command | ToolMessage) for each in parts):
        result.commands = [each for each in parts if isinstance(each, Command)]
        messages = [message for each in parts for message in _tool_messages(each)]
        own = [message for message in messages if message.tool_call_id == call_id] or messages
        result.value = own[-1].content if own else None
        if own:
            result.artifact, result.is_error = own[-1].artifact, own[-1].status == "error"
            result.value = str(own[-1].text) if result.is_error else result.value
            extra = own[-1].additional_kwargs
            result.marks = {key: plain(extra[key]) for key in _MARKS if key in extra}
    if isinstance(result.artifact, dict) and result.artifact.keys() == {"structured_content"}:
        if not result.is_error:
            result.value, result.artifact = result.artifact["structured_content"], None
    elif tool.from_mcp and _is_text_blocks(result.value):
        result.value = "\n".join(block["text"] for block in result.value)
    return result


def _is_text_blocks(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(b, dict) and b.get("type") == "text" and "text" in b for b in value)
    )


def _tool_messages(part: Command[Any] | ToolMessage) -> list[ToolMessage]:
    if isinstance(part, ToolMessage):
        return [part]
    update = part.update
    given = (
        update.get("messages") if isinstance(update, dict) else getattr(update, "messages", None)
    )
    messages = convert_to_messages(given if isinstance(given, list) else [given] if given else [])
    return [each for each in messages if isinstance(each, ToolMessage)]
