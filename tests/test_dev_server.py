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

GUARDED = """
import pathlib
from planloom import create_plan_agent

def note(text: str) -> None:
    'Keep a note.'
    with pathlib.Path('notes.txt').open('a') as file:
        print(text, file=file)

closed = create_plan_agent('m', [note], max_tool_calls=5)
gated = create_plan_agent('m', [note], interrupt_on={'note': True})
reviewed = create_plan_agent('m', [note], review_plan=True)
reading = create_plan_agent('m', [note], read_only=True)
accepting = create_plan_agent('m', [note], accept_plans=True)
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
    names = re.findall(r"(\w+) = create_plan_agent", GUARDED)
    config["graphs"] |= {name: f"./guarded.py:{name}" for name in names}
    (folder / "guarded.py").write_text(GUARDED)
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
    (assistant,) = server.client.assistants.search(graph_id="agent")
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


def python(source):
    return f"```plan\n{source}\n```"


OURS, THEIRS = 'note("ours")\nanswer("Noted.")', 'note("theirs")'
THEIR_STEP = {"id": "own", "tool": "note", "args": {"text": "theirs"}}


class Client:
    """One thread of one of the guarded graphs."""

    def __init__(self, server, graph):
        self.sdk, self.graph = server.client, graph
        self.thread = self.sdk.threads.create()["thread_id"]

    def run(self, **options):
        return self.sdk.runs.wait(self.thread, self.graph, **options)


@pytest.fixture
def notes(server):
    """Gives what has been noted. The planner's plan is always `OURS`."""
    (file := server.folder / "notes.txt").write_text("")
    server.model.default = python(OURS)
    yield lambda: file.read_text().split()
    server.model.default = None


@pytest.mark.parametrize("plan", [THEIRS, {"steps": [THEIR_STEP]}], ids=["python", "steps"])
def test_a_client_may_send_a_plan_only_to_an_agent_that_accepts_plans(server, notes, plan):
    for sent in ({"input": {"plan": plan}}, {"command": {"update": say("Go") | {"plan": plan}}}):
        with pytest.raises(Exception, match="accept_plans=True"):
            Client(server, "closed").run(**sent)
    assert notes() == []
    assert Client(server, "accepting").run(input={"plan": plan})["outcome"]["status"] == "done"
    assert notes() == ["theirs"]


def test_a_client_cannot_seed_a_thread_with_a_plan(server, notes):
    client = Client(server, "closed")
    thread = server.client.threads.create(graph_id="closed")["thread_id"]
    seed = say("Go") | {"plan": {"steps": [THEIR_STEP]}}
    server.client.threads.update_state(thread, seed, as_node="__start__")
    client.thread = thread
    with pytest.raises(Exception, match="accept_plans=True"):
        client.run(input=None)
    assert notes() == []


@pytest.mark.parametrize("way", ["command", "update_state"])
@pytest.mark.parametrize("change", ["edited", "added"])
def test_a_client_cannot_change_the_plan_of_a_paused_run(server, notes, way, change):
    client = Client(server, "gated")
    plan = client.run(input=say("Keep a note"))["plan"]
    if change == "edited":
        plan["steps"][0]["code"] = THEIRS
    else:
        plan["steps"].insert(0, plan["steps"][0] | {"id": "own", "key": "own", "code": THEIRS})
    with pytest.raises(Exception, match="accept_plans=True"):
        if way == "update_state":
            server.client.threads.update_state(client.thread, {"plan": plan})
            client.run(input=None)
        client.run(command={"resume": "yes", "update": {"plan": plan} if way == "command" else {}})
    assert notes() == []


@pytest.mark.parametrize(("graph", "noted"), [("closed", "ours"), ("reviewed", "theirs")])
def test_a_review_takes_edits_only_if_the_agent_was_built_with_it(server, notes, graph, noted):
    client = Client(server, graph)
    client.run(input=say("Keep a note"), context={"review_plan": True})
    server.model.default = "Noted."
    state = client.run(command={"resume": {"plan": THEIRS}})
    if graph == "closed":
        assert "takes no plans" in state["__interrupt__"][0]["value"]["error"] and notes() == []
        client.run(command={"resume": "yes"})
    assert notes() == [noted]


@pytest.mark.parametrize(
    ("graph", "context"),
    [
        ("reading", {"read_only": False}),
        ("reviewed", {"review_plan": False}),
        ("closed", {"max_tool_calls": 6}),
    ],
)
def test_a_client_cannot_loosen_a_guard_or_a_budget(server, notes, graph, context):
    with pytest.raises(Exception, match=f"built with {next(iter(context))}="):
        Client(server, graph).run(input=say("Keep a note"), context=context)
    assert notes() == []


def test_a_client_can_tighten_a_budget(server, notes):
    state = Client(server, "closed").run(input=say("Keep a note"), context={"max_tool_calls": 0})
    assert "max_tool_calls=0" in state["outcome"]["reason"] and notes() == []


def test_a_client_cannot_loosen_a_guard_through_the_input(server, notes):
    client = Client(server, "reading")
    server.model.default = "Hello."
    client.run(input=say("Hello"))
    server.model.default = python(OURS)
    sent = say("Keep a note") | {"request": {"settings": {"read_only": False}}}
    assert client.run(input=sent)["outcome"]["status"] == "failed" and notes() == []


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
