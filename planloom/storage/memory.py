"""The journal of a checkpointer that is itself in memory."""

import contextlib
from typing import Any

from planloom.storage.database import Backend, Row


class MemoryBackend(Backend):
    """Records go among the saver's blobs, so that deleting a thread deletes them too."""

    def __init__(self, blobs: dict[Any, Any]) -> None:
        self.location = f"memory:{id(blobs)}"
        self._blobs = blobs
        self._held: set[str] = set()

    def _scopes(self, thread: str) -> dict[str, dict[str, str]]:
        blob = self._blobs.setdefault((thread, "planloom", "journal", 0), ("journal", {}))
        scopes: dict[str, dict[str, str]] = blob[1]
        return scopes

    def errors(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def load(self, thread: str, scope: str) -> list[tuple[str, str]]:
        return list(self._scopes(thread).get(scope, {}).items())

    def write(self, rows: list[Row]) -> list[Row]:
        for thread, scope, key, _, value in rows:
            self._scopes(thread).setdefault(scope, {})[key] = value
        return []

    def delete(self, thread: str) -> None:
        self._blobs.pop((thread, "planloom", "journal", 0), None)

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
