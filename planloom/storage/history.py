"""Checking that a thread's earlier checkpoints still hold its conversation and its plan.

A checkpoint stores only what was added to a `DeltaChannel`. LangGraph gathers the rest from its
ancestors, back to the last snapshot, and says nothing if some of them have been deleted.
"""

import sys
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple

from planloom.compat import DELTA_COUNTERS
from planloom.errors import StorageError
from planloom.storage.adapters import Saver, twin

_LONGEST_WALK = 100
"""Checkpoints since a snapshot. Each resume reads them all, and LangGraph allows thousands."""


class _ForRun:
    """Keeps down what gathering the history costs, which is most of a resume's fixed cost."""

    async def aget_tuple(self, config: RunnableConfig) -> Any:
        inherited: Any = super()
        saved = await inherited.aget_tuple(config)
        counters = (saved and saved.metadata.get(DELTA_COUNTERS)) or {}
        # Reported as overdue, so that LangGraph takes a snapshot with the next checkpoint.
        due = {
            c: (n, sys.maxsize // 2) for c, (n, steps) in counters.items() if steps >= _LONGEST_WALK
        }
        return (
            saved._replace(metadata=saved.metadata | {DELTA_COUNTERS: counters | due})
            if due
            else saved
        )

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Any:
        known = config["configurable"]
        key = (known.get("checkpoint_id"), frozenset(channels))
        # It was read for the check, a moment ago.
        if found := getattr(self, "already_read", {}).pop(key, None):
            return found
        inherited: Any = super()
        return await inherited.aget_delta_channel_history(config=config, channels=channels)


async def checked_history(saver: Saver, saved: CheckpointTuple) -> Saver:
    """The saver for a run that starts at this checkpoint. Raises if its history has a gap."""
    checkpoint = saved.checkpoint
    counters = {
        channel: counts
        for channel, counts in (saved.metadata.get(DELTA_COUNTERS) or {}).items()
        if channel in checkpoint["channel_versions"] and channel not in checkpoint["channel_values"]
    }
    if not counters:
        return saver
    found = await saver.aget_delta_channel_history(config=saved.config, channels=list(counters))
    for channel, (updates, steps) in counters.items():
        if channel == "plan" and _has_plan_enough(checkpoint, found[channel]["writes"]):
            continue
        counted_from_start = steps >= saved.metadata.get("step", 0) + 2  # the first step is -1
        has_start = "seed" in found[channel] or counted_from_start
        if len(found[channel]["writes"]) < updates or not (
            has_start or await _reaches_first_checkpoint(saver, saved)
        ):
            raise _lost(saved.config["configurable"]["thread_id"], channel)
    reader = twin(saver, _ForRun, slots=("already_read",))
    reader.already_read = {(checkpoint["id"], frozenset(counters)): found}
    made: Saver = reader
    return made


def _has_plan_enough(checkpoint: Checkpoint, writes: Sequence[Any]) -> bool:
    """Whether the plan can do without what came before these writes."""
    if writes:  # a whole plan replaces what was there, and a change has only a count of steps
        *_, first = writes[0]
        return isinstance(first, dict) and isinstance(first.get("steps"), list)
    outcome = checkpoint["channel_values"].get("outcome")
    # The next turn reads the last one's plan only to take up its unfinished writes.
    return bool(outcome and (outcome["status"] == "done" or not outcome["writes"]))


def _lost(thread: str, channel: str) -> StorageError:
    remedy = "restore them, or use a new thread"
    if channel != "plan":
        remedy += f", or go on with update_state(config, {{{channel!r}: Overwrite([...])}})"
    return StorageError(
        f"Thread {thread} has lost part of its {channel}, because earlier checkpoints were "
        f"deleted: {remedy}."
    )


async def _reaches_first_checkpoint(saver: Saver, saved: CheckpointTuple) -> bool:
    """Some edits of the state start the counters again without a snapshot, and lose nothing."""
    reached: CheckpointTuple | None = saved
    while reached and reached.parent_config:
        reached = await saver.aget_tuple(reached.parent_config)
    return reached is not None
