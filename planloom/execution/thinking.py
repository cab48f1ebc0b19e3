"""Model calls inside a plan, with no tools: `think`, and `think_each` for many items at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage

from planloom.calls.condensing import condense
from planloom.calls.model import CORRECTIONS, call_model, call_until_valid, exchange
from planloom.calls.slots import slot
from planloom.concurrency import gather_all
from planloom.failures import StepError
from planloom.llm.prompting import CITE, Instructions, data, prompt, sections, with_media
from planloom.llm.structured import instruction, misfit
from planloom.llm.tokens import clip, estimate, size_of
from planloom.plan.replies import CALL_TAG, read_json
from planloom.plan.templates import write
from planloom.plan.values import as_prompt_text, compact, plain
from planloom.plan.values.media import media_in
from planloom.run.prompt_parts import goal_media, instructions, today
from planloom.run.run import Run
from planloom.storage.turn_journal import Position

_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)
_ONE_WORD = re.compile(r"[\w.:/@+-]{0,40}", re.ASCII)
_BATCH_ITEMS, _BATCH_TOKENS = 20, 4000
_LEAST_BATCH_TOKENS = 200


@dataclass(frozen=True)
class ThinkRequest:
    template: str
    """The prompt, with a `{{hole}}` for each of the values."""
    values: dict[str, Any] = field(default_factory=dict)
    returns: dict[str, Any] | None = None
    criterion: str | None = None
    feedback: str | None = None
    """What was wrong with the last try."""
    validated: bool = False
    """A reply that does not fit `returns` is asked for again, since no check follows."""

    @classmethod
    def of(
        cls, text: str, attached: Sequence[Any], returns: dict[str, Any] | None
    ) -> "ThinkRequest":
        """From `think(text, *attached)`, whose text is no template."""
        values = {"prompt": text} | {f"data{at}": each for at, each in enumerate(attached)}
        return cls("\n".join(f"{{{{{name}}}}}" for name in values), values, returns, validated=True)


def fenced_as_data(text: str) -> str:
    """A result in a prompt. A single word needs no fence, and reads better without."""
    return text if _ONE_WORD.fullmatch(text) else data(text)


def wants_json(returns: dict[str, Any] | None) -> bool:
    return returns is not None and returns.get("type") != "string"


def _framing(run: Run) -> tuple[Instructions, str | None]:
    goal = f"{today(run)}\nThe larger job: {run.turn['goal']}" if run.turn["goal"] else None
    return Instructions.of(prompt("think"), instructions(run)), goal


async def think(run: Run, task: ThinkRequest, key: str) -> Any:
    limit = await run.services.prompt_limit("executor")
    system, goal = _framing(run)
    own = task.values["prompt"] if task.validated else task.template
    closing = sections(
        CITE if run.meter.sources and "source" in own[:2000].lower() else None,
        f"The result must satisfy: {task.criterion}" if task.criterion else None,
        instruction(task.returns or {}) if wants_json(task.returns) else None,
        task.feedback and clip(task.feedback, limit // 4),
    )
    limit -= size_of(exchange(system, goal, task.template, closing))
    repeats = max((task.template.count(f"{{{{{name}}}}}") for name in task.values), default=1)
    texts = [as_prompt_text(value) for value in task.values.values()]
    texts = await condense(run, clip(own, 1000), texts, limit // max(repeats, 1))
    shown = {
        name: text if task.validated and name == "prompt" else fenced_as_data(text)
        for name, text in zip(task.values, texts, strict=True)
    }

    def read(text: str) -> Any:
        if CALL_TAG.search(text) and not any(CALL_TAG.search(each) for each in texts):
            raise ValueError("There are no tools here: reply with the step's result alone.")
        if not wants_json(task.returns):
            return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
        value = _read_value(text)
        if task.validated and (error := misfit(value, task.returns or {})):
            raise ValueError(f"It does not fit the schema {error}")
        return value

    messages = exchange(system, goal, f"Your step: {write(task.template, shown)}", closing)
    messages[-1] = with_media(messages[-1], [*goal_media(run), *media_in(task.values)])
    async with slot(run):
        return await call_until_valid(run, "executor", key, messages, read, step=_step(key))


def _read_value(text: str) -> Any:
    """A model that is to choose one word often leaves out the quotes."""
    return (
        text
        if re.fullmatch(r"(?!true$|false$|null$)[^\W\d][\w -]*", text)
        else plain(read_json(text))
    )


def _step(key: str) -> str:
    return Position.of(key).step


async def think_each(
    run: Run, task: str, items: list[Any], returns: dict[str, Any] | None, key: str
) -> list[Any]:
    """One result for each item. Results are matched by id, so one that is missing shifts none."""
    limit = await run.services.prompt_limit("executor")
    texts = dict(enumerate(map(as_prompt_text, items), 1))
    results: dict[int, Any] = {}

    async def alone(number: int) -> None:
        one = ThinkRequest.of(task, [items[number - 1]], returns)
        results[number] = await think(run, one, f"{key}#{number}")

    async def together(batch: list[int], attempt: int) -> None:
        messages = _batch_prompt(run, task, {number: texts[number] for number in batch}, returns)
        async with slot(run):
            name = f"{key}/{attempt}/{batch[0]}"
            reply = await call_model(run, "executor", name, messages, step=_step(key))
        results.update({} if reply.problem else _read_batch(reply.text, batch, returns))

    large = [
        n for n, text in texts.items() if estimate(text) > limit // 4 or media_in(items[n - 1])
    ]
    await gather_all(map(alone, large))
    most_tokens = min(_BATCH_TOKENS, limit // 2)
    if not wants_json(returns):  # prose takes long to write, so it is spread over parallel calls
        share = sum(map(estimate, texts.values())) // run.settings.max_concurrency
        most_tokens = min(most_tokens, max(share, _LEAST_BATCH_TOKENS))
    for attempt in range(CORRECTIONS + 1):
        missing = {number: text for number, text in texts.items() if number not in results}
        batches = _batches(missing, _BATCH_ITEMS // 2**attempt, most_tokens)
        await gather_all(together(batch, attempt) for batch in batches)
    if lost := [number - 1 for number in texts if number not in results]:
        raise StepError("error", f"the model gave no usable result for the items at {lost[:20]}")
    return [results[number] for number in texts]


def _batches(texts: dict[int, str], most_items: int, most_tokens: int) -> list[list[int]]:
    batches: list[list[int]] = []
    size = 0
    for number, text in texts.items():
        size += estimate(text)
        if not batches or len(batches[-1]) >= most_items or size > most_tokens:
            batches.append([])
            size = estimate(text)
        batches[-1].append(number)
    return batches


def _batch_prompt(
    run: Run, task: str, texts: dict[int, str], returns: dict[str, Any] | None
) -> list[BaseMessage]:
    each = f"fits this schema: {compact(returns)}" if wants_json(returns) else "is a string"
    escaped = {n: re.sub(r"(?i)<(?=/?item\b)", "&lt;", text) for n, text in texts.items()}
    lines = "\n".join(f'<item id="{number}">{text}</item>' for number, text in escaped.items())
    return exchange(*_framing(run), prompt("think_each", task=task, each=each), lines)


def _read_batch(text: str, batch: list[int], returns: dict[str, Any] | None) -> dict[int, Any]:
    try:
        reply = plain(read_json(text))
    except ValueError:
        return {}
    # Ids that were not asked for show that the model has renumbered the items.
    if not isinstance(reply, dict) or not reply.keys() <= set(map(str, batch)):
        return {}
    schema = returns or {"type": "string"}
    return {int(number): value for number, value in reply.items() if not misfit(value, schema)}
