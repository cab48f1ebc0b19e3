import asyncio
import os
import select

import pytest
from langchain_core.tools import ToolException

from planloom.tools.command import command_tools


@pytest.fixture
def shell(toolbox, root):
    return toolbox(command_tools(root))


@pytest.fixture
def child(root):
    """Reads a pipe that a command's child holds: b"up" when it starts, b"" once it has ended."""
    os.mkfifo(root / "pipe")
    pipe = os.open(root / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    yield lambda: os.read(pipe, 9) if select.select([pipe], [], [], 10)[0] else None
    os.close(pipe)


WITH_CHILD = "exec 3>pipe; sleep 30 & printf up >&3; echo started"


def test_a_failing_command_is_a_result(shell, root):
    assert shell.run_command(command="pwd; cat; echo oops >&2; exit 3") == {
        "exit_code": 3,
        "output": f"{root}\noops\n",
    }
    assert shell.ask("run_command", command="make test").startswith("$ make test\n")


def test_output_is_plain_text(shell):
    command = r"printf '\033[1;31mfailed\033[0m\r\n1%%\r2%%\n'; echo $NO_COLOR"
    assert shell.run_command(command=command)["output"] == "failed\n1%\n2%\n1\n"


def test_long_output_keeps_its_head_and_tail(shell):
    output = shell.run_command(command="seq 200000")["output"]
    assert output.startswith("1\n2\n") and output.endswith("\n200000\n")
    assert "[1,228,895 bytes left out]" in output and len(output) < 61_000


def test_keys_stay_out_of_the_environment(shell, monkeypatch):
    for name in ("OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("DATABASE_URL", "postgresql://me:hunter2@db/app")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "kept")
    assert shell.run_command(command="env | grep -c hunter2; echo $GIT_AUTHOR_NAME") == {
        "exit_code": 0,
        "output": "0\nkept\n",
    }


def test_the_time_limit_ends_the_whole_group(shell, child):
    result = shell.run_command(command=f"{WITH_CHILD}; wait", timeout=0.5)
    assert result == {"exit_code": 124, "output": "started\n\n[stopped at the time limit of 0.5 s]"}
    assert (child(), child()) == (b"up", b"")


def test_nothing_is_left_running_in_the_background(shell, child):
    assert shell.run_command(command=WITH_CHILD) == {"exit_code": 0, "output": "started\n"}
    assert (child(), child()) == (b"up", b"")


async def test_cancelling_ends_the_whole_group(shell, child):
    call = shell.tools["run_command"].ainvoke({"command": f"{WITH_CHILD}; wait"})
    task = asyncio.create_task(call)
    assert await asyncio.to_thread(child) == b"up"
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert child() == b""


def test_a_command_cannot_outlast_the_runtimes_limit(shell):
    with pytest.raises(ToolException, match="up to 3600 seconds"):
        shell.run_command(command="true", timeout=shell.tools["run_command"].metadata["timeout"])
