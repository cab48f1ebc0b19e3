"""Typing during a run, in a real terminal."""

import threading
from pathlib import Path

import pytest

from tests.cli.conftest import as_json, block, planloom, prompt_of
from tests.cli.shell import Terminal

SLOW = """
import pathlib, time
from planloom import read_only

@read_only
def slow() -> str:
    with open('calls.txt', 'a') as file:
        file.write('slow ')
    while not pathlib.Path('go').exists():
        time.sleep(0.02)
    return 'found'
"""


@pytest.fixture
def terminal(model):
    """A run that is held in its first statement until the file `go` exists."""
    Path("mine.py").write_text(SLOW)
    model.replies += [block('text = slow()\nwrite_file("a.txt", text)\nanswer("Wrote a.")')]
    model.replies += [block('write_file("b.txt", text)'), "Wrote b."]
    with Terminal("run", "Write it down", "--tools", "mine:slow", "--thread", "t") as terminal:
        terminal.wait_for("▶ text = slow()")
        yield terminal


def test_typed_words_reach_the_planner_before_the_next_step_and_work_is_kept(terminal, model):
    terminal.press("wrong\x15改成 bx\x7f.txt\x1b[D")
    terminal.wait_for("you> 改成 b.txt▏")
    terminal.press("\r")
    terminal.wait_for("Before the next step: 改成 b.txt")
    Path("go").touch()
    terminal.wait_for("+++ b.txt")
    terminal.type("yes")
    assert terminal.finish() == 0 and terminal.echoes
    assert "改成 b.txt" in prompt_of(model.requests[1])
    assert Path("b.txt").read_text() == "found" and not Path("a.txt").exists()
    assert Path("calls.txt").read_text() == "slow "


def test_a_yes_that_is_typed_ahead_approves_nothing(terminal):
    terminal.press("yes\r")
    terminal.wait_for("Before the next step")
    Path("go").touch()
    terminal.type("\x04")
    assert terminal.finish() == 4
    assert not Path("a.txt").exists() and not Path("b.txt").exists()


def test_words_that_a_question_cuts_into_go_on_at_its_prompt(terminal, model):
    terminal.press("call it")
    terminal.wait_for("you> call it")
    Path("go").touch()
    terminal.type(" b.txt")
    terminal.type("yes")
    assert terminal.finish() == 0
    assert "call it b.txt" in prompt_of(model.requests[1]) and Path("b.txt").exists()


def test_after_ctrl_c_resume_takes_new_words(terminal, model):
    terminal.press("never sent")
    terminal.wait_for("you> never sent")
    terminal.press("\x03")
    terminal.wait_for("To go on: planloom resume t")
    Path("go").touch()
    assert terminal.finish() == 130 and terminal.echoes
    assert "Not sent: never sent" in terminal.text
    model.replies[0] = block('write_file("b.txt", slow())')
    planloom("resume", "t", "Call it b.txt", "--approve", "write_file")
    assert all(each in prompt_of(model.requests[1]) for each in ("Write it down", "Call it b.txt"))
    assert Path("b.txt").exists() and not Path("a.txt").exists()


def test_words_that_come_too_late_for_a_run_are_its_next_message(model):
    typed = threading.Event()

    def late(request):
        typed.wait(60)
        return {"ok": True}

    model.replies += ["Hello there, and welcome to this folder, which holds nothing.", "Bonjour."]
    model.verdict = late
    with Terminal("run", "Greet me") as terminal:
        terminal.wait_for("Answering")
        terminal.press("In French\r")
        terminal.wait_for("Before the next step")
        typed.set()
        assert terminal.finish() == 0
    assert "In French" in prompt_of(model.requests[1])
    assert as_json("show")["answer"] == "Bonjour."
