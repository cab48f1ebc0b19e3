"""What the runtime itself costs as jobs grow: chains, fan-outs, large results and threads."""

import argparse
import asyncio
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import tables
from benchmarks.endpoint import compact
from benchmarks.simulation import contenders, standard
from benchmarks.simulation.jobs import Job, Tool, number, step
from benchmarks.simulation.runs import TOOL_SLOTS, Services, endpoint_apart, run_once, timed
from planloom import create_plan_agent

Row = tuple[str, str, str]
_REPEATS = 3


def get_link(key: str) -> dict[str, str]:
    """A record. Returns {next, text}."""
    return {"next": f"k{number(key)}", "text": key * 20}


def get_page(page: int) -> str:
    """A page of a large export."""
    return f"{number(page):09} " * 100_000


def chain(size: int) -> Job:
    keys = ["k", *(f"{{{{s{index}['next']}}}}" for index in range(size - 1))]
    steps = [step(f"s{index}", get_link, key=key) for index, key in enumerate(keys)]
    return Job("chain", "Follow the links.", [Tool(get_link)], [steps], 5, f"s{size - 1}['next']")


def fan_out(size: int) -> Job:
    steps = [step("links", get_link, f"range({size})", key="{{str(item)}}")]
    return Job("fan-out", "Read each record.", [Tool(get_link)], [steps], 5, "len(links)")


def pages(size: int) -> Job:
    steps = [step("pages", get_page, f"range({size})", page="{{item}}")]
    return Job("pages", "Measure the export.", [Tool(get_page)], [steps], 5, "sum(map(len,pages))")


def compare() -> Job:
    return next(job for job in standard.JOBS if job.name == "compare")


def _saved_run(make: Callable[[], Job], database: Path) -> tuple[float, float]:
    async def run() -> float:
        for job, path in ((fan_out(2), ":memory:"), (make(), database)):  # the first warms up
            services = Services(job, pace=0)
            graph = create_plan_agent(tools=services.tools, checkpointer=path)
            seconds, state = await timed(graph, {"plan": contenders.plans_of(job)[0]}, "1")
            services.verify("planloom", [state])
        return seconds

    seconds = asyncio.run(run())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def footprint(make: Callable[[], Job]) -> list[float]:
    """Median seconds, MB of memory and MB on disk of a given plan, each run in a fresh process."""
    runs = []
    for _ in range(_REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures = pool.submit(_saved_run, make, Path(folder, "runs.db")).result()
            stored = sum(file.stat().st_size for file in Path(folder).iterdir() if file.is_file())
        runs.append((*figures, stored / 1e6))
    return [statistics.median(each) for each in zip(*runs, strict=True)]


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


def growth(make: Callable[[int], Job], size: int, scale: float) -> Iterator[Row]:
    size = round(size * scale)
    small, large = (footprint(partial(make, each)) for each in (size, 10 * size))
    title = f"A {make(1).name} of {10 * size:,} against {size:,}"
    for at, (what, unit) in enumerate([("time", "s"), ("memory", "MB"), ("storage", "MB")]):
        figures = f"{large[at]:.2f} {unit} and {small[at]:.2f} {unit}"
        yield f"{title}: {what}", figures, f"{large[at] / small[at]:.1f}x"


def large_results(scale: float) -> Iterator[Row]:
    count = max(1, round(20 * scale))
    own = sum(len(compact(get_page(page))) for page in range(count)) / 1e6
    stored = footprint(partial(pages, count))[2]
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


PARTS: dict[str, Callable[[float], Iterator[Row]]] = {
    "loop": against_loop,
    "fan-out": partial(growth, fan_out, 1000),
    "chain": partial(growth, chain, 200),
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
