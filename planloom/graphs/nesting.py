"""Finding the right journal when the graph is a node of another.

The parent gives each run of the node a checkpoint namespace of its own, so a run that it starts
over, after an error or a message during a pause, would know nothing of the writes made so far.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig

from planloom.compat import node_path, parent_runtime
from planloom.state import State
from planloom.storage.journal import Journal

SCOPE = "nested"
BOOKMARK = "__planloom_bookmark"


class Bookmark:
    """Names the turn that this node of the parent has begun and not finished, or has left open."""

    def __init__(self, journal: Journal, config: RunnableConfig) -> None:
        self._journal, self._key = journal, f"bookmark/{node_path(config)}"
        self._parent = parent_runtime(config).execution_info

    def unfinished_turn(self) -> str | None:
        mark, parent = self._journal.get(self._key) or {}, self._parent
        if not ("turn" in mark and parent):
            return None
        retried = mark["task"] == parent.task_id and parent.node_attempt > 1
        # From the same checkpoint and no retry, it is a sibling's turn.
        return mark["turn"] if retried or mark["checkpoint"] != parent.checkpoint_id else None

    def last_ending(self) -> Any:
        """As much of the last turn's state as says whether its writes carry over."""
        return (self._journal.get(self._key) or {}).get("ending", {})

    async def keep(self, turn: str) -> None:
        if parent := self._parent:
            await self._put(
                {"turn": turn, "task": parent.task_id, "checkpoint": parent.checkpoint_id}
            )

    async def finish(self, state: State) -> None:
        assert state["outcome"]
        ending = {
            "turn": {"id": state["turn"]["id"]},
            "outcome": {"status": state["outcome"]["status"]},
            "memory": {"carries_writes": True},
        }
        await self._put({"ending": ending} if state["memory"]["carries_writes"] else {})

    async def _put(self, mark: dict[str, Any]) -> None:
        if mark != self._journal.get(self._key):
            await self._journal.put(self._key, mark)
