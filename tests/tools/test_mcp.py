import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.types import Command

from planloom.adapter.deadline import on_progress
from planloom.adapter.rerun import is_rerun
from planloom.errors import UsageError
from planloom.tools.mcp import mcp_tools
from planloom.tools.mcp.server import McpToolError

SERVER = str(Path(__file__).with_name("notes_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER], "env": {"FASTMCP_CHECK_FOR_UPDATES": "off"}}


@pytest.fixture
def http_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, SERVER, str(listener.fileno())]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    yield url
    process.kill()
    process.wait()


def test_a_stdio_server_from_start_to_crash_to_end(toolbox, put, monkeypatch):
    monkeypatch.setenv("NOTES_OWNER", "me")
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    entry = {**STDIO, "env": {**STDIO["env"], "OWNER": "${NOTES_OWNER}"}}
    servers = {"notes": entry, "off": {"command": "missing", "disabled": True}}
    config = put("mcp.json", json.dumps({"mcpServers": servers}).encode("utf-8-sig"))
    with mcp_tools(config, taken=["about"]) as tools:
        notes = toolbox(tools)
        hints = {tool.name: tool.metadata for tool in tools}
        assert hints["list_notes"] == {
            "readOnlyHint": True,
            "idempotentHint": False,
            "returns": {"type": "array", "items": {"type": "string"}},
        }
        assert hints["crash"]["idempotentHint"] and not hints["crash"]["readOnlyHint"]
        assert '"text": "买"' in notes.ask("add_note", text="买")

        assert notes.add_note(text="a", config="!") == {"count": 1}
        for _ in range(2):  # each time from a new event loop
            assert asyncio.run(notes.tools["list_notes"].ainvoke({})) == ["a!"]
        with pytest.raises(McpToolError, match="needs text"):
            notes.add_note(text="")

        with pytest.raises(ConnectionError, match="no result for crash"):
            notes.crash()
        pid, *environment = notes.notes_about().split()
        assert environment == ["me", "None"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
    with pytest.raises(UsageError, match="block ended"):
        notes.list_notes()


async def test_http_servers_work_side_by_side_and_a_lost_write_is_in_doubt(http_url):
    async with mcp_tools({"mcpServers": {"a": {"url": http_url}, "b": {"url": http_url}}}) as tools:
        call = {tool.name: tool.ainvoke for tool in tools}
        await asyncio.gather(*(call["a_add_note"]({"text": str(n)}) for n in range(10)))
        assert sorted(await call["b_list_notes"]({})) == list("0123456789")
        assert len(await call["a_about"]({"size": 2_000_000})) > 2_000_000
        for name in ("a_crash", "b_crash"):
            with pytest.raises(ConnectionError, match="no result for crash"):
                await call[name]({})


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, 'either a "command" or a "url"'),
        ({"command": "x", "args": "-y"}, '"args" is wrong'),
        ({"url": "example"}, "must start with http"),
        ({"command": "${PLANLOOM_UNSET}"}, "variable PLANLOOM_UNSET"),
        ({"command": "planloom-no-such-program"}, "did not start.*planloom-no-such-program"),
        ({"command": sys.executable, "args": ["-c", "exit('no token')"]}, "it said: no token"),
    ],
)
def test_a_bad_server_entry_gives_one_line(entry, cause, caplog):
    with pytest.raises(UsageError, match=cause) as raised, mcp_tools({"mcpServers": {"s": entry}}):
        pass
    assert "\n" not in str(raised.value) and "'s'" in str(raised.value)
    assert caplog.text == ""


async def test_a_bad_file_gives_one_line(put, root):
    causes = {put("a", "{,"): "not valid JSON", put("b", "[]"): "mcpServers", root / "c": "be read"}
    for path, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            async with mcp_tools(path):
                pass


@pytest.fixture(scope="module")
def tools():
    older = {"command": sys.executable, "args": [str(Path(SERVER).with_name("older_server.py"))]}
    with mcp_tools({"mcpServers": {"notes": STDIO, "older": older}}) as tools:
        yield {tool.name: tool for tool in tools}


def thread_calling(tool, **args):
    """A function that starts or resumes a graph, and gives its question or its result."""

    @entrypoint(checkpointer=InMemorySaver())
    async def graph(_):
        return await tool.ainvoke(args)

    async def turn(answer=None):
        given = "start" if answer is None else Command(resume=answer)
        state = await graph.ainvoke(given, {"configurable": {"thread_id": str(args)}})
        return state if isinstance(state, str) else state["__interrupt__"][0].value["question"]

    return turn


async def test_progress_restarts_the_time_out_on_the_callers_loop(tools):
    loops = []
    on_progress.set(lambda: loops.append(asyncio.get_running_loop()))
    assert await tools["count"].ainvoke({}) == "counted"
    assert loops == [asyncio.get_running_loop()] * 3


def test_an_image_arrives_as_a_content_block(tools):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    assert tools["photo"].invoke({}) == [{"type": "text", "text": "A dot"}, image]


async def test_a_servers_questions_are_asked_and_its_effect_is_not_repeated(tools):
    turn = thread_calling(tools["order"], item="pens")
    assert "order on the MCP server notes asks: How many?" in await turn()
    assert "cannot be used" in await turn("a few")
    assert "Gift wrap?" in await turn("12")
    assert await turn("否") == "12 pens, wrap False"
    assert (await tools["list_notes"].ainvoke({})).count("reserved pens") == 1


async def test_a_question_can_be_answered_with_fields_or_declined(tools):
    turn = thread_calling(tools["order"], item="ink")
    await turn()
    assert "Gift wrap?" in await turn({"count": 2})
    assert await turn("decline") == "decline"


def test_outside_a_thread_a_question_is_cancelled(tools):
    assert tools["order"].invoke({"item": "glue"}) == "cancel"


async def test_an_older_server_gets_its_answers_within_the_same_calls(tools):
    first, second = (thread_calling(tools["erase"], name=name) for name in "ab")
    assert "erase on the MCP server older asks: Erase a?" in await first()
    assert "Erase b?" in await second()
    assert "cannot be used" in await second("perhaps")
    assert await second("no") == "b: decline, after 2 calls"
    assert await first("yes") == "a: accept, after 2 calls"

    together = [thread_calling(tools["erase"], name=name) for name in "cd"]
    questions = await asyncio.gather(*(turn() for turn in together))
    assert all("One of 2 running calls" in question for question in questions)
    answers = ["yes" if "Erase c?" in question else "no" for question in questions]
    results = await asyncio.gather(*(turn(a) for turn, a in zip(together, answers, strict=True)))
    assert results == ["c: accept, after 4 calls", "d: decline, after 4 calls"]


async def test_a_write_whose_session_ended_during_a_question_is_not_sent_again(tools):
    is_rerun.set(True)
    with pytest.raises(ConnectionError, match="may have acted"):
        await tools["order"].ainvoke({"item": "tape"})
    assert "reserved tape" not in await tools["list_notes"].ainvoke({})


def test_a_forked_worker_is_refused_at_once(tools, monkeypatch):
    with monkeypatch.context() as child, pytest.raises(UsageError, match="in each worker"):
        child.setattr(os, "getpid", lambda: -1)
        tools["list_notes"].invoke({})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastmcp", None)
    with pytest.raises(UsageError, match=r'pip install "planloom\[mcp\]"'):
        mcp_tools({"mcpServers": {}})
