"""Play an unruly planner, client and service against an oracle of the intended payments.

    python -m benchmarks.unruly --scenarios 1000
    python -m benchmarks.unruly --scenarios 200 --postgres postgresql://localhost/postgres
    python -m benchmarks.unruly --seed 17 --scenarios 1 --trace

Models and people are simulated. The counts come from what the service wrote to a file.
"""

import argparse
import asyncio
import contextlib
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterable

from benchmarks import tables
from benchmarks.crashes import World, scratch_database
from benchmarks.unruly.client import Client
from benchmarks.unruly.scenarios import Scenario

HARM = ("repeated", "dropped", "false done", "crashed")
_AT_ONCE = 4
_ROWS = {
    "payments": "Payments made",
    "repeated": "Repeated",
    "dropped": "Dropped",
    "false done": 'False "done"',
    "crashed": "Scenarios that raised",
    "not done": "Jobs that never ended done",
    "doubts": "Pauses over a doubt",
    "approvals": "Pauses for an approval",
    "planner": "Planner calls",
    "told": "… after a call was held back or reused",
    "held": "… of which it was held back, though meant",
    "reused": "… of which it was reused, with nothing left to do",
    "sigkill": "Kills by SIGKILL",
    "cancel": "Cancelled runs",
    "forks": "Forks",
    "follow-ups": "Follow-ups meant anew",
}


async def play(scenario: Scenario, database: str, folder: str, trace: bool) -> Counter[str]:
    world = World(f"{folder}/scenario-{scenario.seed}")
    client = Client(scenario, world, database)
    try:
        await client.play()
    except Exception:
        client.counts["crashed"] += 1
        world.add("crashed", traceback.format_exc())
    if trace:
        print(scenario)
        for event in world.events():
            print(*(value for key, value in event.items() if key != "pid"), sep=" | ")
    planning = Counter({kind: len(world.events(kind)) for kind in ("planner", "told")})
    return client.counts + client.harm() + planning + world.count("needless")


async def measure(
    scenarios: Iterable[Scenario], postgres: str | None = None, trace: bool = False
) -> Counter[str]:
    total: Counter[str] = Counter()
    waiting = iter(scenarios)

    async def play_on(database: str, folder: str) -> None:
        for scenario in waiting:
            total.update(counts := await play(scenario, database, folder, trace))
            if harm := {kind: counts[kind] for kind in HARM if counts[kind]}:
                print(f"Seed {scenario.seed}: {harm}", flush=True)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sqlite = contextlib.nullcontext(f"{folder}/runs.db")
        with scratch_database(postgres) if postgres else sqlite as database:
            await asyncio.gather(*(play_on(database, folder) for _ in range(_AT_ONCE)))
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scenarios", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first scenario")
    parser.add_argument("--postgres", metavar="URL", help="use this server in place of SQLite")
    parser.add_argument("--json", action="store_true", help="write no plans in Python")
    parser.add_argument("--sigkills", type=float, default=0.1, metavar="SHARE")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    given = parser.parse_args()
    seeds = range(given.seed, given.seed + given.scenarios)
    scenarios = (Scenario.of(seed, not given.json, given.sigkills) for seed in seeds)
    total = asyncio.run(measure(scenarios, given.postgres, given.trace))
    head = [f"{len(seeds)} scenarios", "PostgreSQL" if given.postgres else "SQLite"]
    tables.show(head, [(title, total[key]) for key, title in _ROWS.items()])
    raise SystemExit(int(any(total[kind] for kind in HARM)))


if __name__ == "__main__":
    main()
