"""Kill runs of random plans at random moments, resume each in a new process, and count the harm.

    python -m benchmarks.kills --kills 200 --postgres postgresql://localhost/postgres

Every other job is planned in Python, and the rest as JSON steps. The model is simulated.
The counts come from what the tools wrote to a file, not from the journal.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import Command

from benchmarks.crashes import World, scratch_database, spawn, truthful_answer, until
from benchmarks.random_jobs import models, random_job, tools
from planloom import create_plan_agent
from planloom.storage.savers import open_saver

AT_ONCE = 4
KILLS_PER_JOB = 5
HARM = ("repeated", "redone", "dropped", "unfinished")
GOAL = {"messages": [("user", "<job>")]}


def planloom(world, seed, database):
    graph = create_plan_agent(
        tools=tools(world),
        models=models(world, random_job(seed)),
        checkpointer=database,
        interrupt_on={"put": True},
        max_concurrency=AT_ONCE,
    )
    config = {"configurable": {"thread_id": world.folder.name}}
    given = None if graph.checkpointer.get_tuple(config) else GOAL
    world.add("ready")
    while True:
        for event in graph.stream(given, config, stream_mode="custom"):
            if event["type"] == "step" and event["status"] == "done":
                world.add("reported", f"{event['parent']}.{event['id']}")
            elif event["type"] == "plan":
                world.add("planned", "_".join(filter(None, ["plan:job", event["parent"]])))
        state = graph.get_state(config)
        if not state.interrupts:
            break
        request = state.interrupts[0].value
        if request["kind"] == "in_doubt":
            world.add("asked", calls=len(request["action_requests"]))
        given = Command(resume=truthful_answer(world, request))
    outcome = state.values["outcome"]
    made = [write["args"]["name"] for write in outcome["writes"] if write["status"] == "made"]
    world.add("end", outcome["status"], made=made)


class Caller(BaseChatModel):
    """Makes a job's calls a round at a time, as a flawless tool-calling model would."""

    waves: list
    _llm_type = "caller"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        at = sum(message.type == "ai" for message in messages)
        given = [message.text for message in messages if message.type == "tool"]
        calls = [
            {"name": tool, "args": {"name": name, "given": given}, "id": name}
            for tool, name in (self.waves[at] if at < len(self.waves) else ())
        ]
        time.sleep(0.02)
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def peer(world, seed, database):
    saver = open_saver(database)
    graph = create_agent(Caller(waves=random_job(seed).waves), tools(world), checkpointer=saver)
    config = {"configurable": {"thread_id": world.folder.name}}
    given = None if saver.get_tuple(config) else GOAL
    world.add("ready")
    state = graph.invoke(given, config, durability="sync")  # its most careful setting
    world.add("end", "done", made=[each.text for each in state["messages"] if each.type == "tool"])


def harm(world, job):
    """A call has finished once its step was reported done, or another call was given its result."""
    counts, finished, begun, again = Counter(), set(), {}, Counter()
    for event in world.events():
        kind, name = event["kind"], event["name"]
        if kind in ("call", "model"):
            counts["redone"] += name in finished
            if kind == "call" and name in begun:
                again[begun[name]] += 1
            begun[name] = event["pid"]
            finished.update(event.get("given", ()))
        elif kind == "reported":
            finished.update(job.calls.get(name, ()))
        elif kind == "planned":
            finished.add(name)
        counts["asked"] += event.get("calls", 0)
    # Items of a fan-out show neither sign, but a kill cannot cut off more calls than run at once.
    counts["most made again"] = max(again.values(), default=0)
    effects, (end, *_) = world.count("effect"), world.events("end") or [{"name": "", "made": []}]
    counts["effects"] = len(effects)
    counts["repeated"] = sum(effects.values()) - len(effects)
    lost = job.named("pay", "put") - ({*effects, *world.count("put")} & {*end["made"]})
    counts["dropped"] = len(lost | job.named("look") - begun.keys())
    counts["unfinished"] = int(end["name"] != "done")
    return counts


def _run(subject, world, seed, database, seconds):
    """Whether the process was killed, and for how long it had worked."""
    process = spawn(subject, world, seed, database)
    until(lambda: not process.is_alive() or process.pid in [e["pid"] for e in world.events()])
    start = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    return process.exitcode == -signal.SIGKILL, time.monotonic() - start


def measure(subject, database, folder, kills, seed=0):
    """Kill jobs until there have been this many kills, and let each job end."""
    chance, total = random.Random(seed), Counter()
    _, usual = _run(subject, World(f"{folder}/{subject.__name__}"), seed, database, 60)
    while total["kills"] < kills:
        number = seed + 1 + total["jobs"]
        world = World(f"{folder}/{subject.__name__}-{number}")
        for _ in range(KILLS_PER_JOB):
            killed, _ = _run(subject, world, number, database, chance.uniform(0, 0.6 * usual))
            if not killed or world.events("end"):
                break
            total["kills"] += 1
        else:
            _run(subject, world, number, database, 60)
        counts = harm(world, random_job(number))
        most = max(total["most made again"], counts["most made again"])
        total.update(counts, jobs=1)
        total["most made again"] = most
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", metavar="URL", default=os.environ.get("TEST_POSTGRES_URL"))
    given = parser.parse_args()
    columns, harmed = ("kills", "jobs", "effects", *HARM, "asked", "most made again"), False
    print("| agent | database |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 2) + "|")
    for kind in ["SQLite", "PostgreSQL"] if given.postgres else ["SQLite"]:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            database = f"{folder}/runs.db"
            if kind == "PostgreSQL":
                database = stack.enter_context(scratch_database(given.postgres))
            for name, subject in (("Planloom", planloom), ("create_agent", peer)):
                total = measure(subject, database, folder, given.kills, given.seed)
                cells = [name, kind, *(str(total[column]) for column in columns)]
                print("|", " | ".join(cells), "|", flush=True)
                if subject is planloom:
                    harmed |= any(map(total.get, HARM)) or total["most made again"] > AT_ONCE
    sys.exit(int(harmed))


if __name__ == "__main__":
    main()
