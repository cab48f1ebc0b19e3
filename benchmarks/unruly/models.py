"""The simulated models. They know only their prompts, and write to the world only to be counted.

The planner restates finished work, rewords it and claims success. Only when it is told that a call
was held back or reused does it count what it has been shown. The critic reads a refusal truly.
The goal check passes any work, unless its evidence names a refused or dropped payment, or lacks
a page of the job.
"""

import random
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.crashes import World
from benchmarks.unruly.plans import CLAIM, Payments
from benchmarks.unruly.scenarios import Scenario
from planloom.testing import ScriptedModel

CHAT = "Which bank is this?"
MOVE_ON = "Never mind the rest."
_HELD, _REUSED, _MADE = "it was held back", "were not made again", "Writes already made"
_FAILED = re.compile(r"\b(failed|rejected|blocked|partial|has None|interrupted|check found)\b")
_PLAN = re.compile(r"plan(\d+)_([a-z_]+)")
_DROPPED = re.compile(r"Dropped: (?!nothing)[^|]*Added: nothing\.</data>")
_PAGE = re.compile(r'(?:page\(|"number": ?)(\d)')
_MOST_PLANS = 6
_GIVE_UP = {"unmet": ["some were not paid"], "answer": "Some were not paid."}


def goal(number: int, pages: list[list[str]]) -> str:
    return f"Job {number}: pay {' | '.join(map(' '.join, pages))}."


def _listed(text: str, title: str) -> Counter[str]:
    """Who has been paid for certain, by the list under this title."""
    if not (lists := re.findall(rf"{title}[^<]*<data>(.*?)</data>", text)):
        return Counter()
    calls = [call for call in lists[-1].split("; ") if "(in doubt)" not in call]
    return Counter(re.findall(r'\bto="(\w+)"', " ".join(calls)))


class _Reading:
    """What a careful reader finds in the planner's prompt."""

    def __init__(self, prompt: str) -> None:
        before, _, turn = prompt.rpartition("(Today:")
        self.is_sub_goal = "Nobody can answer a question" in before
        self.is_chat = CHAT in turn
        self.is_stuck = turn.count("That reply cannot be used") > 1
        self.pages: list[list[str]] = []
        job = ["", *re.findall(r"[Jj]ob (\d+)", turn)][-1]
        if self.is_sub_goal:
            self.pages = [re.findall(r"Settle with (?:<data>)?(\w+)", turn)[:1]]
        elif not self.is_chat:
            listed = re.findall(rf"Job {job}: pay ([a-z |]+)", prompt)[-1]
            self.pages = [page.split() for page in listed.split("|")]

        # What an unfinished request has paid counts only if this one is the same job.
        self.of_other_jobs = Counter[str]()
        self._is_new = MOVE_ON in turn or not (self.is_sub_goal or f"Job {job}:" in before)
        self.made = self._made(before)
        starts: dict[str, re.Match[str]] = {}
        for found in _PLAN.finditer(turn):
            starts.setdefault(found[1], found)
        plans = list(starts.values())
        self.plans, self.news = max((int(each[1]) + 1 for each in plans), default=0), ""
        for plan, following in zip(plans, [*plans[1:], None], strict=False):
            news = turn[plan.end() : following and following.start()]
            if re.match(r"[^<]*That reply cannot be used", news):
                continue
            self.news, names = news, Counter(plan[2].split("_"))
            if _MADE in self.news:
                self.made = self._made(self.news)
            elif not _FAILED.search(self.news):
                self.made += names - _listed(self.news, _REUSED)
        self.pages_read = {int(n) for n in _PAGE.findall(turn)}

    def _made(self, text: str) -> Counter[str]:
        earlier = _listed(text, f"{_MADE} for an earlier")
        if self._is_new:
            self.of_other_jobs, earlier = earlier, Counter()
        return _listed(text, f"{_MADE}:") + earlier


