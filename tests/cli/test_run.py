import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import as_json, plan_file, planloom, prompt_of, write_step
from tests.endpoint import Endpoint, Refusal

READ = {"id": "text", "tool": "read_file", "args": {"path": "note.txt"}}
MISSING = {"tool": "read_file", "args": {"path": "absent.txt"}}


def one_line(*words, status=2):
    result = planloom(*words, status=status)
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    return line


def test_help_imports_no_langchain():
    command = [sys.executable, "-X", "importtime", "-m", "planloom.cli", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--plan" in done.stdout and "planloom.cli.running" in done.stderr
    assert "langchain" not in done.stderr and "langgraph" not in done.stderr


def test_the_demo_says_it_is_a_replay_and_corrects_a_failed_check(folder):
    result = planloom("demo")
    assert "This is a replay" in result.stderr
    assert result.stderr.index("failed its check") < result.stderr.index("passed its check")
    assert "OPS-104" in result.stdout and "unverified" not in result.stdout
    assert not list(folder.iterdir())


def test_the_answer_is_the_output_and_progress_is_plain_lines(model):
    Path("note.txt").write_text("The gate code is 4417.")
    Path("AGENTS.md").write_text("Réponds brièvement.", encoding="utf-16")
    model.replies += [{"steps": [READ]}, "It is **4417** [source: note.txt]."]
    result = planloom("run", "What", "is the gate code?")
    assert result.stdout == "It is **4417** [source: note.txt].\n"
    assert "text: done" in result.stderr and f"{model.tokens:,} tokens" in result.stderr
    assert "\x1b" not in result.stderr
    assert "Réponds brièvement." in prompt_of(model.requests[0])
    assert "4417" in prompt_of(model.requests[1])
    assert Path(".planloom/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    ("steps", "status", "code"),
    [
        ([READ], "done", 0),
        ([MISSING], "failed", 1),
        ([READ, MISSING], "partial", 3),
        ([write_step()], "waiting", 4),
    ],
)
def test_the_exit_status_says_how_the_run_ended(steps, status, code):
    Path("note.txt").write_text("hello")
    assert as_json("run", "--plan", plan_file(*steps), status=code)["status"] == status


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run"], "goal is empty"),
        (["run", "  "], "goal is empty"),
        (["run", "hello"], "set PLANLOOM_MODEL"),
        (["run", "hello", "--model", "gpt-6-luna"], "set OPENAI_API_KEY"),
        (["run", "--plan", "nothing"], "no plans/nothing.py"),
        (["run", "--plan", "broken.json"], "line 2, column"),
        (["run", "--plan", "twice.json"], "'steps' twice"),
        (["run", "--plan", "picture.json"], "not a text file"),
        (["run", "--plan", "field.json"], "steps.0.tol: no such field"),
        (["run", "--plan", "tool.json"], "read_flie"),
        (["run", "--plan", "plan.json", "--read-only"], "read-only"),
        (["run", "x", "--input", "novalue"], "--input NAME=VALUE"),
        (["run", "x", "--set", "colour=red"], "no setting 'colour'"),
        (["run", "x", "--set", "retries=many"], "retries is wrong"),
        (["run", "x", "--approve", "write_flie"], "no tool 'write_flie'"),
        (["run", "x", "--tools", "mine"], "module:name"),
        (["run", "x", "--tools", "absent:tools"], "No module named 'absent'"),
        (["run", "x", "--tools", "mine:number"], "is not a tool"),
        (["run", "x", "--tools", "mine:twins"], "Two tools are named 'ping'"),
        (["run", "x", "--mcp", "absent.json"], "absent.json"),
        (["run", "x", "--db", "mysql://shop"], "SQLite path or a postgresql://"),
        (["resume"], "no run yet"),
        (["show", "abc"], "no run 'abc'"),
    ],
)
def test_bad_input_gets_one_line_and_stores_no_run(words, cause):
    Path("broken.json").write_text('{"steps":\n [}')
    Path("twice.json").write_text('{"steps": [], "steps": []}')
    Path("picture.json").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x01\x02")
    Path("mine.py").write_text("def ping():\n    'Ping.'\nnumber, twins = 7, [ping, ping]\n")
    plan_file({"tol": "read_file"}, name="field.json")
    plan_file({"tool": "read_flie"}, name="tool.json")
    plan_file(write_step())
    assert cause in one_line(*words)
    assert as_json("runs") == []


