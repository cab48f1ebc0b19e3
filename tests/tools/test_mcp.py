import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.tools import ToolException

from planloom.errors import UsageError
from planloom.tools.mcp import mcp_tools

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
        with pytest.raises(ToolException, match="needs text"):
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
