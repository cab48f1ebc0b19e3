"""The planner's conversation. What never changes comes first, and a round only adds to its end."""

import re
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.adapter.tool import Tool
from planloom.llm.client import too_small
from planloom.llm.prompting import CITE, Instructions, data, prompt, sections, with_media
from planloom.llm.structured import instruction
from planloom.llm.tokens import allowance, clip, estimate, size_of
from planloom.plan.library import listing
from planloom.plan.python.program import aliases, functions_of
from planloom.plan.sandbox.interpreter import MODULES
from planloom.plan.values import preview
from planloom.plan.values.media import media_in
from planloom.planning import catalogue
from planloom.planning.conversation import earlier_messages, later_messages
from planloom.planning.feedback import earlier_writes, fitted, show_round
from planloom.planning.memory import recall, standing_findings
from planloom.redaction import is_secret
from planloom.run.prompt_parts import goal_media, instructions, today
from planloom.run.results import combine
from planloom.run.run import Run
from planloom.run.turns import is_users, messages_since_goal
from planloom.state import FROM_USER
from planloom.storage.records import Feedback

_BACKGROUND = 4000
_EARLIER_IMAGES = 4
_RECENT = 30_000
"""Tokens of recent results that stay whole. Every later call pays for them, even if cached."""
_WRITE_SHAPE = 100
_MODES = {
    "auto": None,
    "plan_once": "Plan the whole job now: you will not be asked for another plan.",
    "react": "Plan only the next action, or a few side by side. You will see their results.",
}


@dataclass(frozen=True)
class Conversation:
    messages: list[BaseMessage]
    newest: Feedback
    """What this request adds. It is stored with the reply."""
    cut: list[str]
    """The last round's results that were too long to show."""


def _system(run: Run, summary: str, limit: int) -> Instructions:
    settings, tools = run.settings, run.scope.tools
    usable = [tool for tool in tools.values() if not (settings.read_only and tool.writes)]
    aside = sorted(aliases(functions_of(tools)).items())
    renamed = ", ".join(f"{name} is {alias}" for name, alias in aside)
    own = sections(
        prompt("planner", modules=", ".join(sorted(MODULES))),
        f"A tool has taken a built-in's name, so the built-in {renamed}." if renamed else None,
        _MODES[settings.mode],
        "This run is read-only: nothing can be changed." if settings.read_only else None,
        "A person reviews the plan: comment each step briefly." if run.under_review else None,
        "Nobody can answer a question, so never ask." if run.scope.parent else None,
        CITE if any(tool.source for tool in usable) else None,
    )

    def listed(chosen: list[Tool]) -> str:
        plans = listing(run.agent.plans, [tool.name for tool in chosen])
        return sections(catalogue.listing(chosen, limit), plans, summary)

    return Instructions.of(own, instructions(run), tools=usable, list_tools=listed)


