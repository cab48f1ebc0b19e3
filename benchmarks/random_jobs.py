"""Random plans, with the tools and the simulated model that play them out in a `World`."""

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
    """Its plans are Python if the seed is odd, and JSON steps if it is even."""
    job, chance = Job(), random.Random(seed)
    _plan(job, chance, goal, "")
    if seed % 2:
        job.plans = {goal: _as_python(plan["steps"], chance) for goal, plan in job.plans.items()}
    return job


def _as_python(steps, chance):
    statements = [_statement(step, chance) for step in steps]
    return "\n".join(["```plan", *statements, "answer('Finished.')", "```"])


def _statement(step, chance):
    """The same calls, in one of the ways that a model might write them."""
    variable = step["id"]
    if "think" in step:
        return f"{variable} = think({step['think']!r})"
    if "agent" in step:
        return f"{variable} = agent({step['agent']!r}, {step['tools']})"
    if "python" in step:
        return f"{variable} = {step['python']}"
    given = ", ".join(each.strip("{}") for each in step["args"]["given"])
    name = step["args"]["name"].replace("{{item}}", "{item}")
    call, items = f"{step['tool']}(f{name!r}, [{given}])", step.get("for_each")
    if items is None:
        return f"{variable} = {call}"
    if not step.get("serial") and chance.random() < 0.4:
        return f"{variable} = [{call} for item in {items}]"
    loop = chance.choice(
        [
            f"for item in {items}:\n    got.append({call})",
            f"left = list({items})\nwhile left:\n    item = left.pop(0)\n    got += [{call}]",
            f"def one(item):\n    try:\n        got.append({call})\n    except Exception:\n"
            f"        pass\nfor _, each in enumerate({items}):\n    one(each)",
        ]
    )
    return f"got = []\n{loop}\n{variable} = got"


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
    """A goal is the first name in angle brackets in its prompt, and a think step is the last."""

    def role(label, reply, at=0):
        def answer(prompt):
            name = (re.findall(r"<(job\w*)>", prompt) or [""])[at]
            world.add("model", f"{label}{name}")
            return reply(name)

        return ScriptedModel(default=answer, delay=0.001)

    judge = ScriptedModel(default={"ok": True})
    return {
        "planner": role("plan:", lambda name: job.plans[name]),
        "executor": role("", lambda name: name, at=-1),
        "respond": role("answer:", lambda name: name),
        "critic": judge,
        "goal_check": judge,
    }
