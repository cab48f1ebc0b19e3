"""A loopback server that sends what a provider would, and the events of each provider's API."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_core.messages import HumanMessage

from planloom import Settings, chat_model
from planloom.llm.client import Listener, Models

KEY = "made-up-key"
GPT, DEEPSEEK, QWEN = "gpt-6.2-sol", "deepseek:deepseek-flash", "qwen:qwen-plus"
ROUTER, OLLAMA, RESPONSES = "openrouter:a/b", "ollama:qwen3", "gpt-5.5-pro"
CLAUDE, GEMINI = "anthropic:claude-sonnet-5-6", "google_genai:gemini-3.8-flash"


@dataclass
class Json:
    status: int
    body: dict
    headers: dict = field(default_factory=dict)


class Provider(ThreadingHTTPServer):
    """Gives its replies in order, and then repeats the last. It keeps connections alive.

    A reply is a Json, a list of events, or a function that makes one. An event is an object, a
    raw line, or a pause in seconds.
    """

    daemon_threads = True

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.requests, self.paths, self.ports = replies, [], [], []
        self.pages = {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def model(self, name, **options):
        url = self.url if name.startswith(("anthropic", "google")) else f"{self.url}/v1"
        return chat_model(name, base_url=url, api_key=KEY, **options)

    def handle_error(self, *_):
        """A client that hangs up is part of the tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self._send(Json(200, page) if page else Json(404, {}))

    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.paths.append(self.path)
        server.ports.append(self.client_address[1])
        reply = server.replies[min(len(server.requests), len(server.replies)) - 1]
        self._send(reply() if callable(reply) else reply)

    def _send(self, reply):
        if isinstance(reply, Json):
            status, parts = reply.status, [json.dumps(reply.body).encode()]
            headers = {"Content-Type": "application/json", **reply.headers}
        else:
            status, parts = 200, list(map(_encoded, reply))
            headers = {"Content-Type": "text/event-stream"}
        self.send_response(status)
        headers["Content-Length"] = sum(len(part) for part in parts if isinstance(part, bytes))
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        for part in parts:
            (self.wfile.write if isinstance(part, bytes) else time.sleep)(part)

    def log_message(self, *_):
        pass


def _encoded(event):
    if isinstance(event, dict):
        name = f"event: {event['type']}\n" if "type" in event else ""
        event = f"{name}data: {json.dumps(event)}"
    return f"{event}\n\n".encode() if isinstance(event, str) else event


def delta(finish=None, usage=None, **fields):
    choice = {"index": 0, "delta": {"role": "assistant", **fields}, "finish_reason": finish}
    chunk = {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
    if usage:
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        chunk["usage"] = dict(zip(names, (*usage, sum(usage)), strict=True))
    return chunk


def openai(text, finish="stop", usage=(10, 2)):
    return [delta(content=text), delta(finish, usage), "data: [DONE]"]


def anthropic(text, finish="end_turn"):
    usage = {"input_tokens": 10, "output_tokens": 2}
    message = {"id": "c", "type": "message", "role": "assistant", "model": "m", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": finish}, "usage": usage},
        {"type": "message_stop"},
    ]


def gemini(text, finish="STOP"):
    def event(part, written, **more):
        usage = {"promptTokenCount": 10, "candidatesTokenCount": written}
        candidate = {"content": {"role": "model", "parts": [{"text": part}]}, **more}
        return {
            "candidates": [candidate],
            "usageMetadata": usage | {"totalTokenCount": 10 + written},
        }

    return [event(text[:2], 1), event(text[2:], 2, finishReason=finish)]


def responses(text, status="completed", **more):
    usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
    response = {"id": "r", "object": "response", "created_at": 0, "model": "m", "output": []}
    place = {"item_id": "i", "output_index": 0, "content_index": 0}
    ended = response | {"status": status, "usage": usage, **more}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_text.delta", "delta": text, **place},
        {"type": f"response.{status}", "response": ended},
    ]


class Ear(Listener):
    def __init__(self, may_restart=True):
        self.text, self.ever, self.may_restart = "", "", may_restart

    def hear(self, text):
        self.text, self.ever = self.text + text, self.ever + text

    def restart(self):
        self.text = ""
        return self.may_restart


async def ask(model, prompt="Hello", *, ear=None, role="planner", given=None, **settings):
    """One request. `given` holds the keyword arguments of `request`."""
    models = model if isinstance(model, Models) else Models(model, {})
    messages = [HumanMessage(prompt)] if isinstance(prompt, str) else prompt
    return await models.request(
        role, messages, {}, Settings(**settings), ear or Ear(), **(given or {})
    )
