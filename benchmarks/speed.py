"""Run the same jobs through Planloom and its peers, and print time, model calls and cost.

The model is simulated and flawless, so this measures what a harness costs, not how a model plans.
"""

import argparse
import asyncio
import contextlib
import gc
import statistics
from dataclasses import dataclass
from importlib.util import find_spec

from benchmarks import tables
from benchmarks.endpoint import Endpoint, Meter
from benchmarks.simulation import long, standard, varied
from benchmarks.simulation.contenders import CONTENDERS, OURS, PEERS
from benchmarks.simulation.jobs import Job
from benchmarks.simulation.runs import run_once

SETS = {"standard": standard.JOBS, "varied": varied.JOBS, "long": long.JOBS}
JOBS = {job.name: job for jobs in SETS.values() for job in jobs}
_STAGGER = 2  # jobs overlap, since they mostly wait; their starts are spread to keep the CPU free
_PACKAGES = {"deepagents": "deepagents", "code_mode": "langchain_quickjs"}


@dataclass
class Figures:
    seconds: float
    calls: int
    cost: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.calls}, {self.cost:,.0f}"


Results = dict[str, dict[str, Figures]]


async def measure(name: str, jobs: list[Job], pace: float, cache: bool) -> dict[str, Figures]:
    contender = CONTENDERS[name]

    async def one(index: int, job: Job, endpoint: Endpoint) -> Figures:
        await asyncio.sleep(_STAGGER * index * pace)
        endpoint.model, endpoint.pace, endpoint.meter = contender.model(job), pace, Meter()
        seconds = await run_once(name, job, endpoint.url, pace)
        return Figures(seconds, endpoint.meter.calls, endpoint.meter.cost)

    with contextlib.ExitStack() as stack:
        runs = {}
        for index, job in enumerate(filter(contender.takes, jobs)):
            # The cache holds what another goal, with the same tools, has sent.
            other = Job("warm-up", "Hello.", job.tools)
            endpoint = stack.enter_context(Endpoint(contender.model(other), cache=cache))
            await run_once(name, other, endpoint.url, 0)
            runs[job.name] = one(index, job, endpoint)
        gc.freeze()  # or one job would pay for sweeping what the others have built
        return dict(zip(runs, await asyncio.gather(*runs.values()), strict=True))


def _advantage(results: Results, ours: str, theirs: str, jobs: list[str]) -> str:
    pairs = [(results[ours][job], results[theirs][job]) for job in jobs]
    speed = statistics.geometric_mean(b.seconds / a.seconds for a, b in pairs)
    # No ratio can say that a run is free, and near ties change which peer is the quickest.
    if theirs not in PEERS or not all(a.cost for a, _ in pairs):
        return f"{speed:.2f}x"
    return f"{speed:.2f}x, {statistics.geometric_mean(b.cost / a.cost for a, b in pairs):.2f}x"


def report(results: Results, jobs: list[Job]) -> None:
    peers, ours = ([name for name in results if name in group] for group in (PEERS, OURS))
    names = [job.name for job in jobs]
    if peers:
        quickest = {j: min((results[p][j] for p in peers), key=lambda f: f.seconds) for j in names}
        results = results | {"quickest peer": quickest}
    compared = bool(peers) and "planloom" in ours
    rows = [[job, *(results[name].get(job, "") for name in (*peers, *ours))] for job in names]
    for job, row in zip(names, rows, strict=True) if compared else ():
        row.append(f"{results['planloom'][job].seconds / quickest[job].seconds:.2f}")
    print("Time, model calls and cost:\n")
    tables.show(["Job", *peers, *ours, *["planloom's time / quickest peer's"] * compared], rows)
    if not (peers and ours):
        return
    rivals, rows = [*peers, "quickest peer"], []
    for title, group in SETS.items():
        for name in ours:
            if shared := [job.name for job in group if job.name in results[name]]:
                ratios = [_advantage(results, name, rival, shared) for rival in rivals]
                rows.append([title, name, len(shared), *ratios])
    print("How many times as fast, and as cheap (geometric means):\n")
    tables.show(["Set", "Variant", "Jobs", *(f"Against {rival}" for rival in rivals)], rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--no-cache", action="store_true", help="the endpoint caches no prompt")
    parser.add_argument("--pace", type=float, default=1, help="scales every delay; 0 for none")
    options = parser.parse_args(argv)
    if any(not find_spec(_PACKAGES[name]) for name in options.contenders if name in _PACKAGES):
        parser.error("the peers are not installed: run `uv sync --group peers`")
    jobs = [JOBS[name] for name in dict.fromkeys(options.jobs)]
    results = {
        name: asyncio.run(measure(name, jobs, options.pace, not options.no_cache))
        for name in options.contenders
    }
    report(results, jobs)


if __name__ == "__main__":
    main()
