"""Working through text that is too long for one prompt, part by part, so that none is dropped."""

from planloom.concurrency import gather_all
from planloom.execution.asking import ask, conversation
from planloom.execution.calls import admitted
from planloom.execution.failures import StepError
from planloom.execution.run import Run
from planloom.llm.prompting import data, prompt
from planloom.llm.tokens import allowance, clip, estimate, parts, size_of
from planloom.plan.values import fingerprint


async def fit(run: Run, task: str, texts: list[str], room: int) -> list[str]:
    """The texts, with notes on each of its parts in place of any that is too long."""
    most = allowance(texts, room)
    return await gather_all(_condense(run, task, text, max(most, 100)) for text in texts)


async def _condense(run: Run, task: str, text: str, most: int) -> str:
    if estimate(text) <= most:
        return text
    room = await run.session.room("executor")
    task = f"The task: {clip(task, room // 4)}"
    room -= size_of(conversation(prompt("condense"), task)) + 50
    while (size := estimate(text)) > most:
        pieces = list(parts(text, room))
        words = max(most // len(pieces) // 2, 150)

        async def notes(
            number: int, piece: str, count: int = len(pieces), most: int = words
        ) -> str:
            about = f"Part {number} of {count}. Use at most {most} words."
            messages = conversation(prompt("condense"), task, about, data(piece))
            async with admitted(run):
                key = f"{run.who}{fingerprint(task, about, piece)}"
                reply = await ask(run, "executor", key, messages)
            if reply["cut"] or not reply["text"]:
                raise StepError("error", f"the model's notes on part {number} are not whole")
            return f"[notes on part {number} of {count}] {reply['text']}"

        text = "\n".join(await gather_all(notes(*each) for each in enumerate(pieces, 1)))
        if estimate(text) > max(size * 0.9, most):
            raise StepError("error", "the text is too long for one answer: split it with for_each")
    return text
