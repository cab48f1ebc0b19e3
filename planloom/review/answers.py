"""Writing the answer: by the plan itself, by a model, or by code when there is none."""

import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from planloom.calls.model import call_model, call_until_valid, exchange
from planloom.failures import StepError, StopError
from planloom.llm.prompting import CITE, Instructions, data, media_of, prompt, sections, with_media
from planloom.llm.structured import instruction
from planloom.llm.tokens import clip, size_of
from planloom.plan.expressions import ExpressionError
from planloom.plan.order import may_write
from planloom.plan.replies import PLAN_FENCE, has_steps, read_json, texts_of
from planloom.plan.sandbox.interpreter import Sandbox
from planloom.plan.schema import Step
from planloom.plan.templates import holes, write
from planloom.plan.values import as_text, for_people, is_chinese
from planloom.planning.conversation import earlier_messages
from planloom.planning.feedback import reused_writes, used_names
from planloom.planning.prompt import conversation
from planloom.planning.reading import is_garbled_call
from planloom.redaction import is_secret
from planloom.review.evidence import result_media, run_summary
from planloom.review.messages import answer_format
from planloom.review.outcomes import shortfalls
from planloom.review.streamer import AnswerStreamer
from planloom.run.prompt_parts import goal_media, instructions, today
from planloom.run.results import named_values, plan_output
from planloom.run.run import Run
from planloom.run.turns import GIVEN
from planloom.state import Outcome
from planloom.storage.turn_journal import reply_name


class MissingError(Exception):
    """The results cannot answer the goal."""


@dataclass
class Answer:
    text: str
    unmet: list[str] = field(default_factory=list)
    """What came to light while it was written."""
    stop: str | None = None


def has_writer(run: Run) -> bool:
    return bool(run.turn["goal"] or run.response_format) and run.agent.models.has("respond")


def direct_result(run: Run) -> str | None:
    """The result of the plan's last call, if its tool has `return_direct`."""
    if not any(tool.return_direct for tool in run.scope.tools.values()):
        return None
    own = (step for step in run.steps if step["plan"] == run.plan_id)
    calls = [call for step in own for _, call in run.journal.calls_of(step["key"]) if call.tries]
    last = max(calls, key=lambda call: call.start, default=None)
    tool = run.scope.tools.get(last.tool) if last and not last.failure else None
    direct = tool and tool.return_direct
    return as_text(last.value) if last and direct else None


def _changed_writes(run: Run) -> str:
    """The writes that a person or middleware gave other arguments, one on each line."""
    writes = (w for w in run.ledger.under(run.scope.origin) if w.status == "made" and not w.carried)
    lines = (f"{w.call_text} was made instead of {w.instead_of}." for w in writes if w.instead_of)
    return clip("\n".join(lines), 800)


async def _from_plan(run: Run, outcome: Outcome) -> str | None:
    """The plan's own answer, if nothing is in question."""
    if outcome["status"] == "done" and (direct := direct_result(run)) is not None:
        return direct
    if _changed_writes(run):  # it was written for the arguments that were planned
        return None
    if has_writer(run) and run.plan_id != GIVEN and reused_writes(run, run.plan_id):
        return None
    if (answer := plan_output(run.journal, run.steps, run.plan_id).answer) is not None:
        return None if run.turn["unmet"] or shortfalls(run) else answer
    template = run.plan.get("answer")
    if not template or outcome["status"] != "done":
        return None
    for state in run.steps:
        step = Step.read(state)
        unchecked = has_writer(run) and not step.check and may_write(step, run.scope.tools)
        if state["status"] != "done" or state.get("items") == 0 or unchecked:
            return None
        if any(item.status == "skipped" for item in run.journal.step(state["key"]).items):
            return None
    sandbox, results = (
        Sandbox(run.turn["started"], run.turn["id"]),
        named_values(run.journal, run.steps),
    )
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


def _by_code(run: Run) -> str:
    return sections(_changed_writes(run) or None, _results(run))


def _results(run: Run) -> str:
    """What was printed, or else the results that no later step has used."""
    if printed := plan_output(run.journal, run.steps, run.plan_id).printed.strip():
        return clip(printed, 4000)
    values, chinese = named_values(run.journal, run.steps), is_chinese(run.turn["goal"])
    json_steps = (s for s in run.steps if s["id"] in values and "code" not in s)
    used = used_names(run.steps).union(*(Step.read(step).names for step in json_steps))
    last = {
        name: clip(for_people(value, chinese), 4000)
        for name, value in values.items()
        if name not in used and not is_secret(name, value)
    }
    if len(run.steps) == len(last) == 1:
        return next(iter(last.values())).strip()
    unnamed = {step["id"] for step in run.steps if "code" in step and not step.get("variables")}
    return sections(*((t if n in unnamed else f"{n}: {t}").strip() for n, t in last.items()))


