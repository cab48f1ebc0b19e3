"""Threads that each format has stored go on, with no write repeated and nothing lost."""

import contextlib
import json
import lzma
import sqlite3

import pytest

from planloom.storage.database import FORMAT
from planloom.storage.stores import open_store
from planloom.testing import ScriptedModel
from tests.durability.fixtures.write_threads import (
    LESSON,
    PAY_AND_SEND,
    PAY_THREE,
    SUMMARY,
    THREADS,
    Thread,
    call,
    database,
    edit,
    plan,
    say,
)


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def stored(request, tmp_path):
    """Gives a thread by its name, with the calls that were made before it was stored."""
    location = tmp_path / "runs.db"
    location.write_bytes(lzma.decompress(database(request.param).read_bytes()))
    with contextlib.closing(sqlite3.connect(location)) as db:
        happened = json.loads(db.execute("SELECT json FROM happened").fetchone()[0])

    def stored(name):
        if name not in happened:
            pytest.skip("this format had no plans in Python")
        thread = Thread(tmp_path, location, name)
        thread.file.write_text(happened[name])
        return thread

    return stored


def status(state):
    return state["outcome"]["status"]


def asked(state):
    request = state["__interrupt__"][0].value
    return request["kind"], [action["args"].get("name") for action in request["action_requests"]]


def once(*names):
    return dict.fromkeys(names, 1)


def keys(thread, name):
    return [event["key"] for event in thread.events("call") if event["name"] == name]


@pytest.mark.parametrize(
    ("name", "dialogue", "effects"),
    [
        ("approval", [("approval", "b", "yes")], "a b"),
        ("approval", [("approval", "b", edit("z"))], "a z"),
        ("edited", [("in_doubt", "other", "happened"), ("approval", "b", "yes")], "other b"),
        ("review", [("plan", None, "yes")], "a"),
        ("doubt", [("in_doubt", "b", "happened")], "a b c"),
        ("repaired", [("approval", "right!", "yes")], "a right!"),
        ("in_answer", [], "a b c"),
        ("in_sub_goal", [("in_doubt", "c", "happened")], "a b c d"),
        ("sub_goal_approval", [("approval", "c", "yes")], "a b c"),
        ("after_given_input", [], "b"),
    ],
)
def test_an_unfinished_thread_ends_done_with_no_new_plan(stored, name, dialogue, effects):
    thread = stored(name)
    state = thread.run(None)
    for kind, about, reply in dialogue:
        assert asked(state) == (kind, [about]) and not thread.planner.requests
        state = thread.reply(reply)
    assert status(state) == "done" and not thread.planner.requests
    assert thread.count("effect") == once(*effects.split())
    assert [write["args"]["name"] for write in state["outcome"]["writes"]] == effects.split()


@pytest.mark.parametrize(
    ("name", "reply", "effects"),
    [
        ("approval", "yes", "a b"),
        ("review", "yes", "a"),
        ("doubt", "happened", "a b c"),
        ("sub_goal_approval", "yes", "a b c"),
    ],
)
def test_a_reply_to_the_question_that_was_shown_is_taken_at_once(stored, name, reply, effects):
    thread = stored(name)
    assert status(thread.reply(reply)) == "done"
    assert thread.count("effect") == once(*effects.split())


@pytest.mark.parametrize(
    ("name", "input"), [("partial", say("Try again.")), ("partial_given", {"plan": PAY_THREE})]
)
def test_trying_again_does_only_what_is_left_and_with_the_same_key(stored, name, input):
    thread = stored(name)
    assert status(thread.run(input, PAY_THREE)) == "done"
    assert thread.count("effect") == once("a", "b", "c")
    assert len(set(keys(thread, "b"))) == 1 < len(keys(thread, "b"))


def test_a_paused_plan_that_is_sent_again_repeats_nothing(stored):
    thread = stored("approval_given")
    assert asked(thread.run({"plan": PAY_AND_SEND})) == ("approval", ["b"])
    assert status(thread.reply("yes")) == "done" and thread.count("effect") == once("a", "b")


def test_a_message_during_a_pause_keeps_the_finished_write(stored):
    thread = stored("approval")
    assert asked(thread.run(say("Go on."), PAY_AND_SEND)) == ("approval", ["b"])
    assert status(thread.reply("yes")) == "done" and thread.count("effect") == once("a", "b")


def test_a_rejection_stands(stored):
    thread = stored("rejected")
    assert status(thread.reply("yes")) == "partial" and thread.count("effect") == once("b")


