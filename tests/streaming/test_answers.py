"""Only the answer streams, once, and it keeps what the provider said of it."""

import pytest
from langchain.agents.middleware import ModelRetryMiddleware, dynamic_prompt, wrap_model_call
from langchain_core.messages import AIMessage

from planloom import create_plan_agent
from tests.core.kit import agent, python, say, spoken
from tests.middleware.kit import ToolCaller
from tests.streaming.kit import LONG, shop_agent


def pieces(graph):
    return spoken(graph.stream(say(), stream_mode="messages"))


@pytest.mark.parametrize(
    "fence", ["```python", "```", "~~~plan", "~~~python", "```python-script-v2"]
)
def test_calls_in_any_fence_after_a_long_lead_in_do_not_stream(fence):
    lines = "mail('hi')", "answer('Sent.')"
    graph, shop = shop_agent("\n".join([LONG, fence, *lines, fence[:3]]), python(*lines))
    assert "mail" not in "".join(pieces(graph))
    assert shop.mails == ["hi"]


def test_an_answer_goes_on_streaming_after_a_block_of_code():
    text = f"{LONG}\n```python\nprint(1)\n```\n{LONG}"
    streamed = pieces(shop_agent(text)[0])
    assert "".join(streamed) == text and "print" not in streamed[-1]


def test_an_answer_that_a_wrapper_edits_is_sent_once():
    @wrap_model_call
    def edit(request, handler):
        return AIMessage(handler(request).result[0].text.replace("money", "cash"))

    assert pieces(agent([], LONG, middleware=[edit])[0]) == [LONG.replace("money", "cash")]


def test_wrappers_that_leave_the_answer_alone_let_it_stream():
    hooks = [ModelRetryMiddleware(), dynamic_prompt(lambda request: "Be brief.")]
    assert len(pieces(agent([], LONG, middleware=hooks)[0])) > 1


@pytest.mark.parametrize("text", ["Hello.", python("answer('Hello.')")])
def test_the_answer_has_the_metadata_of_its_reply(text):
    metadata = {"model_name": "m", "finish_reason": "stop"}
    model = ToolCaller(reply=lambda _: AIMessage(text, response_metadata=metadata))
    state = create_plan_agent(model).invoke(say())
    assert state["messages"][-1].response_metadata == metadata
