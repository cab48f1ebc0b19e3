"""A simulated OpenAI-compatible endpoint: scripted replies at a hosted model's pace and prices."""

import bisect
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

BYTES_PER_TOKEN = 4
FIRST_TOKEN_SECONDS = 0.6
READ_TOKENS_PER_SECOND = 10_000
WRITE_TOKENS_PER_SECOND = 80
CALL_FRAME_TOKENS = 6  # what a tool call costs beyond its name and arguments
CACHED_PRICE, OUTPUT_PRICE = 0.1, 6  # in uncached input tokens
PIECE = 16  # characters in a streamed chunk

SATISFIED = '{"ok":true}'  # what a judge replies to let a run go on

Call = tuple[str, dict[str, Any]]
Reply = str | list[Call]
Request = dict[str, Any]
Model = Callable[[Request], Reply]


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def tokens(text: str) -> float:
    return len(text.encode()) / BYTES_PER_TOKEN


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def turn_of(request: Request) -> int:
    """How many replies the conversation already holds."""
    return sum(message["role"] == "assistant" for message in request["messages"])


def asks_a_judge(request: Request) -> bool:
    first = request["messages"][0]
    return first["role"] == "system" and SATISFIED in text_of(first).replace(" ", "")


@dataclass
class Meter:
    calls: int = 0
    input: float = 0
    cached: float = 0
    output: float = 0

    @property
    def cost(self) -> float:
        return self.input - self.cached * (1 - CACHED_PRICE) + self.output * OUTPUT_PRICE


def _shared(a: str, b: str) -> int:
    """The length of the common prefix, by bisection so that long prompts cost no time."""
    return bisect.bisect(range(1, min(len(a), len(b)) + 1), False, key=lambda n: a[:n] != b[:n])


class PrefixCache:
    """A prefix shared with an earlier prompt is cached at any length, so padding never pays."""

    def __init__(self) -> None:
        self._prompts: list[str] = []  # sorted, so the longest shared prefix is a neighbour's

    def read(self, request: Request) -> tuple[float, float]:
        """The request's tokens, and how many of them were cached."""
        prompt = compact(
            [request.get(k) for k in ("model", "tools", "response_format", "messages")]
        )
        at = bisect.bisect(self._prompts, prompt)
        neighbours = self._prompts[max(at - 1, 0) : at + 1]
        known = max((_shared(prompt, old) for old in neighbours), default=0)
        self._prompts.insert(at, prompt)
        return tokens(prompt), tokens(prompt[:known])


class Endpoint(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, model: Model, pace: float = 0, cache: bool = True) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.pace, self.meter = model, pace, Meter()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._cache = PrefixCache() if cache else None
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def charge(self, request: Request, output: float) -> tuple[float, float]:
        """Meter one call. Returns its input tokens, and how many of them were cached."""
        with self._lock:
            read, cached = (self._cache or PrefixCache()).read(request)
            self.meter.calls += 1
            self.meter.input += read
            self.meter.cached += cached
            self.meter.output += output
        return read, cached


def _message(reply: Reply) -> dict[str, Any]:
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    calls = [
        {
            "id": f"call_{uuid.uuid4().hex[:8]}",
            "type": "function",
            "function": {"name": name, "arguments": compact(args)},
        }
        for name, args in reply
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _pieces(text: str) -> list[str]:
    return [text[at : at + PIECE] for at in range(0, len(text), PIECE)]


def _deltas(message: dict[str, Any]) -> Iterator[tuple[dict[str, Any], float]]:
    """The message as streamed pieces, each with its length in tokens."""
    for piece in _pieces(message["content"] or ""):
        yield {"content": piece}, tokens(piece)
    for index, call in enumerate(message.get("tool_calls", ())):
        name = call["function"]["name"]
        opening = {**call, "index": index, "function": {"name": name, "arguments": ""}}
        yield {"tool_calls": [opening]}, tokens(name) + CALL_FRAME_TOKENS
        for piece in _pieces(call["function"]["arguments"]):
            part = {"index": index, "function": {"arguments": piece}}
            yield {"tool_calls": [part]}, tokens(piece)


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self._due = time.monotonic()
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            message = _message(self.server.model(request))
        except LookupError as error:
            self._begin(400, "application/json")
            self._write({"error": {"message": f"The script has no reply to this: {error!r}"}})
            return
        deltas = list(_deltas(message))
        output = sum(size for _, size in deltas)
        read, cached = self.server.charge(request, output)
        usage = {"prompt_tokens": int(read), "completion_tokens": int(output)}
        usage["total_tokens"] = sum(usage.values())
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "model": request["model"], "created": 0}
        end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}

        self._wait(FIRST_TOKEN_SECONDS + (read - cached) / READ_TOKENS_PER_SECOND)
        if not request.get("stream"):
            self._wait(output / WRITE_TOKENS_PER_SECOND)
            self._begin(200, "application/json")
            choices = [{**end, "message": message}]
            self._write({**head, "object": "chat.completion", "choices": choices, "usage": usage})
            return

        def send(**fields: Any) -> None:
            self._write({**head, "object": "chat.completion.chunk", **fields}, "data: {}\n\n")

        self._begin(200, "text/event-stream")
        send(choices=[{"index": 0, "delta": {"role": "assistant"}}])
        for delta, size in deltas:
            self._wait(size / WRITE_TOKENS_PER_SECOND)
            send(choices=[{"index": 0, "delta": delta}])
        send(choices=[{**end, "delta": {}}])
        send(choices=[], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def _wait(self, seconds: float) -> None:
        self._due += seconds * self.server.pace
        if (left := self._due - time.monotonic()) > 0:
            time.sleep(left)

    def _begin(self, status: int, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def _write(self, value: Any, frame: str = "{}") -> None:
        self.wfile.write(frame.format(compact(value)).encode())

    def log_message(self, *args: Any) -> None:
        pass
