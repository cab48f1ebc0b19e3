"""The planner's prompt. What never changes comes first, and each round only adds to the end."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from planloom.execution import citations
from planloom.execution.results import has_value, value_of
from planloom.execution.run import Run
from planloom.llm import small
from planloom.llm.client import too_small
from planloom.llm.prompting import data, prompt, sections
from planloom.llm.structured import instruction
from planloom.llm.tokens import allowance, clip, estimate, size_of
from planloom.plan.values import as_text, compact
from planloom.reasoning.conversation import earlier_messages
from planloom.reasoning.evidence import digested
from planloom.state import Entry, Note

_GLIMPSE = 1500  # tokens of a result that was not fetched for the planner to read
_ROWS = 100  # a longer table is for code to work on, so its first and last rows will do
_BACKGROUND = 4000
_MODES = {
    "auto": None,
    "plan_once": "Plan the whole job now: you will not be asked again, so never use open.",
    "react": "Plan only the next action, or a few side by side. You will see their results.",
}
_LEADS = {
    "round": "",
    "failure": "The plan failed.",
    "goal_check": "The goal check found:",
    "evidence": "The results do not answer the goal. Lacking:",
    "claim": "No call was made. Plan it, reply with `unmet`, or if you only quote, say this again:",
    "feedback": "The user wrote:",
    "message": "The run was interrupted, and the user wrote this. It may be a new goal:",
}


@dataclass
class Briefing:
    messages: list[BaseMessage]
    clipped: bool
    """Something that the planner asked to see was too long to show."""


def _system(run: Run) -> str:
    settings = run.settings
    tools = [
        tool.listing for tool in run.tools.values() if not (settings.read_only and tool.writes)
    ]
    return sections(
        prompt("planner_small" if settings.small_model else "planner"),
        _MODES[settings.mode],
        "This run is read-only: nothing can be changed." if settings.read_only else None,
        'A person reviews the plan: give every step a short "title".' if run.under_review else None,
        "Nobody can answer a question, so never ask." if run.sub else None,
        citations.INSTRUCTION if any(tool.source for tool in run.tools.values()) else None,
        "Tools:\n" + ("\n".join(tools) or "none"),
        run.agent.system_prompt,
    )


def _background(run: Run, room: int) -> str:
    found = {
        f"{name} = {finding['action']} gave": as_text(value_of(journal, finding))
        for name, (journal, finding) in run.findings.items()
    }
    inputs = {f"{name} =": compact(value) for name, value in run.inputs.items()}
    most = allowance([*found.values(), *inputs.values()], min(room // 4, _BACKGROUND))

    def listed(title: str, texts: dict[str, str]) -> str | None:
        lines = [f"{name} {data(clip(text, most))}" for name, text in texts.items()]
        return "\n".join([title, *lines]) if lines else None

    shapes = {f"{tool} ->": shape for tool, shape in run.memory.get("shapes", {}).items()}
    lessons = "\n".join(run.turn["lessons"])
    return sections(
        listed("Results of earlier turns, usable by id but perhaps out of date:", found),
        listed("Inputs, usable by name:", inputs),
        "\n".join(f"Seen before: {tool} {data(shape)}" for tool, shape in shapes.items()),
        lessons and f"Notes from similar goals. They are advice and may be wrong:\n{data(lessons)}",
    )


def _opening(run: Run, background: str) -> HumanMessage:
    form = run.response_format
    text = sections(
        background,
        f"For the final answer: {instruction(form.schema)}" if form else None,
        run.turn["request"] if run.settings.small_model else f"{run.today}\n{run.turn['request']}",
    )
    asked = next((m for m in run.state.get("messages", ()) if m.id == run.turn["message"]), None)
    blocks: list[Any] = asked.content if asked and isinstance(asked.content, list) else []
    media = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
    return HumanMessage([{"type": "text", "text": text}, *media] if media else text)


def _news(run: Run, note: Note | None, last: bool) -> str | None:
    if not note or note["reason"] == "round":
        return None
    from_user = note["reason"] in ("feedback", "message")
    said = note["text"] if from_user or not note["text"] else data(note["text"])
    writes = [
        action.call + " (in doubt)" * (action.status != "done")
        for action in (run.ledger.under(()) if last else ())
    ]
    return sections(
        f"{_LEADS[note['reason']]} {said}".strip(),
        (writes and f"Writes already made: {data(clip('; '.join(writes), 600))}") or None,
        prompt("replan") if last and run.steps and not run.settings.small_model else None,
    )


def _line(entry: Entry, result: str | None) -> str:
    if entry["status"] == "skipped":
        return f"{entry['id']} was skipped"
    error = f"{entry['status']}: {data(entry['error'])}" if "error" in entry else "did not run"
    if result is None:
        return f"{entry['id']} {error}"
    return f"{entry['id']} = {data(result)}" + f" (None where {error})" * ("error" in entry)


def _view(value: Any, scouted: bool) -> tuple[str, bool]:
    """A result as the planner is to see it, and whether that is all of it."""
    text = as_text(value)
    table = isinstance(value, list) and len(value) > _ROWS and isinstance(value[0], dict)
    shown = text if scouted and not table else clip(text, _GLIMPSE)
    if shown is not text and isinstance(value, list):
        return f"{shown} ({len(value)} items in all)", False
    return shown, shown is text


def _rounds(run: Run, room: int) -> tuple[list[BaseMessage], bool]:
    """Each earlier reply and what came of it, and whether a result that matters was cut."""
    history = run.turn["history"]
    plans = {each["plan"]: run.journal[f"plan/{each['plan']}"] for each in history}
    dropped = [e for revision in run.revisions for e in revision["steps"] if not has_value(e)]
    entries = {entry["key"]: entry for entry in (*dropped, *run.steps)}
    views = {
        key: _view(value_of(run.journal, entry), plans.get(entry["plan"], {}).get("open", False))
        for key, entry in entries.items()
        if has_value(entry)
    }
    news = [_news(run, each["note"], each is history[-1]) for each in history]
    if history and run.plan.get("todo"):
        news[-1] = sections(news[-1], f"Still to do: {compact(run.plan['todo'])}")
    room -= sum(estimate(each or "") for each in news)
    room -= sum(estimate(_line(entry, None)) + 10 for entry in list(entries.values())[:200])
    most = allowance(
        [*(text for text, _ in views.values()), *(p["text"] for p in plans.values())], room
    )

    messages: list[BaseMessage] = []
    for exchange, said in zip(history, news, strict=True):
        lines = [
            _line(entry, clip(views[key][0], most) if key in views else None)
            for key, entry in entries.items()
            if entry["plan"] == exchange["plan"]
        ]
        messages.append(AIMessage(clip(plans[exchange["plan"]]["text"], max(most, 100))))
        shown = sections(clip("\n".join(lines), max(room, 500)), said)
        messages.append(HumanMessage(shown or "Go on."))
    cut = {
        entries[key]["id"]
        for key, (text, whole) in views.items()
        if not whole or estimate(text) > most
    }
    return messages, bool(cut and cut - digested(run))


async def brief(run: Run) -> Briefing:
    room = await run.session.room("planner")
    system, earlier = await earlier_messages(run, room // 4)
    head = [
        SystemMessage(sections(_system(run), system)),
        *(small.examples() if run.settings.small_model else ()),
        *earlier,
        _opening(run, _background(run, room)),
    ]
    if size_of(head) > room * 4 // 3:
        raise too_small("planner")
    rounds, clipped = _rounds(run, room - size_of(head))
    return Briefing([*head, *rounds], clipped)
