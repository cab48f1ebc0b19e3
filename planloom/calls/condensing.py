"""Working through text that is too long for one prompt, part by part, so that none is dropped."""

from planloom.calls.model import call_model, exchange
from planloom.calls.slots import slot
from planloom.concurrency import gather_all
from planloom.failures import StepError
from planloom.llm.prompting import data, prompt
from planloom.llm.tokens import allowance, clip, estimate, parts, size_of
from planloom.plan.values import fingerprint
from planloom.run.run import Run


async def condense(run: Run, task: str, texts: list[str], limit: int) -> list[str]:
    """The texts, with notes on each of its parts in place of any that is too long."""
    most = allowance(texts, limit)
    return await gather_all(_notes_on(run, task, text, max(most, 100)) for text in texts)


async def _notes_on(run: Run, task: str, text: str, most: int) -> str:
    if estimate(text) <= most:
        return text
    limit = await run.services.prompt_limit("executor")
    task = f"The task: {clip(task, limit // 4)}"
    limit -= size_of(exchange(prompt("condense"), task)) + 50
    while (size := estimate(text)) > most:
        pieces = list(parts(text, limit))
        words = max(most // len(pieces) // 2, 150)

        async def notes(
            number: int, piece: str, count: int = len(pieces), most: int = words
        ) -> str:
            about = f"Part {number} of {count}. Use at most {most} words."
            messages = exchange(prompt("condense"), task, about, data(piece))
            async with slot(run):
                key = f"{run.budget.subgoals}{fingerprint(task, about, piece)}"
                reply = await call_model(run, "executor", key, messages)
            if reply.problem or not reply.text:
                raise StepError("error", f"the model's notes on part {number} are not whole")
            return f"[notes on part {number} of {count}] {reply.text}"

        text = "\n".join(await gather_all(notes(*each) for each in enumerate(pieces, 1)))
        if estimate(text) > max(size * 0.9, most):
            raise StepError(
                "error", "the text is too long for one answer: work through it in parts"
            )
    return text
