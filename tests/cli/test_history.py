import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from planloom.storage.savers import backend_at
from tests.cli.conftest import as_json, block, plan_file, planloom, prompt_of, write_step

SUM = {"id": "total", "python": "1 + 1"}


def test_runs_are_listed_newest_first_and_found_by_the_start_of_their_id():
    planloom("run", "--plan", plan_file(write_step()), "--thread", "ab1", status=4)
    for id in ("ab2", "c"):
        planloom("run", "--plan", plan_file(SUM), "--thread", id)
    assert [run["run"] for run in as_json("runs")] == ["c", "ab2", "ab1"]
    assert [run["run"] for run in as_json("runs", "--status", "waiting")] == ["ab1"]
    assert len(planloom("runs", "-n", "2").stdout.splitlines()) == 2
    assert "2 runs start with 'a'" in planloom("show", "a", status=2).stderr
    planloom("resume", "ab1", "yes")
    assert 'made: write_file(path="out.txt"' in planloom("show", "last").stdout


def test_delete_removes_a_run_with_its_results_and_no_other():
    for id in ("first", "second"):
        planloom("run", "--plan", plan_file(SUM), "--thread", id)
    planloom("delete", "second", "third", status=2)
    planloom("delete", "fi")
    assert [run["run"] for run in as_json("runs")] == ["second"]
    with closing(sqlite3.connect(".planloom/runs.db")) as db:
        assert {*db.execute("SELECT thread_id FROM planloom_journal")} == {("second",)}


def test_looking_creates_nothing(folder):
    assert as_json("runs") == as_json("lessons") == []
    assert not list(folder.iterdir())


def test_a_lesson_is_kept_for_a_similar_goal_until_it_is_deleted(model):
    Path("costs.txt").write_text("12")
    model.replies += [block('costs = read_file("cost.txt")')]
    model.replies += [block('lesson("List files first.")\ncosts = read_file("costs.txt")')]
    model.default = lambda request: {"ok": True} if '"ok"' in prompt_of(request) else "It is 12."
    planloom("run", "Read the yearly costs", "--set", "retries=0")
    assert "Revision 1" in planloom("show").stdout
    (lesson,) = as_json("lessons", "list")
    assert "List files first." in planloom("lessons").stdout
    planloom("run", "Read the yearly costs again")
    assert "List files first." in prompt_of(model.requests[-1])
    planloom("lessons", "delete", "nothing", status=2)
    planloom("lessons", "delete", lesson["id"])
    planloom("run", "Read the yearly costs again")
    assert "List files first." not in prompt_of(model.requests[-1])


def test_runs_are_kept_in_postgresql_and_its_password_is_never_printed(postgres_url):
    db = ("--db", postgres_url)
    said = planloom("run", "--plan", plan_file(write_step()), *db, status=4).stderr
    said += planloom("show", "nothing", *db, status=2).stderr
    assert said.count("postgresql://") == 2 and f":{urlsplit(postgres_url).password}@" not in said
    (run,) = as_json("runs", "--status", "waiting", *db)
    planloom("resume", run["run"][:4], "yes", *db)
    assert Path("out.txt").exists() and not Path(".planloom/runs.db").exists()
    assert as_json("lessons", *db) == []
    planloom("delete", "last", *db)
    assert as_json("runs", *db) == []


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_asking_whether_a_thread_runs_never_makes_it_busy(kind, request):
    db = "runs.db" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    with closing(backend_at(db)) as runner, closing(backend_at(db)) as looker:
        assert runner.lock("t") and looker.is_locked("t") and not looker.is_locked("other")
        assert not looker.lock("t")
        runner.unlock("t")
        assert not looker.is_locked("t")
        over = threading.Event()

        def look():
            while not over.wait(0.0002):
                looker.is_locked("t")

        looking = threading.Thread(target=look)
        looking.start()
        try:
            for _ in range(100):
                assert runner.lock("t")
                runner.unlock("t")
        finally:
            over.set()
            looking.join()


def test_the_report_is_of_the_last_run_unless_one_is_named():
    planloom("run", "--plan", plan_file(SUM), "--thread", "t")
    assert planloom("report").stdout == "report-t.html\n" and Path("report-t.html").exists()
