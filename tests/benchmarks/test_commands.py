"""The benchmarks still run, with no delays and at small sizes. Nothing here is timed."""

from dataclasses import replace

import pytest

from benchmarks import faults, gold, scale, speed, wide
from benchmarks.endpoint import Endpoint
from benchmarks.simulation import contenders, runs


def rows(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line]


def test_gold_plans_reach_the_gold_answer(task_folder, capsys):
    gold.main(["--tasks", str(task_folder), "--sets", "mathqa"])
    assert ["mathqa", "4", "4", "8"] in rows(capsys)


def test_gold_names_a_task_that_ends_wrong(task_folder):
    listed = task_folder / "mathqa/tasks.jsonl"
    listed.write_text(listed.read_text().replace('"gold_answer": 8', '"gold_answer": 9'))
    with pytest.raises(SystemExit, match="t2: the answer or state is wrong"):
        gold.main(["--tasks", str(task_folder), "--sets", "mathqa"])


def test_under_faults_only_the_loop_believes_a_stubborn_model(task_folder, capsys):
    faults.main(["--tasks", str(task_folder), "--sets", "mathqa"])
    table = {tuple(row[:3]): list(map(int, row[3:])) for row in rows(capsys)[2:]}
    for agent in ("Planloom", "create_agent"):
        hit, right, _, _, extra = table["1 read in 5 raises", "honest", agent]
        assert hit and (right, extra) == (4, 0)
    false = {key: counts[2] for key, counts in table.items() if counts[2]}
    assert {key[1:] for key in false} == {("stubborn", "create_agent")}


def test_every_job_runs_in_no_more_model_calls_than_the_loop_makes(capsys):
    speed.main(["--pace", "0", "--contenders", "create_agent", "planloom"])
    table = {row[0]: row[1:3] for row in rows(capsys)}
    for name in speed.JOBS.keys() - {"labelling", "replies"}:  # these think in parallel calls
        theirs, ours = (int(cell.split(", ")[1]) for cell in table[name])
        goal_checks = 5 if name == "search" else 0  # after round 5, and then after every tenth
        assert ours <= theirs + goal_checks, name


def test_a_saved_plan_needs_no_model_and_a_plan_without_an_answer_costs_a_call(capsys):
    variants = ["saved_plan", "no_hints", "no_answer"]
    speed.main(["--pace", "0", "--no-cache", "--jobs", "lookup", "--contenders", *variants])
    assert sorted(cell.split(", ")[1] for cell in rows(capsys)[2][1:]) == ["0", "1", "2"]


async def test_a_run_that_skips_a_call_does_not_count():
    job = speed.JOBS["advice"]
    lazy = replace(job, rounds=['print(get_rate("JPY"))'])
    with Endpoint(contenders.plans(lazy)) as endpoint, pytest.raises(RuntimeError, match="calls"):
        await runs.run_once("planloom", job, endpoint.url, 0)


def test_many_threads_run_against_an_endpoint_in_another_process(capsys):
    scale.main(["--parts", "threads", "--scale", "0.03"])
    assert rows(capsys)[2][0].startswith("3 threads")


@pytest.mark.parametrize("name", scale.GROWING)
async def test_the_jobs_that_grow_make_their_calls_and_give_their_answer(name, tmp_path):
    measure = scale.GROWING[name][1]
    assert "time" in await measure(3, tmp_path / "runs.db")  # it raises if the run went wrong


def test_a_loop_spends_a_turn_only_where_a_call_has_to_wait():
    turns = {"compare": [3, 6], "pipelines": [8] * 3, "paging": [1] * 12, "search": [1] * 40}
    assert {name: list(map(len, speed.JOBS[name].waves)) for name in turns} == turns


def test_each_wide_case_uses_its_whole_input(capsys):
    wide.main(["--through", "python", "--scale", "0.002"])
    assert len(rows(capsys)[2:]) == len(wide.PLANS) + len(wide.OTHERS) - 1
