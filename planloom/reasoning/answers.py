"""Writing the answer: from the plan's template, by a model, or by code when there is none."""

import contextlib
import re
from typing import Any

from langchain_core.messages import AIMessageChunk
from langgraph.graph.message import push_message
from langgraph.pregel._messages import StreamMessagesHandler

from planloom.execution import citations
from planloom.execution.asking import ask, ask_until, conversation
from planloom.execution.failures import StepError
from planloom.execution.results import items_of
from planloom.execution.run import Run
from planloom.llm.client import Listener
from planloom.llm.prompting import data, prompt, sections
from planloom.llm.structured import instruction
from planloom.llm.tokens import clip, size_of
from planloom.plan.expressions import ExpressionError
from planloom.plan.order import may_write
from planloom.plan.replies import read_json, texts_of
from planloom.plan.sandbox import Sandbox
from planloom.plan.schema import Step
from planloom.plan.templates import holes, write
from planloom.plan.values import as_text, for_people, is_chinese
from planloom.reasoning.conversation import earlier_messages
from planloom.reasoning.evidence import account
from planloom.state import Outcome

_NOTES = 10


class MissingError(Exception):
    """The results cannot answer the goal."""


class Speaker(Listener):
    """Streams the answer as it is written, unless it opens like JSON and may be no answer."""

    def __init__(self, message_id: str) -> None:
        self._id, self.spoken, self._mute = message_id, "", False

    def hear(self, text: str) -> None:
        self._mute |= not self.spoken and text.startswith(("{", "`"))
        if text and not self._mute:
            self.spoken += text
            push_message(AIMessageChunk(content=text, id=self._id), state_key=None)

    def restart(self) -> bool:
        self._mute = False
        return not self.spoken

    def add(self, words: str) -> None:
        """Stream what code adds to the model's words."""
        if self.spoken and words:
            self.hear(f"\n\n{words}")


def is_heard(run: Run) -> bool:
    """Whether the caller streams messages. If not, a reply that breaks off can simply be redone."""
    handlers = getattr(run.place.config.get("callbacks"), "handlers", ())
    return any(isinstance(handler, StreamMessagesHandler) for handler in handlers)


def has_writer(run: Run) -> bool:
    return bool(run.turn["goal"] or run.response_format) and run.agent.models.has("respond")


async def from_template(run: Run, outcome: Outcome) -> str | None:
    """The plan's own answer, if nothing is in question."""
    template = run.plan.get("answer")
    if not template or outcome["status"] != "done":
        return None
    for entry in run.steps:
        unchecked = (
            has_writer(run) and not entry.get("check") and may_write(Step.read(entry), run.tools)
        )
        if entry["status"] != "done" or entry.get("items") == 0 or unchecked:
            return None
        if any(item.status == "skipped" for item in items_of(run.journal, entry)):
            return None
    sandbox, results = Sandbox(run.turn["started"], run.turn["id"]), run.values()
    try:
        values = {
            hole.source: await sandbox.evaluate(hole, run.outside_values(hole.names) | results)
            for hole in holes(template)
        }
    except ExpressionError:
        return None
    if run.response_format and len(values) == 1 and template.strip().startswith("{{"):
        return write(template, values)
    return _tidy(template, values)


def _tidy(template: str, values: dict[str, Any]) -> str:
    chinese = is_chinese(template)

    def show(value: Any) -> str:
        text = for_people(value, chinese)
        # A list or table becomes a paragraph of its own, with no full stop after it.
        block = not isinstance(value, str) and text.endswith("\n\n")
        return f"\0{text.strip()}\0" if block else text

    parts = re.split(r"\0[.。]?", write(template, values, show))
    return sections(*(part.strip() for part in parts))


def by_code(run: Run) -> str:
    """The results that no later step has used."""
    values, chinese = run.values(), is_chinese(run.turn["goal"])
    used = {name for e in run.steps if e["id"] in values for name in Step.read(e).names}
    last = {
        name: clip(for_people(value, chinese), 4000)
        for name, value in values.items()
        if name not in used
    }
    if len(run.steps) == len(last) == 1:
        return next(iter(last.values())).strip()
    return "\n\n".join(f"{name}: {text}".strip() for name, text in last.items())


