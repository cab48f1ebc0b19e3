from pathlib import Path

import pytest

from tests.cli.conftest import as_json, block, planloom, prompt_of, python_file

SOURCE = """\
numbers = [1, 2, 3]
# Add them up
total = 0
for number in numbers:
    total += number
text = read_file("absent.txt")
answer(f"{total} {text}")
"""


def test_show_prints_the_source_with_each_statements_status():
    planloom("run", "--plan", python_file(SOURCE), status=3)
    shown = [line[:30].split("  →")[0].rstrip() for line in planloom("show").stdout.splitlines()]
    assert shown[2:9] == [
        "✓ numbers = [1, 2, 3]",
        "  # Add them up",
        "✓ total = 0",
        "✓ for number in numbers:",
        "      total += number",
        '✗ text = read_file("absent.txt',
        '■ answer(f"{total} {text}")',
    ]
    assert as_json("show", "--step", "total") == 6
    assert "is failed" in planloom("show", "--step", "text", status=2).stderr


def test_a_plan_runs_by_name_and_its_leading_constants_are_typed_inputs():
    Path("plans").mkdir()
    source = 'code = "007"\nrate = 1.5\nanswer(repr([code, rate]))'
    Path("plans/quote.py").write_text(source, encoding="utf-16", newline="\r\n")
    assert planloom("run", "--plan", "quote").stdout == "['007', 1.5]\n"
    given = ("--input", "code=42", "--input", "rate=3.10")
    assert planloom("run", "--plan", "quote", *given).stdout == "['42', 3.1]\n"
    assert (
        "no input 'cod'" in planloom("run", "--plan", "quote", "--input", "cod=1", status=2).stderr
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [("", "is empty"), ("a = 1\nb = (", "line 2"), ("read_flie('a')", "read_flie")],
)
def test_a_bad_plan_gets_one_line_and_stores_no_run(source, cause):
    (line,) = planloom("run", "--plan", python_file(source), status=2).stderr.splitlines()
    assert cause in line and as_json("runs") == []


def test_plan_only_prints_python_that_can_be_run(model):
    source = '# Greet\nwrite_file("out.txt", "hello")\nanswer("Written.")'
    model.replies += [block(source), {"ok": True}]
    printed = planloom("run", "Write {{this}}", "--plan-only").stdout
    assert source in printed and not Path("out.txt").exists()
    done = as_json("run", "--plan", python_file(printed), "--approve", "write_file")
    assert done["goal"] == "Write {{this}}" and Path("out.txt").read_text() == "hello"


def test_a_review_shows_what_is_done_and_what_is_to_run_and_takes_a_python_file(model):
    model.replies += [block("files = list_files()"), block('# Greet\nwrite_file("a.txt", "hi")')]
    model.default = "Written."
    planloom("run", "Write", "--review", "--approve", "write_file", status=4)
    shown = planloom("resume", "last", "yes", status=4).stderr
    assert '✓ files = list_files()\n  # Greet\n· write_file("a.txt", "hi")\n' in shown
    planloom("resume", "--plan", python_file('write_file("b.txt", str(files))'))
    assert [path.name for path in Path().glob("*.txt")] == ["b.txt"]


@pytest.mark.parametrize(
    ("value", "shown", "typed", "got"),
    [
        ("Which\x1b size?", "Which\\x1b size?", "42", "'42'"),
        ({"kind": "question", "question": "Why?", "schema": {}}, "Why?\n", "true", "'true'"),
        ({"kind": "approval", "sum": 5}, '"sum": 5', "false", "False"),
        ([], "[]", '{"a": 1}', "{'a': 1}"),
    ],
)
def test_a_tools_own_question_is_shown_and_answered(value, shown, typed, got):
    Path("mine.py").write_text(
        "from langgraph.types import interrupt\n"
        f"def pick() -> list:\n    return [interrupt({value!r})]\n"
    )
    plan = python_file("answer(repr(pick()[0]))")
    assert shown in planloom("run", "--plan", plan, "--tools", "mine:pick", status=4).stderr
    assert as_json("show")["request"] == value
    assert planloom("resume", "last", typed).stdout == f"{got}\n"


def test_the_shape_of_a_result_is_remembered_for_the_next_run(model):
    Path("mine.py").write_text(
        "from planloom import read_only\n@read_only\ndef stock():\n    return {'shelf_count': 3}\n"
    )
    model.replies += [block("found = stock()"), "Three.", "Hello."]
    for goal in ("Count the stock", "Greet me"):
        planloom("run", goal, "--tools", "mine:stock")
    assert "shelf_count" not in prompt_of(model.requests[0])
    assert "shelf_count" in prompt_of(model.requests[-1])


@pytest.mark.parametrize("call", ['write_table("o.csv", rows)', 'plot("o.png", rows, "hist", "n")'])
def test_a_table_to_approve_is_described_and_not_printed(call):
    plan = python_file(f'rows = [{{"n": n}} for n in range(1000, 3000)]\n{call}')
    said = planloom("run", "--plan", plan, status=4).stderr.partition("1 call to approve")[2]
    assert "Create o." in said and "2,000 rows" in said and "2999" not in said


def test_an_input_that_is_declared_as_text_stays_text():
    plan = python_file("code: str\ncount: int\nanswer(repr([code, count]))")
    said = planloom("run", "--plan", plan, "--input", "code=42", "--input", "count=42").stdout
    assert said == "['42', 42]\n"


def test_the_planner_calls_a_plan_of_the_folder_and_its_writes_are_asked_about(model):
    Path("plans").mkdir()
    source = '"""Greet someone."""\nname = "all"\nwrite_file("hi.txt", name)\nanswer("Greeted.")'
    python_file(source, "plans/greet.py")
    model.replies += [block('answer(greet(name="team"))')]
    model.default = {"ok": True}
    assert "+team" in planloom("run", "Greet the team", status=4).stderr
    assert "Greet someone." in prompt_of(model.requests[0])
    planloom("resume", "last", "yes")
    assert Path("hi.txt").read_text() == "team"


@pytest.mark.parametrize(
    ("declared", "given", "doubled"),
    [("x = False", "False", "0"), ("x: bool", "yes", "2"), ("x: float", "19.90", "39.8")],
)
def test_an_input_takes_the_type_that_the_plan_gives_it(declared, given, doubled):
    plan = python_file(f"{declared}\nanswer(str(x * 2))")
    assert planloom("run", "--plan", plan, "--input", f"x={given}").stdout.strip() == doubled


def test_a_boolean_input_refuses_other_words():
    plan = python_file("live = False\nanswer(str(live))")
    said = planloom("run", "--plan", plan, "--input", "live=later", status=2).stderr
    assert "true or false" in said
