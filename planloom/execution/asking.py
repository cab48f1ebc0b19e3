"""Asking a model: once only however often the run is resumed, within budget, with repair."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables.config import patch_config

from planloom.execution.failures import BadReplyError
from planloom.execution.run import Run
from planloom.llm.client import Listener, Role
from planloom.llm.prompting import prompt, sections
from planloom.llm.tokens import clip, estimate, size_of
from planloom.plan.replies import read_json
from planloom.plan.values import preview
from planloom.storage.journal import Record

REPAIRS = 2


def conversation(system: str, *parts: str | None) -> list[BaseMessage]:
    return [SystemMessage(system), HumanMessage(sections(*parts))]


async def ask(
    run: Run,
    role: Role,
    key: str,
    messages: Sequence[BaseMessage],
    listener: Listener | None = None,
    schema: dict[str, Any] | None = None,
) -> Record:
    key = f"model/{key}"
    if not run.journal.get(key):
        run.afford("tokens")
        start = run.books.clock()
        config = patch_config(run.quiet_config, run_name=f"{role} model")
        reply = await run.agent.models.request(
            role, messages, config, run.settings, listener or Listener(), schema
        )
        size = size_of(messages) + estimate(reply["text"])
        about = {"role": role, "who": run.who, "estimate": size, "start": start}
        await run.books.record_reply(key, {**reply, **about})
        run.emit("usage", usage=run.books.usage())
    return run.journal[key]


async def ask_until(
    run: Run,
    role: Role,
    key: str,
    messages: Sequence[BaseMessage],
    read: Callable[[str], Any],
    listener: Listener | None = None,
    schema: dict[str, Any] | None = None,
) -> Any:
    """What `read` makes of the reply. On a ValueError the model is told and asked again."""
    follow_up: list[BaseMessage] = []
    for attempt in range(REPAIRS + 1):
        reply = await ask(run, role, f"{key}/{attempt}", [*messages, *follow_up], listener, schema)
        try:
            if reply["cut"]:
                raise ValueError("the reply was cut off at the output limit: make it shorter")
            if not reply["text"]:
                raise ValueError("it was empty, or a native tool call: write it as message text")
            value = read(reply["text"])
            return await value if inspect.isawaitable(value) else value
        except ValueError as error:
            fault = preview(str(error), 3000)
        if listener:
            listener.restart()
        spare = await run.session.room(role) - size_of(messages)
        follow_up = [
            AIMessage(clip(reply["text"], max(spare, 300)) or "(nothing)"),
            HumanMessage(f"That reply cannot be used. {fault}\nSend the whole reply, corrected."),
        ]
    raise BadReplyError(role, preview(fault, 600))


def _verdict(text: str) -> str | None:
    verdict = read_json(text)
    if not isinstance(verdict, dict) or not isinstance(verdict.get("ok"), bool):
        raise ValueError('It must be {"ok":true} or {"ok":false,"reason":"…"}.')
    said = [value for name, value in verdict.items() if name != "ok"]
    return None if verdict["ok"] else preview(verdict.get("reason") or said or "no reason", 1000)


async def judge(run: Run, role: Role, key: str, question: str, *evidence: str | None) -> str | None:
    """A model's objection, if it has one. A judge that can't be understood has approved nothing."""
    messages = conversation(prompt("judge", question=question), *evidence)
    try:
        fault: str | None = await ask_until(run, role, key, messages, _verdict)
    except BadReplyError as error:
        return f"it could not be verified, since {error}"
    return fault
