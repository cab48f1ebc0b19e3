"""An agent whose tools can be held at a chosen call, in this process or in one to be killed."""

import contextlib

from benchmarks.crashes import World, spawn, until
from benchmarks.random_jobs import Job, models
from planloom import create_plan_agent, idempotency_key, idempotent, read_only

CONFIG = {"configurable": {"thread_id": "t"}}
GOAL = {"messages": [("user", "<job>")]}


def call(tool, name, **fields):
    return {"id": name, "tool": tool, "args": {"name": name}, **fields}


def each(tool, id, names, **fields):
    return {"id": id, "tool": tool, "for_each": names, "args": {"name": "{{item}}"}, **fields}


def given(*steps):
    return {"plan": {"steps": list(steps)}}


class Stage(World):
    """`plans` holds the planner's reply to each goal, such as "job" for `<job>`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.database, self.plans = str(self.folder / "runs.db"), {}

    def hold(self, *names, when="after"):
        """Make these calls hang, before or after their effect."""
        for name in names:
            (self.folder / f"hold-{when}-{name}").touch()

    def release(self):
        for file in self.folder.glob("hold-*"):
            file.unlink()

    def held(self, count=1):
        until(lambda: len(self.events("held")) >= count)

    def _call(self, name, effect):
        self.add("call", name, key=idempotency_key())
        self._pause(name, "before")
        self.add(effect, name)
        self._pause(name, "after")
        return name

    def _pause(self, name, when):
        if (file := self.folder / f"hold-{when}-{name}").exists():
            self.add("held", name)
            until(lambda: not file.exists())

    def tools(self):
        def look(name: str) -> str:
            return self._call(name, "read")

        def put(name: str) -> str:
            return self._call(name, "put")

        def pay(name: str) -> str:
            return self._call(name, "effect")

        return [read_only(look), idempotent(put), pay]

    def agent(self, **options):
        usual = {"checkpointer": self.database, "models": models(self, Job(self.plans))}
        return create_plan_agent(tools=self.tools(), **usual | options)

    def invoke(self, input, **options):
        state = self.agent(**options).invoke(input, CONFIG)
        self.add("end", state["outcome"] and state["outcome"]["status"])

    def start(self, input, **options):
        return running(spawn(self.invoke, input, **options))

    def kill_when_held(self, input, count=1, **options):
        with self.start(input, **options):
            self.held(count)
        self.release()


@contextlib.contextmanager
def running(process):
    """The process is killed at the end of the block, if it is still there."""
    try:
        yield process
    finally:
        process.kill()
        process.join()
