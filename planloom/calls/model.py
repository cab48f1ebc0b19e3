"""`call_model`, through which every request to a model goes: replay, budget and middleware."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables.config import patch_config

from planloom.calls.model_middleware import WrappedRequest
from planloom.calls.structured import StructuredReply, may_answer
from planloom.failures import BadReplyError
from planloom.llm.client import Listener, Role
from planloom.llm.prompting import Instructions, prompt, sections
from planloom.llm.tokens import clip, estimate, size_of
from planloom.plan.replies import read_json
from planloom.plan.values import jsonable, plain, preview
from planloom.run.run import Run
from planloom.storage.records import ReplyRecord
from planloom.storage.turn_journal import reply_name

_ANSWERING = ("planner", "respond")
CORRECTIONS = 2
"""How often a model is told what is wrong with its reply, and asked again."""


def exchange(system: str | Instructions, *parts: str | None) -> list[BaseMessage]:
    first = Instructions(content=system, own=system) if isinstance(system, str) else system
    return [first, HumanMessage(sections(*parts))]


async def call_model(
    run: Run,
    role: Role,
    name: str,
    messages: Sequence[BaseMessage],
    listener: Listener | None = None,
    step: str = "",
) -> ReplyRecord:
    """The model's reply. A request of this name is made once, however often the run resumes."""
    if recorded := run.journal.reply(name):
        run.services.take_prepared_call(run.scope.key)
        return recorded
    run.budget.require("tokens")
    start = run.meter.clock()
    config = patch_config(run.quiet_config, run_name=f"{role} model")
    if step and (step_id := next((s["id"] for s in run.steps if s["key"] == step), None)):
        label = f"{run.scope.label}.{step_id}".lstrip(".")
        config["metadata"] = {**config.get("metadata", {}), "planloom_step": label}
    (system, *rest), listener, tools = messages, listener or Listener(), None
    assert isinstance(system, Instructions)
    if run.agent.middleware.is_active:
        wrapped = WrappedRequest(run, role, name, system, config, listener, bool(step))
        reply = await wrapped.reply(rest, hooks_ran=run.services.take_prepared_call(run.scope.key))
        tools = wrapped.tools
    else:
        first = SystemMessage(system.content, id=system.id)
        reply = await run.agent.models.request(role, [first, *rest], config, run.settings, listener)
    answer_call, form = None, run.response_format
    if form and may_answer(role, system):
        structured = StructuredReply(run, role, form, reply["message"])
        # Middleware has been given the error, and may have dealt with it.
        if not (reply["problem"] or run.agent.middleware.is_active):
            structured.raise_unhandled()
        reply = structured.applied_to(reply)
        answer_call = next(
            ({"name": c["name"], "id": c["id"]} for c in structured.answer_calls), None
        )
    content = reply["message"].content
    ids = (call["id"] for call in reply["message"].tool_calls)
    record = ReplyRecord(
        role,
        reply["text"],
        reply["problem"],
        [{**call, "id": id} for call, id in zip(reply["tool_calls"], ids, strict=False)],
        reply["usage"],
        estimate=size_of(messages) + estimate(reply["text"]),
        tools=tools,
        format_changed=form is not run.scope.response_format,
        answer_call=answer_call,
        blocks=plain(content) if isinstance(content, list) and role in _ANSWERING else None,
        metadata=jsonable(reply["message"].response_metadata) if role in _ANSWERING else {},
        step=step,
        subgoals=run.budget.subgoals,
        start=start,
        end=run.meter.clock(),
    )
    run.meter.count_reply(record)
    await run.journal.put_reply(name, record)
    run.emit("usage", usage=run.meter.usage())
    return record


async def call_until_valid(
    run: Run,
    role: Role,
    name: str,
    messages: Sequence[BaseMessage],
    read: Callable[[str], Any],
    listener: Listener | None = None,
    step: str = "",
    read_calls: Callable[[list[dict[str, Any]]], str] | None = None,
) -> Any:
    """What `read` makes of the reply. On a ValueError the model is told and asked again.

    `read_calls` turns native tool calls into text for `read`. Without it they are not accepted.
    """
    follow_up: list[BaseMessage] = []
    for attempt in range(CORRECTIONS + 1):
        request = [*messages, *follow_up]
        reply = await call_model(run, role, reply_name(name, attempt), request, listener, step)
        text = read_calls(reply.tool_calls) if reply.tool_calls and read_calls else reply.text
        try:
            if reply.problem:
                raise ValueError(reply.problem)
            if not text:
                raise ValueError("it was empty, or a native tool call: write it as message text")
            value = read(text)
            return await value if inspect.isawaitable(value) else value
        except ValueError as error:
            cause = preview(str(error), 3000)
        if listener:
            listener.restart()
        spare = await run.services.prompt_limit(role) - size_of(messages)
        follow_up = [
            AIMessage(clip(text, max(spare, 300)) or "(nothing)"),
            HumanMessage(f"That reply cannot be used. {cause}\nSend the whole reply, corrected."),
        ]
    raise BadReplyError(role, preview(cause, 600))


def _read_verdict(text: str) -> str | None:
    verdict = read_json(text)
    if not isinstance(verdict, dict) or not isinstance(verdict.get("ok"), bool):
        raise ValueError('It must be {"ok":true} or {"ok":false,"reason":"…"}.')
    said = [value for name, value in verdict.items() if name != "ok"]
    return None if verdict["ok"] else preview(verdict.get("reason") or said or "no reason", 1000)


def question_for_judge(question: str, *evidence: str | None) -> list[BaseMessage]:
    return exchange(prompt("judge", question=question), *evidence)


def approves(text: str) -> bool:
    try:
        return _read_verdict(text) is None
    except ValueError:
        return False


async def judge(
    run: Run, role: Role, name: str, messages: Sequence[BaseMessage], step: str = ""
) -> str | None:
    """What a model finds wrong, if anything. One that can't be understood has approved nothing."""
    try:
        reason: str | None = await call_until_valid(
            run, role, name, messages, _read_verdict, step=step
        )
    except BadReplyError as error:
        return f"it could not be verified, since {error}"
    return reason