def test_a_call_in_doubt_is_made_again_with_its_key(stored):
    thread = stored("doubt")
    assert status(thread.reply("again")) == "done"
    assert keys(thread, "b") == [keys(thread, "b")[0]] * 2


def test_a_fan_out_that_was_cut_off_makes_only_that_call_again_and_with_its_key(stored):
    thread = stored("in_fan_out")
    assert status(thread.run(None)) == "done"
    assert thread.count("put") == {"a": 1, "b": 2, "c": 1} and len(set(keys(thread, "b"))) == 1


def test_a_replan_keeps_its_revision_and_the_writes_before_it(stored):
    thread = stored("replanned")
    state = thread.reply("yes")
    assert thread.count("effect") == once("a", "c", "d")
    assert "locked" in state["revisions"][0]["evidence"]
    assert status(state) == "partial" and "(b)" in state["outcome"]["unmet"][0]


@pytest.mark.parametrize("name", ["question", "in_planner"])
def test_the_planner_goes_on_from_its_earlier_round(stored, name):
    thread, rest = stored(name), plan(call("pay", "b", args={"name": "after {{a}}"}))
    state = thread.reply("Pay Bo too.", rest) if name == "question" else thread.run(None, rest)
    assert status(state) == "done" and thread.count("effect") == once("a", "after a")
    seen = thread.planner.prompts[0]
    assert '"tool":"pay"' in seen and "a = <data>" in seen
    assert ("Pay Bo too." in seen) == (name == "question")


def test_a_goal_that_had_only_been_stored_is_planned(stored):
    thread = stored("after_input")
    state = thread.run(None, plan(call("pay", "b")))
    assert status(state) == "done" and thread.count("effect") == once("a", "b")
    assert thread.planner.prompts[0].endswith("Now pay b.")
    assert [m.text for m in state["messages"] if m.type == "human"] == ["Pay a.", "Now pay b."]


def test_a_summary_still_stands_for_the_messages_that_it_covered(stored):
    thread = stored("summarised")
    models = {"executor": ScriptedModel()}
    state = thread.run(say("And the word?"), models=models)
    seen = thread.planner.prompts[0]
    assert SUMMARY in seen and "Once more. Noted." in seen and "Mind heron." not in seen
    assert len(state["messages"]) == 8


def test_findings_and_lessons_reach_the_next_turn(stored):
    thread, again = stored("learned"), plan(call("pay", "b", args={"name": "the {{total}}"}))
    with open_store(thread.location) as store:
        state = thread.run(say("Look the total up again."), again, store=store, user_id="user")
    assert status(state) == "done" and thread.count("effect") == once("the total")
    assert LESSON in thread.planner.prompts[0]


def test_a_fork_from_a_stored_checkpoint_repeats_no_write(stored):
    thread = stored("in_answer")
    graph = thread.agent()
    old = next(s for s in graph.get_state_history(thread.config) if s.next == ("executor",))
    assert status(graph.invoke(None, old.config)) == "done"
    assert thread.count("effect") == once("a", "b", "c")


@pytest.mark.parametrize(
    ("name", "replies"),
    [("python_approval", ["yes"]), ("python_killed", ["happened", "yes", "yes"])],
)
def test_a_python_plan_goes_on_inside_its_loop_with_its_values(stored, name, replies):
    thread = stored(name)
    thread.run(None)
    *_, state = map(thread.reply, replies)
    assert (status(state), state["messages"][-1].text) == ("done", "5.00 at that rate")
    assert thread.count("call") == once("rate", "a", "a!", "b", "b!")


@pytest.mark.parametrize("name", [t.__name__ for t in THREADS if t.__name__ != "after_given_input"])
def test_a_stored_thread_can_be_read_and_takes_a_new_goal(stored, name):
    thread = stored(name)
    graph, made = thread.agent(), thread.count("effect")
    state, journal = graph.read(thread.config)
    assert [s["id"] for s in graph.progress(thread.config)] == [
        s["id"] for s in state["plan"]["steps"]
    ]
    assert {w.args["name"] for w in journal.writes() if w.may_have_happened} >= made.keys()
    state = thread.run(say("Just look at z."), plan(call("look", "z", title="Look")))
    state = thread.reply("yes") if name == "review" else state
    assert state["messages"][-1].text.startswith("Finished.")
    assert thread.count("read")["z"] == 1 and thread.count("effect") == made
