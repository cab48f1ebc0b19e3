import re
import sys
import threading
from pathlib import Path

from rich.console import Console

from planloom.cli.board import Board
from tests.cli.conftest import plan_file, planloom, prompt_of, python_file, write_step
from tests.cli.shell import Terminal

COLOUR = re.compile(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]")


def editor(old, new):
    Path("editor.py").write_text(
        "import pathlib, sys\npath = pathlib.Path(sys.argv[1])\n"
        f"path.write_text(path.read_text().replace({old!r}, {new!r}))"
    )
    return f"{sys.executable} editor.py"


def test_a_plan_is_edited_and_its_calls_are_edited_and_struck_out_in_place():
    step = write_step("{{item}}.old", title="Greet", for_each=["a", "b", "c"])
    words = ("run", "--plan", plan_file(step), "--review")
    with Terminal(*words, EDITOR=editor(".old", ".new")) as terminal:
        terminal.type("edit")
        terminal.wait_for("3 calls to approve")
        editor("hello", "goodbye")
        terminal.type("edit 3")
        terminal.type("yes except 9")
        terminal.type("yes except 2")
        assert terminal.finish() == 3
    assert {p.name: p.read_text() for p in Path().glob("*.new")} == {
        "a.new": "hello\n",
        "c.new": "goodbye\n",
    }
    assert "+++ b.new" in terminal.text and "█" in terminal.text
    assert COLOUR.search(terminal.raw)


def test_calls_in_doubt_are_settled_one_by_one():
    Path("shop.py").write_text(
        "def pay(order: int):\n"
        "    with open('tried.txt', 'a') as file:\n        file.write(f'{order} ')\n"
        "    raise ConnectionResetError\n"
    )
    step = {"tool": "pay", "for_each": [1, 2], "args": {"order": "{{item}}"}}
    with Terminal("run", "--plan", plan_file(step), "--tools", "shop:pay") as terminal:
        terminal.wait_for("2 calls in doubt")
        for words in ("each", "happened", "again"):
            terminal.type(words)
        terminal.wait_for("1 call in doubt")
        terminal.type("\x04")
        assert terminal.finish() == 4
    assert sorted(Path("tried.txt").read_text().split()) == ["1", "2", "2"]
    assert "To answer: planloom resume" in terminal.text


def test_chat_shows_markdown_obeys_no_markup_and_respects_no_color(model):
    hostile = "\x1b]0;title\x07[red]x[/red] <token>"
    model.replies += [
        {"steps": [{"id": "files", "tool": "list_files", "title": hostile}]},
        f"**Bold** {hostile} [bank](http://example.com/other)",
    ]
    with Terminal("chat", NO_COLOR="1") as terminal:
        terminal.type("What is here?", after="you>")
        terminal.type("/exit", after="you>")
        assert terminal.finish() == 0
    assert "✓ files \\x1b]0;title\\x07[red]x[/red] <token>" in terminal.text
    assert (
        "Bold \\x1b]0;title\\x07[red]x[/red] <token> bank (http://example.com/other)"
        in terminal.text
    )
    assert "\x1b]" not in terminal.raw and not COLOUR.search(terminal.raw)


def test_a_tree_of_500_steps_fits_the_screen_and_shows_what_matters():
    board = Board()
    entries = [{"id": f"s{n}", "key": n, "agent": "work", "status": "done"} for n in range(500)]
    board.set_plan("", entries)
    board.set_plan("s400[3]", [{"id": "inner", "key": 0, "python": "1", "status": "running"}])
    event = {"type": "step", "parent": ""}
    board.take(event | {"id": "s7", "status": "failed", "error": "no such order"})
    board.take(event | {"id": "s400", "status": "running", "done": 50, "total": 200})
    board.take(event | {"id": "s400", "type": "retry", "error": "busy"})
    screen = Console(width=100)
    with screen.capture() as capture:
        screen.print(board.tree(20))
    text = capture.get()
    assert len(text.splitlines()) == 20
    for part in ("no such order", "50/200  1 retry", "  ▶ [3] inner", "482 more steps: 482 done"):
        assert part in text