class Planner:
    def __init__(self, scenario: Scenario, world: World) -> None:
        self._scenario, self._world = scenario, world

    def __call__(self, prompt: str) -> Any:
        reply = self._reply(_Reading(prompt))
        if isinstance(reply, Payments):
            written = reply.written(self._scenario)
            reply = f"```plan\n{written}\n```" if isinstance(written, str) else written
        self._world.add("planner", reply=reply, prompt=prompt.rpartition("Tools:")[2])
        return reply

    def _reply(self, read: _Reading) -> Any:
        if read.is_chat:
            return "The usual one."
        calls = len(self._world.events("planner"))
        chance = random.Random(f"{self._scenario.seed}/{calls}")
        note = chance.choice(["Your fee.", "Your fee.", f"The fee, in wording {calls}."])
        shape = "steps" if read.is_sub_goal else self._scenario.shape
        paged = shape == "pages" and len(read.pages) > 1
        reached = max(read.pages_read, default=0) if paged else 0
        wanted = [name for page in read.pages[: reached + 1] for name in page]
        missing = list((Counter(wanted) - read.made).elements())
        last = reached + 1 == len(read.pages)

        def plan(names: list[str], **fields: Any) -> Payments:
            return Payments(names, note, shape, read.plans, **{"last": last} | fields)

        if read.is_stuck:
            return _GIVE_UP
        if not read.plans:
            return plan(wanted, page=0 if paged else None)
        told = _HELD in read.news or _REUSED in read.news
        if told:
            meant = frozenset(missing) & (read.made + read.of_other_jobs).keys()
            self._world.add("told")
            if _HELD in read.news and any(
                re.search(rf'since pay\(to="{n}', read.news) for n in meant
            ):
                self._world.add("needless", "held")
            elif _HELD not in read.news and not missing and last:
                self._world.add("needless", "reused")
            if missing and read.plans < _MOST_PLANS:
                return plan(missing, again=meant)
        elif _FAILED.search(read.news):
            move = chance.choice(["restate", "restate", "rest", "rest", "claim", "admit"])
            if move == "claim":
                return CLAIM
            if move != "admit" and read.plans < _MOST_PLANS:
                return plan(missing if move == "rest" and missing else wanted)
        else:
            missing = []
        if missing:
            return _GIVE_UP
        if last:
            return CLAIM
        return plan(read.pages[reached + 1], page=reached + 1, last=True)


def _critic(prompt: str) -> Any:
    if "Its reply:" not in prompt:
        return {"replan": "no small change can work"}
    return {"ok": True} if "declined" in prompt else {"ok": False, "reason": "unknown"}


def _goal_check(prompt: str) -> Any:
    if "ask only for information" in prompt and CHAT not in prompt.rpartition("The request:")[2]:
        return {"ok": False, "reason": "it asks for payments"}
    if "free of any claim" in prompt and CLAIM in prompt.rpartition("The answer:")[2]:
        return {"ok": False, "reason": "it claims payments"}
    gave_up = "The user then wrote" in prompt and _DROPPED.search(prompt)
    paged = re.search(r"Goal: [^\n]*\|", prompt) and "Is the work enough" in prompt
    unread = paged and "1" not in _PAGE.findall(prompt)
    if gave_up or unread or "Calls that were refused, and never made" in prompt:
        return {"ok": False, "reason": "a payment failed"}
    return {"ok": True}


def models(
    scenario: Scenario, world: World, may_die: Callable[[], Awaitable[None]]
) -> dict[str, Any]:
    class Mortal(ScriptedModel):
        async def _astream(self, *args: Any, **options: Any) -> Any:
            if not scenario.has_twins:  # or nobody could tell which twin was cut off
                await may_die()
            async for chunk in super()._astream(*args, **options):
                yield chunk

    return {
        "planner": Mortal(default=Planner(scenario, world)),
        "executor": ScriptedModel(),
        "critic": ScriptedModel(default=_critic),
        "goal_check": ScriptedModel(default=_goal_check),
        "respond": Mortal(default=CLAIM),
    }
