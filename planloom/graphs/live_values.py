"""Step statuses in the `values` stream, which LangGraph itself emits only between nodes."""

from collections.abc import AsyncIterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage

from planloom.state import CALL_MESSAGE

_SHOWN = ("status", "preview", "error")
_MOST_STEPS = 200
"""Each update is the whole state, so a longer plan would take quadratic time."""


def wants_values(options: dict[str, Any]) -> bool:
    modes = options.get("stream_mode") or ()
    return "values" in ([modes] if isinstance(modes, str) else modes)


class LiveValues:
    """Listens to the run's step events, and repeats the last `values` chunk with each of them."""

    def __init__(self, options: dict[str, Any]) -> None:
        modes = options["stream_mode"]
        self._single = isinstance(modes, str)
        self._modes = [modes] if self._single else list(modes)
        self.options = options | {"stream_mode": list(dict.fromkeys([*self._modes, "custom"]))}

    async def chunks(self, source: AsyncIterator[Any]) -> AsyncIterator[Any]:
        last: Any = None
        unsaved = _Unsaved()
        async for chunk in source:
            mode, data = (chunk["type"], chunk["data"]) if isinstance(chunk, dict) else chunk[-2:]
            if mode == "values" and isinstance(data, dict) and "plan" in data:
                last, chunk = chunk, unsaved.added_to(chunk)
            elif mode == "messages" and isinstance(data[0], BaseMessage):
                unsaved.note(data[0])
            if mode in self._modes:
                yield self._as_asked(chunk)
            is_step = mode == "custom" and isinstance(data, dict) and data.get("type") == "step"
            if last and is_step and not data.get("parent") and (changed := _changed(last, data)):
                last = changed
                yield self._as_asked(unsaved.added_to(last))

    def _as_asked(self, chunk: Any) -> Any:
        if isinstance(chunk, dict) or not self._single:
            return chunk
        return chunk[-1] if len(chunk) == 2 else (chunk[0], chunk[-1])


class _Unsaved:
    """Messages that were streamed and are not in the state yet.

    A chat page replaces its messages with those of each `values` chunk, which would wipe them.
    """

    def __init__(self) -> None:
        self._calls: dict[str, BaseMessage] = {}
        self._texts: dict[str, list[str]] = {}

    def note(self, message: BaseMessage) -> None:
        if isinstance(message, AIMessageChunk):
            self._texts.setdefault(message.id or "", []).append(message.text)
        elif message.id and message.id.startswith(CALL_MESSAGE):
            self._calls[message.id] = message

    def added_to(self, chunk: Any) -> Any:
        state = _state_of(chunk)
        if state.get("outcome") or "__interrupt__" in state:  # the last chunk is what is stored
            return chunk
        saved = {each.id for each in state.get("messages", ())}
        self._calls = {id: each for id, each in self._calls.items() if id not in saved}
        more = list(self._calls.values())
        answer = state.get("turn", {}).get("streamed")
        if answer in self._texts and answer not in saved:
            more.append(AIMessage("".join(self._texts[answer]), id=answer))
        return _with_state(chunk, state | {"messages": state["messages"] + more}) if more else chunk


def _state_of(chunk: Any) -> Any:
    return chunk["data"] if isinstance(chunk, dict) else chunk[-1]


def _with_state(chunk: Any, state: dict[str, Any]) -> Any:
    return {**chunk, "data": state} if isinstance(chunk, dict) else (*chunk[:-1], state)


def _changed(chunk: Any, event: dict[str, Any]) -> Any:
    state = _state_of(chunk)
    steps = state["plan"].get("steps", [])
    if len(steps) > _MOST_STEPS or not any(
        s["id"] == event["id"] and s["status"] != event["status"] for s in steps
    ):
        return None
    progress = {name: event[name] for name in _SHOWN if name in event}
    steps = [step | progress if step["id"] == event["id"] else step for step in steps]
    state = {name: value for name, value in state.items() if name != "__interrupt__"}
    state["plan"] = {**state["plan"], "steps": steps}
    return _with_state(chunk, state)
