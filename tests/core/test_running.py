import asyncio
import json
import threading
from dataclasses import dataclass
from typing import TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, TypeAdapter

from planloom import UsageError, create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import *


@pytest.mark.parametrize("may_write", [False, True])
def test_a_simple_question_takes_one_call_and_a_check_of_claims_if_it_could_write(shop, may_write):
    graph, model = agent(shop.tools if may_write else shop.tools[:2], "2")
    state = graph.invoke(say("1+1?"))
    assert (answer(state), status(state), state["plan"]["steps"]) == ("2", "done", [])
    assert (len(model.requests), len(model.claim_checks)) == (1, may_write)
    assert state["usage"]["calls"] == 1 + may_write


@pytest.mark.parametrize("entry", ["invoke", "ainvoke", "stream", "astream"])
@pytest.mark.parametrize("where", [None, "runs.db"])
def test_sync_and_async_tools_work_under_every_entry_point(entry, where, tmp_path):
    def double(n: int) -> int:
        return 2 * n

    async def halve(n: int) -> float:
        return n / 2

    steps = step("d", "double", args={"n": 21}), step("h", "halve", args={"n": "{{d}}"})
    graph, _ = agent(
        [read_only(double), read_only(halve)],
        plan(*steps, answer="{{d}} {{h}}"),
        checkpointer=where and tmp_path / where,
    )

    async def last():
        return [each async for each in graph.astream(say(), THREAD, stream_mode="values")][-1]

    state = {
        "invoke": lambda: graph.invoke(say(), THREAD),
        "ainvoke": lambda: asyncio.run(graph.ainvoke(say(), THREAD)),
        "stream": lambda: list(graph.stream(say(), THREAD, stream_mode="values"))[-1],
        "astream": lambda: asyncio.run(last()),
    }[entry]()
    assert answer(state) == "42 21"


def test_a_given_plan_needs_no_model_and_serves_one_turn(shop):
    graph, model = agent(shop.tools, "Hello.", saved=True)
    first = given(refund("{{which}}"), answer="Got {{r.receipt}}") | {"inputs": {"which": "b"}}
    assert answer(graph.invoke(first, THREAD)) == "Got R1"
    assert model.requests == []
    assert answer(graph.invoke(say("Hi"), THREAD)) == "Hello."
    assert shop.refunds == [("b", 10)]


def test_a_finished_plan_can_be_given_again(shop):
    graph, _ = agent(shop.tools)
    state = graph.invoke(given(IDS, ORDERS))
    assert status(graph.invoke({"plan": state["plan"]})) == "done"
    assert shop.count("get_order") == 6


def test_state_is_plain_json_and_lists_the_writes(shop):
    graph, _ = agent(shop.tools, plan(IDS, ORDERS, REFUNDS, answer="{{len(rs)}}"), saved=True)
    state = graph.invoke(say(), THREAD)
    assert answer(state) == "3"
    assert sorted(w["args"]["id"] for w in state["outcome"]["writes"]) == ["a", "b", "c"]
    stored = {k: v for k, v in graph.get_state(THREAD).values.items() if k != "messages"}
    assert json.loads(json.dumps(stored)) == stored


async def test_an_item_goes_on_without_waiting_for_its_siblings():
    fast_item_arrived = asyncio.Event()

    async def first(n: int) -> int:
        if n == 0:
            await fast_item_arrived.wait()
        return n

    async def second(n: int) -> int:
        fast_item_arrived.set()
        return n + 10

    graph, _ = agent([read_only(first), read_only(second)], tool_timeout=5, retries=0)
    a = step("a", "first", for_each=[0, 1], args={"n": "{{item}}"})
    b = step("b", "second", for_each="a", args={"n": "{{item}}"})
    assert answer(await graph.ainvoke(given(a, b, answer="{{b}}"))) == "10, 11"


def test_sixteen_sync_tools_run_at_once():
    together = threading.Barrier(16, timeout=10)

    def meet(n: int) -> int:
        return together.wait()

    graph, _ = agent([read_only(meet)], retries=0)
    assert (
        status(graph.invoke(given(step("m", "meet", for_each="range(32)", args={"n": 1}))))
        == "done"
    )


def test_serial_items_run_in_order_and_stop_at_a_failed_write(shop):
    graph, _ = agent(shop.tools)
    state = graph.invoke(given(refund("a", "{{item}}", for_each=[1, 2, -1, 4], serial=True)))
    assert shop.refunds == [("a", 1), ("a", 2)]
    assert status(state) == "partial"


