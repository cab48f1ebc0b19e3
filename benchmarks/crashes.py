"""What the crash benchmarks and tests share: processes to kill, and a record that outlives them."""

import contextlib
import json
import multiprocessing
import os
import time
import uuid
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

# Each process is forked from a server that has paid for the imports and has started no thread.
PROCESSES = multiprocessing.get_context("forkserver")
_SLOW_IMPORTS = ["planloom.graphs.factory", "planloom.storage.postgres", "planloom.workers.worker"]
_SLOW_IMPORTS += ["planloom.testing", "langchain.agents", "langchain_core.tracers", "pytest"]
PROCESSES.set_forkserver_preload(_SLOW_IMPORTS)


def spawn(target, *args, **options):
    process = PROCESSES.Process(target=target, args=args, kwargs=options, daemon=True)
    process.start()
    return process


def until(condition, seconds=60, pause=0.005):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(pause)
    return value


class World:
    """What has really happened, as lines appended to a file, apart from any agent's database."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.file = self.folder / "world.jsonl"
        self.file.touch()

    def add(self, kind, name="", **fields):
        line = json.dumps({"kind": kind, "name": name, "pid": os.getpid(), **fields}) + "\n"
        with self.file.open("ab", buffering=0) as file:
            file.write(line.encode())

    def events(self, kind=None):
        events = map(json.loads, self.file.read_text().split("\n")[:-1])
        return [event for event in events if kind in (None, event["kind"])]

    def count(self, kind):
        return Counter(event["name"] for event in self.events(kind))


@contextlib.contextmanager
def scratch_database(url):
    """The URL of a new, empty database on this PostgreSQL server."""
    import psycopg

    name, parts = f"planloom_{uuid.uuid4().hex}", urlsplit(url)
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{parts.scheme}://{parts.netloc}/{name}{'?' * bool(parts.query)}{parts.query}"
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def truthful_answer(world, request):
    """What a person who looks at the world says of calls in doubt. Anything else gets a yes."""
    if request["kind"] != "in_doubt":
        return "yes"
    made = world.count("effect")
    names = [call["args"]["name"] for call in request["action_requests"]]
    return [{"type": "respond", "result": name} if made[name] else "again" for name in names]
