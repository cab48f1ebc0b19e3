import shutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import StorageError
from planloom.storage.database import connect
from planloom.storage.journal import Journal
from planloom.storage.savers import backend_at
from tests.durability.fixtures import write_format_1 as fixture
from tests.durability.stage import CONFIG, call, given
from tests.durability.test_stored_data import everything_in
from tests.storage.kit import new_key, saver_at, sql

PLAN = given(call("pay", "salary"), call("put", "diagnosis"))
ASK, YES = {"interrupt_on": {"put": True}}, Command(resume="yes")


class Wrapped:
    """A serializer that encrypts, and is no EncryptedSerializer."""

    def __init__(self):
        inner = new_key()
        self.dumps_typed, self.loads_typed = inner.dumps_typed, inner.loads_typed


@pytest.mark.parametrize("serde", [new_key, Wrapped])
@pytest.mark.parametrize("apart", [False, True])
def test_with_an_encrypting_saver_nothing_of_a_run_is_stored_in_the_clear(
    stage, database, serde, apart
):
    with saver_at(database, serde()) as saver:
        options = {"checkpointer": saver}
        if apart:
            options = {"checkpointer": InMemorySaver(serde=saver.serde), "journal": database}
        stage.agent(**options, **ASK).invoke(PLAN, CONFIG)
        assert stage.agent(**options, **ASK).invoke(YES, CONFIG)["outcome"]["status"] == "done"
    assert stage.count("call") == {"salary": 1, "diagnosis": 1}
    assert sql(database, "SELECT 1 FROM planloom_journal")
    stored = everything_in(database)
    assert b"salary" not in stored and b"diagnosis" not in stored


async def test_a_guessed_call_cannot_be_confirmed_from_the_keys(stage):
    async with connect(backend_at(stage.database), new_key()) as database:
        for thread in "ab":
            journal = Journal(database, thread, "turn")
            await journal.load()
            await journal.put("write/pay-5", {"status": "started"})
    keys = sql(stage.database, "SELECT key FROM planloom_journal WHERE key LIKE 'write/%'")
    assert len(set(keys)) == 2 and "pay" not in str(keys)


@pytest.mark.parametrize("other", [new_key, lambda: None])
def test_a_wrong_or_missing_key_is_named_and_no_call_is_made(stage, database, other):
    key = new_key()
    with saver_at(database, key) as saver:
        stage.agent(checkpointer=saver, **ASK).invoke(PLAN, CONFIG)
    made = stage.count("call")
    with saver_at(database, other()) as saver, pytest.raises(StorageError, match="key is wrong"):
        stage.agent(checkpointer=saver, **ASK).invoke(YES, CONFIG)
    assert stage.count("call") == made


@pytest.mark.parametrize("other", [new_key, lambda: None])
async def test_a_journal_does_not_look_empty_to_the_wrong_key(stage, other):
    async with connect(backend_at(stage.database), new_key()) as database:
        await Journal(database, "t", "turn").load()
    async with connect(backend_at(stage.database), other()) as database:
        with pytest.raises(StorageError, match="key is wrong"):
            await Journal(database, "t", "turn").load()


def test_a_plain_thread_goes_on_once_encryption_is_switched_on(stage, database):
    stage.agent(**ASK).invoke(PLAN, CONFIG)
    plain = set(sql(database, "SELECT value FROM planloom_journal"))
    with saver_at(database, new_key()) as saver:
        state = stage.agent(checkpointer=saver, **ASK).invoke(YES, CONFIG)
    assert state["outcome"]["status"] == "done"
    assert stage.count("call") == {"salary": 1, "diagnosis": 1}
    added = set(sql(database, "SELECT value FROM planloom_journal")) - plain
    assert added and "diagnosis" not in str(added)


async def test_the_plain_rows_of_format_1_are_read_with_a_key(stage):
    shutil.copy(fixture.DATABASE, stage.database)
    query = "SELECT thread_id, scope, key FROM planloom_journal WHERE key LIKE 'write/%'"
    thread, scope, key = sql(stage.database, query)[0]
    async with connect(backend_at(stage.database), new_key()) as database:
        journal = Journal(database, thread, scope)
        await journal.load()
    assert journal[key]["tool"] and key in dict(journal.under("write/"))
