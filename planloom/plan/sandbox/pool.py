"""A bounded pool of Monty's worker processes, shared by every thread and event loop.

A session keeps its worker while nobody needs it. When the pool is full, a session that is idle or
waits for the host is parked: its state is dumped, and loaded into a worker when it goes on.
"""

import asyncio
import ctypes
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from pydantic_monty import OSPolicy, ResourceLimits, _monty

from planloom.plan.sandbox.language import read_prelude

TIME_LIMIT = 10
_LIMITS = ResourceLimits(
    max_feed_duration_secs=TIME_LIMIT,
    max_memory=1_000_000_000,
    max_total_sleep_secs=1,
    max_suspensions=10**12,
)
CALLBACKS: dict[str, Any] = {"print_callback": lambda *_: None, "os": read_prelude}
T = TypeVar("T")


def max_workers() -> int:
    """Enough that a few endless loops leave room for the rest. Each costs three descriptors."""
    wanted = max(16, 2 * (os.cpu_count() or 1))
    if sys.platform == "win32":
        return wanted
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return wanted if files < 0 else max(2, min(wanted, files // 8))


class _Uninterrupted(asyncio.Task[T]):
    """A task that always ends. Whoever awaits it is cancelled afterwards."""

    def cancel(self, msg: Any = None) -> bool:
        return False


async def _to_the_end(work: Coroutine[Any, Any, T]) -> T:
    return await _Uninterrupted(work)


def _load_monty_again() -> Any:
    """Monty's extension with a runtime of its own.

    The runtime is a static of the library, and its threads do not survive a fork. The loader gives
    a copy of the file new statics.
    """
    with tempfile.TemporaryDirectory(prefix="planloom-") as folder:
        spec = importlib.util.spec_from_file_location(
            _monty.__name__, shutil.copy(_monty.__file__, folder)
        )
        assert spec and spec.loader
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError as error:
            raise RuntimeError(
                f"The sandbox cannot start again after a fork ({error}). Set TMPDIR to a folder "
                "that allows executable files, or run no plan before the process forks."
            ) from error
        return module


class _Pool:
    def __init__(self, forked: bool = False) -> None:
        self.forked = forked
        self.lock = threading.Lock()
        self.monty: Any = None
        self.processes: Any = None
        self.taken = 0
        self.holders: set[Session] = set()  # so that a forked child never frees one
        self.preludes: dict[str, bytes] = {}
        self.paused: dict[Session, None] = {}
        self.waiting: deque[Future[Session | None]] = deque()

    def library(self) -> Any:
        with self.lock:
            if self.monty is None:
                self.monty = _load_monty_again() if self.forked else _monty
            return self.monty

    async def start(self) -> Any:
        if self.processes is None:
            # The cap is kept here, where a waiter can take the worker of a paused session.
            opened = await (
                self.library()
                .AsyncMonty(min_processes=0, max_processes=4096, request_timeout=3 * TIME_LIMIT)
                .__aenter__()
            )
            with self.lock:
                self.processes = self.processes or opened
        return self.processes

    async def take(self) -> "Session | None":
        """Wait for a place. It may come with the paused session that must be parked to free it."""
        with self.lock:
            if self.taken < max_workers():
                self.taken += 1
                return None
            if self.paused:
                session = next(iter(self.paused))
                del self.paused[session]
                session.parked = Future()
                return session
            place: Future[Session | None] = Future()
            self.waiting.append(place)
        try:
            return await asyncio.wrap_future(place)
        except asyncio.CancelledError:
            if not place.cancel():
                await _to_the_end(self._pass_on(place))
            raise

    async def _pass_on(self, place: "Future[Session | None]") -> None:
        if session := await asyncio.wrap_future(place):
            await session.park()
        self.offer(None)

    def offer(self, session: "Session | None") -> None:
        """Give up a place, or offer that of a paused session, to whoever has waited longest."""
        with self.lock:
            while self.waiting:
                place = self.waiting.popleft()
                if place.set_running_or_notify_cancel():
                    if session:
                        session.parked = Future()
                    place.set_result(session)
                    return
            if session:
                self.paused[session] = None
            else:
                self.taken -= 1


_pool = _Pool()


def _after_fork() -> None:
    global _pool
    if _pool.monty:
        # Leaked on purpose: freeing it, even at exit, would cut the parent off from its workers.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_pool))
    _pool = _Pool(forked=_pool.forked or _pool.monty is not None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Session:
    """A Monty session that holds a worker only from `resume` to `pause`, or while one is spare."""

    def __init__(self, policy: OSPolicy, prelude: str) -> None:
        self._policy, self._prelude, self._pool = policy, prelude, _pool
        self.monty = _pool.library()
        """The module that its snapshots and errors come from."""
        self.worker: Any = None
        self.snapshot: Any = None
        """The call that the code is suspended in."""
        self.parked: Future[None] | None = None
        self._dump: bytes | None = None
        self._lost: Exception | None = None
        self._keep_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def pause(self) -> None:
        self._pool.offer(self)

    def pause_soon(self) -> None:
        """Pause, but not before the worker has been held for longer than it took to load."""
        wait = self._keep_until - time.monotonic()
        if wait > 0:
            self._timer = asyncio.get_running_loop().call_later(wait, self.pause)
        else:
            self.pause()

    async def resume(self) -> None:
        if self._pool is not _pool:
            raise RuntimeError("An interpreter cannot be used across a fork. Make a new one.")
        await self._withdraw()
        if self._lost:
            raise self._lost
        if self.worker is None:
            await _to_the_end(self._check_out(await self._pool.take()))

    async def close(self) -> None:
        if self._pool is _pool:
            await _to_the_end(self._close())

    async def park(self) -> None:
        assert self.parked
        try:
            self._dump = await self.worker.dump()
        except self.monty.MontyError as error:
            self._lost = error
        finally:
            try:
                await self._check_in()
            finally:
                self.parked.set_result(None)

    async def _withdraw(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        with self._pool.lock:
            self._pool.paused.pop(self, None)
        if self.parked:
            await asyncio.shield(asyncio.wrap_future(self.parked))
            self.parked = None

    async def _check_out(self, previous: "Session | None") -> None:
        try:
            if previous:
                await previous.park()
            processes = await self._pool.start()
            checkout = processes.checkout(limits=_LIMITS, os_policy=self._policy)
            self.worker = await checkout.__aenter__()
        except BaseException:
            self._pool.offer(None)
            raise
        self._pool.holders.add(self)
        started = time.monotonic()
        dump, self._dump = self._dump or self._pool.preludes.get(self._prelude), None
        if dump and self.snapshot:
            self.snapshot = await self.worker.load_snapshot(dump, **CALLBACKS)
        elif dump:
            await self.worker.load_session(dump)
        else:
            await self.worker.feed_run(self._prelude, **CALLBACKS)
            self._pool.preludes[self._prelude] = await self.worker.dump()
        self._keep_until = time.monotonic() + 4 * (time.monotonic() - started)

    async def _check_in(self) -> None:
        worker, self.worker = self.worker, None
        self._pool.holders.discard(self)
        await worker.__aexit__(None, None, None)

    async def _close(self) -> None:
        await self._withdraw()
        self._dump = self.snapshot = None
        if self.worker:
            try:
                await self._check_in()
            finally:
                self._pool.offer(None)
