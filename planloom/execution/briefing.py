"""The planner's prompt. What never changes comes first, and each round only adds to the end."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from planloom.execution import citations
from planloom.execution.conversation import earlier_messages
from planloom.execution.results import has_value, value_of
from planloom.execution.run import Run
from planloom.llm.client import too_small
from planloom.llm.prompting import data, prompt, sections
from planloom.llm.structured import instruction
from planloom.llm.tokens import allowance, clip, estimate, size_of
from planloom.plan.values import as_text, compact
from planloom.state import Entry, Note

_GLIMPSE = 1500  # tokens of a result that was not fetched for the planner to read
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
    today = datetime.fromisoformat(run.turn["started"])
    form = run.response_format
    text = sections(
        background,
        f"For the final answer: {instruction(form.schema)}" if form else None,
        f"(Today: {today:%a %Y-%m-%d})\n{run.turn['request']}",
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
        f"{action.tool}({compact(action.args)[1:-1]})" + " (in doubt)" * (action.status != "done")
        for action in (run.ledger if last else ())
        if action.status in ("done", "started", "dropped")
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


async def brief(run: Run) -> Briefing:
    room = await run.session.room("planner")
    system, earlier = await earlier_messages(run, room // 4)
    head = [
        SystemMessage(sections(_system(run), system)),
        *earlier,
        _opening(run, _background(run, room)),
    ]
    history = run.turn["history"]
    news = [_news(run, each["note"], each is history[-1]) for each in history]
    todo = run.plan.get("todo") and f"Still to do: {compact(run.plan['todo'])}"
    room -= size_of(head) + sum(estimate(each or "") for each in news)
    if room < -await run.session.room("planner") // 3:
        raise too_small("planner")

    entries = {
        e["key"]: e for revision in run.revisions for e in revision["steps"] if not has_value(e)
    }
    entries |= {entry["key"]: entry for entry in run.steps}
    plans = [run.journal[f"plan/{each['plan']}"] for each in history]
    scouting = {each["plan"] for each, plan in zip(history, plans, strict=True) if plan["open"]}
    results = {key: as_text(value_of(run.journal, e)) for key, e in entries.items() if has_value(e)}
    for key, text in results.items():
        results[key] = text if entries[key]["plan"] in scouting else clip(text, _GLIMPSE)
    room -= sum(estimate(_line(entry, None)) + 10 for entry in list(entries.values())[:200])
    most = allowance([*results.values(), *(plan["text"] for plan in plans)], room)

    messages = list(head)
    for exchange, plan, said in zip(history, plans, news, strict=True):
        lines = [
            _line(entry, clip(results[key], most) if key in results else None)
            for key, entry in entries.items()
            if entry["plan"] == exchange["plan"]
        ]
        shown = clip("\n".join(lines), max(room, 500))
        messages.append(AIMessage(clip(plan["text"], max(most, 100))))
        last = exchange is history[-1]
        messages.append(
            HumanMessage(sections(shown, said, todo if last and todo else None) or "Go on.")
        )
    whole = all(
        estimate(text) <= most
        and (entries[key]["plan"] in scouting or estimate(text) < _GLIMPSE - 50)
        for key, text in results.items()
    )
    return Briefing(messages, clipped=not whole)
