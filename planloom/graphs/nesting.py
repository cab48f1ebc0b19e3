"""Finding the right journal when the graph is a node of another.

The parent gives each run of the node a checkpoint namespace of its own, so a run that it starts
over, after an error or a message during a pause, would know nothing of the writes made so far.
"""

import re
from collections.abc import Mapping
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RUNTIME

from planloom.storage.journal import Journal

SCOPE = "nested"


class Bookmark:
    """Names the turn that this node of the parent has begun and not finished."""

    def __init__(self, journal: Journal, configurable: Mapping[str, Any]) -> None:
        self._journal = journal
        self._key = "bookmark/" + re.sub(r":[^|]*", "", configurable.get("checkpoint_ns", ""))
        self._parent = configurable[CONFIG_KEY_RUNTIME].execution_info

    def unfinished_turn(self) -> str | None:
        mark, parent = self._journal.get(self._key), self._parent
        if not (mark and parent):
            return None
        retried = mark["task"] == parent.task_id and parent.node_attempt > 1
        # From the same checkpoint and no retry, it is a sibling's turn.
        return mark["turn"] if retried or mark["checkpoint"] != parent.checkpoint_id else None

    async def keep(self, turn: str | None) -> None:
        parent = self._parent
        mark = (
            {"turn": turn, "task": parent.task_id, "checkpoint": parent.checkpoint_id}
            if turn and parent
            else {}
        )
        if mark != self._journal.get(self._key):
            await self._journal.put(self._key, mark)
