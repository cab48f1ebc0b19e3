"""The three ways in: each runs a given plan with the built-in tools, and returns its answer."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx

from planloom import create_plan_agent
from planloom.tools.files import file_tools

Door = Callable[[dict[str, Any]], str]
_SERVED = """
from planloom import create_plan_agent
from planloom.tools.files import file_tools

graph = create_plan_agent(tools=file_tools("."), accept_plans=True)
"""
_OFFLINE = {
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGSMITH_TRACING": "false",
}


def _environment() -> dict[str, str]:
    """Without the user's own database, tools and keys."""
    return {k: v for k, v in os.environ.items() if k in ("PATH", "HOME", "PYTHONPATH")} | _OFFLINE


def command(folder: Path, *arguments: str) -> str:
    line = [sys.executable, "-m", "planloom.cli", *arguments]
    ended = subprocess.run(line, cwd=folder, env=_environment(), capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"planloom {arguments[0]} failed: {ended.stderr[-2000:]}")
    return ended.stdout


@contextlib.contextmanager
def python(folder: Path) -> Iterator[Door]:
    graph = create_plan_agent(tools=file_tools(folder), checkpointer=folder / ".planloom/python.db")
    threads = itertools.count()

    def run(plan: dict[str, Any]) -> str:
        state = graph.invoke({"plan": plan}, {"configurable": {"thread_id": str(next(threads))}})
        return str(state["messages"][-1].text)

    yield run


@contextlib.contextmanager
def cli(folder: Path) -> Iterator[Door]:
    def run(plan: dict[str, Any]) -> str:
        (folder / "plan.json").write_text(json.dumps(plan))
        return command(folder, "run", "--plan", "plan.json")

    yield run


@contextlib.contextmanager
def server(folder: Path) -> Iterator[Door]:
    from langgraph_sdk import get_sync_client

    config = json.loads((Path(__file__).parents[1] / "langgraph.json").read_bytes())
    config["graphs"] = {"agent": "./served.py:graph"}
    (folder / "langgraph.json").write_text(json.dumps(config))
    (folder / "served.py").write_text(_SERVED)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            [*line, "--port", str(port)],
            cwd=folder,
            env=_environment(),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    client = get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)

    def run(plan: dict[str, Any]) -> str:
        thread = client.threads.create()["thread_id"]
        state: Any = client.runs.wait(thread, "agent", input={"plan": plan})
        return str(state["messages"][-1]["content"])

    try:
        deadline = time.monotonic() + 120
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                client.assistants.search()
                break
            time.sleep(0.2)
        else:
            said = (folder / "server.log").read_text()[-2000:]
            raise RuntimeError(f"langgraph dev did not start: {said}")
        yield run
    finally:
        client.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


DOORS = {"python": python, "cli": cli, "server": server}