def test_reads_start_while_the_plan_streams_but_never_after_a_write(shop):
    seen = []

    class Watched(ScriptedModel):
        async def _astream(self, *args, **kwargs):
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk
            await asyncio.sleep(0.3)
            seen.extend(shop.calls)

    steps = order("a"), refund("a", check="result.receipt"), order("b", "later")
    graph = create_plan_agent(Watched(plan(*steps, answer="ok")), shop.tools)
    assert status(graph.invoke(say())) == "done"
    assert seen == [("get_order", "a")]
    assert shop.calls == [("get_order", "a"), ("refund", "a"), ("get_order", "b")]


def test_an_early_read_is_not_taken_for_one_that_follows_a_write(shop):
    broken = plan(order("a"), step("x", "no_such_tool"))
    mended = plan(refund("a", check="result.receipt"), order("a"), answer="ok")
    graph = create_plan_agent(ScriptedModel(broken, mended, delay=0.02), shop.tools)
    graph.invoke(say())
    assert shop.calls[-2:] == [("refund", "a"), ("get_order", "a")]


def test_a_false_condition_skips_the_step_and_the_tools_handed_its_none(shop):
    graph, _ = agent(shop.tools)
    steps = [
        order("a", when="{{1 > 2}}"),
        refund("{{o['id']}}"),
        {"id": "p", "python": "o is None"},
        order("{{item}}", "some", for_each=["a", "b"], when="item == 'b'"),
        refund("{{item.id}}", name="rs", for_each="some"),
    ]
    state = graph.invoke(given(*steps))
    assert statuses(state) == {
        "o": "skipped",
        "r": "skipped",
        "p": "done",
        "some": "done",
        "rs": "done",
    }
    assert (shop.refunds, status(state)) == ([("b", 10)], "done")


@pytest.mark.parametrize(
    "steps",
    [
        [refund("a")],
        [order("a", when="False")],
        [order("{{item}}", for_each=[])],
        [order("{{item}}", for_each=["a", "b"], when="item == 'a'")],
    ],
    ids=["unchecked write", "skipped step", "empty fan-out", "skipped item"],
)
def test_the_template_is_not_used_when_anything_is_in_question(shop, steps):
    graph, _ = agent(shop.tools, plan(*steps, answer="All done!"), "What really happened.")
    assert answer(graph.invoke(say())) == "What really happened."


def test_a_think_step_sees_the_goal_and_its_dependencies(shop):
    thinker = ScriptedModel('```json\n{"mood": "calm"}\n```')
    think = {"id": "t", "think": "Judge {{o}}", "returns": {"type": "object", "required": ["mood"]}}
    graph, _ = agent(shop.tools, plan(order("b"), think, answer="{{t.mood}}"), executor=thinker)
    assert answer(graph.invoke(say("Read the room"))) == "calm"
    assert "Read the room" in thinker.prompts[0]
    assert '<data>{"id":"b","total":20}</data>' in thinker.prompts[0]


def test_an_open_plan_shows_results_and_todo_and_only_appends_to_the_prompt(shop):
    rounds = (
        plan(IDS, open=True, todo=["read one"]),
        plan(order("{{ids[0]}}"), open=True),
        "It is 10.",
    )
    graph, model = agent(shop.tools, *rounds)
    state = graph.invoke(say())
    assert (answer(state), status(state), state["revisions"]) == ("It is 10.", "done", [])
    assert "read one" in model.prompts[1] and '["a","b","c"]' in model.prompts[1]
    assert model.requests[2][:3] == model.requests[1][:3]


@pytest.mark.parametrize("replies", [["Just this."], [plan(IDS), "Just this."]])
def test_only_the_answer_streams_and_only_once(shop, replies):
    graph, _ = agent(shop.tools, *replies)
    chunks = spoken(graph.stream(say(), stream_mode="messages"))
    assert "".join(chunks) == "Just this."


def test_what_code_adds_to_a_streamed_answer_streams_too(shop):
    graph, _ = agent(
        shop.tools, plan(IDS, order("z")), critic=[OK], respond=["Some of it. " * 9], max_replans=0
    )
    events = list(graph.stream(say(), stream_mode=["messages", "values"]))
    chunks = spoken(data for mode, data in events if mode == "messages")
    assert len(chunks) > 2
    assert "".join(chunks).split() == answer(events[-1][1]).split()
    assert "not found" in chunks[-1]


