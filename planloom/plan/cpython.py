"""Calling CPython's own `re`, `textwrap` and the like on behalf of sandboxed code.

They run in a few small processes, since nothing else can stop a pattern that backtracks forever.
"""

import asyncio
import functools
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CALL_LIMIT = 3


class _Process:
    def __init__(self) -> None:
        script = Path(__file__).with_name("cpython_worker.py")
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(script), str(CALL_LIMIT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the host to handle
        )
        weakref.finalize(self, _stop, self._process, os.getpid())

    def call(self, request: bytes) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(request)
        self._process.stdin.flush()
        return dict(pickle.load(self._process.stdout))


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


class _Processes:
    """One process for each of a few threads."""

    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(4, thread_name_prefix="planloom-cpython")
        self._own = threading.local()

    def call(self, request: bytes) -> tuple[dict[str, Any] | None, float]:
        process = self._own.process = getattr(self._own, "process", None) or _Process()
        started = time.monotonic()
        try:
            answer = process.call(request)
        except (EOFError, OSError, pickle.UnpicklingError):
            answer = self._own.process = None
        return answer, time.monotonic() - started


@functools.cache
def _processes() -> _Processes:
    return _Processes()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_processes.cache_clear)


async def call(*request: Any) -> tuple[dict[str, Any] | None, float]:
    """The answer for Monty, or None if the call was stopped, and the seconds that it took."""
    try:
        message = pickle.dumps(request)
    except (TypeError, pickle.PicklingError):
        return {"exc_type": "TypeError", "message": f"{request[0]} takes only plain data"}, 0
    processes = _processes()
    return await asyncio.wrap_future(processes.threads.submit(processes.call, message))
