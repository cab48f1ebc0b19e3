"""One timed run of a job. It counts only if it made exactly the job's calls and gave its answer."""

import asyncio
import contextlib
import functools
import multiprocessing
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.endpoint import Endpoint, compact
from benchmarks.simulation.contenders import CONTENDERS
from benchmarks.simulation.jobs import Job, Tool

TOOL_SLOTS = 16  # the services behind the tools take this many calls at once


def _key(name: str, args: dict[str, Any]) -> str:
    return compact([name, sorted(args.items())])


class Services:
    """A job's tools, with their delays and failures. They count the calls that succeed."""

    def __init__(self, job: Job, pace: float, hints: bool = True, slots: int = TOOL_SLOTS) -> None:
        self._job, self._pace, self._hints = job, pace, hints
        self._slots = asyncio.Semaphore(slots)
        self._made: Counter[str] = Counter()
        self._failed: set[str] = set()
        self.tools = list(map(self._live, job.tools))

    def _live(self, tool: Tool) -> BaseTool:
        @functools.wraps(tool.run)
        async def run(**args: Any) -> Any:
            key = _key(tool.run.__name__, args)
            async with self._slots:
                await asyncio.sleep(tool.latency(args) * self._pace)
            if tool.fails_once(args) and key not in self._failed:
                self._failed.add(key)
                raise ConnectionError("503: the service is unavailable")
            self._made[key] += 1
            return tool.run(**args)

        hints = {"readOnlyHint": True} if self._hints and not tool.writes else {}
        return StructuredTool.from_function(coroutine=run, metadata=hints)

    def verify(self, name: str, states: list[dict[str, Any]]) -> None:
        job = self._job
        wanted = Counter([_key(*call) for wave in job.waves for call in wave] * len(states))
        if self._made != wanted:
            raise RuntimeError(f"{name} did not make the calls of {job.name}")
        for state in states:
            # The answer is scripted, so it would not show that a script had gone wrong.
            scripts = [m.text for m in state["messages"] if m.type == "tool" and m.name == "eval"]
            if not all(fact in text for text in scripts for fact in job.facts):
                raise RuntimeError(f"{name}'s script for {job.name} returned {scripts}")
            answer, outcome = state["messages"][-1].text, state.get("outcome", {"status": "done"})
            right = all(part in answer for part in [job.wording, *job.facts])
            if not right or outcome["status"] != "done":
                raise RuntimeError(f"{name} did not give the answer of {job.name}: {answer}")


async def timed(graph: Any, given: Any, thread: str) -> tuple[float, dict[str, Any]]:
    start = time.perf_counter()
    state = await graph.ainvoke(given, {"configurable": {"thread_id": thread}})
    return time.perf_counter() - start, state


async def run_once(name: str, job: Job, url: str, pace: float) -> float:
    """The seconds that the job takes on a fresh SQLite database."""
    contender = CONTENDERS[name]
    services = Services(job, pace, contender.hints)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        async with AsyncSqliteSaver.from_conn_string(str(Path(folder, "runs.db"))) as saver:
            graph = contender.build(job, url, services.tools, saver)
            seconds, state = await timed(graph, contender.input(job), job.name)
    services.verify(name, [state])
    return seconds


def _serve(name: str, make: Callable[[], Job], pace: float, pipe: Any) -> None:
    pipe.send(Endpoint(CONTENDERS[name].model(make()), pace).url)
    threading.Event().wait()


@contextlib.contextmanager
def endpoint_apart(name: str, make: Callable[[], Job], pace: float) -> Iterator[str]:
    """The URL of an endpoint in another process, whose work is not charged to the contender."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    process = spawn.Process(target=_serve, args=(name, make, pace, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.terminate()
        process.join()