def test_progress_comes_as_typed_events(shop):
    from planloom.events import Event

    shop.broken["b"] = [ConnectionError("reset")]
    graph, _ = agent(shop.tools, plan(IDS, ORDERS), "Fine.")
    events = list(graph.stream(say(), stream_mode="custom"))
    TypeAdapter(list[Event]).validate_python(events)
    assert {e["type"] for e in events} == {"usage", "plan", "step", "retry", "outcome"}
    last = [e for e in events if e["type"] == "step"][-1]
    assert (last["id"], last["status"], last["done"], last["total"]) == ("orders", "done", 3, 3)


def test_model_and_tool_calls_are_named_and_nested_in_callbacks(shop):
    runs = {}

    class Tracer(BaseCallbackHandler):
        def on_chain_start(self, serialized, *_, run_id, parent_run_id=None, name=None, **__):
            runs[run_id] = (name or serialized["name"], parent_run_id)

        on_tool_start = on_chat_model_start = on_chain_start

    def path(run_id):
        return [*path(runs[run_id][1]), runs[run_id][0]] if run_id else []

    sub = {"id": "sub", "agent": "Refund a", "tools": ["refund"]}
    graph, _ = agent(shop.tools, plan(sub), plan(refund("a")), "Refunded.", "Done.", name="shop")
    graph.invoke(say(), {"callbacks": [Tracer()]})
    paths = list(map(path, runs))
    assert ["shop", "planner", "planner model"] in paths
    assert ["shop", "executor", "agent sub", "executor", "refund"] in paths


class Total(BaseModel):
    total: int


@dataclass
class TotalData:
    total: int


class TotalDict(TypedDict):
    total: int


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (Total, Total(total=20)),
        (TotalData, TotalData(20)),
        (TotalDict, {"total": 20}),
        (Total.model_json_schema(), {"total": 20}),
    ],
)
def test_response_format_gives_a_structured_response(shop, form, expected):
    graph, _ = agent(shop.tools, plan(order("b")), {"sum": 20}, {"total": 20}, response_format=form)
    assert graph.invoke(say())["structured_response"] == expected


def test_an_answer_that_never_fits_the_format_is_no_success(shop):
    graph, _ = agent(shop.tools, plan(order("b")), "x", "y", "z", response_format=Total)
    state = graph.invoke(say())
    assert (state["structured_response"], status(state)) == (None, "partial")


@pytest.mark.parametrize(
    "bad", [say(" "), {"messages": []}, {}, "goal", {"messages": [("?", "x")]}]
)
def test_bad_input_is_refused_before_anything_is_stored(bad):
    graph, _ = agent([], "unused", saved=True)
    with pytest.raises(UsageError):
        graph.invoke(bad, THREAD)
    assert graph.get_state(THREAD).values == {}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"interrupt_on": {"refnud": True}}, "refnud"),
        ({"models": {"judge": "x"}}, "judge"),
        ({"max_replan": 1}, "max_replan"),
        ({"max_concurrency": 0}, "max_concurrency"),
        ({"checkpointer": "mysql://host/db"}, "SQLite path"),
    ],
)
def test_a_mistake_in_building_is_named(shop, options, cause):
    with pytest.raises(UsageError, match=cause):
        create_plan_agent("m", shop.tools, **options)


def test_two_tools_of_one_name_are_refused(shop):
    with pytest.raises(UsageError, match="Two tools are named 'mail'"):
        create_plan_agent("m", [*shop.tools, shop.tools[-1]])


def test_settings_can_be_given_per_run_and_the_form_has_the_agents_defaults(shop):
    graph, _ = agent(shop.tools, max_replans=7)
    assert graph.get_context_jsonschema()["properties"]["max_replans"]["default"] == 7
    assert set(graph.get_input_jsonschema()["properties"]) == {"messages", "plan", "inputs"}
    with pytest.raises(UsageError, match="read-only"):
        graph.invoke(given(refund("a")), context={"read_only": True})


def test_it_works_as_a_node_of_another_graph(shop):
    inner, _ = agent(shop.tools, plan(refund("a")), "Refunded.", interrupt_on={"refund": True})
    builder = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent")
    outer = builder.compile(InMemorySaver())
    assert asked(outer.invoke(say(), THREAD)) == [{"id": "a", "amount": 10}]
    assert answer(reply(outer, "yes")) == "Refunded."
    assert shop.refunds == [("a", 10)]
