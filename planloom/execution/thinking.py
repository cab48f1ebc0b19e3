"""A think step: one model call with no tools."""

import re
from typing import Any

from planloom.execution import citations
from planloom.execution.asking import ask_until, conversation
from planloom.execution.calls import admitted
from planloom.execution.condensing import fit
from planloom.execution.run import Run
from planloom.llm.prompting import data, prompt, sections
from planloom.llm.structured import instruction
from planloom.llm.tokens import clip, size_of
from planloom.plan.replies import read_json
from planloom.plan.schema import Step
from planloom.plan.templates import write
from planloom.plan.values import as_text, plain

_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)
_ONE_WORD = re.compile(r"[\w.:/@+-]{0,40}", re.ASCII)


def marked(text: str) -> str:
    """A result in a prompt. A single word needs no fence, and reads better without."""
    return text if _ONE_WORD.fullmatch(text) else data(text)


def wants_json(step: Step) -> bool:
    return step.returns is not None and step.returns.get("type") != "string"


async def think(
    run: Run, step: Step, template: str, values: dict[str, Any], key: str, feedback: str | None
) -> Any:
    room = await run.session.room("executor")
    system = sections(prompt("think"), run.agent.system_prompt)
    goal = f"{run.today}\nThe larger job: {run.turn['goal']}" if run.turn["goal"] else None
    closing = sections(
        citations.INSTRUCTION if run.books.sources and "source" in template.lower() else None,
        f"The result must satisfy: {step.done_when}" if step.done_when else None,
        instruction(step.returns or {}) if wants_json(step) else None,
        feedback and clip(feedback, room // 4),
    )
    room -= size_of(conversation(system, goal, template, closing))
    repeats = max((template.count(f"{{{{{source}}}}}") for source in values), default=1)
    texts = await fit(run, template, list(map(as_text, values.values())), room // max(repeats, 1))
    task = write(template, dict(zip(values, texts, strict=True)), marked)

    def read(text: str) -> Any:
        if wants_json(step):
            return plain(read_json(text))
        return fenced[1] if (fenced := _FENCED.fullmatch(text)) else citations.verify(run, text)

    async with admitted(run):
        messages = conversation(system, goal, f"Your step: {task}", closing)
        return await ask_until(run, "executor", key, messages, read)
