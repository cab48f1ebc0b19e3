"""Middleware's layer of `call_tool`: `after_model` sees the call, then `wrap_tool_call`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from planloom.adapter.invocation import unwrapped
from planloom.adapter.tool import Tool, ToolResult
from planloom.adapter.tool_errors import classify, handled_text
from planloom.calls.hooks import MiddlewareStop, reviewed_reply
from planloom.effects.calls import Call
from planloom.plan.values import as_text, plain
from planloom.plan.values.media import media_in
from planloom.run.context import Run

Invoke = Callable[[Tool, dict[str, Any]], Awaitable[ToolResult]]


class MiddlewareError(Exception):
    """Middleware raised or stopped the run, which must end once the call has been recorded."""

    def __init__(self, cause: Exception, may_have_run: bool) -> None:
        self.cause, self.may_have_run = cause, may_have_run


class WrappedCall:
    """One try of a call. However often middleware retries it, a write is made at most once."""

    def __init__(
        self, run: Run, call: Call, runtime: ToolRuntime[Any, Any], invoke: Invoke
    ) -> None:
        self._run, self._call, self._runtime, self._invoke = run, call, runtime, invoke
        self._id = runtime.tool_call_id or ""
        self._result: ToolResult | None = None
        self._error: Exception | None = None
        self._content: Any = None

    async def result(self) -> ToolResult:
        tool, middleware = self._call.tool, self._run.agent.middleware
        asked = ToolCall(name=tool.name, args=plain(self._call.args), id=self._id, type="tool_call")
        try:
            reply: Any = await self._reviewed(asked) if middleware.call_reviewers else asked
            if not isinstance(reply, ToolMessage):
                state = dict(self._run.services.shared.state)
                request = ToolCallRequest(reply, tool.original, state, self._runtime)
                reply = await middleware.wrap("wrap_tool_call", request, self._handle)
        except GraphBubbleUp:
            if self._result and not tool.safe:  # resuming it would make the write again
                cause = ValueError("Middleware cannot interrupt after a write: do so before it.")
                raise MiddlewareError(cause, True) from None
            raise
        except Exception as error:
            if error is self._error or (
                isinstance(error, ToolException) and not self._may_have_run
            ):
                raise
            raise MiddlewareError(error, self._may_have_run) from error
        return self._as_result(reply)

    @property
    def _may_have_run(self) -> bool:
        if self._error:
            return not classify(self._error, self._call.tool).not_applied
        return self._result is not None

    async def _reviewed(self, asked: ToolCall) -> ToolCall | ToolMessage:
        """The call as `after_model` leaves it, or the message with which it answers it."""
        run = self._run
        shown = AIMessage("", tool_calls=[asked], id=f"review-{self._id}")
        async with run.services.hooks:
            edited, added, jump, draft = await reviewed_reply(
                run, shown, run.agent.middleware.call_reviewers
            )
            run.services.shared.commit(draft.changes)
        said = next((each.text for each in reversed(added) if each.type != "tool"), None)
        if jump.endswith(":end"):
            raise MiddlewareStop(jump.rpartition(":")[0], said)
        for each in added:
            if isinstance(each, ToolMessage) and each.tool_call_id == self._id:
                return each
        calls = edited.tool_calls if edited and not jump.endswith(":model") else []
        if len(calls) == 1 and calls[0]["name"] == asked["name"]:
            return calls[0]
        raise ToolException(said or "middleware did not let this call through")

    async def _handle(self, request: ToolCallRequest) -> ToolMessage | Command[Any]:
        tool = self._call.tool
        if self._may_have_run and not tool.safe:
            if self._error:
                raise self._error
        else:
            given = request.tool or tool.original
            chosen = tool if given is tool.original else Tool(given)
            self._result = self._error = None
            try:
                result = await self._invoke(chosen, chosen.fit(request.tool_call["args"]))
            except GraphBubbleUp:
                raise
            except Exception as error:
                self._error = error
                if (text := handled_text(error, chosen)) is None:
                    raise
                return ToolMessage(text, tool_call_id=self._id, name=tool.name, status="error")
            self._result = result
        return self._as_message()

    def _as_message(self) -> ToolMessage | Command[Any]:
        result = self._result
        assert result
        value = plain(result.value)
        self._content = value if isinstance(value, list) and media_in(value) else as_text(value)
        if len(result.commands) == 1:
            return result.commands[0]
        return ToolMessage(
            self._content,
            tool_call_id=self._id,
            name=self._call.tool.name,
            artifact=result.artifact,
            status="error" if result.is_error else "success",
        )

    def _as_result(self, reply: Any) -> ToolResult:
        tool, own = self._call.tool, self._result
        result = unwrapped(reply, tool, self._id)
        if self._error:
            if tool.writes and self._may_have_run:
                raise self._error  # no words of middleware's can settle a doubt
            if tool.writes or result.is_error:
                raise ToolException(as_text(result.value))
        elif not own and result.is_error:
            raise ToolException(as_text(result.value))
        if own and result.value in (self._content, own.value if isinstance(own.value, str) else ()):
            result = replace(result, value=own.value)  # untouched, so it keeps its type
        return replace(result, commands=result.commands or (own.commands if own else []))
