"""Properties that hold for any graph of steps, whatever fails and however long each call takes."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, field

from langchain_core.tools import ToolException

from planloom import create_plan_agent, idempotent, read_only

FATES = ["ok"] * 16 + ["refuses", "returns an error", "raises", "fails once"]


@dataclass
class Trace:
    chance: random.Random
    reliable: bool
    events: list = field(default_factory=list)
    fates: dict = field(default_factory=dict)

    async def call(self, name):
        first = name not in self.fates
        fate = self.fates.setdefault(name, "ok" if self.reliable else self.chance.choice(FATES))
        self.events.append(("start", name))
        for _ in range(self.chance.randrange(40)):  # turns of the loop, so that a seed repeats
            await asyncio.sleep(0)
        worked = fate == "ok" or (fate == "fails once" and not first)
        self.events.append(("ok" if worked else "failed", name))
        if worked or fate == "returns an error":
            return name if worked else {"error": "not found"}
        raise ToolException("invalid") if fate == "refuses" else ConnectionError("reset")

    def tools(self):
        async def look(name: str, given: list):
            return await self.call(name)

        async def put(name: str, given: list):
            return await self.call(name)

        async def pay(name: str, given: list):
            return await self.call(name)

        return [read_only(look), idempotent(put), pay]

    def times(self, *kinds):
        """By call, when each of these events came."""
        times = {}
        for at, (kind, name) in enumerate(self.events):
            if kind in kinds:
                times.setdefault(name, []).append(at)
        return times


def random_plan(chance):
    """The steps, each one's calls, and the steps whose whole result each needs."""
    steps, calls, needs = [], {}, {}
    for at in range(chance.randint(2, 14)):
        id, lists = f"s{at}", [step["id"] for step in steps if "for_each" in step]
        used = chance.sample(sorted(calls), chance.randint(0, min(at, 2)))
        step = {"id": id, "tool": chance.choice(["look", "look", "look", "pay", "pay", "put"])}
        step["args"] = {"name": id, "given": [f"{{{{{name}}}}}" for name in used[:1]]}
        step |= {"after": used[1:], "independent": chance.random() < 0.25}
        calls[id], needs[id], shape = [id], used, chance.random()
        if shape < 0.2 and (sources := sorted({*lists} - {*used})):
            step["for_each"] = chance.choice(sources)
            step["args"]["name"] = f"{{{{item}}}}>{id}"
            calls[id] = [f"{name}>{id}" for name in calls[step["for_each"]]]
        elif shape < 0.45:
            calls[id] = step["for_each"] = [f"{id}.{n}" for n in range(chance.randint(0, 7))]
            step["args"]["name"] = "{{item}}"
        if "for_each" in step:
            step["serial"] = chance.random() < 0.25
        steps.append(step)
    return steps, calls, needs


def must_precede(earlier, later):
    """Side effects keep their order, unless the later step is independent."""
    return not later["independent"] and {earlier["tool"], later["tool"]} != {"look"}


async def test_order_at_most_once_the_cap_and_termination_hold_on_random_graphs():
    reached = Counter()
    for seed in range(150, 280):
        try:
            reached += await check(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert min(reached[each] for each in ("done", "partial", "at the cap")) >= 5


async def check(seed):
    chance = random.Random(seed)
    (steps, calls, needs), cap = random_plan(chance), chance.randint(1, 5)
    trace = Trace(chance, reliable=seed % 4 == 0)
    graph = create_plan_agent(tools=trace.tools(), max_concurrency=cap, retry_delay=0)
    state = await asyncio.wait_for(graph.ainvoke({"plan": {"steps": steps}}), 20)
    starts, ends, worked = trace.times("start"), trace.times("ok", "failed"), trace.times("ok")
    statuses = {step["id"]: step["status"] for step in state["plan"]["steps"]}

    def over_before(names, moment):
        return all(max(ends.get(name, [-1])) < moment for name in names)

    for position, step in enumerate(steps):
        own = calls[step["id"]]
        for index, name in enumerate(own):
            if name not in starts:
                continue
            start = starts[name][0]
            assert len(starts[name]) == 1 or step["tool"] != "pay"
            assert len(worked.get(name, ())) <= 1
            assert ">" not in name or worked[name.rpartition(">")[0]][0] < start
            assert not step.get("serial") or over_before(own[:index], start)
            for needed in needs[step["id"]]:
                assert over_before(calls[needed], start)
                assert statuses[needed] in ("done", "partial")
            for earlier in steps[:position]:
                if must_precede(earlier, step):
                    assert over_before(calls[earlier["id"]], start)
                    if step["tool"] != "look" and earlier["tool"] != "look":
                        piped = earlier["id"] in [p.partition(".")[0] for p in name.split(">")]
                        assert piped or worked.keys() >= {*calls[earlier["id"]]} & starts.keys()
        assert statuses[step["id"]] != "done" or worked.keys() >= {*own}

    running = peak = 0
    for kind, _ in trace.events:
        running += 1 if kind == "start" else -1
        peak = max(peak, running)
    assert (running, peak <= cap) == (0, True)
    assert statuses.keys() == calls.keys()
    assert not {"pending", "running", "waiting"} & {*statuses.values()}
    everything = {name for names in calls.values() for name in names}
    assert (state["outcome"]["status"] == "done") == (worked.keys() == everything)
    if worked.keys() == starts.keys():  # nothing failed for good, so nothing may be left out
        assert starts.keys() == everything
    return Counter([state["outcome"]["status"], *["at the cap"] * (peak == cap > 1)])