async def _in_planners_conversation(run: Run, closing: str) -> list[BaseMessage] | None:
    """The planner's own conversation, which the provider has cached, if that will do."""
    models = run.agent.models
    if run.response_format or run.state["drafts"] or run.plan_id in ("", GIVEN):
        return None
    if not run.has_planner or await models.get("respond") is not await models.get("planner"):
        return None
    so_far = await conversation(run, final=True)
    if so_far.cut or not any(step["plan"] == run.plan_id for step in run.steps):
        return None
    *messages, last = so_far.messages
    text = sections(last.text, prompt("answer_now"), closing)
    return [*messages, with_media(HumanMessage(text), media_of(last))]


async def _writers_prompt(run: Run, outcome: Outcome, may_send_back: bool) -> list[BaseMessage]:
    limit, form = await run.services.prompt_limit("respond"), run.response_format
    drafts, so_far = run.state["drafts"], run.turn["answer"]
    unmet = outcome["unmet"] and f"Not achieved: {data(clip('; '.join(outcome['unmet']), 800))}"
    changed = _changed_writes(run)
    news = sections(unmet or None, f"Changed before it ran: {data(changed)}" if changed else None)
    if messages := await _in_planners_conversation(run, news):
        return messages
    critiques = "; ".join(dict.fromkeys(each["critique"] or "" for each in drafts))
    closing = sections(
        news or None,
        CITE if run.meter.sources and not form else None,
        f"The answer so far: {clip(so_far, limit // 4)}" if so_far and not drafts else None,
        f"Your draft: {clip(drafts[-1]['text'], limit // 4)}" if drafts else None,
        f"Revise it, and meet all that was said of your drafts: {critiques}" if drafts else None,
        instruction(form.schema) if form else None,
        None
        if may_send_back
        else 'Do not reply with "missing": answer as far as the results allow.',
    )
    summary, earlier = earlier_messages(run)
    system = Instructions.of(sections(prompt("respond"), summary), instructions(run))
    goal = f"{today(run)}\nGoal: {run.turn['goal']}"
    limit -= size_of([*exchange(system, goal, closing), *earlier])
    first, last = exchange(system, goal, await run_summary(run, limit, whole=True), closing)
    return [first, *earlier, with_media(last, [*goal_media(run), *result_media(run)])]


async def _by_model(
    run: Run, outcome: Outcome, may_send_back: bool, streamer: AnswerStreamer
) -> Answer:
    messages = await _writers_prompt(run, outcome, may_send_back)

    def read(text: str) -> Answer:
        answer, reply, form = Answer(text), None, answer_format(run, text)
        with contextlib.suppress(ValueError):
            reply = read_json(text) if text.startswith(("{", "`")) else None
        if isinstance(reply, dict) and reply.keys() == {"missing"}:
            raise MissingError(str(reply["missing"]))
        if isinstance(reply, dict) and reply.keys() == {"unmet", "answer"}:
            # Where code has named the shortfalls, the model's words would only repeat them.
            unmet = [] if outcome["unmet"] else texts_of(reply["unmet"])
            answer = Answer("" if reply["answer"] is None else as_text(reply["answer"]), unmet)
        elif not form and may_send_back and (PLAN_FENCE.search(text) or has_steps(reply)):
            raise MissingError("more calls are needed")
        elif PLAN_FENCE.search(text) or is_garbled_call(run, text) or (reply == {} and not form):
            raise ValueError("No call can be made now: answer from the results, in words.")
        if form:
            form.read(answer.text)
        return answer

    name = f"{run.node_run_id}/answer/{may_send_back}"
    reply = await call_model(run, "respond", reply_name(name), messages, streamer)
    if reply.problem and streamer.streamed:  # it has been seen, so it cannot be replaced
        return Answer(reply.text, [f"the answer is not whole: {reply.problem}"])
    written: Answer = await call_until_valid(run, "respond", name, messages, read, streamer)
    return written


async def compose(run: Run, outcome: Outcome, streamer: AnswerStreamer) -> Answer:
    """The next draft. Raises MissingError if the planner should fetch more first."""
    drafts = run.state["drafts"]
    if not drafts:
        ready = run.turn["answer"] or await _from_plan(run, outcome)
        form = answer_format(run, ready or "")
        if ready is not None and (not form or form.fits(ready)):
            return Answer(ready)
    told = any("preview" in step for step in run.steps) or outcome["writes"]
    if not has_writer(run) or (outcome["unmet"] and not told and not drafts):
        return Answer(run.turn["answer"] or _by_code(run))
    may_send_back = outcome["status"] == "done" and not drafts
    last_resort = Answer(drafts[-1]["text"] if drafts else _by_code(run))
    try:
        try:
            return await _by_model(run, outcome, may_send_back, streamer)
        except MissingError as missing:
            if may_send_back and run.can_replan and run.turn["history"]:
                raise
            last_resort.unmet.append(str(missing))
            with contextlib.suppress(MissingError):
                if may_send_back:
                    answer = await _by_model(run, outcome, False, streamer)
                    return Answer(answer.text, [*last_resort.unmet, *answer.unmet])
    except StepError as error:
        if isinstance(error, StopError):
            return Answer(
                error.answer or last_resort.text, [f"no answer was written: {error}"], str(error)
            )
        last_resort.unmet.append(f"no answer was written: {error}")
    return last_resort
