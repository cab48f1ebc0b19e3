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
            is_own = not last or _namespace(chunk) == _namespace(last)
            if is_own and mode == "values" and isinstance(data, dict) and "plan" in data:
                before, last, texts = last, chunk, unsaved.take_texts(data)
                if not (data.get("outcome") or "__interrupt__" in data):
                    chunk = unsaved.added_to(chunk, texts)
                elif texts and before:  # the last chunk is exactly what is stored
                    yield self._as_asked(unsaved.added_to(before, texts))
            elif is_own and mode == "messages":
                unsaved.note(data[0])
            if mode in self._modes:
                yield self._as_asked(chunk)
            is_step = mode == "custom" and isinstance(data, dict) and data.get("type") == "step"
            if last and is_step and not data.get("parent") and (changed := _changed(last, data)):
                last = changed
                yield self._as_asked(unsaved.added_to(last, []))

    def _as_asked(self, chunk: Any) -> Any:
        if isinstance(chunk, dict) or not self._single:
            return chunk
        return chunk[-1] if len(chunk) == 2 else (chunk[0], chunk[-1])


class _Unsaved:
    """Messages that were streamed and are not in the state.

    One kind of chat page replaces its messages with those of each `values` chunk, so a call is in
    every chunk until it is saved. Another drops a message only once it has come and gone there, so
    text is in one chunk: by the next it is the saved answer, or was withdrawn.
    """

    def __init__(self) -> None:
        self._calls: dict[str, BaseMessage] = {}
        self._texts: dict[str, list[str]] = {}
        self._open = ""

    def note(self, piece: Any) -> None:
        match piece:
            case AIMessageChunk(id=str(id)):
                self._texts.setdefault(id, []).append(piece.text)
            case BaseMessage(id=str(id)) if id.startswith(CALL_MESSAGE):
                self._calls[id] = piece
            case {"event": "message-start", "id": id}:
                self._open = id
                self._texts.pop(id, None)
            case {"event": "content-block-delta", "delta": {"text": text}}:
                self._texts.setdefault(self._open, []).append(text)

    def take_texts(self, state: dict[str, Any]) -> list[AIMessage]:
        texts, self._texts = self._texts, {}
        for each in state.get("messages", ()) if texts or self._calls else ():
            texts.pop(each.id, None)
            self._calls.pop(each.id, None)
        return [AIMessage("".join(pieces), id=id) for id, pieces in texts.items()]

    def added_to(self, chunk: Any, texts: list[AIMessage]) -> Any:
        if not (more := [*texts, *self._calls.values()]):
            return chunk
        state = _state_of(chunk)
        by_id = {each.id: each for each in (*state.get("messages", ()), *more)}
        return _with_state(chunk, state | {"messages": list(by_id.values())})


def _namespace(chunk: Any) -> Any:
    return chunk["ns"] if isinstance(chunk, dict) else chunk[:-2]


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
