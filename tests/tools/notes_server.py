"""An MCP server for the tests: over stdio, or over HTTP on a listening socket that it inherits."""

import asyncio
import os
import socket
import sys

import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from mcp import types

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


@server.tool(annotations={"readOnlyHint": True})
async def count(ctx: Context) -> str:
    for done in range(3):
        await ctx.report_progress(done, 3)
        await asyncio.sleep(0.05)
    return "counted"


@server.tool(annotations={"readOnlyHint": True}, output_schema=None)
def photo():
    return ["A dot", types.ImageContent(data="AAAA", mime_type="image/png")]


def form(message, **fields):
    properties = {name: {"type": kind} for name, kind in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(fields)}
    request = types.ElicitRequestFormParams(message=message, requested_schema=schema)
    return {"it": types.ElicitRequest(params=request)}


@server.tool(output_schema=None)
def order(item: str, ctx: Context):
    """Acts, and then asks twice."""
    if not ctx.request_state:
        notes.append(f"reserved {item}")
        questions = form("How many?", count="integer")
        return types.InputRequiredResult(input_requests=questions, request_state="count")
    answer = ctx.input_responses["it"]
    if answer.action != "accept":
        return answer.action
    if ctx.request_state == "count":
        questions, count = form("Gift wrap?", wrap="boolean"), str(answer.content["count"])
        return types.InputRequiredResult(input_requests=questions, request_state=count)
    return f"{ctx.request_state} {item}, wrap {answer.content['wrap']}"


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run(show_banner=False)
