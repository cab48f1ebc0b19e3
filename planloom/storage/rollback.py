"""Deleting a run's checkpoints, which the server's `multitask_strategy="rollback"` asks for."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from planloom.errors import ThreadBusyError
from planloom.storage.adapters import Saver, twin
from planloom.storage.database import RUNS_THAT_WROTE, connect
from planloom.storage.savers import backend_of

JOURNAL_APART = "planloom_journal_apart"
"""In a checkpoint's metadata: the journal is not in the checkpointer's database."""


class _Rollback:
    async def adelete_for_runs(self: Any, run_ids: Iterable[str]) -> None:
        """Forget each run that left no trace elsewhere. The others stay, as interrupted runs."""
        for run_id in map(str, run_ids):
            own = [each async for each in self.alist(None, filter={"run_id": run_id})]
            if not own or any(each.metadata.get(JOURNAL_APART) for each in own):
                continue
            thread = own[0].config["configurable"]["thread_id"]
            async with connect(await backend_of(self)) as database:
                if run_id in await database.load(thread, RUNS_THAT_WROTE):
                    continue
                with contextlib.suppress(ThreadBusyError):  # a later run is building on it
                    async with database.holding(thread):
                        wrote = run_id in await database.load(thread, RUNS_THAT_WROTE)
                        if not wrote and await _is_last_turn(self, thread, own):
                            ids = [each.checkpoint["id"] for each in own]
                            await asyncio.to_thread(self.delete_checkpoints, thread, ids)


async def _is_last_turn(saver: Saver, thread: str, own: list[CheckpointTuple]) -> bool:
    """Later checkpoints need these, and a resume has left its answer in an earlier one."""
    latest = await saver.aget_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": ""}})
    is_last = latest and any(each.checkpoint["id"] == latest.checkpoint["id"] for each in own)
    return bool(is_last) and own[-1].metadata.get("source") == "input"


def with_rollback(saver: Saver) -> Saver:
    """For a saver from `open_saver`."""
    made: Saver = twin(saver, _Rollback)
    return made
