"""An OpenAI-compatible endpoint on loopback, for tests of the wire and of the command line."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Refusal:
    status: int
    message: str = "refused"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Stream:
    """A reply with control over how it ends. `finish=None` cuts the stream short."""

    text: str
    finish: str | None = "stop"
    usage: bool = True
    silence: float = 0


def is_claim_check(body):
    system = str(body["messages"][0]["content"])
    asks = "ask only for information or text" in system or "free of any claim" in system
    return system.startswith("You judge") and asks


class Endpoint(ThreadingHTTPServer):
    """Gives its replies in order, then `default`.

    A reply is text, JSON, a Refusal, a Stream, or a function from the request's body to one.
    The check of an answer's claims may run beside other requests, so it is kept out of their
    order: it goes to `claim_checks`, and gets `verdict`.
    """

    daemon_threads = True

    def __init__(self, *replies, default=None, verdict=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.default = list(replies), default
        self.requests, self.headers, self.paths = [], [], []
        self.claim_checks, self.verdict = [], verdict or {"ok": True}
        self.tokens = 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that hangs up is part of the tests."""


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            if is_claim_check(body):
                server.claim_checks.append(body)
                reply = server.verdict
            else:
                server.requests.append(body)
                server.headers.append(self.headers)
                server.paths.append(self.path)
                reply = server.replies.pop(0) if server.replies else server.default
        reply = reply(body) if callable(reply) else reply
        if reply is None:
            reply = Refusal(400, "the script has run out of replies")
        if isinstance(reply, Refusal):
            self._head(reply.status, "application/json", reply.headers)
            error = {"message": reply.message, "code": reply.code, "type": reply.code}
            self.wfile.write(json.dumps({"error": error}).encode())
            return
        if not isinstance(reply, Stream):
            reply = Stream(reply if isinstance(reply, str) else json.dumps(reply))
        time.sleep(reply.silence)
        self._head(200, "text/event-stream", {})
        self._send(choices=[{"index": 0, "delta": {"role": "assistant"}}])
        for at in range(0, len(reply.text), 24):
            self._send(choices=[{"index": 0, "delta": {"content": reply.text[at : at + 24]}}])
        if reply.finish is None:
            return
        self._send(choices=[{"index": 0, "delta": {}, "finish_reason": reply.finish}])
        if reply.usage and body.get("stream_options", {}).get("include_usage"):
            read, written = len(json.dumps(body["messages"])) // 4, len(reply.text) // 4
            with server.lock:
                server.tokens += read + written
            usage = {"prompt_tokens": read, "completion_tokens": written}
            self._send(choices=[], usage=usage | {"total_tokens": read + written})
        self.wfile.write(b"data: [DONE]\n\n")

    def _head(self, status, kind, headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, **fields):
        chunk = {"id": "reply", "object": "chat.completion.chunk", "model": "m", "created": 0}
        self.wfile.write(f"data: {json.dumps(chunk | fields)}\n\n".encode())

    def log_message(self, *_):
        pass
