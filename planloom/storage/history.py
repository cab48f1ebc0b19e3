"""Checking that a thread's earlier checkpoints still hold its conversation.

A checkpoint stores only what was added to a `DeltaChannel`. LangGraph gathers the rest from its
ancestors, back to the last snapshot, and says nothing if some of them have been deleted.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from planloom.errors import StorageError
from planloom.storage.adapters import Saver, twin


class _AlreadyRead:
    """Gives LangGraph the history that was read for the check, which is a resume's largest cost."""

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Any:
        known = config["configurable"]
        key = (known.get("checkpoint_id"), frozenset(channels))
        if found := getattr(self, "already_read", {}).pop(key, None):
            return found
        inherited: Any = super()
        return await inherited.aget_delta_channel_history(config=config, channels=channels)


async def checked_history(saver: Saver, saved: CheckpointTuple) -> Saver:
    """The saver for a run that starts at this checkpoint. Raises if its history has a gap."""
    checkpoint = saved.checkpoint
    counters = {
        channel: counts
        for channel, counts in (saved.metadata.get("counters_since_delta_snapshot") or {}).items()
        if channel in checkpoint["channel_versions"] and channel not in checkpoint["channel_values"]
    }
    if not counters:
        return saver
    found = await saver.aget_delta_channel_history(config=saved.config, channels=list(counters))
    for channel, (updates, steps) in counters.items():
        counted_from_start = steps >= saved.metadata.get("step", 0) + 2  # the first step is -1
        has_start = "seed" in found[channel] or counted_from_start
        if len(found[channel]["writes"]) < updates or not (
            has_start or await _reaches_first_checkpoint(saver, saved)
        ):
            raise StorageError(
                f"Thread {saved.config['configurable']['thread_id']} has lost part of its "
                f"{channel}, because earlier checkpoints were deleted: restore them, use a new "
                f"thread, or go on with update_state(config, {{{channel!r}: Overwrite([...])}})."
            )
    reader = twin(saver, _AlreadyRead, slots=("already_read",))
    reader.already_read = {(checkpoint["id"], frozenset(counters)): found}
    made: Saver = reader
    return made


async def _reaches_first_checkpoint(saver: Saver, saved: CheckpointTuple) -> bool:
    """Some edits of the state start the counters again without a snapshot, and lose nothing."""
    reached: CheckpointTuple | None = saved
    while reached and reached.parent_config:
        reached = await saver.aget_tuple(reached.parent_config)
    return reached is not None
