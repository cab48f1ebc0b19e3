"""`PIIMiddleware` reads the text of messages. This applies it to inputs, results and arguments."""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Command

from planloom.adapter.middleware import Handler
from planloom.plan.values import as_text, plain
from planloom.run.run import Run
from planloom.run.turns import GIVEN

_PLACEHOLDERS = {
    "redact": re.compile(r"\[REDACTED_[^\]\n]+\]"),
    # In a sentence these two are of use, as in "the card ****-1234", so they count only alone.
    "hash": re.compile(r"^<[^<>\n]+_hash:[0-9a-f]{8}>$"),
    "mask": re.compile(r"^(\S+@\*{4}(\.\S+)?|(\*[ .:-]?){3,}[^\s*]{0,4}|\[MASKED_URL\])$"),
}


def without_pii(run: Run, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The prompt without the PII of the inputs, a given plan and a person's decisions.

    Those keep their values, since the plan's calls need them.
    """
    middleware = run.agent.middleware
    if not (guards := [each for each in middleware.pii if each.apply_to_input]):
        return list(messages)
    given = run.journal.plan(GIVEN)
    supplied: list[Any] = [run.root.scope.inputs, given and given.text]
    supplied += [[each.message, each.result, each.args] for each in run.decisions.values()]
    texts = list(_texts(supplied))
    found = {match["value"] for each in guards for text in texts for match in each.detector(text)}
    longest_first = sorted(filter(None, found), key=len, reverse=True)

    def hidden(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(hidden, part))
        if isinstance(part, dict):
            return {**part, "text": hidden(part["text"])} if "text" in part else part
        for value in longest_first:
            if value in part:
                part = part.replace(value, middleware.redacted(value, "human"))
        return part

    return [each.model_copy(update={"content": hidden(each.content)}) for each in messages]


def placeholder_in(run: Run, args: dict[str, Any]) -> str | None:
    """The first text in these arguments that stands for a value which was hidden."""
    strategies = {each.strategy for each in run.agent.middleware.pii}
    patterns = [pattern for name, pattern in _PLACEHOLDERS.items() if name in strategies]
    found = (each.search(text.strip()) for each in patterns for text in _texts(args))
    return next((match[0] for match in found if match), None)


async def redacted_reply(
    run: Run,
    guard: Any,
    wrap: Callable[[Handler, Any], Awaitable[Any]],
    inner: Handler,
    request: Any,
) -> Any:
    """Run the guard's wrapper on a result whose values it has been shown one by one.

    In JSON text an escape joins the word after it, which hides a match or breaks the JSON.
    """
    given: Any = None

    async def handle(request: Any) -> Any:
        nonlocal given
        given = _redacted_json(run, guard, await inner(request))
        return given

    reply = await wrap(handle, request)
    text = given.content if isinstance(given, ToolMessage) else None
    if isinstance(text, str) and reply is not given and _parsed(text) is not text:
        starts = [match["start"] for match in guard.detector(text)]
        if starts and all(text[at - 1] == "\\" for at in starts):  # only escapes made the matches
            return given
    return reply


def _redacted_json(run: Run, guard: Any, reply: Any) -> Any:
    if isinstance(reply, Command) and isinstance(update := reply.update, dict):
        if isinstance(messages := update.get("messages"), list):
            messages = [_redacted_json(run, guard, each) for each in messages]
            return replace(reply, update={**update, "messages": messages})
    elif isinstance(reply, ToolMessage) and _parsed(reply.content) is not reply.content:
        return reply.model_copy(update={"content": _redacted(run, guard, reply.content)})
    return reply


def with_own_types(run: Run, reply: Any, own: Any) -> Any:
    """The tool's own value with its dates and decimals, if the reply is just that, redacted."""
    value = plain(own)
    for guard in reversed(run.agent.middleware.pii):
        if guard.apply_to_tool_results and guard.strategy != "block":
            value = _redacted(run, guard, value)
    return value if as_text(value) == reply else reply


def _redacted(run: Run, guard: Any, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_redacted(run, guard, each) for each in value)
    if isinstance(value, dict):
        hidden: dict[Any, Any] = {}
        for key, each in value.items():
            name = _redacted(run, guard, key)
            # Two addresses have one placeholder, and neither entry may be lost.
            name = f"{name} {len(hidden) + 1}" if name in hidden else name
            hidden[name] = _redacted(run, guard, each)
        return hidden
    if (data := _parsed(value)) is not value:
        return value if (new := _redacted(run, guard, data)) == data else as_text(new)
    if isinstance(value, str | int | float | Decimal) and guard.detector(text := as_text(value)):
        return run.agent.middleware.redacted(text, "tool", by=guard)
    return value


def _parsed(value: Any) -> Any:
    if not (isinstance(value, str) and value[:64].lstrip()[:1] in ("{", "[")):
        return value
    try:
        return json.loads(value, parse_float=Decimal)
    except (ValueError, RecursionError):
        return value


def _texts(value: Any) -> Iterator[str]:
    """One by one, since JSON's escapes would become part of a match."""
    if isinstance(value, dict | list | tuple | set):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif value is not None:
        yield as_text(value)
