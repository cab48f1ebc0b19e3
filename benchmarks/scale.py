"""What the runtime itself costs as jobs grow: calls, approvals, rounds, results and threads."""

import argparse
import asyncio
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from langgraph.types import Command

from benchmarks import tables
from benchmarks.endpoint import Endpoint, compact
from benchmarks.simulation import contenders, long, standard
from benchmarks.simulation.growing import (
    chain,
    chain_steps,
    fan_out,
    get_page,
    pages,
    payment_steps,
    payments,
)
from benchmarks.simulation.jobs import Job
from benchmarks.simulation.runs import TOOL_SLOTS, Services, endpoint_apart, run_once, timed
from planloom import create_plan_agent

Row = tuple[str, str, str]
Figures = dict[str, float]
Measure = Callable[[int, Path], Awaitable[Figures]]
"""Runs a job of some size on a database."""

_REPEATS = 3
_UNITS = {"time": " s", "memory": " MB", "storage": " MB"}


def compare() -> Job:
    return next(job for job in standard.JOBS if job.name == "compare")


async def given_plan(
    make: Callable[[int], Job],
    steps: Callable[[int], list[dict[str, Any]]] | None,
    size: int,
    database: Path,
) -> Figures:
    """The job as Python, or as these JSON steps. Each write waits for an approval of its own."""
    job = make(size)
    services = Services(job, pace=0)
    writes = {tool.run.__name__: True for tool in job.tools if tool.writes}
    graph = create_plan_agent(tools=services.tools, checkpointer=database, interrupt_on=writes)
    plan: Any = job.plans()[0]
    if steps:
        plan = {"steps": steps(size), "answer": f"{job.wording} {{{{{job.reports}}}}}"}
    (seconds, state), approvals = await timed(graph, {"plan": plan}, "1"), 0
    while (asked := state.get("__interrupt__")) and approvals < size:
        yes = Command(resume={asked[0].id: {"decisions": [{"type": "approve"}]}})
        more, state = await timed(graph, yes, "1")
        seconds, approvals = seconds + more, approvals + 1
    if approvals != size * len(writes):
        raise RuntimeError(f"{size} calls of {job.name} asked for {approvals} approvals")
    services.verify("planloom", [state])
    return {"time": seconds}


async def many_rounds(size: int, database: Path) -> Figures:
    job = long.search(size)
    services = Services(job, pace=0)
    with Endpoint(contenders.plans(job)) as endpoint:
        graph = contenders.planloom(job, endpoint.url, services.tools, database)
        seconds, state = await timed(graph, {"messages": [("user", job.goal)]}, "1")
    services.verify("planloom", [state])
    meter = endpoint.meter
    return {"time": seconds, "tokens": meter.input + meter.output, "cost": meter.cost}


def _alone(measure: Measure, size: int, database: Path) -> Figures:
    async def run() -> Figures:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            await measure(1, Path(folder, "warm-up.db"))
        return await measure(size, database)

    figures = asyncio.run(run())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return figures | {"memory": peak / (1e6 if sys.platform == "darwin" else 1e3)}