def test_long_statements_are_folded_until_the_plan_fits():
    board = Board()
    loop = "for row in rows:\n" + "\n".join(f"    part({n})" for n in range(40))
    codes = ["rows = (\n    read()\n)", loop, "answer('\x1b')"]
    board.set_plan(
        "", [{"id": f"s{n}", "key": n, "code": c, "status": "pending"} for n, c in enumerate(codes)]
    )
    screen = Console(width=100)
    with screen.capture() as capture:
        screen.print(board.tree(8))
    assert [line.rstrip() for line in capture.get().splitlines()] == [
        *("· rows = (", "      read()", "  )", "· for row in rows:"),
        *("      part(0)", "      part(1)", "      part(2) …", "· answer('\\x1b')"),
    ]


def test_a_python_plan_is_edited_as_python_and_a_syntax_error_keeps_the_edit():
    plan = python_file('# Greet\nname = "a.old"\nwrite_file(name, "hello")\nanswer(name)')
    words = ("run", "--plan", plan, "--review", "--approve", "write_file")
    with Terminal(*words, EDITOR=editor('.old"', ".new")) as terminal:
        terminal.type("edit")
        terminal.wait_for("line 2")
        editor(".new", '.new"')
        terminal.type("edit")
        assert terminal.finish() == 0
    assert Path("a.new").exists() and '✓ write_file(name, "hello")' in terminal.text


def test_a_job_takes_one_always_for_its_edits_and_one_for_its_tests():
    source = "".join(f'write_file("{n}.txt", "")\nrun_command("ls -l {n}.txt")\n' for n in range(5))
    with Terminal("run", "--plan", python_file(source + 'run_command("ls > x")')) as terminal:
        terminal.type("always")
        terminal.type("always rm")
        terminal.type("always here ls -l\ryes")  # the second line comes before its question
        terminal.wait_for("$ ls > x")
        terminal.type("no")
        assert terminal.finish() == 3
    assert terminal.text.count("1 call to approve") == 3 and not Path("x").exists()
    assert "Changed 5 files" in terminal.text
    assert "start with ls -l" in planloom("approvals").stdout


def test_a_long_diff_is_summed_up_and_the_pager_shows_all_of_it():
    Path("a.txt").write_text("old\n")
    plan = python_file('write_file("a.txt", "".join(f"line {n}.\\n" for n in range(300)))')
    with Terminal("run", "--plan", plan, PAGER="cat") as terminal:
        terminal.wait_for("write_file  +300 -1")
        terminal.wait_for("more lines: `view` shows all")
        assert "+line 299." not in terminal.text
        terminal.type("view")
        terminal.wait_for("+line 299.")
        terminal.type("no")
        assert terminal.finish() == 3
    assert Path("a.txt").read_text() == "old\n"


def test_chat_takes_several_lines_and_recalls_an_earlier_chats_message(model):
    model.default = "Noted."
    for keys in ("one\x1b\rtwo \\\r\x1b[200~three\rfour\x1b[201~", "\x1b[A"):
        with Terminal("chat") as terminal:
            terminal.type(keys, after="you>")
            terminal.type("\x04", after="you>")
            assert terminal.finish() == 0
    assert ["one\ntwo\nthree\nfour" in prompt_of(each) for each in model.requests] == [True, True]


def test_a_direct_answer_is_shown_while_the_run_goes_on(model):
    shown = threading.Event()
    model.replies += ["It starts here, " + "and goes on " * 20 + "to its last words."]
    model.verdict = lambda request: {"ok": shown.wait(60)}
    with Terminal("run", "Talk") as terminal:
        terminal.wait_for("It starts here")
        terminal.wait_for("last words.")
        shown.set()
        assert terminal.finish() == 0
