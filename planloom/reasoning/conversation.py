"""The thread before this turn's goal, with its older part summarised once it grows too long."""

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.execution.asking import ask_until, conversation
from planloom.execution.condensing import fit
from planloom.execution.run import Run
from planloom.llm.prompting import data, prompt, sections
from planloom.llm.tokens import clip, size_of


async def earlier_messages(run: Run, room: int) -> tuple[str, list[BaseMessage]]:
    """What the thread adds to the system prompt, and its recent exchanges."""
    messages: list[BaseMessage] = list(run.state.get("messages", ()))
    instructions = [message.text for message in messages if message.type == "system"]
    end = next((at for at, m in enumerate(messages) if m.id == run.turn["message"]), len(messages))
    start = run.memory.get("summarised", 0)
    if size_of(messages[start:end]) > room:
        # Down to half the room, so that the next turns need no summary and keep a cached prefix.
        keep, size = end, 0
        while keep > start and (size := size + size_of([messages[keep - 1]])) <= room // 2:
            keep -= 1
        while keep < end and messages[keep].type != "human":
            keep += 1
        await _summarise(run, messages[start:keep], room // 3)
        start = run.memory["summarised"] = keep
    summary = run.memory.get("summary")
    recent: list[BaseMessage] = [
        (HumanMessage if message.type == "human" else AIMessage)(message.text)
        for message in messages[start:end]
        if message.type in ("human", "ai") and message.text
    ]
    so_far = summary and f"A summary of the conversation's earlier part: {data(summary)}"
    return sections(*dict.fromkeys(instructions), so_far), recent


async def _summarise(run: Run, messages: list[BaseMessage], most: int) -> None:
    lines = [run.memory.get("summary", ""), *(f"{m.type}: {m.text}" for m in messages)]
    room = await run.session.room("executor") - 200
    (text,) = await fit(run, prompt("summarise"), ["\n".join(lines)], room)
    request = conversation(prompt("summarise"), data(text))
    summary = await ask_until(run, "executor", f"{run.epoch}/summary/{len(messages)}", request, str)
    run.memory["summary"] = clip(summary, most)
