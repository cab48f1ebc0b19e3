import random
import subprocess
from pathlib import Path

import pytest

from planloom.tools.command import simple_command
from tests.cli.conftest import as_json, planloom, python_file


def commands(*lines):
    return python_file("\n".join(f"run_command({line!r})" for line in lines))


def asked(*words):
    return [call["args"] for call in as_json(*words, status=4)["request"]["action_requests"]]


def remember(command, prefix=""):
    planloom("run", "--plan", commands(command), status=4)
    planloom("resume", "last", f"always here {prefix}")


def test_always_covers_a_tool_for_the_rest_of_the_run_and_for_no_other_run():
    plan = python_file(
        'write_file("a.txt", "a")\nwrite_file("b.txt", "b")\n'
        'run_command("echo")\nwrite_file("c.txt", "c")'
    )
    planloom("run", "--plan", plan, status=4)
    assert asked("resume", "last", "always") == [{"command": "echo"}]
    planloom("resume", "last", "yes")
    assert Path("b.txt").exists() and Path("c.txt").exists()
    assert asked("run", "--plan", plan)[0]["path"] == "a.txt"


def test_always_with_no_prefix_covers_that_command_and_no_longer_one():
    planloom("run", "--plan", commands("echo a", "echo  a", "echo a b"), status=4)
    assert asked("resume", "last", "always") == [{"command": "echo a b"}]


@pytest.mark.parametrize(
    "command",
    [
        "echo hi; touch x",
        "echo hi && touch x",
        "echo hi | tee x",
        "echo hi & touch x",
        "echo hi\ntouch x",
        "echo hi > x",
        "echo hi $(touch x)",
        'echo hi "`touch x`"',
        "echo hi #'\ntouch x #'",
        "echo hi \\\\; touch x",
        "echo hidden",
        "A=1 echo hi",
    ],
)
def test_a_prefix_covers_more_arguments_and_nothing_else(command):
    remember("echo hi", "echo hi")
    plan = commands("echo hi 'a; b' \"c > d\" 你好 *.py", command)
    assert asked("run", "--plan", plan) == [{"command": command}]
    assert not Path("x").exists()


def test_the_shell_finds_one_program_and_the_same_words_in_every_simple_command():
    chance = random.Random(1)
    parts = [*"'''\"\"\\\\    ;&|<>()$`#!{}\n\tab", "$(a)", "x=", "好"]
    made = {"show " + "".join(chance.choices(parts, k=chance.randint(1, 8))) for _ in range(20_000)}
    simple = {line: words for line in sorted(made) if (words := simple_command(line))}
    assert len(simple) > 400
    script = "\n".join(["show() { echo $#; }", *(line.rstrip("\n") for line in simple)])
    done = subprocess.run(["sh"], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(len(words) - 1) for words in simple.values()]
    assert not done.stderr and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("echo a > x", "always"),
        ("echo a > x", "always echo"),
        ("touch x", "always run_command"),
        ("touch x", "always here ls"),
    ],
)
def test_an_always_that_cannot_hold_approves_nothing(command, reply):
    planloom("run", "--plan", commands(command), status=4)
    planloom("resume", "last", reply, status=2)
    assert not Path("x").exists() and not planloom("approvals").stdout


def test_a_folders_approvals_are_kept_outside_it_listed_and_forgotten(folder, monkeypatch):
    remember("echo a", "echo")
    remember("true")
    assert planloom("approvals").stdout.splitlines() == [
        "  1. commands that start with echo",
        "  2. the command true",
    ]
    assert not any(b"prefix" in file.read_bytes() for file in folder.rglob("*.json"))
    planloom("run", "--plan", commands("echo b", "true"))
    assert asked("run", "--plan", commands("echo b"), "--ask", "run_command")
    with monkeypatch.context() as patch:
        (folder / "inner").mkdir()
        patch.chdir("inner")
        assert asked("run", "--plan", commands("echo b"))
    planloom("approvals", "forget", "3", status=2)
    planloom("approvals", "forget", "1")
    assert asked("run", "--plan", commands("true", "echo b")) == [{"command": "echo b"}]
    planloom("approvals", "forget", "--all")
    assert not planloom("approvals").stdout


@pytest.mark.parametrize("inside", [".", ".planloom"])
def test_the_file_tools_cannot_reach_the_approvals_from_the_home_folder(inside, monkeypatch):
    remember("true")
    store = Path.home() / ".planloom/always.json"
    before = store.read_text()
    monkeypatch.chdir(Path.home() / inside)
    plan = python_file(f'write_file({str(store)!r}, "{{}}")')
    assert (
        "protected" in planloom("run", "--plan", plan, "--approve", "write_file", status=1).stdout
    )
    assert store.read_text() == before


def test_damaged_approvals_are_an_error_that_names_their_file():
    remember("true")
    (Path.home() / ".planloom/always.json").write_text('{"/": [{"tool": 7')
    said = planloom("run", "--plan", commands("true"), status=2).stderr
    assert "always.json (it is damaged)" in said


def test_always_covers_a_tool_that_is_asked_about_by_option_but_never_a_doubt():
    Path("shop.py").write_text(
        "def pay(order: int):\n"
        "    with open('tried.txt', 'a') as file:\n        file.write(f'{order} ')\n"
        "    if order == 3:\n        raise ConnectionResetError\n"
    )
    plan = python_file("pay(1)\npay(2)\npay(3)")
    planloom("run", "--plan", plan, "--tools", "shop:pay", "--ask", "pay", status=4)
    assert as_json("resume", "last", "always", status=4)["request"]["kind"] == "in_doubt"
    assert "no doubt" in planloom("resume", "last", "always", status=2).stderr
    assert "unclear" in planloom("resume", "last", "yes", status=4).stderr
    assert Path("tried.txt").read_text() == "1 2 3 "
