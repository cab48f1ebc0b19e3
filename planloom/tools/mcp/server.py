"""The session with one MCP server. Everything here runs on the loop that owns the session."""

import asyncio
import re
import tempfile
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from langchain_core.tools import ToolException
from mcp import MCPError, types

from planloom.errors import UsageError
from planloom.tools.mcp.call import Call, Elicitation
from planloom.tools.mcp.config import ServerConfig

START_SECONDS = 60  # npx and uvx may download the server first

_current_call: ContextVar[Call | None] = ContextVar("mcp_call", default=None)


class McpToolError(ToolException):
    """The server's `isError`. It covers any exception, including one after the effect."""


class Server:
    def __init__(self, name: str, config: ServerConfig) -> None:
        self.name = name
        self.config = config
        self._client: Client[Any] | None = None
        self._connecting = asyncio.Lock()
        self._running: list[Call] = []
        self._unclaimed: list[Elicitation] = []
        # A server's own log would garble the terminal; its last line explains a failed start.
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115

    async def list_tools(self) -> list[types.Tool]:
        try:
            async with asyncio.timeout(START_SECONDS):
                return await (await self._connected()).list_tools()
        except Exception as error:
            self._log.seek(0)
            last_line = self._log.read().strip().rpartition("\n")[2][:300]
            cause = _cause(error) + (f"; it said: {last_line}" if last_line else "")
            raise UsageError(
                f"The MCP server {self.name!r} did not start ({cause}): check its config."
            ) from error

    async def call(self, tool: types.Tool, arguments: dict[str, Any], call: Call) -> Any:
        async def on_progress(*_: object, **__: object) -> None:
            call.on_progress()

        client = None
        self._running.append(call)
        try:
            client = await self._connected()
            _current_call.set(call)  # only now, or a new session would inherit it
            result = await client.call_tool_mcp(tool.name, arguments, on_progress)
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            if code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND) and not call.has_asked:
                raise ToolException(str(error)) from error
            lost = code in (types.CONNECTION_CLOSED, types.INVALID_REQUEST)  # or its session ended
            if client and client is self._client and (lost or not client.is_connected()):
                await self._disconnect()
            # Never a ToolException: the server may have acted before the answer was lost.
            raise ConnectionError(
                f"The MCP server {self.name!r} gave no result for {tool.name} ({_cause(error)})."
            ) from (None if call.has_asked else error)
        finally:
            self._running.remove(call)
            self._hand_out()
        text = "\n".join(map(_block_text, result.content))
        if result.is_error:
            raise McpToolError(text or f"{tool.name} failed and gave no reason.")
        if result.structured_content is None:
            has_image = any(isinstance(block, types.ImageContent) for block in result.content)
            return list(map(_content_block, result.content)) if has_image else text
        return result.structured_content["result"] if _wraps(tool) else result.structured_content

    async def close(self) -> None:
        await self._disconnect()
        self._log.close()

    async def _elicit(
        self, message: str, kind: object, request: types.ElicitRequestParams, context: object
    ) -> Any:
        elicitation = Elicitation(request)
        if call := _current_call.get():
            elicitation.asker = f"{call.name} on the MCP server {self.name}"
            call.ask(elicitation)
        elif not self._running:
            return types.ElicitResult(action="cancel")
        else:
            self._unclaimed.append(elicitation)
            self._hand_out()
        return await elicitation.result

    def _hand_out(self) -> None:
        """Older servers do not say which call a question is for: it is one that does not end."""
        self._unclaimed = [each for each in self._unclaimed if not each.result.done()]
        calls = [call for call in self._running if not call.waiting]
        if len(calls) > len(self._unclaimed):
            return
        for at, elicitation in enumerate(self._unclaimed):
            if not calls:
                elicitation.result.set_result(types.ElicitResult(action="cancel"))
                continue
            who = calls[0].name if len(calls) == 1 else f"One of {len(calls)} running calls"
            elicitation.asker = f"{who} on the MCP server {self.name}"
            calls[at % len(calls)].ask(elicitation)
        self._unclaimed = []

    async def _connected(self) -> Client[Any]:
        async with self._connecting:
            if self._client is None:
                transport = self.config.to_transport()
                if isinstance(transport, StdioTransport):
                    transport.log_file = self._log
                client: Client[Any] = Client(transport, elicitation_handler=self._elicit)
                self._client = await client.__aenter__()  # type: ignore[no-untyped-call]
            return self._client

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(Exception):  # a broken session raises its fault once more
                await client.close()  # type: ignore[no-untyped-call]


def result_schema(tool: types.Tool) -> dict[str, Any] | None:
    schema = tool.output_schema
    if not schema or not _wraps(tool):
        return schema
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return {**schema["properties"]["result"], **definitions}


def _wraps(tool: types.Tool) -> bool:
    """MCP results are objects, so the Python SDKs send any other value as {"result": value}."""
    schema = tool.output_schema or {}
    return list(schema.get("properties", ())) == schema.get("required") == ["result"]


def _content_block(block: types.ContentBlock) -> dict[str, str]:
    if isinstance(block, types.ImageContent):
        return {"type": "image", "base64": block.data, "mime_type": block.mime_type}
    return {"type": "text", "text": _block_text(block)}


def _block_text(block: types.ContentBlock) -> str:
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    if isinstance(content, types.ResourceLink):
        return f"[{content.name}]({content.uri})"
    return f"[{content.mime_type or 'binary'} content, which cannot be shown as text]"


def _cause(error: BaseException) -> str:
    """One line, without the address, which may hold a key."""
    text = re.sub(r"https?://\S+", "its address", str(error)).partition("\n")[0]
    return text or type(error).__name__
