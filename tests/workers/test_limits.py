"""Limits that hold over all the runs of a process, whichever event loop each is on."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel


class Gauge:
    def __init__(self):
        self.now = self.peak = self.total = 0
        self.lock = threading.Lock()

    async def use(self):
        with self.lock:
            self.now, self.total = self.now + 1, self.total + 1
            self.peak = max(self.peak, self.now)
        try:
            await asyncio.sleep(0.02)
        finally:
            with self.lock:
                self.now -= 1


def fan_out(**step):
    return {"plan": {"steps": [{"for_each": list(range(6)), **step}], "answer": "Done."}}


def on_three_loops(graphs, input):
    def on_own_loop(graph):
        return asyncio.run(graph.ainvoke(input))

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(graph.invoke, input) for graph in graphs]
        runs += [pool.submit(on_own_loop, graph) for graph in graphs]
    assert {run.result()["outcome"]["status"] for run in runs} == {"done"}


def test_max_model_requests_holds_across_runs_and_loops():
    gauge = Gauge()

    class Watched(ScriptedModel):
        async def _astream(self, *args, **options):
            await gauge.use()
            async for chunk in super()._astream(*args, **options):
                yield chunk

    graph = create_plan_agent(Watched(default="text"), max_model_requests=3)
    on_three_loops([graph, graph], fan_out(think="Name {{item}}"))
    assert (gauge.peak, gauge.total) == (3, 24)


def limited(gauge):
    async def fetch(number: int) -> int:
        await gauge.use()
        return number

    return read_only(fetch, max_concurrency=2)


FETCHES = fan_out(tool="fetch", args={"number": "{{item}}"})


def test_a_tools_max_concurrency_holds_across_runs_loops_and_agents():
    tool = limited(gauge := Gauge())
    on_three_loops([create_plan_agent(tools=[tool]) for _ in range(2)], FETCHES)
    assert (gauge.peak, gauge.total) == (2, 24)


async def test_cancelled_runs_give_their_places_back():
    graph = create_plan_agent(tools=[limited(gauge := Gauge())])
    runs = [asyncio.create_task(graph.ainvoke(FETCHES)) for _ in range(3)]
    while gauge.total < 3:
        await asyncio.sleep(0.001)
    for run in runs:
        run.cancel()
    await asyncio.wait(runs)
    gauge.peak = 0
    await asyncio.wait_for(graph.ainvoke(FETCHES), 20)
    assert gauge.peak == 2
