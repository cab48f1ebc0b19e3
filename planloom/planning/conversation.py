"""The thread before this turn's goal, with its older part summarised once it grows too long."""

from itertools import pairwise

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.calls.condensing import condense
from planloom.calls.model import call_until_valid, exchange
from planloom.llm.prompting import data, media_of, prompt, with_media
from planloom.llm.tokens import clip, size_of
from planloom.plan.values import compact
from planloom.planning.memory import calls_in_findings, standing_findings
from planloom.run.run import Run
from planloom.run.turns import author_of, is_users, messages_since_goal
from planloom.state import ANSWER_MESSAGE, CALL_MESSAGE, Memory


def _unsummarised(run: Run) -> tuple[str, list[BaseMessage]]:
    """The summary and the messages after it. One whose messages were removed is forgotten."""
    messages: list[BaseMessage] = list(run.state.get("messages", ()))
    ids, memory = [each.id for each in messages], run.state.get("memory", {})
    end = ids.index(run.turn["message"]) if run.turn["message"] in ids else len(ids)
    start = ids.index(last) + 1 if (last := memory.get("summarised")) in ids[:end] else 0
    start = start if start == memory.get("summarised_count", start) else 0
    shown_elsewhere: set[str | None] = {*calls_in_findings(run)}
    # The result of a call of the answer's schema is for the caller.
    pairs = (pair for pair in pairwise(messages) if str(pair[0].id).endswith(ANSWER_MESSAGE))
    shown_elsewhere |= {after.id for _, after in pairs if after.type == "tool"}
    if end == len(ids):  # a given plan has no goal to mark where its own calls begin
        own = {f"{CALL_MESSAGE}{call.call_id}" for _, call in run.journal.calls()}
        shown_elsewhere |= own | {f"{id}-result" for id in own}
    recent = [each for each in messages[start:end] if each.id not in shown_elsewhere]
    return memory["summary"] if start else "", recent


async def summarise_if_needed(run: Run) -> Memory:
    """The thread's memory, with a new summary if the conversation needs one."""
    memory, (summary, messages) = run.state.get("memory", {}), _unsummarised(run)
    if memory.get("findings") and not run.turn["history"]:  # later, a replay may need them
        memory = {**memory, "findings": standing_findings(run)}
    if not messages:
        return memory
    limit = await run.services.prompt_limit("planner" if run.has_planner else "respond") // 4
    if size_of(messages) <= limit:
        return memory
    # Down to half the limit, so that the next turns need no summary and keep a cached prefix.
    keep, size = len(messages), 0
    while keep and (size := size + size_of([messages[keep - 1]])) <= limit // 2:
        keep -= 1
    while keep < len(messages) and not is_users(messages[keep]):
        keep += 1
    lines = [summary, *(f"{_speaker(each)}: {_text(each)}" for each in messages[:keep])]
    most = await run.services.prompt_limit("executor") - 200
    (text,) = await condense(run, prompt("summarise"), ["\n".join(lines)], most)
    request = exchange(prompt("summarise"), data(text))
    summary = await call_until_valid(
        run, "executor", f"{run.node_run_id}/summary/{keep}", request, str
    )
    last = messages[keep - 1].id
    return {
        **memory,
        "summarised_count": [each.id for each in run.state["messages"]].index(last) + 1,
        "summary": clip(summary, limit // 3),
        "summarised": last or "",
    }


def _speaker(message: BaseMessage) -> str:
    return (is_users(message) and message.name) or author_of(message)


def _text(message: BaseMessage) -> str:
    if author_of(message) == "tool":
        return f"Result: {data(message.text)}"
    if str(message.id).endswith(ANSWER_MESSAGE):  # a call of the schema only repeats its text
        return message.text
    calls = (
        f"Called {c['name']} with {compact(c['args'])}" for c in getattr(message, "tool_calls", ())
    )
    return "\n".join(filter(None, [message.text, *calls]))


def earlier_messages(run: Run) -> tuple[str, list[BaseMessage]]:
    """What the thread's summary adds to the system prompt, and its recent messages.

    Tool calls become text, since a provider refuses them in a request that declares no tools.
    """
    summary, messages = _unsummarised(run)
    recent: list[BaseMessage] = []
    for each in messages:
        author, text = author_of(each), _text(each)
        if author == "ai":
            recent += [AIMessage(text)] if text else []
        elif author != "system" and (text or media_of(each)):
            text = text if author in ("human", "tool") else f"{author}: {text}"
            said = HumanMessage(text, name=each.name if is_users(each) else None)
            recent.append(with_media(said, media_of(each)))
    return summary and f"A summary of the conversation's earlier part: {data(summary)}", recent


def later_messages(run: Run) -> list[str]:
    """What middleware or a tool has added to the thread since the goal, in the user's name."""
    texts = (each.text.strip() for each in messages_since_goal(run.state) if is_users(each))
    return [text for text in texts if text not in run.turn["goal"]]
