"""Random plans, with the tools and the simulated model that play them out in a `World`."""

import json
import random
import re
import time
from dataclasses import dataclass, field

from planloom import idempotent, read_only
from planloom.testing import ScriptedModel


@dataclass
class Job:
    plans: dict = field(default_factory=dict)
    """By goal: the job's own plan, and one for each agent step."""
    waves: list = field(default_factory=list)
    """The same tool calls, as the rounds of a tool-calling loop."""
    calls: dict = field(default_factory=dict)
    """The names of the calls that each step makes, by the step's path."""

    def named(self, *tools):
        return {name for wave in self.waves for tool, name in wave if tool in tools}


def random_job(seed, goal="job"):
    job = Job()
    _plan(job, random.Random(seed), goal, "")
    return job


def _plan(job, chance, goal, path):
    steps, lists = [], {}
    kinds = ["look", "pay", "pay", "put", "fan", "fan", "pipe", "think", "python"]
    kinds += [] if path else ["agent"]
    for at in range(chance.randint(2, 3) if path else chance.randint(5, 9)):
        step, kind = {"id": f"s{at}"}, chance.choice(kinds)
        name = f"{goal}_s{at}"
        given = [f"{{{{{each['id']}}}}}" for each in chance.sample(steps, min(at, 2))]
        names, tool = [name], chance.choice(["look", "pay", "pay"])
        if kind == "pipe" and lists:
            source = chance.choice(sorted(lists))
            names = [f"{each}_s{at}" for each in lists[source]]
            args = {"name": f"{{{{item}}}}_s{at}", "given": ["{{item}}"]}
            step |= {"tool": tool, "for_each": source, "args": args}
        elif kind in ("fan", "pipe"):
            names = [f"{name}_{item}" for item in range(chance.randint(2, 10))]
            step |= {"tool": tool, "for_each": names, "args": {"name": "{{item}}", "given": given}}
            step["serial"] = chance.random() < 0.2
        elif kind == "think":
            step["think"] = f"<{name}>"
        elif kind == "python":
            step["python"], names = "str(6 * 7)", []
        elif kind == "agent":
            step |= {"agent": f"<{name}>", "tools": ["look", "pay", "put"]}
            _plan(job, chance, name, f"s{at}")
        else:
            step |= {"tool": kind, "args": {"name": name, "given": given}}
        if "tool" in step:
            step["independent"] = chance.random() < 0.2
            job.waves.append([(step["tool"], each) for each in names])
        if "for_each" in step:
            lists[step["id"]] = names
        job.calls[f"{path}.s{at}"] = names
        steps.append(step)
    job.plans[goal] = {"steps": steps}


def _flat(value):
    return [x for each in value for x in _flat(each)] if isinstance(value, list) else [value]


def tools(world, seconds=0.02):
    """Each returns its `name`, so `given` shows which earlier results have been used."""

    def call(name, given, effect):
        world.add("call", name, given=_flat(given))
        time.sleep(random.uniform(0, seconds))
        if effect:
            world.add(effect, name)
        time.sleep(random.uniform(0, seconds))
        return name

    def look(name: str, given: list) -> str:
        """Read something."""
        return call(name, given, None)

    def put(name: str, given: list) -> str:
        """Write something that may be written twice."""
        return call(name, given, "put")

    def pay(name: str, given: list) -> str:
        """Make a payment."""
        return call(name, given, "effect")

    return [read_only(look), idempotent(put), pay]


def models(world, job):
    """A goal or a think step is a name in angle brackets, and the first in a prompt is its own."""

    def role(label, reply):
        def answer(prompt):
            name = next(iter(re.findall(r"<(job\w*)>", prompt)), "")
            world.add("model", f"{label}{name}")
            return reply(name)

        return ScriptedModel(default=answer, delay=0.001)

    judge = ScriptedModel(default={"ok": True})
    return {
        "planner": role("plan:", lambda name: json.dumps(job.plans[name])),
        "executor": role("", lambda name: name),
        "respond": role("answer:", lambda name: name),
        "critic": judge,
        "goal_check": judge,
    }
