"""The thread's messages hold every call that ran, and a goal may be an image."""

import asyncio

import pytest
from langchain_core.tools import tool

from planloom import UsageError, create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, agent, answer, python, say

IMAGE = {"type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png"}


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("corrected", ["I cannot.", python("answer('I cannot.')")])
def test_an_early_read_of_an_invalid_plan_is_among_the_messages(corrected, ends):
    async def look() -> str:
        """Look."""
        await asyncio.sleep(0 if ends else 60)
        return "seen"

    invalid = python("a = look()", "b = 1", *["# a long plan"] * 30, "c = no_such_tool()")
    model = ScriptedModel(invalid, corrected, default=OK, delay=0.05)
    state = create_plan_agent(model, [read_only(look)]).invoke(say())
    _, call, result, _ = state["messages"]
    assert call.tool_calls[0]["id"] == result.tool_call_id
    assert result.status == ("success" if ends else "error")


def test_every_artifact_of_a_large_fan_out_reaches_the_caller():
    @tool(response_format="content_and_artifact")
    def search(n: int) -> tuple[str, dict | None]:
        """Search."""
        return "found", {"n": n} if n < 23 else None

    state = agent([read_only(search)])[0].invoke({"plan": "[search(n) for n in range(25)]"})
    *found, rest = (each for each in state["messages"] if each.type == "tool")
    assert sorted(each.artifact["n"] for each in found) == list(range(23))
    assert rest.text == "2 more calls"


def test_a_message_with_only_an_image_is_answered():
    graph, model = agent([], "Send a photo.", "Got it.", saved=True)
    graph.invoke(say("I want a refund."), THREAD)
    assert answer(graph.invoke(say([IMAGE]), THREAD)) == "Got it."
    assert IMAGE in model.requests[-1][-1].content


def test_a_message_with_only_empty_text_is_no_goal():
    with pytest.raises(UsageError, match="goal is empty"):
        agent([], "Hello.")[0].invoke(say([{"type": "text", "text": " "}]))
