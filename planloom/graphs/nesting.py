"""Finding the right journal when the graph is a node of another.

The parent gives each run of the node a checkpoint namespace of its own, so a run that it starts
over, after an error or a message during a pause, would know nothing of the writes made so far.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig

from planloom.compat import node_path, parent_runtime
from planloom.state import State
from planloom.storage.records import BookmarkRecord
from planloom.storage.turn_journal import TurnJournal

BOOKMARK_JOURNAL = "nested"
BOOKMARK = "__planloom_bookmark"


class Bookmark:
    """Names the turn that this node of the parent has begun and not finished, or has left open."""

    def __init__(self, journal: TurnJournal, config: RunnableConfig) -> None:
        self._journal, self._node = journal, node_path(config)
        self._parent = parent_runtime(config).execution_info

    def unfinished_turn(self) -> str | None:
        mark, parent = self._journal.bookmark(self._node), self._parent
        if not (mark.turn and parent):
            return None
        retried = mark.task == parent.task_id and parent.node_attempt > 1
        # From the same checkpoint and no retry, it is a sibling's turn.
        return mark.turn if retried or mark.checkpoint != parent.checkpoint_id else None

    def last_ending(self) -> Any:
        """As much of the last turn's state as says whether its writes carry over."""
        return self._journal.bookmark(self._node).ending

    async def keep(self, turn: str) -> None:
        if parent := self._parent:
            mark = BookmarkRecord(turn, parent.task_id, parent.checkpoint_id)
            await self._journal.put_bookmark(self._node, mark)

    async def finish(self, state: State) -> None:
        assert state["outcome"]
        ending = {
            "turn": {"id": state["turn"]["id"]},
            "outcome": {"status": state["outcome"]["status"]},
            "memory": {"carries_writes": True},
        }
        mark = BookmarkRecord(ending=ending if state["memory"]["carries_writes"] else {})
        await self._journal.put_bookmark(self._node, mark)
