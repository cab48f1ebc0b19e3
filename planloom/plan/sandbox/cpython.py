"""Calling CPython's own `re`, `textwrap` and the like on behalf of sandboxed code.

They run in a few small processes, since nothing else can stop a pattern that backtracks forever.
"""

import asyncio
import functools
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CALL_LIMIT = 3


def _start() -> "subprocess.Popen[bytes]":
    script = Path(__file__).with_name("cpython_worker.py")
    return subprocess.Popen(
        [sys.executable, "-I", "-S", str(script), str(CALL_LIMIT)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the host to handle
    )


class _Processes:
    """At most one process for each of a few threads. Each ends when the host closes its pipe."""

    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(4, thread_name_prefix="planloom-cpython")
        self._idle: list[subprocess.Popen[bytes]] = []

    def call(self, request: bytes) -> tuple[dict[str, Any] | None, float]:
        try:
            process = self._idle.pop()
        except IndexError:
            process = _start()
        assert process.stdin and process.stdout
        started = time.monotonic()
        try:
            process.stdin.write(request)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
            self._idle.append(process)
        except (EOFError, OSError, pickle.UnpicklingError):
            answer = None
            process.kill()
            process.communicate()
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
