"""An MCP server for the tests: over stdio, or over HTTP on a listening socket that it inherits."""

import os
import socket
import sys

import uvicorn
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError

server = FastMCP("notes")
notes = []


@server.tool(annotations={"readOnlyHint": True})
def list_notes() -> list[str]:
    return notes


@server.tool(annotations={"readOnlyHint": True}, output_schema=None)
def about(size: int = 0):
    return (
        f"{os.getpid()} {os.environ.get('OWNER')} {os.environ.get('OPENAI_API_KEY')}" + " " * size
    )


@server.tool
def add_note(text: str, config: str = "") -> dict[str, int]:
    if not text:
        raise ToolError("A note needs text.")
    notes.append(text + config)
    return {"count": len(notes)}


@server.tool(annotations={"idempotentHint": True})
def crash() -> None:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run(show_banner=False)