def footprint(measure: Measure, size: int) -> Figures:
    """The medians of several runs, each in a fresh process."""
    runs = []
    for _ in range(_REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures = pool.submit(_alone, measure, size, Path(folder, "runs.db")).result()
            stored = sum(file.stat().st_size for file in Path(folder).iterdir() if file.is_file())
        runs.append(figures | {"storage": stored / 1e6})
    return {what: statistics.median(run[what] for run in runs) for what in runs[0]}


def against_loop(scale: float) -> Iterator[Row]:
    size, seconds = round(200 * scale), {}
    for name in ("create_agent", "planloom"):
        with endpoint_apart(name, partial(chain, size), pace=0) as url:

            async def repeat(name: str = name, url: str = url) -> list[float]:
                return [await run_once(name, chain(size), url, 0) for _ in range(_REPEATS)]

            seconds[name] = statistics.median(asyncio.run(repeat()))
    theirs, ours = seconds.values()
    title = f"A chain of {size} calls with no delay, against create_agent"
    yield title, f"{ours:.2f} s and {theirs:.2f} s", f"{theirs / ours:.1f}x as fast"


def growth(title: str, measure: Measure, size: int, scale: float) -> Iterator[Row]:
    size = max(1, round(size * scale))
    small, large = (footprint(measure, each) for each in (size, 10 * size))
    title = f"{title.format(f'{10 * size:,}')} against {size:,}"
    for what in large:
        form = f"{{:.2f}}{_UNITS[what]}" if what in _UNITS else "{:,.0f}"
        figures = " and ".join(form.format(each[what]) for each in (large, small))
        yield f"{title}: {what}", figures, f"{large[what] / small[what]:.1f}x"


def large_results(scale: float) -> Iterator[Row]:
    count = max(1, round(20 * scale))
    own = sum(len(compact(get_page(page))) for page in range(count)) / 1e6
    stored = footprint(partial(given_plan, pages, None), count)["storage"]
    title = f"Storage for {count} results of 1 MB, against their own size"
    yield title, f"{stored:.1f} MB and {own:.1f} MB", f"{stored / own:.2f}x"


def threads(scale: float) -> Iterator[Row]:
    count, job = round(100 * scale), compare()

    async def crowd(url: str, database: Path) -> tuple[float, list[float]]:
        # The services grow with the crowd, or it is they that would be measured.
        services = Services(job, scale, slots=TOOL_SLOTS * count)
        graph = contenders.planloom(job, url, services.tools, database)

        async def one(thread: str, delay: float = 0) -> tuple[float, Any]:
            await asyncio.sleep(delay)
            return await timed(graph, {"messages": [("user", job.goal)]}, thread)

        runs = [await one("warm-up"), await one("alone")]
        runs += await asyncio.gather(*(one(str(n), 5 * scale * n / count) for n in range(count)))
        services.verify("planloom", [state for _, state in runs])
        return runs[1][0], [seconds for seconds, _ in runs[2:]]

    with (
        endpoint_apart("planloom", compare, pace=scale) as url,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        alone, each = asyncio.run(crowd(url, Path(folder, "runs.db")))
    for what, seconds in (("median", statistics.median(each)), ("slowest", max(each))):
        title = f"{count} threads of `compare` started over {5 * scale:g} s against one: {what}"
        yield title, f"{seconds:.2f} s and {alone:.2f} s", f"{seconds / alone:.2f}x"


def help_text(scale: float) -> Iterator[Row]:
    command = [sys.executable, "-X", "importtime", "-c", "from planloom.cli import main; main()"]
    start = time.perf_counter()
    imports = subprocess.run(
        [*command, "--help"], capture_output=True, text=True, check=True
    ).stderr
    seconds = time.perf_counter() - start
    heavy = sum("langchain" in line or "langgraph" in line for line in imports.splitlines())
    yield "`planloom --help`", f"{seconds:.2f} s", f"{heavy} LangChain imports"


GROWING: dict[str, tuple[str, Measure, int]] = {
    "fan-out": ("A fan-out of {}", partial(given_plan, fan_out, None), 1000),
    "chain": ("A chain of {} JSON steps", partial(given_plan, chain, chain_steps), 200),
    "python-loop": ("A Python loop of {} calls", partial(given_plan, chain, None), 1000),
    "python-approvals": ("A loop with {} approvals", partial(given_plan, payments, None), 10),
    "json-approvals": ("JSON with {} approvals", partial(given_plan, payments, payment_steps), 10),
    "rounds": ("A search of {} rounds", many_rounds, 10),
}
PARTS: dict[str, Callable[[float], Iterator[Row]]] = {
    "loop": against_loop,
    **{name: partial(growth, *part) for name, part in GROWING.items()},
    "results": large_results,
    "threads": threads,
    "help": help_text,
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size and delay")
    options = parser.parse_args(argv)
    rows = [row for name in options.parts for row in PARTS[name](options.scale)]
    tables.show(["What", "Measured", "Result"], rows)


if __name__ == "__main__":
    main()