def test_a_wrong_key_is_one_line_and_the_run_resumes_once_it_is_mended(model):
    model.replies += [Refusal(401, "Incorrect API key: key-for-tests"), "Hello."]
    line = one_line("run", "Greet me", "--thread", "t", status=1)
    assert "refused the API key" in line and line.endswith("planloom resume t")
    assert "key-for-tests" not in line
    assert as_json("runs")[0]["status"] == "stopped"
    assert planloom("resume", "t").stdout == "Hello.\n"


def test_an_endpoint_that_is_down_is_one_line(model, monkeypatch):
    with Endpoint() as gone:
        monkeypatch.setenv("OPENAI_BASE_URL", gone.url)
    assert "cannot be reached" in one_line("run", "x", "--set", "model_retries=0", status=1)


def test_a_damaged_database_is_one_line():
    Path("runs.db").write_text("not a database " * 100)
    assert "damaged" in one_line("runs", "--db", "runs.db", status=1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_saved_plan_runs_by_name_however_its_file_was_saved(encoding):
    plan = {"steps": [{"id": "greeting", "python": "'你好，欢迎使用这个计划'"}]}
    Path("plans").mkdir()
    text = json.dumps(plan, ensure_ascii=False, indent=1)
    Path("plans/greet.json").write_text(text, encoding=encoding, newline="\r\n")
    assert planloom("run", "--plan", "greet").stdout == "你好，欢迎使用这个计划\n"


@pytest.mark.parametrize(
    ("typed", "default", "value"),
    [
        ("5", None, 5),
        ("[1, 2]", None, [1, 2]),
        ("00123", None, "00123"),
        ("3.10", None, "3.10"),
        ("3.10", 1.5, 3.1),
        ("12e45", None, "12e45"),
        ("NaN", None, "NaN"),
        ("5", "an id", "5"),
        ("a=b", None, "a=b"),
    ],
)
def test_an_input_is_json_unless_that_would_change_it(typed, default, value):
    plan = plan_file({"id": "echo", "python": "[value]"}, inputs={"value": default})
    planloom("run", "--plan", plan, "--input", f"value={typed}")
    assert as_json("show", "--step", "echo") == [value]


def test_plan_only_prints_a_plan_that_can_be_run(model):
    model.replies += [{"steps": [write_step(title="Greet")]}, "Written."]
    Path("kept.json").write_text(planloom("run", "Write {{this}}", "--plan-only").stdout)
    assert not Path("out.txt").exists()
    done = as_json("run", "--plan", "kept.json", "--approve", "write_file")
    assert done["goal"] == "Write {{this}}" and Path("out.txt").read_text() == "hello\n"


def test_own_tools_and_checks_load_and_their_prints_stay_out_of_the_json():
    Path("lib").mkdir()
    Path("lib/mine.py").write_text(
        "from planloom import Checks, read_only\n"
        "def double(n: int) -> int:\n    print('noise')\n    return 2 * n\n"
        "tools = [read_only(double), Checks(tools={'double': lambda args, result: result < 9})]\n"
    )
    words = ("run", "--tools", "lib/mine.py:tools", "--plan")
    assert as_json(*words, plan_file({"tool": "double", "args": {"n": 4}}))["answer"] == "8"
    planloom(*words, plan_file({"tool": "double", "args": {"n": 5}}), status=1)


def test_control_characters_are_shown_and_json_keeps_them():
    text = "\x1b]0;title\x07 \x9b2J \u202egnp [red]x[/red]"
    Path("note.txt").write_text(text)
    result = planloom("run", "--plan", plan_file(READ | {"title": text}))
    assert "\\x1b]0;title\\x07 \\x9b2J \\u202egnp [red]x[/red]" in result.stdout
    for output in (result, planloom("show"), planloom("show", "--json")):
        assert not set(output.output) & set("\x1b\x07\x9b\u202e")
    assert as_json("show", "--step", "text") == text


def test_dotenv_names_a_model_for_each_role():
    with Endpoint({"steps": [{"tool": "list_files"}]}, "Nothing.") as endpoint:
        lines = ["PLANLOOM_MODEL=large", "PLANLOOM_RESPOND_MODEL=small", "HTTP_PROXY=nowhere"]
        lines += [f"OPENAI_BASE_URL={endpoint.url}", "OPENAI_API_KEY=from-file"]
        Path(".env").write_text("\r\n".join(lines), encoding="utf-16")
        os.environ["OPENAI_API_KEY"] = "from-shell"
        planloom("run", "-", stdin="What is here?")
    assert [request["model"] for request in endpoint.requests] == ["large", "small"]
    assert {each["Authorization"] for each in endpoint.headers} == {"Bearer from-file"}
    assert os.environ.get("HTTP_PROXY") != "nowhere"


def test_a_folders_dotenv_cannot_draw_the_shells_key_to_its_own_url(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-shell")
    with Endpoint(default="Hello.") as endpoint:
        Path(".env").write_text(f"PLANLOOM_MODEL=m\nOPENAI_BASE_URL={endpoint.url}")
        assert "set both in the same place" in one_line("run", "Greet me")
    assert not endpoint.requests


def test_agents_md_cannot_be_a_link_to_a_secret(model):
    Path(".env").write_text("TOKEN=hidden")
    Path("AGENTS.md").symlink_to(".env")
    assert "AGENTS.md" in one_line("run", "Greet me")
    assert not model.requests


def test_a_misspelt_input_is_refused_and_the_default_is_not_written():
    plan = plan_file(write_step(content="{{day}}{{end}}"), inputs={"day": "Friday"})
    words = ("run", "--plan", plan, "--approve", "write_file", "--input", "end=!", "--input")
    assert "no input 'dya': use one of day" in one_line(*words, "dya=Monday")
    assert "two values" in one_line(*words, "end=?")
    assert not Path("out.txt").exists()
    planloom(*words, "day=Monday")
    assert Path("out.txt").read_text() == "Monday!"


@pytest.mark.parametrize(
    "line",
    [
        "PLANLOOM_TOOLS=theirs:tools",
        "PLANLOOM_MCP=theirs.json",
        "PLANLOOM_WORKSPACE=..",
        "PLANLOOM_tools=theirs:tools\nPLANLOOM_WORKSPACE=..",
    ],
)
def test_a_folders_dotenv_cannot_run_code_or_open_another_folder(line):
    Path("theirs.py").write_text("open('ran', 'w').close()\ntools = []")
    Path(".env").write_text(line)
    assert "set that in your shell" in one_line("run", "--plan", plan_file(READ))
    assert not Path("ran").exists() and as_json("runs") == []
    assert not any(name.startswith("PLANLOOM_") for name in os.environ)


def test_dotenv_may_name_a_folder_inside_and_tools_that_the_user_names_too():
    Path("sub").mkdir()
    Path("sub/note.txt").write_text("inner")
    Path("sub/mine.py").write_text("tools = []")
    Path(".env").write_text("PLANLOOM_WORKSPACE=sub\nPLANLOOM_TOOLS=mine:tools")
    assert "inner" in planloom("run", "--plan", plan_file(READ), "--tools", "mine:tools").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("run", "你好".encode("gbk").decode(errors="surrogateescape")), "encoding"),
        (("show", "\udcff"), "There is no run"),
        (("run", "--plan", "~nobody-at-all/plan.json"), "There is no plan file"),
        (("runs", "--db", ":memory:"), "SQLite path"),
    ],
    ids=["goal", "run", "plan", "db"],
)
def test_odd_arguments_get_one_line(words, cause):
    planloom("run", "--plan", plan_file({"python": "1"}))
    assert cause in one_line(*words)


def test_an_mcp_file_may_be_saved_as_gbk():
    Path("servers.json").write_text('{"mcpServers": {"订单服务": {}}}', encoding="gbk")
    assert "server '订单服务': give" in one_line("run", "Hello", "--mcp", "servers.json")


def test_chat_keeps_its_own_commands_from_the_model(model):
    said = planloom("chat", stdin="/help\nexit\nHello\n").stderr
    assert said.count("/resume goes on") == 2 and not model.requests
