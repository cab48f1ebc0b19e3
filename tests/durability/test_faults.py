"""A database that cannot be used gives a clear error, and no side effect goes unrecorded."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from benchmarks.crashes import spawn, truthful_answer
from planloom import StorageError
from tests.durability.stage import CONFIG, Stage, call, each, given, running

NAMES = [f"p{number}" for number in range(40)]
BATCH = given(each("pay", "paid", NAMES, serial=True))
GATED = given(call("pay", "a"), call("look", "gate"), call("pay", "b"))


def fail(stage, input, prepare):
    prepare(stage)
    try:
        stage.invoke(input)
    except StorageError as error:
        stage.add("error", str(error))


def error_of(stage, input, prepare):
    with running(spawn(fail, stage, input, prepare)) as process:
        process.join(60)
    return stage.events("error")[-1]["name"]


def finish(stage, **options):
    graph = stage.agent(**options)
    state = graph.invoke(None, CONFIG)
    if pauses := state.get("__interrupt__"):
        assert len(pauses[0].value["action_requests"]) == 1
        state = graph.invoke(Command(resume=truthful_answer(stage, pauses[0].value)), CONFIG)
    assert state["outcome"]["status"] == "done"


def cap_files(stage):
    """The kernel refuses to let a file grow, which root cannot get round."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))


def test_a_disk_that_fills_stops_the_run_and_it_resumes_once_there_is_room(stage):
    assert "free space, then resume" in error_of(stage, BATCH, cap_files)
    assert 0 < len(stage.count("effect")) < len(NAMES)
    finish(stage)
    assert stage.count("effect") == dict.fromkeys(NAMES, 1)


def test_no_side_effect_starts_when_only_the_checkpoint_finds_no_room(stage):
    stage.agent().invoke(given(call("look", "a")), CONFIG)
    with SqliteSaver.from_conn_string(stage.database) as saver:
        saver.conn.execute("PRAGMA max_page_count = 1")  # no more than it has
        with pytest.raises(StorageError, match=r"disk is full.*free some disk space"):
            stage.agent(checkpointer=saver).invoke(given(call("pay", "x" * 50_000)), CONFIG)
    assert not stage.count("effect")


def give_up_root(stage):
    stage.agent(checkpointer=None).invoke(given(call("look", "warm")))  # imports need no more
    if os.geteuid() == 0:
        os.setuid(65534)


@pytest.mark.parametrize("existing", [False, True])
def test_a_read_only_folder_is_reported_before_any_side_effect(existing):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        stage, folder = Stage(name), Path(name, "locked")
        stage.database = str(folder / "runs.db")
        folder.mkdir()
        if existing:
            stage.hold("gate")
            stage.kill_when_held(GATED)
        for path in (stage.folder, stage.file, folder, *folder.iterdir()):
            path.chmod(0o555 if "locked" in path.parts else 0o777)
        said = error_of(stage, None if existing else GATED, give_up_root)
        assert stage.database in said
        assert "its folder can be written to" in said
        assert stage.count("effect") == ({"a": 1} if existing else {})


def change(statement):
    def damage(path):
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return damage


def overwrite(start):
    def damage(path):
        data = path.read_bytes()
        path.write_bytes(data[:start] + b"\x5a" * (len(data) - start))

    return damage


DAMAGE = {
    "header": overwrite(0),
    "pages": overwrite(4096),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "journal record": change("UPDATE planloom_journal SET value = substr(value, 2)"),
    "journal lost": change("DROP TABLE planloom_journal"),
    "journal emptied": change("DELETE FROM planloom_journal"),
    "checkpoint": change("UPDATE checkpoints SET checkpoint = substr(checkpoint, 1, 99)"),
}


def test_a_damaged_database_is_reported_before_any_side_effect(stage, subtests):
    stage.hold("gate")
    stage.kill_when_held(GATED)
    change("PRAGMA wal_checkpoint(TRUNCATE)")(stage.database)
    for name, damage in DAMAGE.items():
        with subtests.test(name):
            damage(copy := Path(shutil.copy(stage.database, stage.folder / name)))
            with pytest.raises(StorageError, match=r"damaged.*restore"):
                stage.agent(checkpointer=copy).invoke(None, CONFIG)
            assert stage.count("effect") == {"a": 1}


def test_a_newer_format_is_refused(stage, database):
    graph = stage.agent(interrupt_on={"pay": True})
    graph.invoke(GATED, CONFIG)
    turn = graph.checkpointer.get(CONFIG)["channel_values"]["turn"]
    graph.update_state(CONFIG, {"turn": turn | {"format": 3}})
    with pytest.raises(StorageError, match=r"Thread t has format 3.*upgrade Planloom"):
        graph.invoke(Command(resume="yes"), CONFIG)
    connect = psycopg.connect if "://" in database else sqlite3.connect
    with contextlib.closing(connect(database)) as db, db:
        db.execute("INSERT INTO planloom_format VALUES (3)")
    with pytest.raises(StorageError, match=r"database.* has format 3.*upgrade Planloom"):
        graph.invoke(GATED, {"configurable": {"thread_id": "new"}})
    assert not stage.count("call")


@pytest.mark.parametrize("own_connection", [False, True])
def test_when_postgres_goes_away_no_further_write_starts_and_the_run_resumes(
    stage, postgres_url, own_connection
):
    stage.database = postgres_url
    stage.hold("p3")
    graph = stage.agent()
    with PostgresSaver.from_conn_string(postgres_url) as saver, ThreadPoolExecutor() as pool:
        first = stage.agent(checkpointer=saver) if own_connection else graph
        run = pool.submit(first.invoke, BATCH, CONFIG)
        stage.held()
        with psycopg.connect(postgres_url) as db:
            db.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        stage.release()
        with pytest.raises(StorageError, match=r"Cannot use PostgreSQL.*then resume"):
            run.result()
    assert list(stage.count("effect")) == NAMES[:4]
    finish(stage)
    assert stage.count("effect") == dict.fromkeys(NAMES, 1)
