"""Middleware's layer of `call_tool`: `after_model` sees the call, then `wrap_tool_call`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.prebuilt import ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from planloom.adapter.invocation import unwrapped
from planloom.adapter.middleware import Handler, call_wrapper, is_kind, rule_of
from planloom.adapter.returned_errors import words_failure
from planloom.adapter.tool import Tool, ToolResult
from planloom.adapter.tool_errors import classify, handled_text
from planloom.calls.gate import Gate, PlaceholderError, Reviewed
from planloom.calls.history import state_for
from planloom.calls.hooks import MiddlewareStop, reviewed_reply
from planloom.calls.model_wrappers import tools_offered
from planloom.calls.pii import redacted_reply, with_own_types
from planloom.errors import UsageError
from planloom.plan.values import as_text, plain
from planloom.plan.values.media import media_in
from planloom.run.call import Call
from planloom.run.run import Run
from planloom.run.shared_state import deserialize, serialize

Invoke = Callable[[Tool, dict[str, Any]], Awaitable[ToolResult]]
_STAND_INS = ("LLMToolEmulator", "HumanInTheLoopMiddleware")
"""Their reply to a call that they do not make is meant as its result."""


class MiddlewareError(Exception):
    """Middleware raised or stopped the run, which must end once the call has been recorded."""

    def __init__(self, cause: Exception, may_have_run: bool, said: str | None = None) -> None:
        """`said` is the result that the middleware gave the call."""
        self.cause, self.may_have_run, self.said = cause, may_have_run, said


class WordedError(ToolException):
    """Middleware's last word on a call, which no retry of ours would change."""

    def __init__(
        self, text: str, in_doubt: bool = False, marks: dict[str, Any] | None = None
    ) -> None:
        super().__init__(text)
        self.in_doubt, self.marks = in_doubt, marks or {}


class HeldError(GraphBubbleUp):
    """The gate has kept the call from the tool. Wrappers let it pass, as they do an interrupt."""

    def __init__(self, cause: Exception, may_have_run: bool) -> None:
        self.cause, self.may_have_run = cause, may_have_run


