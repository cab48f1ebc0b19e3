"""The session with one MCP server. Everything here runs on the loop that owns the session."""

import asyncio
import re
import tempfile
from contextlib import suppress
from typing import Any

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from langchain_core.tools import ToolException
from mcp import MCPError, types

from planloom.errors import UsageError
from planloom.tools.mcp_config import ServerConfig

START_SECONDS = 60  # npx and uvx may download the server first


class Server:
    def __init__(self, name: str, config: ServerConfig) -> None:
        self.name = name
        self.config = config
        self._client: Client[Any] | None = None
        self._connecting = asyncio.Lock()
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

    async def call(self, tool: types.Tool, arguments: dict[str, Any]) -> Any:
        client = None
        try:
            client = await self._connected()
            result = await client.call_tool_mcp(tool.name, arguments)
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            if code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise ToolException(str(error)) from error
            lost = code in (types.CONNECTION_CLOSED, types.INVALID_REQUEST)  # or its session ended
            if client and client is self._client and (lost or not client.is_connected()):
                await self._disconnect()
            # Never a ToolException: the server may have acted before the answer was lost.
            raise ConnectionError(
                f"The MCP server {self.name!r} gave no result for {tool.name} ({_cause(error)})."
            ) from error
        text = "\n".join(map(_block_text, result.content))
        if result.is_error:
            raise ToolException(text or f"{tool.name} failed and gave no reason.")
        if result.structured_content is None:
            return text
        return result.structured_content["result"] if _wraps(tool) else result.structured_content

    async def close(self) -> None:
        await self._disconnect()
        self._log.close()

    async def _connected(self) -> Client[Any]:
        async with self._connecting:
            if self._client is None:
                transport = self.config.to_transport()
                if isinstance(transport, StdioTransport):
                    transport.log_file = self._log
                client: Client[Any] = Client(transport)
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
