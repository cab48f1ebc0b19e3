"""Step statuses in the `values` stream, which LangGraph itself emits only between nodes."""

from collections.abc import AsyncIterator
from typing import Any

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
        async for chunk in source:
            mode, data = (chunk["type"], chunk["data"]) if isinstance(chunk, dict) else chunk[-2:]
            if mode == "values" and isinstance(data, dict) and "plan" in data:
                last = chunk
            if mode in self._modes:
                yield self._as_asked(chunk)
            is_step = mode == "custom" and isinstance(data, dict) and data.get("type") == "step"
            if last and is_step and not data.get("parent") and (changed := _changed(last, data)):
                last = changed
                yield self._as_asked(last)

    def _as_asked(self, chunk: Any) -> Any:
        if isinstance(chunk, dict) or not self._single:
            return chunk
        return chunk[-1] if len(chunk) == 2 else (chunk[0], chunk[-1])


def _changed(chunk: Any, event: dict[str, Any]) -> Any:
    state = chunk["data"] if isinstance(chunk, dict) else chunk[-1]
    steps = state["plan"].get("steps", [])
    if len(steps) > _MOST_STEPS or not any(
        s["id"] == event["id"] and s["status"] != event["status"] for s in steps
    ):
        return None
    progress = {name: event[name] for name in _SHOWN if name in event}
    steps = [step | progress if step["id"] == event["id"] else step for step in steps]
    state = {name: value for name, value in state.items() if name != "__interrupt__"}
    state["plan"] = {**state["plan"], "steps": steps}
    return {**chunk, "data": state} if isinstance(chunk, dict) else (*chunk[:-1], state)
