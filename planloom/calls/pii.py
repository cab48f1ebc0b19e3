"""`PIIMiddleware` reads messages. What else the user has supplied is kept from models here."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from planloom.plan.values import as_text
from planloom.run.run import Run
from planloom.run.turns import GIVEN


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


def _texts(value: Any) -> Iterator[str]:
    """One by one, since JSON's escapes would become part of a match."""
    if isinstance(value, dict | list | tuple | set):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif value is not None:
        yield as_text(value)
