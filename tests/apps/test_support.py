"""A support desk that hands a customer on from stage to stage, each with its prompt and tools."""

from typing import NotRequired

from langchain.agents import AgentState
from langchain.agents.middleware import wrap_model_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.core.kit import THREAD, answer, say


class Case(AgentState):
    stage: NotRequired[str]
    covered: NotRequired[bool]
    fault: NotRequired[str]


def desk(kit, model, repairs):
    def hand_on(runtime, **update):
        done = ToolMessage("Noted.", tool_call_id=runtime.tool_call_id)
        return Command(update={**update, "messages": [done]})

    @tool
    def note_warranty(covered: bool, runtime: ToolRuntime) -> Command:
        """Note whether the device is under warranty."""
        return hand_on(runtime, covered=covered, stage="diagnosis")

    @tool
    def note_fault(fault: str, runtime: ToolRuntime) -> Command:
        """Note what is broken."""
        return hand_on(runtime, fault=fault, stage="repair")

    @tool
    def book_repair(runtime: ToolRuntime) -> str:
        """Book the repair."""
        repairs.append((runtime.state["fault"], runtime.state["covered"]))
        return "Booked for Monday."

    stages = {
        "reception": ("Find out about the warranty.", note_warranty),
        "diagnosis": ("Find out what is broken. Covered: {covered}.", note_fault),
        "repair": ("Book a repair of the {fault}.", book_repair),
    }

    @wrap_model_call
    def by_stage(request, handler):
        prompt, own = stages[request.state.get("stage", "reception")]
        system = SystemMessage(prompt.format(**request.state))
        return handler(request.override(system_message=system, tools=[own]))

    tools = [own for _, own in stages.values()]
    options = {"state_schema": Case, "middleware": [by_stage], "checkpointer": InMemorySaver()}
    return kit.create(model, tools, **options)


def test_each_stage_takes_over_within_a_turn_and_across_turns(kit):
    repairs = []
    model = kit.model(
        "Is it under warranty?",
        *(("note_warranty", {"covered": True}), "What is broken?"),
        *(("note_fault", {"fault": "screen"}), ("book_repair", {}), "Monday it is."),
    )
    graph = desk(kit, model, repairs)
    states = [graph.invoke(say(text), THREAD) for text in ("It broke.", "Yes.", "The screen.")]
    assert [each.get("stage") for each in states] == [None, "diagnosis", "repair"]
    assert (repairs, answer(states[-1])) == ([("screen", True)], "Monday it is.")
    expected = ["the warranty."] * 2 + ["Covered: True."] * 2 + ["repair of the screen."] * 2
    assert all(words in prompt for words, prompt in zip(expected, kit.prompts, strict=True))
