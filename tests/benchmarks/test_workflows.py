"""`benchmarks.evaluate` on a made-up folder that is laid out as the workflows are."""

import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import evaluate
from benchmarks.endpoint import Endpoint, turn_of
from benchmarks.evaluation.playback import Playback
from benchmarks.evaluation.traces import load, load_all, save

ENV = """
import json, pathlib, uuid

DATA = pathlib.Path(__file__).with_name("tasks.json.gz")

def tool(name, read_only):
    parameters = {"type": "object", "properties": {"key": {"type": "string"}}}
    return {"name": name, "description": name, "parameters": parameters, "read_only": read_only}

def tasks():
    tools = [tool("find", True), tool("close", False)]
    about = {"system": "Be brief.", "goal": "Close the ticket.", "tools": tools}
    return [{"id": f"{d}.t{n}", "domain": d, **about} for d in ("hr", "sales") for n in range(2)]

class Env:
    def __init__(self, task):
        self.id, self.key, self.closed = task["id"], uuid.uuid4().hex, False

    def call(self, tool, args):
        self.closed |= tool == "close" and args["key"] == self.key
        return json.dumps({"key": self.key, "world": self.id})

    def score(self):
        return {"passed": self.closed, "assertions": [{"type": "closed", "passed": self.closed}]}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "automationbench").mkdir()
    (tmp_path / "env.py").write_text(ENV)
    clock = {"initial_state": {"meta": {"current_time": "2026-02-01T09:00:00Z"}}}
    rows = {f"{d}.t{n}": clock for d in ("hr", "sales") for n in range(2)}
    (tmp_path / "tasks.json.gz").write_bytes(gzip.compress(json.dumps({"tasks": rows}).encode()))
    monkeypatch.setenv("AUTOMATIONBENCH_SRC", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return lambda line: evaluate.main(["--workflows", ".", *line.split()])


def closes_the_ticket(request):
    assert "Be brief." in request["messages"][0]["content"]
    if turn_of(request) == 1:
        return [("close", {"key": json.loads(request["messages"][-1]["content"])["key"]})]
    return "Closed." if turn_of(request) else [("find", {})]


@pytest.fixture
def recorded(run, tmp_path):
    run("--draw 4 --out out")
    with Endpoint(closes_the_ticket) as endpoint:
        for part in ("1/2", "2/2"):
            model = f"--model m --base-url {endpoint.url} --contenders create_agent"
            run(f"--drawn out --slice {part} --out out {model}")
    assert endpoint.meter.calls == 12
    return load_all(tmp_path / "out")


def test_slices_add_up_to_the_draw_and_each_run_can_be_read(recorded, tmp_path):
    assert [trace["success"] for trace in recorded] == [True] * 4
    text = (tmp_path / "out/create_agent/hr.t0.txt").read_text()
    assert text.count("Close the ticket.") == 1 and "Closed." in text


def test_a_cached_prefix_costs_less(recorded):
    trace = recorded[0]
    assert 0 < trace["cost"] - 6 * trace["output_tokens"] < 0.7 * trace["input_tokens"]


def test_a_timed_replay_follows_the_random_ids_and_says_where_it_strays(
    recorded, run, tmp_path, capsys
):
    cut = recorded[0] | {"tool_calls": recorded[0]["tool_calls"][:1]}
    save(tmp_path / "out/create_agent/hr.t0.json", cut)
    capsys.readouterr()
    run("--time --pace 0 --out out")
    printed = capsys.readouterr().out
    assert "| workflows | create_agent | 4 | 4 | 0 | 0 | 12 |" in printed
    assert printed.count("strayed") == 1 and "hr.t0: the replay strayed" in printed


def test_a_warm_agent_has_met_only_other_tasks(recorded, run, tmp_path):
    with Endpoint(lambda request: '{"unmet":["no"]}') as endpoint:
        model = f"--model m --base-url {endpoint.url} --contenders planloom_warm"
        run(f"--drawn out --only hr.t0 --warm-from out --out warm {model}")
    met = load(tmp_path / "warm/planloom_warm/hr.t0.json")["met"]
    assert {call["tool"] for call in met} == {"find", "close"}
    assert {json.loads(call["result"])["world"] for call in met} == {
        "hr.t1",
        "sales.t0",
        "sales.t1",
    }


def test_the_relay_asks_again_after_a_broken_reply_and_says_when_it_ends(run, tmp_path):
    relay = tmp_path / "relay"
    line = "--draw 1 --out out --relay relay --contenders create_agent --model-timeout 20"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, line)
        for number, reply in [(0, "CALLS [["), (0, 'CALLS [["find", {}]]'), (1, "Closed.")]:
            asked, answer = (relay / f"{number:04}.{kind}" for kind in ("request", "reply"))
            while not (asked.exists() and not answer.exists()) and not running.done():
                time.sleep(0.02)
            answer.write_text(reply)
        running.result()
    [trace] = load_all(tmp_path / "out")
    assert (trace["model_calls"], trace["false_done"]) == (2, True)
    assert (relay / "END").exists()


def test_a_reworded_request_finds_its_reply():
    def asking(system, text):
        return {
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]
        }

    said = {"apples": "red", "limes": "green"}
    exchanges = [asking("Be brief.", k) | {"reply": v, "calls": []} for k, v in said.items()]
    model = Playback({"exchanges": exchanges})
    assert model(asking('Reply {"ok":true} if so.', "apples")) == '{"ok":true}'
    assert model(asking("Be very brief.", "What about limes?")) == "green"
    assert model.unrecorded == 1
