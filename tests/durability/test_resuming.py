import asyncio
import contextlib
import os
import signal
import subprocess
import sys

import pytest

from benchmarks import kills
from benchmarks.crashes import spawn, until
from planloom import ModelError, ThreadBusyError, UsageError, chat_model
from tests.durability.stage import CONFIG, GOAL, call, each, given, running
from tests.endpoint import Endpoint, Refusal

PLANS = {
    "job": {
        "steps": [
            {"id": "idea", "think": "<job_idea>"},
            each("pay", "paid", ["p0", "p1", "p2"]),
            each("look", "seen", ["l0", "l1", "l2"]),
            {"id": "part", "agent": "<job_part>", "tools": ["look", "pay"]},
            call("pay", "last"),
        ]
    },
    "job_part": {
        "steps": [
            {"id": "idea", "think": "<job_part_idea>"},
            call("pay", "inner"),
            call("look", "deep"),
            call("pay", "inner_last"),
        ]
    },
}
PAID = dict.fromkeys(["p0", "p1", "p2", "inner", "inner_last", "last"], 1)


def steps(graph):
    return {step["id"]: step for step in graph.progress(CONFIG)}


def run_until_stopped(stage, how):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    graph = stage.agent()

    async def cancelled_on_signal():
        task = asyncio.create_task(graph.ainvoke(GOAL, CONFIG))
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, task.cancel)
        await task

    try:
        if how == "cancel":
            asyncio.run(cancelled_on_signal())
        else:
            list(graph.stream(GOAL, CONFIG)) if how == "stream" else graph.invoke(GOAL, CONFIG)
    except (KeyboardInterrupt, asyncio.CancelledError):
        stage.add("stopped")


@pytest.mark.parametrize("where", ["l1", "deep"])
@pytest.mark.parametrize("how", ["kill", "invoke", "stream", "cancel"])
def test_a_stopped_run_goes_on_in_a_new_process_and_makes_only_the_cut_call_again(
    stage, how, where
):
    stage.plans = PLANS
    stage.hold(where)
    graph = stage.agent()
    with running(spawn(run_until_stopped, stage, how)) as process:
        stage.held()
        until(lambda: steps(graph)["seen"].get("items_done", 0) >= 2)
        os.kill(process.pid, signal.SIGKILL if how == "kill" else signal.SIGINT)
        process.join(20)
    assert len(stage.events("stopped")) == (how != "kill")
    assert not stage.count("effect")["last"]
    stage.release()
    state = graph.invoke(None, CONFIG)
    assert state["outcome"]["status"] == "done"
    assert stage.count("effect") == PAID
    assert stage.count("call") == PAID | {"l0": 1, "l1": 1, "l2": 1, "deep": 1, where: 2}
    assert list(stage.count("model").values()) == [1] * 6 == [1] * state["usage"]["calls"]


def test_ctrl_c_lets_a_write_under_way_be_recorded_and_starts_no_other(stage):
    stage.plans = {"job": {"steps": [call("pay", "a"), call("pay", "b")]}}
    stage.hold("a")
    with running(spawn(run_until_stopped, stage, "invoke")) as process:
        stage.held()
        os.kill(process.pid, signal.SIGINT)
        process.join(0.3)
        stage.release()
        process.join(20)
    assert stage.count("effect") == {"a": 1}
    assert stage.agent().invoke(None, CONFIG)["outcome"]["status"] == "done"
    assert stage.count("effect") == {"a": 1, "b": 1}


def run_on_endpoint(stage, url, input):
    model = chat_model("m", base_url=url, api_key="sk-test")
    return stage.agent(model=model, models={}, model_retries=0).invoke(input, CONFIG)


def test_after_a_kill_and_dead_endpoints_no_reply_is_asked_for_twice_and_usage_adds_up(stage):
    down = Refusal(503)
    replies = [PLANS["job"], "idea", down, PLANS["job_part"], "idea", down, "part", down, "Done."]
    stage.hold("l1")
    with Endpoint(*replies) as endpoint:
        with running(spawn(run_on_endpoint, stage, endpoint.url, GOAL)):
            stage.held()
        stage.release()
        for _ in range(3):
            with pytest.raises(ModelError, match="then resume"):
                run_on_endpoint(stage, endpoint.url, None)
        state = run_on_endpoint(stage, endpoint.url, None)
    assert (state["messages"][-1].text, state["outcome"]["status"]) == ("Done.", "done")
    assert len(endpoint.requests) == len(replies)
    assert (state["usage"]["calls"], state["usage"]["total_tokens"]) == (6, endpoint.tokens)
    assert stage.count("effect") == PAID


def test_of_two_processes_on_a_thread_one_runs_and_progress_shows_it_running_and_crashed(
    stage, database
):
    graph, names = stage.agent(), ["a", "b", "c"]
    plan = given(call("pay", "first"), each("look", "seen", names), call("pay", "last"))

    def shown():
        return [(step["status"], step.get("items_done")) for step in graph.progress(CONFIG)]

    expected = [("done", None), ("running", 2), ("pending", None)]
    with pytest.raises(UsageError, match="no run"):
        shown()
    stage.hold("b")
    with stage.start(plan):
        stage.held()
        for input in (None, plan):
            with pytest.raises(ThreadBusyError, match="Thread t is already running"):
                graph.invoke(input, CONFIG)
        with pytest.raises(ThreadBusyError):
            graph.delete_thread("t")
        other = graph.invoke(given(call("pay", "other")), {"configurable": {"thread_id": "u"}})
        assert other["outcome"]["status"] == "done"
        until(lambda: shown() == expected, 20)
    assert shown() == expected
    stage.release()
    graph.invoke(None, CONFIG)
    assert shown() == [("done", None), ("done", 3), ("done", None)]
    assert stage.count("effect") == {"first": 1, "other": 1, "last": 1}
    assert not list(stage.folder.glob("*-lock*"))


def contend(stage):
    graph = stage.agent()
    stage.add("ready")
    until(lambda: len(stage.events("ready")) == 3)
    while len(stage.events("left")) < 24:
        with contextlib.suppress(ThreadBusyError):
            for event in graph.stream(given(call("look", "x")), CONFIG, stream_mode="custom"):
                if event["type"] in ("plan", "outcome"):
                    stage.add("entered" if event["type"] == "plan" else "left")


def test_processes_that_race_for_a_thread_of_a_new_database_never_overlap(stage, database):
    processes = [spawn(contend, stage) for _ in range(3)]
    for process in processes:
        with running(process):
            process.join(60)
    assert [process.exitcode for process in processes] == [0] * 3
    turns = [(e["kind"], e["pid"]) for e in stage.events() if e["kind"] in ("entered", "left")]
    assert turns == [(kind, pid) for _, pid in turns[::2] for kind in ("entered", "left")]


def test_a_stream_left_half_read_does_not_hold_up_the_exit():
    program = (
        "import planloom\n"
        "plan = {'plan': {'steps': [{'python': '1'}]}}\n"
        "stream = planloom.create_plan_agent().stream(plan)\n"
        "print(*next(stream))"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=25)
    assert (ended.stdout, ended.stderr) == (b"intake\n", b"")


def test_kills_at_random_moments_of_random_plans_do_no_harm(stage, database):
    total = kills.measure(kills.planloom, database, stage.folder, kills=6, seed=1)
    assert total["effects"]
    assert {name: total[name] for name in kills.HARM} == dict.fromkeys(kills.HARM, 0)
    assert total["most made again"] <= kills.AT_ONCE
