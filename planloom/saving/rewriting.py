"""Having the planner's model write the general plan, where the run's own steps are not it."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.calls.model import CORRECTIONS, exchange
from planloom.errors import ModelError, PlanError
from planloom.llm.client import Listener, PromptTooLongError
from planloom.llm.prompting import prompt
from planloom.llm.tokens import clip
from planloom.plan.header import read_header
from planloom.plan.python.compiler import compile_plan
from planloom.plan.replies import plan_block
from planloom.plan.schema import Plan, Step
from planloom.plan.validation import Rules, validate
from planloom.plan.values import preview
from planloom.redaction import is_secret
from planloom.run.agent import Agent
from planloom.saving.recording import Recording


class NotGeneralError(Exception):
    """Why the model gave no plan that could be proved."""


async def rewrite(
    agent: Agent,
    recording: Recording,
    inputs: dict[str, Any],
    doubt: str,
    objection: Callable[[Plan], Awaitable[str | None]],
) -> Plan:
    """A plan that `objection` finds nothing wrong with. Raises NotGeneralError."""
    tools = {name: agent.tools[name] for name in sorted(recording.named_tools)}
    try:
        window = agent.settings.context_window or await agent.models.window("planner")
        shown = (
            f"{n} = {'(secret)' if is_secret(n, v) else preview(repr(v), 300)}"
            for n, v in inputs.items()
        )
        messages: list[BaseMessage] = exchange(
            prompt("generalise"),
            "Tools:\n" + "\n".join(tool.listing for tool in tools.values()),
            f"Goal: {recording.state['turn']['goal']}",
            "Inputs:\n" + "\n".join(shown) if inputs else None,
            *_rounds(recording, window // 2),
            f"It cannot be kept as it is: {doubt}.",
        )
        for _ in range(CORRECTIONS + 1):
            reply = await agent.models.request("planner", messages, {}, agent.settings, Listener())
            if (block := plan_block(reply["text"])) is None:
                raise NotGeneralError(f"the model wrote none ({preview(reply['text'], 200)})")
            try:
                plan = _read(block, Rules(tools, inputs))
                if not (wrong := await objection(plan)):
                    return plan
            except PlanError as error:
                wrong = "; ".join(error.faults)
            again = f"That plan cannot be used: {wrong}.\nSend the whole plan, corrected."
            messages += [AIMessage(reply["text"]), HumanMessage(again)]
    except (ModelError, PromptTooLongError) as error:
        cause = error if isinstance(error, ModelError) else "the run is too long for its window"
        raise NotGeneralError(f"the model could not be asked ({cause})") from None
    raise NotGeneralError(f"the model's was refused too: {wrong}")


def _rounds(recording: Recording, limit: int) -> Iterator[str]:
    """Each plan of the run with what the planner was shown before it, and the repairs."""
    journal, history = recording.journal, recording.state["turn"]["history"]
    share = limit // (2 * len(history))
    for at, each in enumerate(history):
        if at and (feedback := journal.feedback(each["plan"])):
            yield clip(feedback.text, share)
        if record := journal.plan(each["plan"]):
            yield clip(record.text, share)
    for entry in recording.state["plan"]["steps"]:
        if "remedies" in entry:
            yield f"A step was repaired to: {entry.get('code') or Step.read(entry).dump()}"


def _read(source: str, rules: Rules) -> Plan:
    """Without the header, if the model has written one."""
    steps = compile_plan(source).steps
    header = read_header(steps)
    own = [Step(code=f"{n} = {v!r}") for n, v in header.defaults.items() if n not in rules.names]
    plan = Plan(steps=own + header.body)
    if wrong := validate(plan, rules):
        raise PlanError(*map(str, wrong[:10]))
    if set_again := {name for step in plan.steps for name in step.variables} & {*rules.names}:
        raise PlanError(f"it sets the input {min(set_again)}, which it must only read")
    return plan