async def _background(run: Run, limit: int) -> Feedback:
    """What the planner starts with beside the goal."""
    findings, inputs = standing_findings(run), run.scope.inputs
    values = run.outside_values({*inputs, *(each["id"] for each in findings)})
    values |= {name: "(secret)" for name, value in inputs.items() if is_secret(name, value)}
    most = min(limit // 4, _BACKGROUND)
    most = allowance([fitted(value, most)[0] for value in values.values()], most)

    def listed(title: str, names: dict[str, str]) -> str | None:
        lines = [f"{head} {data(fitted(values[name], most)[0])}" for name, head in names.items()]
        return "\n".join([title, *lines]) if lines else None

    found = {each["id"]: f"{each['id']}, from {each['action']}:" for each in findings}
    lessons, shapes = await recall(run)
    known = [_shape_line(run.scope.tools[name], shape) for name, shape in shapes.items()]
    advice = "\n".join(lessons)
    tools = list(run.scope.tools.values())
    # Middleware may hide tools from the planner, and has not been asked yet.
    may_hide = run.agent.middleware.having("wrap_model_call")
    suggests = catalogue.is_too_long(tools, limit) and not may_hide
    likely = catalogue.best_for(run.turn["goal"], tools) if suggests else []
    text = sections(
        "Tools that may fit:\n" + clip("\n".join(tool.listing for tool in likely), limit // 4)
        if likely
        else None,
        "Shapes of the tools' results (a bare key is a str):\n"
        + data(clip("\n".join(known), limit // 4))
        if known
        else None,
        listed("Variables from earlier turns, perhaps out of date:", found),
        listed("Inputs, which are variables:", {name: f"{name} =" for name in inputs}),
        advice and f"Notes from similar goals. They are advice and may be wrong:\n{data(advice)}",
        earlier_writes(run),
    )
    return Feedback(text, text)


def _shape_line(tool: Tool, shape: str) -> str:
    """A plan needs little of a write's result but its id, which comes early."""
    short = re.sub(r":str(?=[,}])", "", shape)
    return f"{tool.python_name} -> {preview(short, _WRITE_SHAPE) if tool.writes else short}"


def _opening(run: Run, background: str) -> BaseMessage:
    form = run.scope.response_format
    names = [each.name for each in messages_since_goal(run.state) if is_users(each) and each.name]
    text = sections(
        background,
        f"For the final answer: {instruction(form.schema)}" if form else None,
        f"{today(run)}\n{run.turn['request']}",
        *later_messages(run),
        f"(Written in turn by {', '.join(names)}.)" if len({*names}) > 1 else None,
    )
    found = {each["id"] for each in standing_findings(run)}
    media = [*media_in(run.outside_values(found))[-_EARLIER_IMAGES:], *goal_media(run)]
    return with_media(HumanMessage(text, name=names[0] if len({*names}) == 1 else None), media)


def _oldest_kept(sizes: list[int], limit: int, spare: int = 0) -> int:
    """Where the kept part of a growing list begins. It moves seldom, so that the cache survives.

    Until it first moves, the list may also fill the `spare` room.
    """
    first = total = 0
    for at, size in enumerate(sizes):
        total += size
        if total > limit + (0 if first else spare):
            while first < at and total > max(limit // 3, size):
                total, first = total - sizes[first], first + 1
    return first


def _rounds(run: Run, shown: list[Feedback], limit: int) -> list[BaseMessage]:
    """Each reply and what came of it. Older results shrink to stubs, and the oldest rounds go."""
    records = (run.journal.plan(each["plan"]) for each in run.turn["history"])
    replies = [clip(record.text if record else "", limit // 4) or "(nothing)" for record in records]
    texts = [clip(each.text, limit) for each in shown]
    sizes = [estimate(reply) + estimate(text) for reply, text in zip(replies, texts, strict=True)]
    for_stubs = min(limit // 4, _RECENT // 2)
    whole = _oldest_kept(sizes, min(limit * 3 // 4, _RECENT), for_stubs)
    stubs = [
        (clip(reply, 300), each.stub) for reply, each in zip(replies[:whole], shown, strict=False)
    ]
    spare = min(for_stubs, max(limit - sum(sizes[whole:]), 0))
    first = _oldest_kept([estimate(reply) + estimate(stub) for reply, stub in stubs], spare)

    messages: list[BaseMessage] = []
    if first:
        done = [each for each in run.turn["history"][:first] if each["note"]]
        said = [n["text"] for each in done if (n := each["note"]) and n["reason"] in FROM_USER]
        gone = sections("Their variables remain.", *(f"The user wrote: {text}" for text in said))
        messages += [AIMessage(f"({first} earlier rounds are left out.)"), HumanMessage(gone)]
    for reply, stub in stubs[first:]:
        messages += [AIMessage(reply), HumanMessage(stub)]
    for reply, text, each in zip(replies[whole:], texts[whole:], shown[whole:], strict=True):
        results = [run.journal.step(key) for key in each.media]
        media = media_in([combine(run.journal, step.items, step.many) for step in results])
        messages += [AIMessage(reply), with_media(HumanMessage(text), media)]
    return messages


async def conversation(run: Run, final: bool = False) -> Conversation:
    """With `final`, the model is only to answer from it."""
    limit, history = await run.services.prompt_limit("planner"), run.turn["history"]
    summary, earlier = earlier_messages(run)
    # What the planner was shown is stored under the id of the plan that it then made.
    stored = [run.journal.feedback(each["plan"]) for each in history]
    background = next(iter(stored), None) or await _background(run, limit)
    head = [_system(run, summary, limit), *earlier, _opening(run, background.text)]
    # A wrapper may shorten the prompt, or choose a larger model.
    if size_of(head) > limit * 4 // 3 and not run.agent.middleware.having("wrap_model_call"):
        raise too_small("planner")
    if not history:
        return Conversation(head, background, [])
    limit = max(limit - size_of(head), 600)
    newest = show_round(run, history[-1], limit * 2 // 3, final)
    shown = [
        feedback or show_round(run, each, limit // 8).feedback
        for each, feedback in zip(history, stored[1:], strict=False)
    ]
    rounds = _rounds(run, [*shown, newest.feedback], limit)
    return Conversation([*head, *rounds], newest.feedback, newest.cut)
