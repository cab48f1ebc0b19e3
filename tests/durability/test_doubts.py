import pytest
from langchain_core.tools import ToolException
from langgraph.types import Command

from benchmarks.crashes import until
from planloom import create_plan_agent, idempotency_key, idempotent
from planloom.testing import ScriptedModel
from tests.durability.stage import CONFIG, GOAL, call, each, given


def asked(state):
    (pause,) = state["__interrupt__"]
    assert pause.value["kind"] == "in_doubt"
    return [action["args"]["name"] for action in pause.value["action_requests"]]


def keys(stage, name):
    return [event["key"] for event in stage.events("call") if event["name"] == name]


def test_calls_cut_off_are_asked_about_once_and_each_answer_reaches_its_own_call(stage, database):
    stage.hold("happened")
    stage.hold("again", "skip", when="before")
    plan = given(
        each("pay", "paid", ["happened", "again", "skip", "later"]),
        {"id": "receipts", "tool": "look", "for_each": "paid", "args": {"name": "of {{item}}"}},
    )
    stage.kill_when_held(plan, 3, max_concurrency=3)
    graph = stage.agent()
    assert asked(graph.invoke(None, CONFIG)) == ["happened", "again", "skip"]
    assert asked(graph.invoke(None, CONFIG)) == ["happened", "again", "skip"]
    assert stage.count("effect") == {"happened": 1, "later": 1}
    replies = [{"type": "respond", "result": "R-1"}, "again", "skip"]
    state = graph.invoke(Command(resume=replies), CONFIG)
    assert "__interrupt__" not in state
    assert stage.count("effect") == {"happened": 1, "later": 1, "again": 1}
    assert stage.count("read") == {"of R-1": 1, "of again": 1, "of later": 1}
    assert state["outcome"]["status"] == "partial"
    writes = {write["args"]["name"]: write["status"] for write in state["outcome"]["writes"]}
    assert writes == {"happened": "made", "again": "made", "later": "made", "skip": "in_doubt"}
    assert len(set(keys(stage, "again"))) == 1 < len(keys(stage, "again"))


def test_a_yes_to_running_it_again_covers_one_try(stage):
    stage.hold("a", when="before")
    stage.kill_when_held(given(call("pay", "a")))
    graph = stage.agent()
    assert asked(graph.invoke(None, CONFIG)) == ["a"]
    stage.hold("a")
    stage.kill_when_held(Command(resume="again"), 2)
    assert asked(graph.invoke(None, CONFIG)) == ["a"]
    assert graph.invoke(Command(resume="happened"), CONFIG)["outcome"]["status"] == "done"
    assert stage.count("effect") == {"a": 1}


def test_doubts_inside_agent_steps_are_handed_up_as_one_question(stage):
    parts = [
        {"agent": f"<job_{name}>", "tools": ["pay"], "independent": True} for name in ("a", "b")
    ]
    stage.plans = {f"job_{name}": {"steps": [call("pay", name)]} for name in "ab"}
    stage.plans["job"] = {"steps": parts}
    stage.hold("a", "b")
    stage.kill_when_held(GOAL, 2)
    graph = stage.agent()
    assert asked(graph.invoke(None, CONFIG)) == ["a", "b"]
    assert graph.invoke(Command(resume="happened"), CONFIG)["outcome"]["status"] == "done"
    assert stage.count("call") == {"a": 1, "b": 1}
    assert set(stage.count("model").values()) == {1}


def test_an_idempotent_call_that_was_cut_off_runs_again_unasked_with_its_key(stage):
    stage.hold("a")
    stage.kill_when_held(given(call("put", "a"), call("put", "b")))
    assert stage.agent().invoke(None, CONFIG)["outcome"]["status"] == "done"
    assert stage.count("put") == {"a": 2, "b": 1}
    assert keys(stage, "a")[0] == keys(stage, "a")[1] != keys(stage, "b")[0]


@pytest.mark.parametrize("fault", [RuntimeError("reset"), None])
def test_a_write_that_raises_or_times_out_is_in_doubt_and_other_work_is_finished_first(
    stage, fault
):
    def send(name: str) -> str:
        stage.add("effect", name)
        if fault:
            raise fault
        return until(lambda: stage.events("over"))

    graph = create_plan_agent(
        tools=[send, *stage.tools()], checkpointer=stage.database, tool_timeout=0.5
    )
    plan = given(call("send", "a"), call("pay", "free", independent=True), call("pay", "next"))
    assert asked(graph.invoke(plan, CONFIG)) == ["a"]
    stage.add("over")
    assert stage.count("effect") == {"a": 1, "free": 1}
    assert graph.invoke(Command(resume="happened"), CONFIG)["outcome"]["status"] == "done"
    assert stage.count("effect") == {"a": 1, "free": 1, "next": 1}


def test_an_action_keeps_its_key_through_retries_and_a_replan_and_a_new_turn_gets_another(stage):
    faults = [ConnectionError("reset"), ToolException("the account is locked, cannot write")]

    def save(name: str) -> str:
        stage.add("call", name, key=idempotency_key())
        if faults:
            raise faults.pop(0)
        return name

    plans = [{"steps": [call("save", "a")]}, {"steps": [call("look", "b"), call("save", "a")]}]
    graph = create_plan_agent(
        ScriptedModel(default={"ok": True}),
        [idempotent(save), *stage.tools()],
        models={"planner": ScriptedModel(*plans), "respond": ScriptedModel(default="Saved.")},
        checkpointer=stage.database,
    )
    state = graph.invoke(GOAL, CONFIG)
    assert (state["outcome"]["status"], len(state["revisions"])) == ("done", 1)
    graph.invoke(given(call("save", "a")), CONFIG)
    first, retried, replanned, next_turn = keys(stage, "a")
    assert first == retried == replanned != next_turn


def test_two_steps_with_the_same_write_both_run_once_across_a_kill(stage):
    twice = [call("pay", "a"), call("look", "gate"), call("pay", "a") | {"id": "b"}]
    stage.hold("gate")
    stage.kill_when_held(given(*twice))
    stage.agent().invoke(None, CONFIG)
    assert stage.count("effect") == {"a": 2}
    assert len(set(keys(stage, "a"))) == 2
