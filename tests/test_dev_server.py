"""`langgraph dev`, started on this project's langgraph.json and driven through its SDK."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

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


STUDIO, CHAT, OTHER = "https://smith.langchain.com", "http://localhost:3000", "http://other.example"
ROOT = Path(__file__).parents[1]

LOOK = """
from planloom import read_only

def look(order: int) -> int:
    'Look an order up.'
    pathlib.Path('looked.txt').write_text('yes')
    while pathlib.Path('hold').exists():
        time.sleep(0.02)
    return order

tools = [pay, read_only(look)]
"""


def say(text):
    return {"messages": [("user", text)]}


class Server:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        env |= OFFLINE | {"OPENAI_BASE_URL": self.model.url, "PLANLOOM_TOOLS": "shop:tools"}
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
    config = json.loads((ROOT / "langgraph.json").read_text())
    config["http"]["cors"]["allow_origins"].append(CHAT)
    (folder / "langgraph.json").write_text(json.dumps(config))
    (folder / "shop.py").write_text(PAY + LOOK)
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
    wired.add(("__start__", "intake"))
    assert {(edge["source"], edge["target"]) for edge in drawn} == wired


def test_the_docs_give_users_the_same_guard_and_storage():
    ours = json.loads((ROOT / "langgraph.json").read_text())
    shown = json.loads(
        re.search(r"```json\n(.*?)```", (ROOT / "docs/studio.md").read_text(), re.S)[1]
    )
    assert shown | {"graphs": None} == ours | {"graphs": None}


def test_only_listed_origins_may_read_its_replies(server):
    def allowed(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return httpx.options(f"{server.url}/threads", headers=headers).is_success

    assert allowed("https://smith.langchain.com") and not allowed("https://example.com")


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, True),
        ({"Origin": STUDIO, "Sec-Fetch-Site": "cross-site"}, True),
        ({"Origin": CHAT}, True),
        ({"Referer": f"{STUDIO}/studio", "Sec-Fetch-Site": "cross-site"}, True),
        ({"Origin": "http://localhost:2024", "Host": "localhost:2024"}, True),
        ({"Host": "[::1]:2024"}, True),
        ({"Origin": OTHER}, False),
        ({"Origin": OTHER, "Content-Type": "application/x-www-form-urlencoded"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": f"{STUDIO}.other.example"}, False),
        ({"Origin": "http://localhost:1"}, False),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Host": "other.example:2024"}, False),
        ({"Host": "other.example", "Origin": OTHER, "Sec-Fetch-Site": "same-origin"}, False),
    ],
)
def test_a_page_of_another_origin_can_do_nothing(server, headers, allowed):
    thread, plain = str(uuid.uuid4()), {"Content-Type": "text/plain"} | headers
    body = json.dumps({"thread_id": thread})
    reply = httpx.post(f"{server.url}/threads", headers=plain, content=body)
    assert reply.status_code == (200 if allowed else 403)
    assert httpx.get(f"{server.url}/threads/{thread}").is_success == allowed
    assert httpx.get(f"{server.url}/info", headers=headers).is_success == allowed


def test_a_page_of_another_origin_gets_no_websocket(server):
    thread = server.client.threads.create()["thread_id"]
    url = f"{server.url.replace('http', 'ws')}/threads/{thread}/stream/events"
    with connect(url, origin=STUDIO, proxy=None) as opened:
        assert opened.response.status_code == 101
    with pytest.raises(InvalidStatus, match="403"), connect(url, origin=OTHER, proxy=None):
        pass


def test_a_rollback_forgets_a_run_that_only_read_and_keeps_one_that_wrote(server):
    runs, hold = server.client.runs, server.folder / "hold"

    def messages_after_rollback(tool, started):
        thread = server.client.threads.create()["thread_id"]
        server.model.replies += [{"steps": [{"tool": tool, "args": {"order": 2}}]}, "Hello."]
        runs.create(thread, "agent", input=say("First"))
        server.wait_until(lambda: (server.folder / started).read_text())
        state = runs.wait(thread, "agent", input=say("Second"), multitask_strategy="rollback")
        server.model.replies.clear()
        return [each["content"] for each in state["messages"] if each["type"] == "human"], state

    hold.touch()
    try:
        assert messages_after_rollback("look", "looked.txt")[0] == ["Second"]
        said, state = messages_after_rollback("pay", "paid.txt")
    finally:
        hold.unlink()
    assert said == ["First", "Second"]
    assert "in_doubt" in json.dumps([state.get("outcome"), state.get("__interrupt__")])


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
    paid.unlink(missing_ok=True)
    hold.touch()
    step = {"tool": "pay", "for_each": [1, 2, 3], "serial": True, "args": {"order": "{{item}}"}}
    thread = server.client.threads.create()["thread_id"]
    server.model.replies.append({"steps": [step]})
    server.model.default = "Paid."  # a restarted server may also take up earlier runs again
    server.client.runs.create(thread, "agent", input=say("Pay the orders"))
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
