"""The thread before this turn's goal, with its older part summarised once it grows too long."""

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.calls.condensing import condense
from planloom.calls.model import call_until_valid, exchange
from planloom.llm.prompting import data, media_of, prompt, with_media
from planloom.llm.tokens import clip, size_of
from planloom.plan.values import compact
from planloom.run.run import Run
from planloom.run.turns import messages_since_goal
from planloom.state import ANSWER_MESSAGE, CALL_MESSAGE, Memory


def _unsummarised(run: Run) -> tuple[str, list[BaseMessage]]:
    """The summary and the messages after it. One whose messages were removed is forgotten."""
    messages: list[BaseMessage] = list(run.state.get("messages", ()))
    if run.services.can_ask:  # in a stored thread, earlier results are variables, and shown as such
        messages = [each for each in messages if not (each.id or "").startswith(CALL_MESSAGE)]
    ids, memory = [each.id for each in messages], run.state.get("memory", {})
    end = ids.index(run.turn["message"]) if run.turn["message"] in ids else len(ids)
    if (last := memory.get("summarised")) in ids[:end]:
        return memory["summary"], messages[ids.index(last) + 1 : end]
    return "", messages[:end]


async def summarise_if_needed(run: Run) -> Memory:
    """The thread's memory, with a new summary if the conversation needs one."""
    memory, (summary, messages) = run.state.get("memory", {}), _unsummarised(run)
    if not messages:
        return memory
    limit = await run.services.prompt_limit("planner" if run.has_planner else "respond") // 4
    if size_of(messages) <= limit:
        return memory
    # Down to half the limit, so that the next turns need no summary and keep a cached prefix.
    keep, size = len(messages), 0
    while keep and (size := size + size_of([messages[keep - 1]])) <= limit // 2:
        keep -= 1
    while keep < len(messages) and messages[keep].type != "human":
        keep += 1
    lines = [summary, *(f"{each.type}: {_text(each)}" for each in messages[:keep])]
    most = await run.services.prompt_limit("executor") - 200
    (text,) = await condense(run, prompt("summarise"), ["\n".join(lines)], most)
    request = exchange(prompt("summarise"), data(text))
    summary = await call_until_valid(
        run, "executor", f"{run.node_run_id}/summary/{keep}", request, str
    )
    return {
        **memory,
        "summary": clip(summary, limit // 3),
        "summarised": messages[keep - 1].id or "",
    }


def _text(message: BaseMessage) -> str:
    if message.type == "tool":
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
        if each.type == "ai" and _text(each):
            recent.append(AIMessage(_text(each)))
        elif each.type in ("human", "tool") and (_text(each) or media_of(each)):
            recent.append(with_media(HumanMessage(_text(each)), media_of(each)))
    return summary and f"A summary of the conversation's earlier part: {data(summary)}", recent


def later_messages(run: Run) -> list[str]:
    """What middleware or a tool has added to the thread since the goal, in the user's name."""
    texts = (each.text.strip() for each in messages_since_goal(run.state) if each.type == "human")
    return [text for text in texts if text not in run.turn["goal"]]
