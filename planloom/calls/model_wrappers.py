"""Passing a request through each `wrap_model_call`, and the tools that come out of that."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count, takewhile
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.tools import BaseTool

from planloom.adapter.middleware import Handler, call_wrapper, is_kind
from planloom.adapter.tool import Tool
from planloom.calls.history import state_with_calls
from planloom.calls.tool_search import Deferred, ToolSearch
from planloom.errors import UsageError
from planloom.llm.client import Role
from planloom.llm.structured import Format
from planloom.run.prompt_parts import instructions
from planloom.run.run import Run
from planloom.run.shared_state import Change, changes_in
from planloom.state import LOOKUP
from planloom.storage.records import ReplyRecord
from planloom.storage.turn_journal import reply_name


async def through_wrappers(
    run: Run,
    role: Role,
    messages: list[Any],
    tools: list[Tool],
    form: Format | None,
    ask: Callable[[Any], Awaitable[tuple[AIMessage, object]]],
) -> tuple[Any, list[Change]]:
    """The `ModelResponse` of the outermost wrapper, and the wrappers' updates of the state.

    `ask` turns the innermost `ModelRequest` into a reply and its structured value.
    """
    from langchain.agents.middleware import ModelRequest, ModelResponse

    changes: list[Change] = []
    search = ToolSearch(run, tools)

    async def innermost(request: Any) -> Any:
        request = search.without_providers_search(request)
        _require_supported(request)
        if role != "planner" and _has_only_thread(run, request):
            request = request.override(messages=list(messages))
        message, value = await ask(search.with_deferred(request))
        return ModelResponse([message], value)

    async def layer(middleware: Any, inner: Handler, request: Any) -> Any:
        changes.clear()  # those of a try that a wrapper has thrown away
        if is_kind(middleware, "LLMToolSelectorMiddleware"):
            # It chooses by the last user message, which in a later round holds only results.
            inner = partial(_with_messages, inner, request.messages)
            request = request.override(messages=[HumanMessage(run.turn["goal"])])
        if is_kind(middleware, "FilesystemMiddleware"):
            # It would move a long last user message to a file, and ours are made to fit.
            inner = partial(_without_last, inner)
            request = request.override(messages=[*request.messages, AIMessage("")])
        request = await search.entering(middleware, request)
        is_sync = run.services.is_sync
        result = await call_wrapper(middleware, "wrap_model_call", is_sync, inner, request)
        changes.extend(changes_in(getattr(result, "command", None)))
        result = getattr(result, "model_response", result)
        return ModelResponse([result]) if isinstance(result, AIMessage) else result

    handler: Handler = innermost
    for each in reversed(run.agent.middleware.model_wrappers(role == "planner")):
        handler = partial(layer, each, handler)
    request = ModelRequest(
        model=await run.agent.models.get(role),
        messages=list(messages),
        system_message=SystemMessage(instructions(run)) if instructions(run) else None,
        # Without those that middleware added to an earlier request, which it may now withhold.
        tools=[t.original for t in tools if t.name != LOOKUP and t.name in run.agent.tools],
        response_format=form.strategy if form else None,
        state=state_with_calls(run),  # type: ignore[arg-type]
        runtime=run.user_runtime,
    )
    return await handler(request), changes


async def _with_messages(handler: Handler, messages: list[Any], request: Any) -> Any:
    return await handler(request.override(messages=messages))


async def _without_last(handler: Handler, request: Any) -> Any:
    return await handler(request.override(messages=request.messages[:-1]))


def _has_only_thread(run: Run, request: Any) -> bool:
    """Whether a wrapper has put the thread's messages, or none, in the place of the prompt."""
    thread = {each.id for each in run.services.shared.state.get("messages", ())}
    messages = convert_to_messages(request.messages)
    return all(each.id in thread or each.type == "system" for each in messages)


def _require_supported(request: Any) -> None:
    if not all(isinstance(each, BaseTool) for each in request.tools):
        raise UsageError("A provider's own tool cannot be part of a plan: pass a BaseTool.")
    if request.tool_choice not in (None, "auto"):
        raise UsageError(
            "Middleware cannot set `tool_choice`, since plans replace native tool calls: narrow "
            "`tools`, or ask for the call in the system prompt."
        )


def offered_tools(run: Run, request: Any, own: list[Tool]) -> list[Tool]:
    """The tools that the wrappers have left in the request, or added to it."""
    tools = [
        run.services.tool_for(each.tool).listed_as(each.listed)
        if isinstance(each, Deferred)
        else run.services.tool_for(each)
        for each in request.tools
    ]
    usable = [
        tool
        for tool in tools
        if tool.name in run.scope.tools and not (tool.writes and run.settings.read_only)
    ]
    return [*usable, *(tool for tool in own if tool.name == LOOKUP)]


def adopt_format(run: Run, request: Any) -> None:
    """The `response_format` that the wrappers have left in the request becomes the answer's."""
    asked, own = request.response_format, run.agent.response_format
    if own and asked is own.strategy:
        run.services.response_format = own
    else:
        run.services.response_format = None if asked is None else Format(asked)


def planners_reply(run: Run, plan_id: str) -> ReplyRecord | None:
    """The planner's latest try at this plan."""
    tries = (run.journal.reply(reply_name(f"{plan_id}/plan", number)) for number in count())
    return [None, *takewhile(bool, tries)][-1]


def tools_offered(run: Run, plan_id: str) -> list[str] | None:
    """The tools that the planner had for this plan, if middleware changed them."""
    reply = planners_reply(run, plan_id)
    return reply.tools if reply else None


async def restore_overrides(run: Run) -> None:
    """A wrapper's tool or format cannot be stored, so a resumed run asks the wrappers again."""
    services = run.services
    if services.overrides_restored or not run.agent.middleware.having("wrap_model_call"):
        return
    services.overrides_restored = True
    format_changed = any(reply.format_changed for reply in run.journal.replies())
    offered = {name for reply in run.journal.replies() for name in reply.tools or ()}
    if format_changed or offered - services.tools.keys():
        await rerun_wrappers(run, format_changed)


async def rerun_wrappers(run: Run, for_format: bool) -> None:
    """With no model behind them, for the tools that they add and perhaps the format they set."""

    async def collect(request: Any) -> tuple[AIMessage, None]:
        offered_tools(run, request, [])
        if for_format:
            adopt_format(run, request)
        return AIMessage(""), None

    goal, tools = HumanMessage(run.turn["goal"]), list(run.agent.tools.values())
    await through_wrappers(run, "planner", [goal], tools, run.agent.response_format, collect)
