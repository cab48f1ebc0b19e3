import contextlib
import logging
import secrets
import shutil
import socket
import sqlite3
import traceback
from urllib.parse import urlsplit

import psycopg
import pytest
from langgraph.types import Command

from planloom import ModelError, PlanloomError, chat_model, create_plan_agent, read_only
from planloom.storage.stores import open_store
from planloom.testing import ScriptedModel
from tests.durability.fixtures import write_format_1 as fixture
from tests.durability.stage import CONFIG, GOAL, call, given
from tests.endpoint import Endpoint, Refusal

KEY, PASSWORD = "sk-a1b2c3d4e5f6", "tr0ub4dor"


def everything_in(location):
    """Every stored value, with those of PostgreSQL's binary columns as they are."""
    if "://" in location:
        db, tables = psycopg.connect(location), "pg_tables WHERE schemaname = 'public'"
        query = f"SELECT tablename FROM {tables}"
    else:
        db, query = sqlite3.connect(location), "SELECT name FROM sqlite_master WHERE type = 'table'"
    with contextlib.closing(db):
        rows = [
            r for (t,) in db.execute(query).fetchall() for r in db.execute(f"SELECT * FROM {t}")
        ]
    values = [value for row in rows for value in row]
    return b"".join(v if isinstance(v, bytes) else str(v).encode() for v in values)


def test_no_key_or_password_is_stored_or_logged(stage, database, caplog):
    caplog.set_level(logging.DEBUG)
    password = urlsplit(database).password or PASSWORD
    if "://" in database and not urlsplit(database).password:  # a trusting server ignores it
        stage.database = f"{database}{'&' if '?' in database else '?'}password={password}"
    refusal = Refusal(401, f"Incorrect API key provided: {KEY}")
    with Endpoint({"steps": [call("pay", "invoice")]}, refusal, "Paid.") as endpoint:
        graph = stage.agent(model=chat_model("m", base_url=endpoint.url, api_key=KEY), models={})
        with pytest.raises(ModelError) as refused:
            graph.invoke(GOAL, CONFIG, context={"token": KEY})
        graph.invoke(None, CONFIG, context={"token": KEY})
    seen = everything_in(database).decode("latin-1") + caplog.text
    seen += "".join(traceback.format_exception(refused.value))
    assert "invoice" in seen
    assert KEY not in seen
    assert f"={password}" not in seen
    assert f":{password}@" not in seen


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:{}@127.0.0.1:{port}/db",
        "postgresql://me:{}%zz@127.0.0.1:{port}/db",
        "postgresql://me:x@{}@/db?hostaddr=127.0.0.1&port={port}",
        "postgresql://me:{}/x@/db?hostaddr=127.0.0.1",
        "postgresql+psycopg://me:{}@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password={}",
    ],
)
def test_a_database_that_cannot_be_opened_is_reported_without_its_password(
    form, caplog, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        location = form.format(PASSWORD, port=closed.getsockname()[1])
        with pytest.raises(PlanloomError, match="URL") as raised:
            create_plan_agent(checkpointer=location)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not list(tmp_path.iterdir())


def stored_size(path, steps):
    @read_only
    def make(size: int, after: str = "") -> str:
        return secrets.token_hex(size // 2)

    graph = create_plan_agent(tools=[make], checkpointer=path)
    state = graph.invoke({"plan": {"steps": steps, "answer": "Done."}}, CONFIG)
    assert state["outcome"]["status"] == "done"
    return len(everything_in(str(path)))


def chain(count, size=2000):
    after = ["", *(f"{{{{s{at}}}}}" for at in range(count - 1))]
    return [
        {"id": f"s{at}", "tool": "make", "args": {"size": size, "after": after[at]}}
        for at in range(count)
    ]


def test_twice_the_steps_take_twice_the_storage(tmp_path):
    small, large = (stored_size(tmp_path / f"{count}.db", chain(count)) for count in (60, 120))
    assert 1.8 < large / small < 2.1


def test_a_large_result_is_stored_once_even_when_it_is_passed_on(tmp_path):
    first, second = chain(1, 10**6)[0], chain(2, 10)[1]
    assert 10**6 < stored_size(tmp_path / "runs.db", [first, second]) < 1.05 * 10**6


@pytest.fixture
def old(stage):
    """This version's agent on a copy of the database that format 1 wrote."""
    shutil.copy(fixture.DATABASE, stage.database)
    stage.plans = fixture.PLANS
    with open_store(stage.database) as store:
        yield lambda **options: stage.agent(store=store, **fixture.OPTIONS | options)


def test_a_finished_thread_of_format_1_takes_a_follow_up_on_its_findings(stage, old):
    graph, config = old(), fixture.config("finished")
    assert graph.get_state(config).values["outcome"]["status"] == "done"
    assert [step["status"] for step in graph.progress(config)] == ["done", "done"]
    model = ScriptedModel({"steps": [{"tool": "look", "args": {"name": "{{total}}!"}}]}, "Seen.")
    assert old(model=model, models={}).invoke(GOAL, config)["outcome"]["status"] == "done"
    assert stage.count("call") == {"total!": 1}


@pytest.mark.parametrize(
    ("thread", "reply", "calls", "model_calls"),
    [
        ("waiting", "yes", ["stock"], ["answer:job_waiting"]),
        ("in_doubt", "happened", ["p2", "p3"], ["answer:job_in_doubt"]),
        ("in_agent", None, ["deep", "inner_last"], ["answer:job_part", "answer:job_in_agent"]),
    ],
)
def test_an_unfinished_thread_of_format_1_resumes(stage, old, thread, reply, calls, model_calls):
    graph, config = old(), fixture.config(thread)
    state = graph.invoke(None, config)
    assert ("__interrupt__" in state) == bool(reply)
    state = graph.invoke(Command(resume=reply), config) if reply else state
    assert state["outcome"]["status"] == "done"
    assert [event["name"] for event in stage.events("call")] == calls
    assert [event["name"] for event in stage.events("model")] == model_calls


def test_a_lesson_of_format_1_reaches_the_planner(old):
    model = ScriptedModel("Nothing to do.")
    old(model=model, models={}).invoke(fixture.LESSON_GOAL, CONFIG)
    assert fixture.LESSON in model.prompts[0]


def test_a_new_database_is_closed_to_other_users(stage):
    stage.agent().invoke(given(call("look", "a")), CONFIG)
    assert {path.stat().st_mode & 0o077 for path in stage.folder.glob("runs.db*")} == {0}
