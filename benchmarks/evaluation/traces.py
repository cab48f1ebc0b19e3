"""Recording all that a run asks of its model and tools, and writing it out for a reader."""

import functools
import json
import os
from pathlib import Path
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, convert_to_openai_messages
from langchain_core.tools import BaseTool, StructuredTool

from benchmarks.endpoint import Meter, PrefixCache, compact, tokens
from benchmarks.relay import readable

Trace = dict[str, Any]
Exchange = dict[str, Any]
"""A request's tools and messages, then its reply, calls and usage, or its error."""
ToolCall = dict[str, Any]
"""The tool and its args, then its result or its error."""


class Recorder(BaseCallbackHandler):
    run_inline = True
    raise_error = True

    def __init__(self) -> None:
        self.exchanges: list[Exchange] = []
        self.tool_calls: list[ToolCall] = []
        self._open: dict[UUID, Exchange] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **about: Any
    ) -> None:
        name = about.get("name") or ""
        self._open[run_id] = {
            "role": name.removesuffix(" model") if name.endswith(" model") else "agent",
            "tools": about["invocation_params"].get("tools"),
            "messages": convert_to_openai_messages(messages[0]),
        }
        self.exchanges.append(self._open[run_id])

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        message = response.generations[0][0].message
        self._open.pop(run_id).update(
            reply=message.text,
            calls=[[call["name"], call["args"]] for call in message.tool_calls],
            usage=message.usage_metadata,
        )

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._open.pop(run_id)["error"] = repr(error)

    def watch(self, tool: BaseTool) -> BaseTool:
        """Records inside the tool, so that the record doesn't depend on a contender's events."""
        assert isinstance(tool, StructuredTool) and tool.coroutine
        inner = tool.coroutine

        @functools.wraps(inner)
        async def run(**args: Any) -> Any:
            call: ToolCall = {"tool": tool.name, "args": args}
            self.tool_calls.append(call)
            try:
                call["result"] = await inner(**args)
            except Exception as error:
                call["error"] = str(error)
                raise
            return call["result"]

        return tool.model_copy(update={"coroutine": run})


def metered(exchanges: list[Exchange]) -> Meter:
    """The run's tokens, with a cache that starts empty. One with no usage counts by its length."""
    meter, cache = Meter(calls=len(exchanges)), PrefixCache()
    for exchange in exchanges:
        read, cached = cache.read(exchange)
        written = tokens(
            exchange.get("reply", "") + "".join(map(compact, exchange.get("calls", ())))
        )
        usage = exchange.get("usage") or {"input_tokens": read, "output_tokens": written}
        meter.input += usage["input_tokens"]
        meter.cached += usage["input_tokens"] * cached / read
        meter.output += usage["output_tokens"]
    return meter


def verdict(trace: Trace) -> str:
    fault = trace["error"] or trace["fault"]
    return "right" if trace["success"] else f"{'FALSE DONE, ' * trace['false_done']}{fault!r:.200}"


def as_text(trace: Trace) -> str:
    """The run from start to end. A request that continues an earlier one shows only what is new."""
    figures = ("done", "model_calls", "input_tokens", "output_tokens", "cost")
    parts = [
        f"{trace['id']}, {trace['contender']}: {trace['traceback'] or trace['fault'] or 'right'}",
        ", ".join(f"{name} {trace[name]}" for name in figures),
    ]
    earlier: list[str] = []
    for number, exchange in enumerate(trace["exchanges"], 1):
        request, usage = readable(exchange), exchange.get("usage") or {}
        known = max((old for old in earlier if request.startswith(old)), key=len, default="")
        follows = f", after all of request {earlier.index(known) + 1}" if known else ""
        earlier.append(request)
        parts += [
            f"===== request {number} ({exchange['role']}), {usage.get('input_tokens')} tokens"
            + follows,
            request.removeprefix(known).strip(),
            f"===== reply {number}, {usage.get('output_tokens')} tokens",
            exchange.get("reply") or exchange.get("error", ""),
            *map(compact, exchange.get("calls", ())),
        ]
    parts.append("===== tool calls")
    for call in trace["tool_calls"]:
        parts.append(
            f"{call['tool']} {call['args']} -> {call.get('result', call.get('error'))!s:.300}"
        )
    return "\n".join([*parts, "===== answer", trace["answer"], f"{trace['outcome'] or ''}\n"])


def load(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from None


def load_all(out: Path) -> list[Trace]:
    return [load(path) for path in sorted(out.glob("*/*.json"))]


def save(path: Path, value: Any) -> None:
    """In one step, since other processes read the folder meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.part")
    draft.write_text(json.dumps(value, ensure_ascii=False, indent=1, default=str), encoding="utf-8")
    draft.replace(path)
