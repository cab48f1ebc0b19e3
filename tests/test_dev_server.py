"""`langgraph dev`, started on this project's langgraph.json and driven through its SDK."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from planloom.graphs.wiring import EDGES
from tests.cli.jobs import PAY
from tests.endpoint import Endpoint, Refusal

pytest.importorskip("langgraph_api")
from langgraph_sdk import get_sync_client

OFFLINE = {
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGSMITH_TRACING": "false",
}


class Server:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        env |= OFFLINE | {"OPENAI_BASE_URL": self.model.url, "PLANLOOM_TOOLS": "shop:pay"}
        command = [Path(sys.executable).with_name("langgraph"), "dev", "--port", str(port)]
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [*command, "--no-browser", "--no-reload"],
                cwd=self.folder,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.url = f"http://127.0.0.1:{port}"
        self.client = get_sync_client(url=self.url, api_key=None)
        self.wait_until(lambda: self.client.assistants.search())

    def wait_until(self, ready):
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError, FileNotFoundError):
                if ready():
                    return
            time.sleep(0.1)
        pytest.fail((self.folder / "server.log").read_text()[-3000:])

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.client.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    shutil.copy(Path(__file__).parents[1] / "langgraph.json", folder)
    (folder / "shop.py").write_text(PAY)
    with Endpoint() as model:
        started = Server(folder, model)
        try:
            started.start()
            yield started
        finally:
            started.kill()


def test_studio_gets_a_chat_input_a_settings_form_and_every_edge(server):
    (assistant,) = server.client.assistants.search()
    assert assistant["graph_id"] == "agent"
    schemas = server.client.assistants.get_schemas(assistant["assistant_id"])
    assert "messages" in schemas["input_schema"]["properties"]
    assert {"mode", "review_plan"} <= schemas["context_schema"]["properties"].keys()
    drawn = server.client.assistants.get_graph(assistant["assistant_id"])["edges"]
    wired = {(source, target) for source, edges in EDGES.items() for target in edges.values()}
    assert {(edge["source"], edge["target"]) for edge in drawn} == wired


def test_only_studio_may_call_it_from_a_browser(server):
    def allowed(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return httpx.options(f"{server.url}/threads", headers=headers).is_success

    assert allowed("https://smith.langchain.com") and not allowed("https://example.com")


def test_a_goal_goes_through_an_approval_to_an_answer(server):
    (server.folder / "note.txt").write_text("4417")
    steps = [
        {"id": "code", "tool": "read_file", "args": {"path": "note.txt"}},
        {"id": "text", "python": "'The code is ' + code"},
        {"tool": "write_file", "args": {"path": "copy.txt", "content": "{{text}}"}},
        {"tool": "run_command", "args": {"command": "echo ran"}},
    ]
    server.model.replies += [{"steps": steps}, "Copied [source: note.txt]."]
    runs, thread = server.client.runs, server.client.threads.create()["thread_id"]
    state = runs.wait(thread, "agent", input={"messages": [{"role": "user", "content": "Copy it"}]})
    (call,) = state["__interrupt__"][0]["value"]["action_requests"]
    assert "+The code is 4417" in call["description"]
    assert not (server.folder / "copy.txt").exists()
    runs.wait(thread, "agent", command={"resume": {"decisions": [{"type": "approve"}]}})
    state = runs.wait(thread, "agent", command={"resume": "yes"})
    assert state["outcome"]["status"] == "done"
    assert state["messages"][-1]["content"] == "Copied [source: note.txt]."
    assert (server.folder / "copy.txt").read_text() == "The code is 4417"


def test_a_missing_key_is_explained_to_the_client(server):
    server.model.replies.append(Refusal(401))
    with pytest.raises(Exception, match="needs an API key, and none is set"):
        server.client.runs.wait(None, "agent", input={"messages": [("user", "Hello")]})


def test_a_hard_kill_repeats_no_side_effect(server):
    paid, hold = server.folder / "paid.txt", server.folder / "hold"
    hold.touch()
    step = {"tool": "pay", "for_each": [1, 2, 3], "serial": True, "args": {"order": "{{item}}"}}
    thread = server.client.threads.create()["thread_id"]
    server.client.runs.create(thread, "agent", input={"plan": {"steps": [step]}})
    server.wait_until(lambda: "2" in paid.read_text())
    server.kill()
    hold.unlink()

    server.start()
    # The server's own list of threads and runs may be ten seconds behind. Ours is not.
    server.client.threads.create(thread_id=thread, if_exists="do_nothing")
    state = server.client.runs.wait(thread, "agent", input=None, multitask_strategy="interrupt")
    request = state["__interrupt__"][0]["value"]
    assert request["kind"] == "in_doubt"
    assert [call["args"] for call in request["action_requests"]] == [{"order": 2}]
    state = server.client.runs.wait(thread, "agent", command={"resume": "happened"})
    assert state["outcome"]["status"] == "done"
    assert paid.read_text().split() == ["1", "2", "3"]
