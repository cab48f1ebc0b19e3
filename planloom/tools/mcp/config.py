"""Reading the `mcpServers` JSON that MCP clients share."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer
from langchain_core.tools import ToolException
from pydantic import ValidationError

from planloom.errors import UsageError
from planloom.tools.files.text import MB, decode
from planloom.tools.files.workspace import StrPath

ServerConfig = StdioMCPServer | RemoteMCPServer


def read_config(config: StrPath | Mapping[str, Any]) -> dict[str, ServerConfig]:
    where = "The MCP config" if isinstance(config, Mapping) else f"The MCP config {config}"
    try:
        data = config if isinstance(config, Mapping) else _json_in(config)
    except OSError as error:
        raise UsageError(f"{where} cannot be read: {error.strerror}.") from None
    except (ValueError, ToolException) as error:
        raise UsageError(f"{where} is not valid JSON: {error}.") from None
    servers = data.get("mcpServers", data.get("servers")) if isinstance(data, Mapping) else None
    if not isinstance(servers, Mapping):
        raise UsageError(f'{where} needs an "mcpServers" object, with one entry for each server.')
    return {
        name: _server(entry, f"{where}, server {name!r}")
        for name, entry in servers.items()
        if not (isinstance(entry, Mapping) and entry.get("disabled"))
    }


def _json_in(path: StrPath) -> Any:
    return json.loads(decode(Path(path).read_bytes(), "it").text)


def _server(entry: Any, where: str) -> ServerConfig:
    if not isinstance(entry, Mapping) or ("command" in entry) == ("url" in entry):
        raise UsageError(f'{where}: give either a "command" or a "url".')
    fields = _expanded(entry, where)
    try:
        if "command" in fields:
            return StdioMCPServer.model_validate({**fields, "keep_alive": False})
        if not re.match("https?://", str(fields["url"])):
            raise UsageError(f'{where}: "url" must start with http:// or https://.')
        return RemoteMCPServer.model_validate({"max_sse_event_size": 64 * MB, **fields})
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f'{where}: "{fault["loc"][0]}" is wrong. {fault["msg"]}.') from None


def _expanded(value: Any, where: str) -> Any:
    """Fill in ${NAME} and ${NAME:-default}, which keep keys out of the file."""

    def variable(match: re.Match[str]) -> str:
        found = os.environ.get(match[1]) or match[2]
        if found is None:
            raise UsageError(f"{where}: set the environment variable {match[1]}.")
        return found

    if isinstance(value, Mapping):
        return {key: _expanded(part, where) for key, part in value.items()}
    if isinstance(value, list):
        return [_expanded(part, where) for part in value]
    if isinstance(value, str):
        return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", variable, value)
    return value
