"""The client, which resends, retries and forks, and the person, who looks before answering.

The oracle is the difference between what the client has asked for and the world's payments.
"""

import asyncio
import os
import random
import signal
from collections import Counter
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.types import Command

from benchmarks.crashes import World, spawn
from benchmarks.unruly import models, service
from benchmarks.unruly.plans import Payments
from benchmarks.unruly.scenarios import STRANGER, Scenario
from planloom import create_plan_agent

_RETRIES, _MOST_PAUSES = 5, 40


class Deployment:
    """An agent that dies at a chosen moment, inside a call to the service or to a model."""

    def __init__(self, scenario: Scenario, world: World, database: str) -> None:
        self.config: Any = {"configurable": {"thread_id": world.folder.name}}
        self._fuse, self._real, self._blown = 0, False, asyncio.Event()
        self.graph = create_plan_agent(
            tools=service.tools(scenario, world, self._may_die),
            models=models.models(scenario, world, self._may_die),
            checkpointer=database,
            interrupt_on={"pay": True} if scenario.approvals else None,
            retry_delay=0.001,
            tool_timeout=1 if scenario.hangs else 60,
            max_concurrency=1 if scenario.has_twins and scenario.kill else 16,
        )

    async def _may_die(self) -> None:
        self._fuse -= 1
        if self._fuse == 0:
            if self._real:
                os.kill(os.getpid(), signal.SIGKILL)
            self._blown.set()
            await asyncio.Event().wait()

    async def run(self, given: Any, config: Any, fuse: int = 0, real: bool = False) -> bool:
        """Whether the run was cut off."""
        self._fuse, self._real, self._blown = fuse, real, asyncio.Event()
        run = asyncio.create_task(self.graph.ainvoke(given, config))
        blown = asyncio.create_task(self._blown.wait())
        await asyncio.wait([run, blown], return_when=asyncio.FIRST_COMPLETED)
        blown.cancel()
        run.cancel()
        await asyncio.wait([run])
        if not run.cancelled():
            run.result()
        return run.cancelled()


def _in_process(scenario: Scenario, world: World, database: str, *request: Any) -> None:
    asyncio.run(Deployment(scenario, world, database).run(*request, real=True))


