import json
import os
import sys

import pytest
from typer.testing import CliRunner

from benchmarks.crashes import spawn
from planloom.cli.app import app
from tests.durability.stage import running
from tests.endpoint import Endpoint

AGENT = """
from planloom import create_plan_agent

def greet(name: str) -> str:
    return f"Hello, {name}"

graph = create_plan_agent(tools=[greet])
"""


def serve(folder, environment, *words):
    os.chdir(folder)
    os.environ.update(environment)
    app(["worker", *words])


@pytest.fixture
def planloom(postgres_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLANLOOM_DB", postgres_url)
    return lambda *words: CliRunner().invoke(app, words)


def test_a_goal_is_submitted_waits_is_answered_and_shows_among_the_runs(
    planloom, postgres_url, tmp_path
):
    write = {"tool": "write_file", "args": {"path": "note.txt", "content": "hi"}}
    submitted = planloom("submit", "Write a note", "--thread", "note")
    assert (submitted.exit_code, submitted.stdout) == (0, "1\n")
    with Endpoint({"steps": [write]}, "Written.") as endpoint:
        environment = {"PLANLOOM_DB": postgres_url, "OPENAI_BASE_URL": endpoint.url}
        with running(spawn(serve, tmp_path, environment, "--model", "m")) as worker:
            waiting = planloom("submit", "--job", "1", "--wait")
            assert waiting.exit_code == 4
            assert "note.txt" in waiting.stderr
            assert "planloom submit --job 1 --answer" in waiting.stderr
            assert not (tmp_path / "note.txt").exists()
            done = planloom("submit", "--job", "1", "--answer", "yes", "--wait")
            worker.terminate()
            worker.join(30)
    assert (done.exit_code, done.stdout.strip(), worker.exitcode) == (0, "Written.", 0)
    assert (tmp_path / "note.txt").read_text() == "hi"
    assert "Write a note" in planloom("runs").stdout


def test_a_worker_runs_your_own_agent_on_a_plan_with_inputs(planloom, postgres_url, tmp_path):
    (tmp_path / "mine.py").write_text(AGENT)
    step = {"id": "said", "tool": "greet", "args": {"name": "{{who}}"}, "check": "result"}
    (tmp_path / "plan.json").write_text(json.dumps({"steps": [step], "answer": "{{said}}"}))
    with running(spawn(serve, tmp_path, {}, "--db", postgres_url, "--agent", "mine:graph")):
        done = planloom("submit", "--plan", "plan.json", "--input", "who=Ada", "--wait", "--json")
        wrong = planloom("submit", "--plan", "plan.json", "--wait")
    assert json.loads(done.stdout)["answer"] == "Hello, Ada"
    assert wrong.exit_code == 1
    assert "who" in wrong.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["submit", "goal", "--db", "runs.db"], "need PostgreSQL"),
        (["submit", "--answer", "yes"], "add --job"),
        (["submit", "goal", "--job", "1"], "drop the rest"),
        (["worker", "--db", "postgresql://", "--agent", "no_such:graph"], "Cannot load the agent"),
        (["worker", "--db", "postgresql://", "--agent", "a:b", "--read-only"], "drop the others"),
    ],
)
def test_a_wrong_command_is_explained_before_anything_is_opened(words, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    result = CliRunner().invoke(app, words)
    assert (result.exit_code, said in result.stderr) == (2, True)