async def by_model(run: Run, outcome: Outcome, may_send_back: bool, speaker: Speaker | None) -> str:
    room, form = await run.session.room("respond"), run.response_format
    thread, earlier = await earlier_messages(
        run, await run.session.room("planner") // 4 if run.has_planner else room // 4
    )
    draft = run.drafts[-1] if run.drafts else None
    critiques = dict.fromkeys(each["critique"] or "" for each in run.drafts)
    closing = sections(
        f"Not achieved: {data(clip('; '.join(outcome['unmet']), 800))}"
        if outcome["unmet"]
        else None,
        citations.INSTRUCTION if run.books.sources and not form else None,
        f"The answer so far: {clip(run.turn['answer'], room // 4)}"
        if run.turn["answer"] and not draft
        else None,
        draft and f"Your draft: {clip(draft['text'], room // 4)}",
        draft and f"Revise it, and meet all that was said of your drafts: {'; '.join(critiques)}",
        instruction(form.schema) if form else None,
        None
        if may_send_back
        else 'Do not reply with "missing": answer as far as the results allow.',
    )
    system = sections(
        prompt("respond_small" if run.settings.small_model else "respond"),
        run.agent.system_prompt,
        thread,
    )
    goal = f"{run.today}\nGoal: {run.turn['goal']}"
    room -= size_of([*conversation(system, goal, closing), *earlier])
    parts = [goal, await account(run, room, whole=True)]
    if run.settings.small_model:  # it answers whatever it has read last
        parts = [parts[1], run.turn["goal"]]
    first, last = conversation(system, *parts, closing)
    messages = [first, *earlier, last]

    def read(text: str) -> str:
        with contextlib.suppress(ValueError):
            reply = read_json(text) if text.startswith(("{", "`")) else None
            if isinstance(reply, dict) and reply.keys() == {"missing"}:
                raise MissingError(str(reply["missing"]))
            if isinstance(reply, dict) and reply.keys() == {"unmet", "answer"}:
                # Where code has named the shortfalls, the model's words would only repeat them.
                run.turn["unmet"] += [] if outcome["unmet"] else texts_of(reply["unmet"])
                text = as_text(reply["answer"])
        if form:
            form.read(text)
        return text

    key = f"{run.epoch}/answer/{may_send_back}"
    if speaker:
        reply = await ask(run, "respond", f"{key}/0", messages, speaker)
        if reply["cut"] and speaker.spoken:  # it has been seen, so it cannot be replaced
            run.turn["unmet"].append("the answer was cut off at the model's output limit")
            return str(reply["text"])
    return str(await ask_until(run, "respond", key, messages, read, speaker))


async def compose(run: Run, outcome: Outcome, speaker: Speaker | None) -> str:
    """The next draft. Raises MissingError if the planner should fetch more first."""
    if not run.drafts:
        ready = run.turn["answer"] or await from_template(run, outcome)
        if ready is not None and (not run.response_format or run.response_format.fits(ready)):
            return ready
    nothing_to_tell = outcome["unmet"] and not any("preview" in entry for entry in run.steps)
    if not has_writer(run) or (nothing_to_tell and not run.drafts):
        return run.turn["answer"] or by_code(run)
    may_send_back = outcome["status"] == "done" and not run.drafts
    try:
        try:
            return await by_model(run, outcome, may_send_back, speaker)
        except MissingError as missing:
            if may_send_back and run.can_replan and run.turn["history"]:
                raise
            run.turn["unmet"].append(str(missing))
            if may_send_back:
                with contextlib.suppress(MissingError):
                    return await by_model(run, outcome, False, speaker)
    except StepError as error:
        if error.kind == "budget":
            run.turn["stop"] = run.turn["stop"] or str(error)
        run.turn["unmet"].append(f"no answer was written: {error}")
    return run.drafts[-1]["text"] if run.drafts else by_code(run)


def notes(run: Run, outcome: Outcome) -> str:
    """What code adds to an answer, so that no wording can hide how the run ended."""
    chinese = is_chinese(run.turn["goal"])
    lines = list(dict.fromkeys([outcome["reason"], *outcome["unmet"]])) if outcome["unmet"] else []
    title = "未能全部完成：" if chinese else "Not everything was done:"
    if outcome["status"] == "failed":
        title = "未能完成：" if chinese else "This could not be done:"
    if len(lines) > _NOTES:
        lines[_NOTES:] = [f"… (+{len(lines) - _NOTES})"]
    return "\n".join([title, *(f"- {line}" for line in lines)]) if lines else ""
