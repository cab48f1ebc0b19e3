"""The `http.app` of langgraph.json: keeps pages of other origins away from `langgraph dev`.

CORS only stops a page from reading replies. It stops no form, `text/plain` POST or WebSocket, and
it does not apply to a page whose own host name has been pointed at this machine.
"""

import ipaddress
import os
import re
from urllib.parse import urlsplit

from langgraph_api import config  # type: ignore[import-untyped]
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

STUDIO = "https://smith.langchain.com"


class OriginGuard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        cors = config.CORS_CONFIG or {}
        # With no `http.cors` the server's own default is "*", which nobody has chosen.
        from_environment = set(config.CORS_ALLOW_ORIGINS) - {"*"}
        self._origins = {STUDIO, *cors.get("allow_origins", ()), *from_environment}
        self._pattern = cors.get("allow_origin_regex")
        named = os.environ.get("PLANLOOM_SERVER_HOSTS", "").lower().replace(",", " ").split()
        own = urlsplit(os.environ.get("LANGGRAPH_API_URL", "")).hostname  # --host, or a tunnel
        self._hosts = {"localhost", own or "localhost", *named}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The server calls itself under this root path, in process. No request can set it.
        inside = scope["type"] == "lifespan" or scope.get("root_path", "").startswith("/noauth")
        app = self._app
        if not inside and (reason := self._refusal(Headers(scope=scope))):
            is_http = scope["type"] == "http"
            app = JSONResponse({"detail": reason}, 403) if is_http else WebSocketClose(1008)
        await app(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "")
        if not self._is_own_host(host):
            return "This host name is not the server's: add it to PLANLOOM_SERVER_HOSTS."
        origin = headers.get("origin")
        if origin is None:
            # A browser names no origin for an image, a script or a link.
            if headers.get("sec-fetch-site", "none") in ("none", "same-origin"):
                return None
            origin = "/".join(headers.get("referer", "").split("/")[:3])
        if origin in (f"http://{host}", f"https://{host}") or self._is_listed(origin):
            return None
        return "Pages of this origin may not call the server: add it to http.cors.allow_origins."

    def _is_listed(self, origin: str) -> bool:
        matches = self._pattern and re.fullmatch(self._pattern, origin)
        return bool(matches or self._origins & {origin, "*"})

    def _is_own_host(self, host: str) -> bool:
        """Any address will do, since only a name can be pointed here by someone else."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name not in self._hosts:
                ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


app = Starlette(middleware=[Middleware(OriginGuard)])
