import functools
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from planloom import create_plan_agent
from tests.cli.conftest import as_json, plan_file, planloom, prompt_of, write_step
from tests.cli.jobs import PAY
from tests.cli.shell import COMMAND
from tests.endpoint import Refusal

PAYMENTS = {"id": "paid", "tool": "pay", "for_each": [1, 2, 3], "args": {"order": "{{item}}"}}


def paid():
    return sorted(Path("paid.txt").read_text().split()) if Path("paid.txt").exists() else []


def test_with_nobody_there_it_waits_and_prints_the_command_that_resumes():
    result = planloom(
        "run", "--plan", plan_file(write_step()), "--db", "my runs.db", stdin="yes\n", status=4
    )
    assert "+hello" in result.stderr and not Path("out.txt").exists()
    planloom("resume", "--db", "my runs.db", status=4)
    command = result.stderr.split("To answer: ")[1].splitlines()[0]
    planloom(*shlex.split(command)[1:])
    assert Path("out.txt").read_text() == "hello\n"


def test_resume_rebuilds_the_agent_from_another_folder_and_no_key_is_stored(model, folder):
    Path("shop.py").write_text(PAY)
    model.replies += [{"steps": [write_step(), PAYMENTS]}, "Done."]
    words = ("--tools", "shop:pay", "--ask", "pay", "--model", "chosen", "--thread", "t")
    planloom("run", "Pay", *words, status=4)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder.parent)
        asked = as_json("resume", "t", "yes", "--db", "work/.planloom/runs.db", status=4)
    assert (folder / "out.txt").exists() and len(asked["request"]["action_requests"]) == 3
    planloom("resume", "t", "yes", "except", "2", status=3)
    assert paid() == ["1", "3"]
    assert model.requests[-1]["model"] == "chosen"
    assert not any(b"key-for-tests" in f.read_bytes() for f in Path(".planloom").iterdir())


def test_an_unclear_answer_approves_nothing_and_can_be_put_right():
    planloom("run", "--plan", plan_file(write_step()), status=4)
    assert "Nothing was approved" in planloom("resume", "last", "maybe", status=4).stderr
    assert not Path("out.txt").exists()
    planloom("resume", "last", "yes")
    assert Path("out.txt").exists()


def test_a_yes_is_not_kept_for_a_question_yet_to_come(model):
    model.replies += [Refusal(401), {"steps": [write_step()]}]
    planloom("run", "Write", status=1)
    assert "awaits no answer" in planloom("resume", "last", "yes", status=2).stderr
    planloom("resume", status=4)
    assert not Path("out.txt").exists()


def test_a_review_takes_feedback_and_then_an_edited_plan(model):
    model.replies += [{"steps": [write_step(name, title="Greet")]} for name in ("a.txt", "b.txt")]
    model.replies += ["Written."]
    shown = planloom("run", "Write", "--review", "--approve", "write_file", status=4).stderr
    assert 'write_file(path="a.txt", content="hello\\n")' in shown
    assert "b.txt" in planloom("resume", "last", "call it b", status=4).stderr
    assert "call it b" in prompt_of(model.requests[1])
    planloom("resume", "--plan", plan_file(write_step("c.txt")))
    assert [path.name for path in Path().glob("*.txt")] == ["c.txt"]


def test_the_planners_question_reaches_the_user(model):
    model.replies += [{"ask": "Which month?"}, "May it is."]
    assert "Which month?" in planloom("run", "Pick", status=4).stderr
    assert planloom("resume", "last", "May").stdout == "May it is.\n"


def test_chat_keeps_one_thread_and_a_scripts_next_line_is_no_approval(model):
    model.replies += ["It is 4417.", "Still 4417.", {"steps": [write_step()]}]
    result = planloom("chat", stdin="The code?\n\nAgain?\nWrite it\nyes\n", status=4)
    assert result.stdout == "It is 4417.\nStill 4417.\n"
    assert "It is 4417." in prompt_of(model.requests[1])
    assert len(as_json("runs")) == 1 and not Path("out.txt").exists()


def test_a_follow_up_keeps_the_threads_restrictions(model):
    model.replies += ["Hello."]
    planloom("run", "Greet", "--read-only")
    result = planloom("run", "--thread", "last", "--plan", plan_file(write_step()), status=2)
    assert "read-only" in result.stderr


def test_a_programs_own_thread_is_shown_but_not_resumed_without_its_approvals():
    def pay(order: int) -> str:
        return "paid"

    graph = create_plan_agent(tools=[pay], checkpointer="own.db", interrupt_on={"pay": True})
    graph.invoke({"plan": {"steps": [PAYMENTS]}}, {"configurable": {"thread_id": "own"}})
    assert "pay(order=3)" in planloom("show", "--db", "own.db").stdout
    assert "another program" in planloom("resume", "own", "yes", "--db", "own.db", status=2).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_cut_off_in_a_write_resumes_and_asks_about_it(stop):
    Path("shop.py").write_text(PAY)
    Path("hold").touch()
    plan = plan_file(PAYMENTS | {"serial": True})
    words = ["run", "--plan", plan, "--tools", "shop:pay", "--thread", "t"]
    heeds = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # `&` ignores it
    options = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": heeds}
    with subprocess.Popen([*COMMAND, *words], **options) as process:
        try:
            while "2" not in paid() and process.poll() is None:
                time.sleep(0.02)
            assert as_json("show")["status"] == "running"
            assert "already running" in planloom("resume", status=1).stderr
            assert "already running" in planloom("delete", "t", status=1).stderr
        finally:
            process.send_signal(stop)
        said = process.stderr.read()
    if stop == signal.SIGINT:
        assert process.returncode == 130 and said.endswith("To go on: planloom resume t\n")
    Path("hold").unlink()
    assert as_json("runs")[0]["status"] == "stopped"
    assert "1 call in doubt" in planloom("resume", status=4).stderr
    planloom("resume", "t", 'happened {"receipt": 22}')
    assert paid() == ["1", "2", "3"]
    assert [each["receipt"] for each in as_json("show", "--step", "paid")] == [1, 22, 3]


def test_a_command_in_doubt_is_not_said_to_lack_a_hint():
    plan = plan_file({"tool": "run_command", "args": {"command": "kill -9 $PPID"}})
    subprocess.run([*COMMAND, "run", "--plan", plan, "--approve", "run_command"], check=False)
    said = planloom("resume", status=4).stderr
    assert "1 call in doubt" in said and "read_only(" not in said
