"""Middleware's layer of `call_model`: `before_model`, `wrap_model_call` and `after_model`."""

import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from planloom.adapter.middleware import call_wrapper
from planloom.calls.hooks import MiddlewareStop, reviewed_reply, run_before
from planloom.errors import ModelError, UsageError
from planloom.llm.client import Listener, Role
from planloom.llm.prompting import Instructions, sections
from planloom.llm.replies import Reply
from planloom.plan.replies import is_plan
from planloom.run.context import Run
from planloom.run.shared_state import Change, changes_in

_PLAN = "planloom_plan"
_MOST_JUMPS = 25


class WrappedRequest:
    """One request to a model, with the middleware around it."""

    def __init__(
        self, run: Run, role: Role, system: Instructions, config: RunnableConfig, listener: Listener
    ) -> None:
        self._run, self._role, self._system = run, role, system
        self._config, self._listener = config, listener
        self._last: Reply | None = None
        self._failure: ModelError | None = None
        self._changes: list[Change] = []
        self.tools: list[str] | None = None
        """Those that the middleware left the planner, if it changed them."""

    async def reply(self, messages: Sequence[BaseMessage], hooks_ran: bool) -> Reply:
        """With `hooks_ran`, the caller has already run `before_model` for this request."""
        run, messages = self._run, list(messages)
        for _ in range(_MOST_JUMPS):
            if not hooks_ran:
                await run_before(run, "before_model")
            message = await self._wrapped(messages)
            if not run.agent.middleware.having("after_model"):
                return self._as_reply(message)
            async with run.services.hooks:
                edited, added, jump, draft = await reviewed_reply(run, message)
                run.services.shared.commit(draft.changes)
            said = next((each for each in reversed(added) if isinstance(each, AIMessage)), None)
            if jump.endswith(":model"):
                messages += [_with_text(edited), *added] if edited else added
                hooks_ran = False
            elif not (said or edited) or (
                jump.endswith(":end") and _PLAN in message.additional_kwargs
            ):
                raise MiddlewareStop(
                    jump.rpartition(":")[0] or "middleware", said.text if said else None
                )
            else:
                return self._as_reply(said or edited or message)
        raise MiddlewareStop("middleware that kept asking the model again", None)

    async def _wrapped(self, messages: list[Any]) -> AIMessage:
        from langchain.agents.middleware import ModelRequest

        run = self._run
        request = ModelRequest(
            model=await run.agent.models.get(self._role),
            messages=messages,
            system_message=SystemMessage(run.instructions) if run.instructions else None,
            tools=[tool.original for tool in self._system.tools],
            state=dict(run.services.shared.state),  # type: ignore[arg-type]
            runtime=run.user_runtime,
        )
        handler: Any = self._ask
        for each in reversed(run.agent.middleware.having("wrap_model_call")):
            handler = self._through(each, handler)
        try:
            response = await handler(request)
        except Exception as error:
            if self._failure and error is self._failure.original:
                raise self._failure from None
            raise
        run.services.shared.commit(self._changes)
        self._changes = []
        message: AIMessage = next(m for m in reversed(response.result) if isinstance(m, AIMessage))
        return message if message.id else message.model_copy(update={"id": str(uuid.uuid4())})

    def _through(self, middleware: Any, inner: Any) -> Any:
        from langchain.agents.middleware import ModelResponse

        async def handler(request: Any) -> Any:
            self._changes = []  # those of a try that a wrapper has thrown away
            result = await call_wrapper(middleware, "wrap_model_call", inner, request)
            self._changes += changes_in(getattr(result, "command", None))
            result = getattr(result, "model_response", result)
            return ModelResponse([result]) if isinstance(result, AIMessage) else result

        return handler

    async def _ask(self, request: Any) -> Any:
        from langchain.agents.middleware import ModelResponse

        run, system = self._run, self._system
        if not all(isinstance(each, BaseTool) for each in request.tools):
            raise UsageError("A provider's own tool cannot be part of a plan: pass a BaseTool.")
        tools = [run.services.tool_for(each) for each in request.tools] if system.plans else []
        self.tools = None if tools == system.tools else [tool.name for tool in tools]
        own = request.system_message.text if request.system_message else ""
        first = SystemMessage(system.render(tools, own), id=system.id)
        if self._last or self._failure:
            self._listener.restart()
        try:
            reply = self._last = await run.agent.models.request(
                self._role,
                [first, *request.messages],
                self._config,
                run.settings,
                self._listener,
                model=request.model,
                options=request.model_settings,
            )
        except ModelError as failure:
            # Middleware that retries or falls back goes by the provider's own exception.
            self._failure = failure
            raise failure.original or failure from None
        message = reply["message"].model_copy(update={"id": str(uuid.uuid4())})
        if system.plans and is_plan(reply["text"]):
            # A plan stands for tool calls, so a hook that edits text must leave it as it is.
            extra = {**message.additional_kwargs, _PLAN: reply["text"]}
            message = message.model_copy(update={"content": "", "additional_kwargs": extra})
        return ModelResponse([message])

    def _as_reply(self, message: AIMessage) -> Reply:
        last, calls = self._last, message.tool_calls
        return Reply(
            text="" if calls else _with_text(message).text.strip(),
            cut=bool(last and last["cut"]),
            problem=last["problem"] if last else None,
            tool_calls=[{"name": call["name"], "args": call["args"]} for call in calls],
            usage=last["usage"] if last else None,
            message=message,
        )


def _with_text(message: AIMessage) -> AIMessage:
    """A hook that gave a plan's message a text has replaced the plan."""
    plan = message.additional_kwargs.get(_PLAN)
    return AIMessage(sections(plan), id=message.id) if plan and not message.text else message
