"""Middleware's layer of `call_model`: `before_model`, `wrap_model_call` and `after_model`."""

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from pydantic_core import to_json

from planloom.calls.hooks import MiddlewareStop, reviewed_reply, run_before
from planloom.calls.model_wrappers import (
    adopt_format,
    offered_tools,
    rerun_wrappers,
    through_wrappers,
)
from planloom.calls.pii import without_pii
from planloom.calls.redactions import without_redacted
from planloom.calls.structured import StructuredReply, may_answer
from planloom.errors import ModelError, UsageError
from planloom.failures import StopError
from planloom.llm.client import Listener, PromptTooLongError, Role
from planloom.llm.prompting import Instructions, sections, without_example
from planloom.llm.replies import Reply
from planloom.llm.structured import instruction
from planloom.plan.replies import is_plan
from planloom.run.run import Run
from planloom.run.shared_state import deserialize, serialize

PLAN_CALL = "planloom_plan"
"""`wrap_model_call` sees a plan as a call of this tool, so that it is not taken for an answer."""
_JUDGES = ("critic", "goal_check")
_MOST_JUMPS = 25


@dataclass
class WrappedRequest:
    """One request to a model, with the middleware around it."""

    run: Run
    role: Role
    name: str
    system: Instructions
    config: RunnableConfig
    listener: Listener
    in_step: bool
    tools: list[str] | None = None
    """Those that the middleware left the planner, if it changed them."""
    _last: Reply | None = None
    _value: object = None
    """The `structured_response` that the wrappers were given with it."""
    _failure: ModelError | PromptTooLongError | None = None
    """Of the latest try."""

    async def reply(self, messages: Sequence[BaseMessage], hooks_ran: bool) -> Reply:
        """With `hooks_ran`, the caller has already run `before_model` for this request."""
        services, limits = self.run.services, self.run.agent.middleware.model_limits
        # A limit counts a request once it is answered, so under one they cannot overlap.
        async with services.limited_requests if limits else contextlib.nullcontext():
            if services.stop:
                raise services.stop
            try:
                await run_before(self.run, "before_model", limits if hooks_ran else None)
                _, *messages = await without_redacted(self.run, [self.system, *messages])
                return await self._until_accepted(without_pii(self.run, messages))
            except MiddlewareStop as stop:
                services.stop = stop
                raise
            except GraphInterrupt:
                # Answers go to a node's interrupts by their order, which replay changes.
                if not (self.in_step or self.run.scope.parent):
                    raise
                services.stop = StopError(
                    "a model's hook cannot interrupt inside a plan: interrupt at a tool call or "
                    "in after_agent, or use review_plan"
                )
                raise services.stop from None

    @property
    def _takes_format(self) -> bool:
        """A sub-goal's format is set by the plan that uses its result."""
        return may_answer(self.role, self.system) and not self.run.scope.parent

    @property
    def _format_changed(self) -> bool:
        return self._takes_format and self.run.response_format is not self.run.agent.response_format

    def _structured(self, message: AIMessage) -> StructuredReply | None:
        form = self.run.response_format if may_answer(self.role, self.system) else None
        return StructuredReply(self.run, self.role, form, message) if form else None

    async def _until_accepted(self, messages: list[BaseMessage]) -> Reply:
        run = self.run
        for number in range(_MOST_JUMPS):
            if number:
                await run_before(run, "before_model")
            key = f"{self.name}/{number}"
            if held := run.journal.hook_note(key):
                message, self._last, self.tools, format_changed = deserialize(held)
                if format_changed:
                    await rerun_wrappers(run, for_format=True)
            else:
                message = await self._wrapped(messages)
            try:
                outcome = await self._reviewed(message)
            except GraphInterrupt:
                # The person's decision is about this reply, so the model is not asked again.
                note = [message, self._last, self.tools, self._format_changed]
                run.journal.stage_hook(key, serialize(note))
                await run.journal.flush()
                raise
            if isinstance(outcome, AIMessage):
                return self._as_reply(outcome)
            messages += outcome
        raise MiddlewareStop("middleware that kept asking the model again", None)

    async def _reviewed(self, message: AIMessage) -> AIMessage | list[BaseMessage]:
        """The reply as `after_model` leaves it, or what to add before the model is asked again."""
        run = self.run
        if not run.agent.middleware.having("after_model"):
            return message
        if (structured := self._structured(message)) and structured.answer_calls:
            text = message.model_copy(update={"content": structured.text, "tool_calls": []})
            outcome = await self._reviewed(text)
            unchanged = isinstance(outcome, AIMessage) and outcome.text == structured.text
            return message if unchanged else outcome
        # A plan or a verdict is no text to edit. Hooks see each of a plan's calls as it is made.
        is_text = not (message.tool_calls or self.role in _JUDGES)
        shown = message if is_text else message.model_copy(update={"content": "", "tool_calls": []})
        review = await reviewed_reply(run, shown)
        said = next((each for each in reversed(review.added) if isinstance(each, AIMessage)), None)
        jump = review.jump
        if not is_text:
            if jump and jump.to == "end":
                said = said or review.reply
                raise MiddlewareStop(jump.by, said.text if said else None)
            return message
        if jump and jump.to == "model":
            return [review.reply, *review.added] if review.reply else review.added
        if not (said := said or review.reply):
            raise MiddlewareStop(jump.by if jump else "middleware", None)
        if jump and jump.to == "end" and self.role == "executor":
            raise MiddlewareStop(jump.by, None if said is shown else said.text)
        return said

    async def _wrapped(self, messages: list[BaseMessage]) -> AIMessage:
        run = self.run
        form = run.agent.response_format if self._takes_format else None
        try:
            response, changes = await through_wrappers(
                run, self.role, messages, self.system.tools, form, self._ask
            )
        except Exception as error:
            if isinstance(self._failure, ModelError) and error is self._failure.original:
                raise self._failure from None
            raise
        value = response.structured_response
        is_wrappers_own = value is not None and value is not self._value
        if is_wrappers_own:
            changes.insert(0, ("structured_response", value))
        run.services.shared.commit(changes)
        message = next((m for m in reversed(response.result) if isinstance(m, AIMessage)), None)
        if message is None:
            raise UsageError("`wrap_model_call` gave no reply: return one with an AIMessage.")
        if isinstance(self._failure, PromptTooLongError):
            raise self._failure
        if self._failure and not message.tool_calls:
            # Words in place of a reply, such as an apology, are neither a result nor a success.
            raise MiddlewareStop("a model's failure", message.text)
        structured = self._structured(message) if self._takes_format else None
        if is_wrappers_own and structured and not structured.tool_calls:
            text = to_json(value, by_alias=True, fallback=str).decode()
            message = message.model_copy(update={"content": text, "tool_calls": []})
        if self._last and self.role in _JUDGES:
            message = self._last["message"]
        return message.model_copy(update={"id": str(uuid.uuid4())})

    async def _ask(self, request: Any) -> tuple[AIMessage, object]:
        run, system = self.run, self.system
        tools = offered_tools(run, request, system.tools) if system.plans else []
        self.tools = None if tools == system.tools else [tool.name for tool in tools]
        own = request.system_message.text if request.system_message else ""
        if self._takes_format:
            adopt_format(run, request)
        first = SystemMessage(
            sections(system.render(tools, own), self._format_note()), id=system.id
        )
        if self._last or self._failure:
            self.listener.restart()
        try:
            reply = await run.agent.models.request(
                self.role,
                [first, *request.messages],
                self.config,
                run.settings,
                self.listener,
                model=request.model,
                options=request.model_settings,
            )
        except (ModelError, PromptTooLongError) as failure:
            # Middleware that retries or falls back goes by the provider's own exception.
            self._failure = failure
            raise getattr(failure, "original", None) or failure from None
        self._last, self._failure, message = reply, None, reply["message"]
        self._value = None
        if system.plans and not message.tool_calls and is_plan(without_example(reply["text"])):
            call = {"name": PLAN_CALL, "args": {"text": reply["text"]}, "id": str(uuid.uuid4())}
            return message.model_copy(update={"content": "", "tool_calls": [call]}), None
        if not reply["problem"] and (structured := self._structured(message)):
            structured.raise_unhandled()
            self._value = structured.value() if self._takes_format else None
        return message, self._value

    def _format_note(self) -> str | None:
        """The prompt was written before the wrappers chose the answer's format."""
        if not self._format_changed:
            return None
        form = self.run.response_format
        wanted = instruction(form.schema) if form else "Reply in words."
        return f"For the final answer, in place of any other schema: {wanted}"

    def _as_reply(self, message: AIMessage) -> Reply:
        last, calls, text = self._last, message.tool_calls, message.text.strip()
        if len(calls) == 1 and calls[0]["name"] == PLAN_CALL:
            calls, text = [], calls[0]["args"]["text"]
        return Reply(
            text="" if calls else text,
            problem=last["problem"] if last else None,
            tool_calls=[{"name": call["name"], "args": call["args"]} for call in calls],
            usage=last["usage"] if last else None,
            message=message,
        )
