"""Bridges between threads and event loops."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from planloom.errors import UsageError

T = TypeVar("T")


@functools.cache
def background_loop() -> asyncio.AbstractEventLoop:
    """The one loop behind every sync call, so that clients keep their connections."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=_run, args=(loop,), name="planloom", daemon=True).start()
    return loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        _run_in_greenlet(loop)
    else:
        loop.run_forever()


def _run_in_greenlet(loop: asyncio.AbstractEventLoop) -> None:
    """Under gevent all "threads" share a real one, and each would take this loop for its own."""
    greenlet, gevent = sys.modules["greenlet"], sys.modules["gevent"]
    own, process = greenlet.getcurrent(), os.getpid()
    hidden: Any = (None, (None, None))

    def swap() -> None:
        """Exchange what asyncio keeps for each real thread."""
        nonlocal hidden
        (running, hooks), hidden = hidden, (asyncio._get_running_loop(), sys.get_asyncgen_hooks())
        asyncio._set_running_loop(running)
        sys.set_asyncgen_hooks(*hooks)

    def on_switch(event: str, pair: tuple[Any, Any]) -> None:
        leaving, entering = (each is own or each.parent is own for each in pair)
        if leaving != entering and os.getpid() == process:
            swap()
        if earlier:
            earlier(event, pair)

    swap()
    earlier = greenlet.settrace(on_switch)
    # A greenlet survives a fork, and would take the wake-ups that are meant for the parent's loop.
    os.register_at_fork(after_in_child=lambda: gevent.kill(own))
    with contextlib.suppress(greenlet.GreenletExit):
        loop.run_forever()
    threading.Event().wait()  # the child has no record of this thread, so it could not end


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background_loop.cache_clear)


def iterate(
    source: AsyncGenerator[T, None], loop: asyncio.AbstractEventLoop | None = None
) -> Generator[T, None, None]:
    """Read an async generator from sync code. Ctrl-C cancels it and waits for its clean-up."""
    loop = loop or background_loop()
    if asyncio._get_running_loop() is loop:
        raise UsageError("A sync call would block the event loop it needs: use ainvoke or astream.")
    demands: asyncio.Queue[Future[T]] = asyncio.Queue()
    ended: Future[None] = Future()

    async def pump() -> None:
        # One task drives the generator from start to end, so its context variables stay valid.
        demand: Future[T] = Future()
        try:
            async with contextlib.aclosing(source):
                while True:
                    demand = await demands.get()
                    demand.set_result(await anext(source))
        except BaseException as error:
            if not demand.done():
                demand.set_exception(error)
        finally:
            ended.set_result(None)

    task = asyncio.run_coroutine_threadsafe(pump(), loop)
    try:
        while True:
            wanted: Future[T] = Future()
            loop.call_soon_threadsafe(demands.put_nowait, wanted)
            try:
                value = wanted.result()
            except StopAsyncIteration:
                return
            yield value
    finally:
        if not ended.done():
            task.cancel()
            # An abandoned stream may be collected on the loop itself, or when it no longer runs.
            if asyncio._get_running_loop() is not loop and not sys.is_finalizing():
                with contextlib.suppress(TimeoutError):
                    ended.result(timeout=30)


def wait_for(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    async def once() -> AsyncGenerator[T, None]:
        yield await work

    try:
        (value,) = iterate(once(), loop)
    finally:
        if inspect.getcoroutinestate(work) == inspect.CORO_CREATED:
            work.close()
    return value


async def in_thread(work: Callable[[], T]) -> T:
    """Run on a thread of its own: a pool would throttle tools, and a hung one would block exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            # These three would stop the loop or break its future, rather than fail the call.
            fatal = isinstance(error, SystemExit | KeyboardInterrupt | StopIteration)
            future.set_exception(RuntimeError(repr(error)) if fatal else error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(future)


async def gather_all(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but a failure is raised only once its siblings have finished."""
    results: list[T] = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


class Limit:
    """A semaphore that holds across the event loops of a process."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()

    def _reset(self) -> None:
        self._process, self._free = os.getpid(), self._size
        self._lock = threading.Lock()
        self._waiting: deque[Future[None]] = deque()

    async def __aenter__(self) -> None:
        if self._process != os.getpid():  # those who held it before a fork are not here to leave
            self._reset()
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn: Future[None] = Future()
            self._waiting.append(turn)
        try:
            await asyncio.wrap_future(turn)
        except asyncio.CancelledError:
            if not turn.cancel():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._lock:
            while self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1


_limits: weakref.WeakValueDictionary[tuple[int, int], Limit] = weakref.WeakValueDictionary()
_limits_lock = threading.Lock()


def limit_of(owner: object, size: int) -> Limit:
    """The same limit for all who name this owner. Keep the owner for as long as the limit."""
    with _limits_lock:
        return _limits.setdefault((id(owner), size), Limit(size))
