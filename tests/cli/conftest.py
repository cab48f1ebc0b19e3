import json
import os
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from planloom.cli.app import app
from tests.endpoint import Endpoint
from tests.postgres import postgres_url  # noqa: F401


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty working folder. What a command adds to the process is undone afterwards."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("NO_COLOR", "FORCE_COLOR", "VISUAL", "PAGER"):
        monkeypatch.delenv(name, raising=False)
    before = dict(os.environ)
    yield work
    os.environ.clear()
    os.environ.update(before)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def model(folder, monkeypatch):
    """The scripted endpoint that the command line talks to: add to its `replies`."""
    with Endpoint() as endpoint:
        monkeypatch.setenv("PLANLOOM_MODEL", "scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("OPENAI_API_KEY", "key-for-tests")
        yield endpoint


def planloom(*words, status=0, stdin=None):
    result = CliRunner().invoke(app, list(words), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*words, status=0):
    return json.loads(planloom(*words, "--json", status=status).stdout)


def plan_file(*steps, name="plan.json", **fields):
    Path(name).write_text(json.dumps({"steps": steps, **fields}))
    return name


def python_file(source, name="plan.py"):
    Path(name).write_text(source)
    return name


def block(source):
    """A planner's reply."""
    return f"```plan\n{source}\n```"


def write_step(path="out.txt", content="hello\n", **fields):
    return {"tool": "write_file", "args": {"path": path, "content": content}, **fields}


def prompt_of(request):
    return "\n".join(str(message["content"]) for message in request["messages"])
