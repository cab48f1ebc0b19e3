import re

import pytest

from planloom import chat_model, create_plan_agent, read_only
from planloom.llm.tokens import size_of
from planloom.testing import ScriptedModel
from tests.core.kit import *
from tests.endpoint import Endpoint, Refusal

WINDOW = 16_000


def book(filler, size=2_000_000):
    line = filler * 20 + "\n"
    lines = [line] * (size // len(line.encode()))
    for number, at in enumerate((0, len(lines) // 2, -1)):
        lines[at] = f"NEEDLE{number}\n"

    def read_book() -> str:
        return "".join(lines)

    return read_only(read_book)


def needles(seen):
    return " ".join(sorted(set(re.findall(r"NEEDLE\d", seen)))) or "nothing"


READ = step("text", "read_book")


@pytest.mark.parametrize("filler", ["lorem ipsum ", "很长的中文"])
@pytest.mark.parametrize(
    "replies",
    [
        [plan(READ)],
        [plan(READ, {"id": "t", "think": "Find them in {{text}}"}, answer="{{t}}")],
        [plan(READ, open=True), "I saw the first and the last."],
    ],
    ids=["answer", "think", "scouting"],
)
def test_two_megabytes_pass_through_a_small_window_whole(filler, replies):
    reader = ScriptedModel(default=needles)
    graph, planner = agent(
        [book(filler)], *replies, executor=reader, respond=reader, context_window=WINDOW
    )
    state = graph.invoke(say("找出所有的针"))
    assert (answer(state), status(state)) == ("NEEDLE0 NEEDLE1 NEEDLE2", "done")
    assert max(map(size_of, reader.requests + planner.requests)) < WINDOW * 0.75


def test_a_long_table_is_shown_to_the_planner_by_its_ends_and_worked_on_by_code():
    def rows() -> list:
        return [{"n": n} for n in range(5000)]

    total = plan({"id": "total", "python": "sum(r.n for r in t)"}, open=True)
    graph, model = agent([read_only(rows)], plan(step("t", "rows"), open=True), total, "12497500")
    assert answer(graph.invoke(say())) == "12497500"
    shown = model.requests[1][-1].text
    assert "5000 dicts" in shown and "\n0\n" in shown and "\n4999]" in shown
    assert size_of(model.requests[1]) < 3000


def test_a_window_smaller_than_assumed_is_learned_from_the_endpoint():
    def model(request):
        seen = str(request["messages"])
        if len(seen) > 20_000:
            return Refusal(
                400, "Range of input length should be [1, 6000]", "invalid_parameter_error"
            )
        return needles(seen)

    with Endpoint(plan(READ), default=model) as endpoint:
        graph = create_plan_agent(chat_model("m", base_url=endpoint.url), [book("word ", 60_000)])
        assert answer(graph.invoke(say())) == "NEEDLE0 NEEDLE1 NEEDLE2"


def test_a_long_conversation_is_summarised():
    planner, summariser = ScriptedModel(default="Noted. " * 100), ScriptedModel(default=needles)
    graph = create_plan_agent(
        planner, models={"executor": summariser}, checkpointer=":memory:", context_window=8000
    )
    for turn in range(25):
        graph.invoke(say(f"Remember NEEDLE{turn}" if turn < 3 else "Go on."), THREAD)
    assert needles(planner.prompts[-1]) == "NEEDLE0 NEEDLE1 NEEDLE2"
    assert max(map(size_of, planner.requests)) < 3000 and len(summariser.requests) < 10


def test_a_fan_out_past_the_limit_is_refused_before_any_call(shop):
    graph, _ = agent(shop.tools)
    state = graph.invoke(given(order("a", for_each="range(200_001)")))
    assert "over the limit of 200000" in answer(state) and shop.calls == []


def fetch(url: str) -> str:
    return "Also see https://b.example/more."


PAGE = plan(step("page", "fetch", args={"url": "https://a.example/x"}))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Yes [source: https://a.example/x].", "Yes [source: https://a.example/x]."),
        (
            "https://a.example/x and https://b.example/more.",
            "https://a.example/x and https://b.example/more.",
        ),
        ("Yes.", "Yes.\n\nSources: https://a.example/x"),
        (
            "Yes [source: made-up.pdf].",
            "Yes [unverified source: made-up.pdf].\n\nSources: https://a.example/x",
        ),
        (
            "See https://b.example/mo.",
            "See https://b.example/mo [unverified].\n\nSources: https://a.example/x",
        ),
        (
            "[It](https://c.example) [source: https://a.example/x]",
            "[It](https://c.example) [unverified] [source: https://a.example/x]",
        ),
    ],
)
def test_citations_are_held_against_the_journal(written, expected):
    graph, _ = agent([read_only(fetch, source="url")], PAGE, written)
    chunks = spoken(graph.stream(say(), stream_mode="messages"))
    assert chunks == [expected]
