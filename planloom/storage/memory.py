"""The journal of a checkpointer that is itself in memory."""

import contextlib
from typing import Any

from planloom.storage.database import Backend, Row

Scopes = dict[str, dict[str, tuple[int, str]]]
"""The claim and value of each key of each scope."""


def _blob_key(thread: str) -> tuple[str, str, str, int]:
    return (thread, "planloom", "journal", 0)


class MemoryBackend(Backend):
    """Records go among the saver's blobs, so that deleting a thread deletes them too."""

    def __init__(self, blobs: dict[Any, Any]) -> None:
        self.location = f"memory:{id(blobs)}"
        self._blobs = blobs
        self._held: set[str] = set()

    def _records(self, thread: str, scope: str) -> dict[str, tuple[int, str]]:
        scopes: Scopes = self._blobs.setdefault(_blob_key(thread), ("journal", {}))[1]
        return scopes.setdefault(scope, {})

    def errors(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def load(self, scopes: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
        return [[(key, row[1]) for key, row in self._records(*each).items()] for each in scopes]

    def write(self, rows: list[Row]) -> list[Row]:
        refused = []
        for row in rows:
            thread, scope, key, claim, value = row
            records = self._records(thread, scope)
            granted = records.get(key, (0, ""))[0]
            if 0 < claim <= granted:
                refused.append(row)
            else:
                records[key] = (claim or granted, value)
        return refused

    def delete(self, thread: str) -> None:
        self._blobs.pop(_blob_key(thread), None)

    def lock(self, thread: str) -> bool:
        free = thread not in self._held
        self._held.add(thread)
        return free

    def is_locked(self, thread: str) -> bool:
        return thread in self._held

    def unlock(self, thread: str) -> None:
        self._held.remove(thread)

    def close(self) -> None:
        """There is no connection."""
