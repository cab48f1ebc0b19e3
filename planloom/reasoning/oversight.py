"""When the goal check and the critique of an answer call a model, and what they ask it."""

import math

from planloom.execution.agent import objection
from planloom.execution.asking import judge
from planloom.execution.run import Run
from planloom.llm.prompting import data
from planloom.llm.tokens import clip, estimate
from planloom.plan.values import plain
from planloom.reasoning.evidence import account

_ROUNDS_BETWEEN_CHECKS = 5
_SHORT_PLAN = 5
_EVIDENCE = 12_000
_ON_COURSE = (
    "The work is not finished. Is it on course for the whole goal: not drifting into one corner "
    "of it, not going round in circles, and doing nothing that was not asked for?"
)
_MET = (
    "Is the work enough to answer the whole goal and its criteria, with no part left out or "
    "drifted from, and nothing done that was not asked for? The answer itself is written later."
)


def _has_judge(run: Run) -> bool:
    return bool(run.turn["goal"] or run.plan.get("criteria")) and run.agent.models.has("goal_check")


def check_due_at(run: Run) -> float:
    """At intervals, and at the latest when half of the time allowed has gone."""
    interval = min(run.settings.check_interval, run.settings.max_seconds / 2)
    return run.turn["checked"] + interval if _has_judge(run) else math.inf


def needs_judge(run: Run, finished: bool) -> bool:
    if not _has_judge(run):
        return False
    if run.books.clock() > check_due_at(run):
        return True
    if not finished:
        return bool(run.plan.get("open")) and run.turn["rounds"] % _ROUNDS_BETWEEN_CHECKS == 0
    written = any("think" in entry or "agent" in entry for entry in run.steps)
    long = written and len(run.steps) > _SHORT_PLAN
    return bool(run.plan.get("criteria") or run.turn["replans"] or long or run.turn["answer"])


async def judge_progress(run: Run, finished: bool) -> str | None:
    goal, answer = f"Goal: {run.turn['goal']}", run.turn["answer"]
    room = min(await run.session.room("goal_check") - estimate(goal) - 1000, _EVIDENCE)
    fault = await judge(
        run,
        "goal_check",
        f"{run.epoch}/goal",
        _MET if finished else _ON_COURSE,
        goal,
        f"Criteria: {'; '.join(run.plan['criteria'])}" if run.plan.get("criteria") else None,
        await account(run, room * 3 // 4, whole=False),
        f"Still to do: {'; '.join(run.plan['todo'])}" if run.plan.get("todo") else None,
        answer and f"The proposed answer: {data(clip(answer, room // 4))}",
    )
    run.turn["checked"] = run.books.clock()
    return fault


async def critique(run: Run, answer: str) -> str | None:
    """What is wrong with a draft: by the user's check first, and only then by a model."""
    check = run.agent.checks.answer
    if check and (fault := await objection(check, answer, plain(run.values()))):
        return fault
    if not (run.settings.refine and run.agent.models.has("critic")):
        return None
    room = await run.session.room("critic") - estimate(run.turn["goal"]) - 1000
    return await judge(
        run,
        "critic",
        f"{run.epoch}/critique",
        "Does the answer meet the whole goal, and is all that it says borne out by the results?",
        f"Goal: {run.turn['goal']}",
        await account(run, room // 2, whole=False),
        f"The answer: {data(clip(answer, room // 2))}",
    )
