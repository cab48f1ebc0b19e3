"""Run random jobs on three worker processes, kill one on the way, and count the harm.

    python -m benchmarks.workers --jobs 200 --postgres postgresql://localhost/postgres

The model is simulated. The counts come from what the tools wrote to a file, not from the journal.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections import Counter

import psycopg

from benchmarks.crashes import World, scratch_database, spawn, truthful_answer, until
from benchmarks.random_jobs import Job, models, random_job, tools
from planloom import create_plan_agent
from planloom.workers import Queue, work

WORKERS = 3
HARM = ("not done", "repeated", "dropped", "second turns")


def worker(world, url, plans, dead_after):
    graph = create_plan_agent(tools=tools(world), models=models(world, Job(plans)))
    work(graph, url, dead_after=dead_after)


def measure(url, folder, count, dead_after):
    world, start = World(folder), time.monotonic()
    jobs = {f"job{number}": random_job(number, f"job{number}") for number in range(count)}
    plans = {goal: plan for job in jobs.values() for goal, plan in job.plans.items()}
    expected = {name for job in jobs.values() for name in job.named("pay")}
    total = Counter(jobs=count)
    with Queue(url) as queue:
        submitted = [queue.submit(f"<{goal}>", thread=goal) for goal in jobs]
        victim, *others = [spawn(worker, world, url, plans, dead_after) for _ in range(WORKERS)]

        def caught_paying():
            os.kill(victim.pid, signal.SIGSTOP)  # so that what is read here is still true after
            begun = {event["name"] for event in world.events("call") if event["pid"] == victim.pid}
            if not (paying := begun & expected - world.count("effect").keys()):
                os.kill(victim.pid, signal.SIGCONT)
            return paying

        try:
            until(lambda: len(world.count("effect")) > len(expected) / 4, 600, pause=0.1)
            until(caught_paying, pause=0.03)
            victim.kill()
            for job in submitted:
                while (job := queue.wait(job.id, 600)).status == "waiting":
                    total["asked"] += len(job.request["action_requests"])
                    job = queue.answer(job.id, truthful_answer(world, job.request))
                total["not done"] += job.status != "done"
        finally:
            for process in (victim, *others):
                process.terminate()
            for process in (victim, *others):
                process.join()
    total["seconds"] = round(time.monotonic() - start)
    with psycopg.connect(url) as db:
        query = "SELECT count(*) FROM procrastinate_jobs WHERE attempts > 1"
        (total["taken over"],) = db.execute(query).fetchone()
    effects = world.count("effect")
    total["effects"], total["repeated"] = len(effects), effects.total() - len(effects)
    total["dropped"] = len(expected - effects.keys())
    saver = create_plan_agent(checkpointer=url).checkpointer
    total["second turns"] = len(list(saver.list(None, filter={"source": "input"}))) - count
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--dead-after", type=float, default=30, metavar="SECONDS")
    parser.add_argument("--postgres", metavar="URL", default=os.environ.get("TEST_POSTGRES_URL"))
    given = parser.parse_args()
    if not given.postgres:
        parser.error("name a PostgreSQL server with --postgres or TEST_POSTGRES_URL")
    with scratch_database(given.postgres) as url, tempfile.TemporaryDirectory() as folder:
        total = measure(url, folder, given.jobs, given.dead_after)
    for name in ("jobs", "effects", "taken over", "asked", *HARM, "seconds"):
        print(f"{name:14}{total[name]:6}")
    sys.exit(int(any(map(total.get, HARM))))


if __name__ == "__main__":
    main()