class Client:
    def __init__(self, scenario: Scenario, world: World, database: str) -> None:
        self._scenario, self._world, self._database = scenario, world, database
        self._agent = Deployment(scenario, world, database)
        self._chance = random.Random(f"client {scenario.seed}")
        self._kills = self._chance.randint(1, 2) if scenario.kill else 0
        self._intended: Counter[str] = Counter()
        self._sent = 0
        self._hasty = True
        self.counts: Counter[str] = Counter()

    @property
    def _owed(self) -> Counter[str]:
        return self._intended - self._world.count("effect")

    def _luck(self, share: float) -> bool:
        return self._chance.random() < share

    async def play(self) -> None:
        scenario = self._scenario
        self._intended.update(scenario.names)
        request = self._request(1, scenario.pages)
        done = await self._turn(request, 1, scenario.names)
        if not scenario.given and self._luck(0.25):  # the reply was lost
            done = await self._turn(request, 1, scenario.names)
        self._world.add("unlocked")

        if not done and not scenario.given and self._luck(0.2) and not self._unsure():
            self._intended -= self._owed  # the person gives up on these
            self._world.add("calm")
            self._kills = 0
            await self._follow_up(f" {models.MOVE_ON}")
            return
        if not done and self._luck(0.5):
            await self._unrelated_turn()
        done = await self._until_done(request, 1, scenario.names, done)
        if done and self._sent == 1 and self._luck(0.5):
            await self._fork()
        elif done and self._luck(0.5):
            await self._follow_up()

    def _request(self, job: int, pages: list[list[str]], more: str = "") -> Any:
        if not self._scenario.given:
            return self._message(models.goal(job, pages) + more)
        self._sent += 1
        payments = Payments(pages[0], "Your fee.", self._scenario.shape)
        return {"plan": payments.written(self._scenario)}

    def _message(self, text: str) -> Any:
        self._sent += 1
        return {"messages": [HumanMessage(text, id=f"message-{self._sent}")]}

    def _retry(self, request: Any, job: int) -> Any:
        if "plan" in request:
            self._sent += 1
            return request
        return self._message(
            self._chance.choice([f"Try job {job} again.", request["messages"][0].text])
        )

    async def _until_done(self, request: Any, job: int, names: list[str], done: bool) -> bool:
        for _ in range(_RETRIES):
            if done or not (self._owed or self._luck(0.3)):
                break
            done = await self._turn(self._retry(request, job), job, names)
        self.counts["not done"] += not done
        return done

    async def _follow_up(self, more: str = "") -> None:
        names = self._chance.choice([self._scenario.pages[0], self._scenario.names[:1]])
        self._intended.update(names)
        self.counts["follow-ups"] += 1
        request = self._request(3, [names], more)
        done = await self._turn(request, 3, names)
        if not more:
            await self._until_done(request, 3, names, done)

    async def _unrelated_turn(self) -> None:
        kills, self._kills = self._kills, 0
        if self._luck(0.5):
            await self._turn(self._message(models.CHAT), 0, [])
        else:
            self._intended[STRANGER] += 1
            await self._turn(self._request(2, [[STRANGER]]), 2, [STRANGER])
        self._kills = kills

    async def _fork(self) -> None:
        history = [each async for each in self._agent.graph.aget_state_history(self._agent.config)]
        points = [each for each in history if {*each.next} & {"planner", "executor"}]
        self.counts["forks"] += 1
        self._kills = 0
        await self._turn(None, 1, self._scenario.names, self._chance.choice(points).config)

    async def _send(self, given: Any, config: Any) -> bool:
        """Whether the run was cut off."""
        fuse = self._chance.randint(1, 7) if self._kills else 0
        self._world.add("sent", str(given), fuse=fuse)
        if fuse and self._scenario.kill == "sigkill":
            where = self._scenario, self._world, self._database
            process = spawn(_in_process, *where, given, config, fuse)
            await asyncio.to_thread(process.join)
            if process.exitcode not in (0, -signal.SIGKILL):
                raise RuntimeError(f"the agent's process ended with {process.exitcode}")
            killed = bool(process.exitcode)
        else:
            killed = await self._agent.run(given, config, fuse)
        self._kills -= killed
        self.counts[str(self._scenario.kill)] += killed
        return killed

    async def _turn(self, request: Any, job: int, names: list[str], fork: Any = None) -> bool:
        """See a request through its kills and pauses, and say whether it ended done."""
        config, given = self._agent.config, request
        for _ in range(_MOST_PAUSES):
            killed, fork = await self._send(given, fork or config), None
            if killed:
                given = self._chance.choice([None, request, "retry"])
                given = self._retry(request, job) if given == "retry" else given
                continue
            state = await self._agent.graph.aget_state(config)
            if not state.interrupts:
                outcome = state.values["outcome"]
                self._world.add("ended", outcome["status"], unmet=outcome["unmet"])
                done = outcome["status"] == "done"
                self.counts["false done"] += done and any(self._owed[name] for name in names)
                return done
            if isinstance(given, Command) and given.resume == "yes" and self._hasty:
                self._hasty = False  # so the same yes goes out twice
            elif request and self._luck(0.15) and not self._world.events("calm"):
                given = self._chance.choice([request, self._retry(request, job)])
            else:
                given = Command(resume=self._answer(state.interrupts[0].value))
        raise RuntimeError("the run kept asking")

    def _unsure(self) -> Counter[str]:
        """Payments that were made, and that neither the service nor the person has confirmed."""
        return self._world.count("effect") - self._world.count("confirmed")

    def _answer(self, pause: dict[str, Any]) -> Any:
        owed, replies = self._owed, []
        for call in pause["action_requests"]:
            name = call["args"]["to"]
            if pause["kind"] == "in_doubt":
                twin = self._scenario.names.count(name) > 1
                happened = not owed[name] or (twin and self._unsure()[name])
                replies.append("happened" if happened else "again")
            elif "as well?" in call["description"]:
                same = f'pay(to="{name}"' in call["description"]
                twin = self._scenario.names.count(name) > 1
                needed = owed[name] and not (same and twin and self._unsure()[name])
                can_say = "`happened`" in call["description"]
                replies.append("approve" if needed else "happened" if can_say else "reject")
            else:
                replies.append("yes")
            if replies[-1] == "happened" and self._unsure()[name]:
                self._world.add("confirmed", name)
            owed -= Counter([name] * (replies[-1] in ("again", "approve")))
        self._world.add("asked", pause["kind"], calls=pause["action_requests"], replies=replies)
        if set(replies) == {"yes"}:
            self.counts["approvals"] += 1
            return "yes"
        self.counts["doubts"] += 1
        return replies

    def harm(self) -> Counter[str]:
        effects = self._world.count("effect")
        return Counter(
            payments=effects.total(),
            repeated=(effects - self._intended).total(),
            dropped=self._owed.total(),
        )
