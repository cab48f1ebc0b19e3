"""Evaluating expressions in pydantic-monty, under time and memory limits and with no files."""

import asyncio
import atexit
import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any

from pydantic_monty import Monty, MontyError, MontySession, OSPolicy, ResourceLimits

from planloom.plan.expressions import Expression, ExpressionError, follow
from planloom.plan.values import plain

MODULES = frozenset({"collections", "datetime", "itertools", "json", "math", "re", "statistics"})
_LIMITS = ResourceLimits(
    max_feed_duration_secs=10, max_memory=1_000_000_000, max_total_sleep_secs=1
)
_PER_ITEM = frozenset({"item", "result"})


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4, thread_name_prefix="planloom-sandbox")


@functools.cache
def _pool() -> Monty:
    # No cap of its own: a thread that waited for a worker could starve the step that holds one.
    pool = Monty(max_processes=4096, request_timeout=30).__enter__()
    atexit.register(pool.__exit__)
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Sandbox:
    """Evaluates for one step. Its clock and chance are fixed, so a resume gets the same values."""

    def __init__(self, now: str, seed: str) -> None:
        self._now, self._seed = now, seed
        self._kept: _Worker | None = None
        self._turn = asyncio.Lock()

    def keep_results(self) -> None:
        """Send earlier results to one worker once, not once for each item of a fan-out."""
        self._kept = self._worker(self._seed)

    async def close(self) -> None:
        if self._kept and self._kept.session:
            async with self._turn:
                await asyncio.wrap_future(_threads().submit(self._kept.close))

    async def evaluate(self, expression: Expression, names: dict[str, Any], item: int = 0) -> Any:
        if expression.path is not None:
            return follow(expression.path, names)
        inputs = {name: names[name] for name in expression.names if name in names}
        imports = "".join(f"import {name}\n" for name in MODULES & expression.names - inputs.keys())
        code = imports + expression.code
        if self._kept and _repeatable(expression) and inputs.keys() - _PER_ITEM:
            async with self._turn:
                return await asyncio.wrap_future(_threads().submit(self._kept.run, code, inputs))
        worker = self._worker(f"{self._seed}/{item}")
        return await asyncio.wrap_future(_threads().submit(worker.run_once, code, inputs))

    def _worker(self, seed: str) -> "_Worker":
        now = datetime.fromisoformat(self._now)
        offset = int((now.utcoffset() or timedelta()).total_seconds())
        return _Worker(
            OSPolicy(datetime=now, timezone={"offset_seconds": offset}, random_start={"seed": seed})
        )


@functools.lru_cache(maxsize=1024)
def _repeatable(expression: Expression) -> bool:
    """Whether it surely leaves a worker as it found it, so that the next item sees the same."""
    changes: tuple[str, ...] = (
        "\n",
        ":=",
        "random",
        ".pop",
        ".sort(",
        ".append(",
        ".extend(",
        ".insert(",
    )
    changes += (".remove(", ".clear(", ".reverse(", ".update(", ".setdefault(", "heap", "insort")
    return not any(mark in expression.code for mark in changes)


class _Worker:
    def __init__(self, policy: OSPolicy) -> None:
        self.policy = policy
        self.session: MontySession | None = None
        self.sent: set[str] = set()

    def run(self, code: str, inputs: dict[str, Any]) -> Any:
        fresh = {name: value for name, value in inputs.items() if name not in self.sent}
        try:
            if self.session is None:
                self.session = _pool().checkout(limits=_LIMITS, os_policy=self.policy).__enter__()
            value = self.session.feed_run(code, inputs=fresh, print_callback=lambda *_: None)
            self.sent |= fresh.keys() - _PER_ITEM
            return plain(value)
        except (MontyError, ValueError) as error:
            self.close()
            raise ExpressionError(str(error)) from None

    def run_once(self, code: str, inputs: dict[str, Any]) -> Any:
        with contextlib.closing(self):
            return self.run(code, inputs)

    def close(self) -> None:
        if self.session:
            self.session.__exit__(None, None, None)
        self.session, self.sent = None, set()