class WrappedCall:
    """One try of a call. However often middleware retries it, a write is made at most once."""

    def __init__(self, gate: Gate, runtime: ToolRuntime[Any, Any], invoke: Invoke) -> None:
        self._run, self._call, self._runtime, self._invoke = gate.run, gate.call, runtime, invoke
        self._gate = gate
        self._held: Exception | None = None
        self._reviewed_args = gate.call.args
        """As `after_model` left them."""
        self._reviews: dict[str, Reviewed] = {}
        """By the name of the middleware."""
        self._id = runtime.tool_call_id or ""
        self._result: ToolResult | None = None
        self._error: Exception | None = None
        self._content: Any = None
        self._one_at_a_time = asyncio.Lock()
        self._innermost: Any = None
        """The last wrapper that the call reached."""

    async def result(self) -> ToolResult:
        try:
            result = await self._wrapped_result()
        except Exception:
            if not self._held:
                raise
        if isinstance(self._held, PlaceholderError):
            raise WordedError(str(self._held), self._may_have_run)
        if self._held:  # whatever middleware made of it
            raise HeldError(self._held, self._may_have_run)
        return result

    async def _wrapped_result(self) -> ToolResult:
        tool, middleware = self._call.tool, self._run.agent.middleware
        asked = ToolCall(name=tool.name, args=plain(self._call.args), id=self._id, type="tool_call")
        handler: Handler = self._handle
        for each in reversed(middleware.tool_wrappers(tool.name)):
            handler = partial(self._through, each, handler)
        _require_offered(self._run, self._call)
        try:
            reply: Any = await self._reviewed_once(asked) if middleware.call_reviewers else asked
            if not isinstance(reply, ToolMessage):
                self._reviewed_args = plain(reply["args"])
                state = self._runtime.state = state_for(self._run, self._call, self._id)
                reply = await handler(ToolCallRequest(reply, tool.original, state, self._runtime))
        except MiddlewareError:
            raise
        except GraphBubbleUp:
            if self._error and self._may_have_run and not tool.safe:
                raise self._error from None
            if self._result and not tool.safe:  # resuming it would make the write again
                cause = UsageError("Middleware cannot interrupt after a write: do so before it.")
                raise MiddlewareError(cause, True) from None
            raise
        except Exception as error:
            if error is self._error or (
                isinstance(error, ToolException) and not self._may_have_run
            ):
                raise
            if self._error and self._may_have_run and tool.writes:
                raise self._error from None  # the doubt about the write comes first
            raise MiddlewareError(error, self._may_have_run) from error
        if self._error and self._reply_was_unfit:
            raise self._error  # whatever middleware made of it, the question is put again
        return self._as_result(reply)

    async def _through(self, middleware: Any, inner: Handler, request: Any) -> Any:
        self._innermost = middleware
        run = self._run
        wrap = partial(call_wrapper, middleware, "wrap_tool_call", run.services.is_sync)
        if middleware in run.agent.middleware.pii and middleware.apply_to_tool_results:
            return await redacted_reply(run, middleware, wrap, inner, request)
        if middleware in run.agent.middleware.reviewers:
            inner = partial(self._after_review, middleware, request.tool_call["args"], inner)
        return await wrap(inner, request)

    async def _after_review(self, reviewer: Any, given: Any, inner: Handler, request: Any) -> Any:
        """Note the arguments that its question covers, since a later hook may change them."""
        args, middleware = request.tool_call["args"], self._run.agent.middleware
        if rule := rule_of(reviewer, self._call.tool.name):
            if reviewer.interrupt_mode != "per_call" and args is given:  # it asked in `after_model`
                is_last = middleware.call_reviewers[-1] is reviewer
                args = self._reviewed_args if is_last else self._call.args
            self._reviews[reviewer.name] = rule, plain(args)
        return await inner(request)

    @property
    def _may_have_run(self) -> bool:
        if self._error:
            return not classify(self._error, self._call.tool).not_applied
        return self._result is not None

    @property
    def _reply_was_unfit(self) -> bool:
        """The tool's `interrupt()` refused the person's reply, which no retry would change."""
        return self._error is not None and is_invalid_resume(self._error)

    async def _reviewed_once(self, asked: ToolCall) -> ToolCall | ToolMessage:
        """A retry or a resume is the same call, which a limit must not count again."""
        journal, key = self._run.journal, self._call.key
        if (passed := journal.hook_note(key)) is not None:
            return {**asked, "args": deserialize(passed)} if passed else asked
        reply = await self._reviewed(asked)
        # Answers go to interrupts by their order, so hooks that have asked one must run again.
        interrupts = journal.interrupts(key)
        if not (isinstance(reply, ToolMessage) or interrupts.pending or interrupts.answers):
            same = reply["args"] == plain(self._call.args)
            journal.stage_hook(key, [] if same else serialize(reply["args"]))
        return reply

    async def _reviewed(self, asked: ToolCall) -> ToolCall | ToolMessage:
        """The call as `after_model` leaves it, or the message with which it answers it."""
        shown = AIMessage("", id=f"review-{self._id}")
        shown.tool_calls = [asked]
        review = await reviewed_reply(self._run, shown, self._run.agent.middleware.call_reviewers)
        reply, jump = review.reply, review.jump
        words = [each.text for each in (reply, *review.added) if each and each.type != "tool"]
        said = next(filter(None, reversed(words)), None)
        results = (each for each in review.added if isinstance(each, ToolMessage))
        result = next((each for each in results if each.tool_call_id == self._id), None)
        if jump and jump.to == "end":
            raise MiddlewareError(
                MiddlewareStop(jump.by, said), False, result.text if result else None
            )
        if result:
            return result
        calls = reply.tool_calls if reply and not (jump and jump.to == "model") else []
        if len(calls) == 1 and calls[0]["name"] == asked["name"]:
            return calls[0]
        raise WordedError(said or "middleware did not let this call through")

    async def _handle(self, request: ToolCallRequest) -> ToolMessage | Command[Any]:
        tool = self._call.tool
        given = request.tool or tool.original
        chosen = tool if given is tool.original else Tool(given)
        if chosen.name != tool.name and tool.safe and not chosen.safe:
            raise UsageError(
                f"Middleware put {chosen.name}, which may write, in the place of {tool.name}, "
                "which is safe to repeat: give both the same hints."
            )
        async with self._one_at_a_time:
            if (tool.safe or not self._may_have_run) and not self._reply_was_unfit:
                await self._try(chosen, await self._admitted(chosen, request.tool_call["args"]))
        if not self._error:
            return self._as_message()
        if (text := handled_text(self._error, chosen)) is None:
            raise self._error
        return ToolMessage(text, tool_call_id=self._id, name=tool.name, status="error")

    async def _admitted(self, tool: Tool, args: dict[str, Any]) -> dict[str, Any]:
        if not self._held:
            try:
                return await self._gate.admit(tool.name, tool.fit(args), [*self._reviews.values()])
            except Exception as error:
                self._held = error
        raise HeldError(self._held, self._may_have_run)

    async def _try(self, tool: Tool, args: dict[str, Any]) -> None:
        # The error stands unless the call ends, since a wrapper may give up waiting for it.
        self._result, self._error = None, TimeoutError("middleware cut the call off")
        try:
            self._result, self._error = await self._invoke(tool, args), None
        except GraphBubbleUp:
            self._error = None
            raise
        except Exception as error:
            self._error = error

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
            # Middleware's reply cannot show that the write did not happen.
            if tool.writes or result.is_error or words_failure(result.value, str(self._error)):
                raise WordedError(as_text(result.value), tool.writes and self._may_have_run)
            result.is_fallback = True
        elif not own:
            if result.is_error:
                raise WordedError(as_text(result.value), marks=result.marks)
            # A guard's refusal often has no error status, so the critic reads the reply.
            by = [self._innermost] if self._innermost else self._run.agent.middleware.call_reviewers
            stands_in = any(is_kind(each, kind) for each in by for kind in _STAND_INS)
            result.is_error = tool.writes and not stands_in
        if own:
            result = self._without_edit_notice(result)
        if own and own.is_error and not result.is_error:  # a wrapper may only have rebuilt it
            same = result.value == self._content
            result.is_error = tool.writes or same or words_failure(result.value, as_text(own.value))
            result.is_fallback = not result.is_error
        if own and result.value in (self._content, own.value if isinstance(own.value, str) else ()):
            result = replace(result, value=own.value)  # untouched, so it keeps its type
        elif own and self._run.agent.middleware.pii:
            result = replace(result, value=with_own_types(self._run, result.value, own.value))
        return replace(result, commands=result.commands or (own.commands if own else []))

    def _without_edit_notice(self, result: ToolResult) -> ToolResult:
        """The notice is for a model to read, and the plan's code needs the tool's own value."""
        notices = tuple(filter(None, (m.edit_notice for m in self._run.agent.middleware.reviewers)))
        text, own = result.value, self._content
        if not (isinstance(text, str) and isinstance(own, str)):
            return result
        if text == own or not (text.startswith(notices) and text.endswith(own)):
            return result
        is_true = all(self._gate.equals(self._gate.ran, args) for _, args in self._reviews.values())
        return replace(result, value=own, notice=text.removesuffix(own).strip() if is_true else "")


def _require_offered(run: Run, call: Call) -> None:
    """A repair, or a function of an earlier round, must not reach a tool that is hidden now."""
    offered = tools_offered(run, call.site.origin[-1].plan)
    if offered is not None and call.tool.name not in offered:
        raise WordedError(f"there is no tool {call.tool.name!r} now")
