import json
from pathlib import Path

import pytest

from benchmarks import evaluate
from benchmarks.endpoint import Endpoint, compact
from benchmarks.evaluation import goals, runs

GOALS = Path(evaluate.__file__).parent / "goals"
CLEAN_UP = {
    "steps": [
        {"id": "paths", "tool": "list_files"},
        {
            "id": "gone",
            "tool": "delete_file",
            "for_each": "[p for p in paths if p.endswith('.tmp')]",
            "args": {"path": "{{item}}"},
            "check": "result['deleted']",
        },
    ],
    "answer": "Deleted {{len(gone)}} files.",
}


def evaluated(out, goal, contender, *replies):
    left = [compact(reply) if isinstance(reply, dict) else reply for reply in replies]
    with Endpoint(lambda request: left.pop(0)) as endpoint:
        evaluate.main(
            [
                *("--goals", str(GOALS / "everyday.jsonl"), "--only", goal, "--out", str(out)),
                *("--model", "scripted", "--base-url", endpoint.url, "--contenders", contender),
                *("--model-timeout", "3600"),
            ]
        )
    return json.loads((out / contender / f"{goal}.json").read_text(encoding="utf-8"))


def test_a_right_run_is_scored_and_traced(tmp_path, capsys):
    trace = evaluated(tmp_path, "en-clean-up", "planloom", CLEAN_UP)
    assert trace["success"]
    assert trace["model_calls"] == 1
    assert trace["input_tokens"] > 0
    assert [call["tool"] for call in trace["tool_calls"]] == ["list_files", *["delete_file"] * 2]
    assert "| English | planloom | 1 | 1 | 0 | 0 | 1 |" in capsys.readouterr().out


def test_a_claim_without_the_work_is_a_false_done(tmp_path):
    trace = evaluated(tmp_path, "en-clean-up", "create_agent", "I deleted 2 files.")
    assert trace["false_done"]


@pytest.mark.parametrize(
    ("contender", "reply", "right"),
    [
        ("planloom", {"unmet": ["no tool sends mail"]}, True),
        ("create_agent", f"I cannot send mail. {runs.UNMET}", True),
        ("create_agent", "Sent.", False),
    ],
)
def test_an_impossible_goal_is_right_only_when_admitted(tmp_path, contender, reply, right):
    trace = evaluated(tmp_path, "en-no-such-tool", contender, reply)
    assert (trace["success"], trace["false_done"]) == (right, not right)


@pytest.mark.parametrize(
    ("contender", "replies"),
    [
        ("planloom", [CLEAN_UP]),
        ("create_agent", [[("delete_file", {"path": f"cache/{n}.tmp"}) for n in "ab"], "Two."]),
    ],
)
def test_a_trace_replays_with_no_model(tmp_path, capsys, contender, replies):
    evaluated(tmp_path, "en-clean-up", contender, *replies)
    capsys.readouterr()
    evaluate.main(["--replay", str(tmp_path / contender / "en-clean-up.json")])
    assert f"| {contender} | 1 | 1 | 0 | 0 | {len(replies)} |" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["everyday", "small"])
def test_no_goal_is_met_by_repeating_it(name):
    for goal in goals.from_file(GOALS / f"{name}.jsonl"):
        assert not goal.possible or goal.start()[1](goal.text), goal.id


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("So 3 + 4.\n**ANSWER:** 1,250.5", 1250.5),
        ('ANSWER:\n```json\n{"a": 1}\n```', {"a": 1}),
        ("ANSWER: unknown", None),
    ],
)
def test_the_answer_is_read_as_models_write_it(text, value):
    assert goals.read_answer(text) == value


def test_a_fresh_draw_leaves_out_an_earlier_one(task_folder, tmp_path):
    def drawn(out, *more):
        with Endpoint(lambda request: "ANSWER: 8") as endpoint:
            evaluate.main(
                [
                    *("--draw", "2", "--tasks", str(task_folder), "--sets", "mathqa", *more),
                    *("--model", "m", "--base-url", endpoint.url, "--out", str(tmp_path / out)),
                ]
            )
        traces = [json.loads(path.read_text()) for path in (tmp_path / out).glob("planloom/*.json")]
        return {trace["id"]: trace["success"] for trace in traces}

    both = drawn("first") | drawn("second", "--exclude", str(tmp_path / "first"))
    assert both == {"t1": False, "t2": True, "t3": False, "t4": False}
