"""A model and tools that answer from a trace, and count where a run strays from it."""

import asyncio
import json
import re
import threading
from collections import defaultdict, deque
from typing import Any

from langchain_core.tools import ToolException

from benchmarks.endpoint import SATISFIED, Reply, Request, asks_a_judge, text_of, turn_of
from benchmarks.evaluation.traces import ToolCall, Trace


def _likeness(old: Request, new: Request) -> float:
    """By words, so that a reworded prompt still finds its reply."""
    score = float(turn_of(old) == turn_of(new))
    for at in (0, -1):
        a, b = (set(re.findall(r"\w+", text_of(each["messages"][at]))) for each in (old, new))
        score += len(a & b) / (len(a | b) or 1)
    return score


class Playback:
    """Gives each recorded reply once, to the request that is most like its own.

    Replies that were kept without their requests are given in order.
    """

    def __init__(self, trace: Trace) -> None:
        self.left = [exchange for exchange in trace["exchanges"] if "reply" in exchange]
        self.unrecorded = 0
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Reply:
        judge = asks_a_judge(request)
        with self._lock:
            alike = [e for e in self.left if "messages" in e and asks_a_judge(e) == judge]
            if self.left and "messages" not in self.left[0]:
                chosen = self.left[0]
            elif alike:
                chosen = max(alike, key=lambda exchange: _likeness(exchange, request))
            else:
                self.unrecorded += 1
                if judge:
                    return SATISFIED
                raise LookupError("every recorded reply has been given")
            self.left.remove(chosen)
        reply: Reply = chosen["calls"] or chosen["reply"]
        return reply


def _key(tool: str, args: dict[str, Any]) -> str:
    return json.dumps([tool, args], sort_keys=True, default=str)


class RecordedTools:
    """Results come from the trace, since later replies quote the random ids in them."""

    def __init__(self, trace: Trace, seconds: float) -> None:
        self.left: dict[str, deque[ToolCall]] = defaultdict(deque)
        for call in trace["tool_calls"]:
            self.left[_key(call["tool"], call["args"])].append(call)
        self.unrecorded, self._seconds = 0, seconds

    async def __call__(self, tool: str, args: dict[str, Any]) -> Any:
        await asyncio.sleep(self._seconds)
        if not (calls := self.left[_key(tool, args)]):
            self.unrecorded += 1
            # It may differ from a recorded call only by the clock.
            others = (each for each in self.left.values() if each and each[0]["tool"] == tool)
            if not (calls := next(others, calls)):
                raise ToolException("The recorded run did not make this call.")
        call = calls.popleft()
        if "result" not in call:
            raise ToolException(call.get("error", "The recorded call was cut off."))
        return call["result"]
