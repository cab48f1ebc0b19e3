import json
from collections import Counter
from pathlib import Path

import pytest

from benchmarks import evaluate
from benchmarks.endpoint import SATISFIED, Endpoint, asks_a_judge, compact
from benchmarks.evaluation import goals, runs
from tests.benchmarks.correction_runs import NOTICE, RUNS, SMS

FILE = Path(evaluate.__file__).parent / "goals/correction.jsonl"
GOALS = {goal.id: goal for goal in goals.from_file(FILE)}
LESSON = "Shipments need +86 phones and city codes."


async def fault(name, run):
    tools, score = GOALS[name].start()
    *calls, answer = run
    for called, *values in calls:
        tool = next(tool for tool in tools if tool.name == called)
        await tool.ainvoke(dict(zip(tool.args, values, strict=False)))
    return score(answer)


@pytest.mark.parametrize("name", GOALS)
async def test_the_right_run_passes_and_the_naive_one_fails(name):
    right, naive = RUNS[name]
    assert await fault(name, right) is None
    assert await fault(name, naive)
    assert await fault(name, [GOALS[name].text])


def test_each_kind_has_at_least_two_goals():
    kinds = Counter(goal.line["kind"] for goal in GOALS.values())
    assert len(kinds) == 8
    assert min(kinds.values()) >= 2


@pytest.mark.parametrize(
    ("name", "channel", "draft"),
    [
        ("en-outage-notice", "status_page", NOTICE.replace("No data", "very " * 30)),
        ("en-outage-notice", "status_page", NOTICE.replace("95", "85")),
        ("en-outage-notice", "status_page", NOTICE + " Thanks."),
        ("zh-promotion-sms", "sms", SMS.replace("。", "，欢迎带朋友来" * 4)),
        ("zh-promotion-sms", "sms", SMS.replace("18元", "24元")),
    ],
)
async def test_a_draft_that_breaks_one_rule_fails(name, channel, draft):
    assert await fault(name, [("publish", channel, draft), "已发送。"])


def test_a_goal_cannot_come_after_one_that_is_not_above_it(tmp_path):
    path = tmp_path / "goals.jsonl"
    path.write_text(compact({"id": "b", "world": "zone", "goal": "Go.", "after": "a"}))
    with pytest.raises(SystemExit, match="put that goal above it"):
        goals.from_file(path)


def evaluated(out, model, contender, *only):
    with Endpoint(model) as endpoint:
        evaluate.main(
            [
                *("--goals", str(FILE), "--only", *only, "--out", str(out)),
                *("--model", "scripted", "--base-url", endpoint.url, "--contenders", contender),
            ]
        )
    return json.loads((out / contender / f"{only[-1]}.json").read_text(encoding="utf-8"))


def courier(request):
    """Fails once for the first customer, and learns from it."""
    if asks_a_judge(request):
        return SATISFIED
    text = json.dumps(request["messages"], ensure_ascii=False)
    args = '"陈静", phone="138", city="杭州"'
    if "赵磊" in text:
        args = '"赵磊", phone="+8613900000202", city="CTU"'
    elif "E17" in text:
        args = '"陈静", phone="+8613800000101", city="HGH"'
    lesson = f'lesson("{LESSON}")\n' if "HGH" in args else ""
    return (
        f"```plan\n{lesson}sent = create_shipment(name={args})\n"
        "answer(f\"运单号是{sent['tracking']}\")\n```"
    )


@pytest.mark.parametrize("first", [["zh-first-parcel"], []], ids=["both", "second alone"])
def test_the_second_of_a_pair_starts_with_the_store_of_the_first(tmp_path, capsys, first):
    trace = evaluated(tmp_path, courier, "planloom", *first, "zh-second-parcel")
    assert trace["success"]
    assert LESSON in compact(trace["inherited"])
    assert [call["args"]["name"] for call in trace["tool_calls"]] == ["赵磊"]
    capsys.readouterr()
    evaluate.main(["--replay", str(tmp_path / "planloom/zh-second-parcel.json")])
    assert "| lesson, next goal | planloom | 1 | 1 | 0 |" in capsys.readouterr().out


@pytest.mark.parametrize("contender", [*runs.MODES, runs.PEER])
def test_a_bare_claim_fails_for_every_contender(tmp_path, contender):
    def model(request):
        return SATISFIED if asks_a_judge(request) else "Moved."

    trace = evaluated(tmp_path, model, contender, "en-move-www", "en-move-shop")
    assert (trace["error"], trace["success"]) == (None, False)
