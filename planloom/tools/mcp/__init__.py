"""The tools of MCP servers, over sessions that stay open."""

import asyncio
import json
import os
import threading
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool

from planloom.errors import UsageError
from planloom.extras import from_extra
from planloom.hints import Hints, Seen
from planloom.tools.files.workspace import StrPath

if TYPE_CHECKING:
    from mcp.types import Tool

    from planloom.tools.mcp.server import Server


def mcp_tools(config: StrPath | Mapping[str, Any], *, taken: Collection[str] = ()) -> "McpTools":
    """Open the servers of an `mcpServers` file or dict, using `with` or `async with`.

    A tool whose name is in `taken`, or is offered by two servers, is named `server_tool`.
    """
    with from_extra("mcp", "Using MCP servers"):
        import fastmcp  # noqa: F401
    return McpTools(config, taken)


class McpTools:
    """A session belongs to one event loop, so these get their own, which any caller can reach."""

    def __init__(self, config: StrPath | Mapping[str, Any], taken: Collection[str]) -> None:
        self._config = config
        self._taken = taken
        self._stop: Future[None] = Future()

    def __enter__(self) -> list[BaseTool]:
        try:
            return self._open().result()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self._stop.cancel()
        self._thread.join()

    async def __aenter__(self) -> list[BaseTool]:
        try:
            return await asyncio.shield(asyncio.wrap_future(await asyncio.to_thread(self._open)))
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *exc_info: object) -> None:
        self._stop.cancel()
        await asyncio.to_thread(self._thread.join)

    def _open(self) -> Future[list[BaseTool]]:
        ready: Future[list[BaseTool]] = Future()
        self._stop = Future()

        def run() -> None:
            try:
                with suppress(asyncio.CancelledError):
                    asyncio.run(self._serve(ready))
            except BaseException as error:
                ready.set_exception(error)

        self._thread = threading.Thread(target=run, name="planloom-mcp", daemon=True)
        self._thread.start()
        return ready

    async def _serve(self, ready: Future[list[BaseTool]]) -> None:
        from planloom.tools.mcp.config import read_config
        from planloom.tools.mcp.server import Server

        servers = [Server(name, config) for name, config in read_config(self._config).items()]
        listing = asyncio.gather(*(server.list_tools() for server in servers))
        stopped = asyncio.wrap_future(self._stop)
        stopped.add_done_callback(lambda _: listing.cancel())
        try:
            offered = [
                (s, t) for s, tools in zip(servers, await listing, strict=True) for t in tools
            ]
            uses = Counter([*self._taken, *(tool.name for _, tool in offered)])
            ready.set_result([self._tool(s, tool, uses[tool.name] > 1) for s, tool in offered])
            await stopped
        finally:
            await asyncio.gather(*(server.close() for server in servers))

    def _tool(self, server: "Server", tool: "Tool", prefixed: bool) -> BaseTool:
        from planloom.tools.mcp.server import result_schema
        from planloom.tools.mcp.tool import McpTool

        loop, stop, process = asyncio.get_running_loop(), self._stop, os.getpid()

        def session_loop() -> asyncio.AbstractEventLoop:
            if stop.done():
                raise UsageError(f"{tool.name} was called after its `with mcp_tools` block ended.")
            if os.getpid() != process:
                raise UsageError(
                    "An MCP session does not survive a fork: open `mcp_tools` in each worker."
                )
            return loop

        def ask(args: dict[str, Any], seen: Seen) -> str:
            shown = json.dumps(args, ensure_ascii=False, indent=2, default=str)
            return f"{tool.name} on the MCP server {server.name}, not marked read-only:\n{shown}"

        marks = tool.annotations
        hints = Hints(
            readOnlyHint=bool(marks and marks.read_only_hint),
            idempotentHint=bool(marks and marks.idempotent_hint),
        )
        if not hints["readOnlyHint"]:
            hints["ask"] = ask
        if schema := result_schema(tool):
            hints["returns"] = schema
        if server.config.timeout:
            hints["timeout"] = server.config.timeout / 1000
        return McpTool(
            name=f"{server.name}_{tool.name}" if prefixed else tool.name,
            description=tool.description or tool.title or tool.name,
            args_schema={"properties": {}, **tool.input_schema},
            metadata=dict(hints),
            send=partial(server.call, tool),
            session_loop=session_loop,
        )
