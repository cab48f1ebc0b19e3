"""Recording all that a run asks of its model and tools, and playing the replies back."""

import difflib
import threading
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, convert_to_openai_messages

from benchmarks.endpoint import Model, Reply, Request

Trace = dict[str, Any]


class Recorder(BaseCallbackHandler):
    run_inline = True
    raise_error = True

    def __init__(self) -> None:
        self.exchanges: list[dict[str, Any]] = []
        self.tool_calls: list[dict[str, Any]] = []
        self._open: dict[UUID, dict[str, Any]] = {}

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

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **about: Any) -> None:
        self._open[run_id] = {"tool": serialized["name"], "args": about.get("inputs")}
        self.tool_calls.append(self._open[run_id])

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._open.pop(run_id)["result"] = getattr(output, "content", output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._open.pop(run_id)["error"] = repr(error)

    on_llm_error = on_tool_error


def playback(trace: Trace) -> Model:
    """Each recorded reply once, in order. Steps that ran side by side may ask in any order."""
    left = [exchange for exchange in trace["exchanges"] if "reply" in exchange]
    lock = threading.Lock()

    def model(request: Request) -> Reply:
        def likeness(exchange: dict[str, Any]) -> float:
            old, new = (str(each["messages"][-1]["content"]) for each in (exchange, request))
            return difflib.SequenceMatcher(None, old, new).ratio()

        with lock:
            chosen = left[0]
            if chosen["role"] == "executor":
                chosen = max((each for each in left if each["role"] == "executor"), key=likeness)
            left.remove(chosen)
        reply: Reply = chosen["calls"] or chosen["reply"]
        return reply

    return model
