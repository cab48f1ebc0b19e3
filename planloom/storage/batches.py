"""Requests that arrive while the database is busy share the next round trip, or commit."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Batches(Generic[Request, Reply]):
    """`send` runs on one of `lanes` threads, and gives a reply or an error for each request."""

    def __init__(
        self, send: Callable[[list[Request]], Sequence[Reply | Exception]], lanes: int = 1
    ) -> None:
        self.threads = ThreadPoolExecutor(lanes, thread_name_prefix="planloom-database")
        self._send = send
        self._lock = threading.Lock()
        self._waiting: list[tuple[Request, Future[Reply]]] = []

    def submit(self, request: Request) -> Future[Reply]:
        """The request is sent even if its caller is cancelled."""
        future: Future[Reply] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._waiting.append((request, future))
            first = len(self._waiting) == 1
        if first:
            self.threads.submit(self._drain)
        return future

    def _drain(self) -> None:
        with self._lock:
            batch, self._waiting = self._waiting, []
        try:
            replies = self._send([request for request, _ in batch])
        except Exception as error:
            replies = [error] * len(batch)
        for (_, future), reply in zip(batch, replies, strict=True):
            if isinstance(reply, Exception):
                future.set_exception(reply)
            else:
                future.set_result(reply)
