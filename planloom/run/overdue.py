"""Writes that timed out and are still running, which a thread's later writes wait for."""

import asyncio
from concurrent.futures import Future
from typing import Any


class OverdueWrites:
    """They outlive their run, and the next may be on another event loop."""

    def __init__(self) -> None:
        self._by_thread: dict[str, set[Future[None]]] = {}

    def add(self, thread: str, task: asyncio.Task[Any]) -> None:
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        self._by_thread.setdefault(thread, set()).add(ended)

        def forget(_: object) -> None:
            ended.set_result(None)
            self._by_thread[thread].discard(ended)
            if not self._by_thread[thread]:
                del self._by_thread[thread]

        task.add_done_callback(forget)

    async def wait(self, thread: str, seconds: float) -> bool:
        """Whether all of the thread's have ended in time."""
        if not (overdue := tuple(self._by_thread.get(thread, ()))):
            return True
        _, running = await asyncio.wait(map(asyncio.wrap_future, overdue), timeout=seconds)
        return not running
