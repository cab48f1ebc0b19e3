"""When the goal check and the critique of an answer call a model, and what they ask it."""

import ast
import asyncio
import math

from langchain_core.messages import BaseMessage

from planloom.adapter.returned_errors import flags_success
from planloom.calls.model import judge, question_for_judge
from planloom.llm.prompting import data
from planloom.llm.tokens import clip, estimate
from planloom.plan.python.syntax import called_name, free_names, parse_code
from planloom.plan.values import call_text, plain, preview
from planloom.review.evidence import run_summary
from planloom.review.unapplied import unapplied_writes
from planloom.run.agent import run_check
from planloom.run.results import named_values
from planloom.run.run import Run
from planloom.storage.turn_journal import reply_name

_FIRST_CHECK, _ROUNDS_BETWEEN_CHECKS = 5, 10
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
_WENT_THROUGH = "Are these results free of any sign that a call did not do what it was asked to?"


def _has_judge(run: Run) -> bool:
    return bool(run.turn["goal"] or run.plan.get("criteria")) and run.agent.models.has("goal_check")


def check_due_at(run: Run) -> float:
    """At intervals, and at the latest when half of the time allowed has gone."""
    interval = min(run.settings.check_interval, run.settings.max_seconds / 2)
    return run.turn["checked_at"] + interval if _has_judge(run) else math.inf


def _course_is_due(run: Run) -> bool:
    rounds = run.turn["rounds"]
    due = rounds == _FIRST_CHECK or rounds % _ROUNDS_BETWEEN_CHECKS == 0
    return due and bool(run.plan.get("open"))


def needs_judge(run: Run, finished: bool) -> bool:
    if not _has_judge(run):
        return False
    if run.meter.clock() > check_due_at(run):
        return True
    if not finished:
        return _course_is_due(run)
    if unapplied_writes(run).to_judge:
        return True
    written = any("think" in step or "agent" in step for step in run.steps)
    long = written and len(run.steps) > _SHORT_PLAN
    outlined = run.plan.get("criteria") or run.plan.get("todo")
    return bool(outlined or run.turn["replans"] or long or run.turn["answer"])


async def _progress_question(run: Run, finished: bool) -> list[BaseMessage]:
    goal, answer = f"Goal: {run.turn['goal']}", run.turn["answer"]
    limit = min(await run.services.prompt_limit("goal_check") - estimate(goal) - 1000, _EVIDENCE)
    refused = "; ".join(
        f"{w.call_text}: {preview(w.error, 100)}" for w in unapplied_writes(run).to_judge
    )
    return question_for_judge(
        _MET if finished else _ON_COURSE,
        goal,
        f"Criteria: {'; '.join(run.plan['criteria'])}" if run.plan.get("criteria") else None,
        await run_summary(run, limit * 3 // 4 if finished else limit // 3, whole=False),
        refused and f"Calls that were refused, and never made: {data(clip(refused, limit // 8))}",
        f"Still to do: {'; '.join(run.plan['todo'])}" if run.plan.get("todo") else None,
        answer and f"The proposed answer: {data(clip(answer, limit // 4))}",
    )


async def judge_progress(run: Run, finished: bool) -> str | None:
    messages = await _progress_question(run, finished)
    return await judge(run, "goal_check", f"{run.node_run_id}/goal", messages)


def checks_beside_planner(run: Run) -> bool:
    """Whether the check of the course is due, and may run while the next plan is written."""
    all_ran = all(step["status"] != "pending" for step in run.steps)
    # Middleware's hooks and limits take one request at a time.
    return (
        _has_judge(run) and _course_is_due(run) and all_ran and not run.agent.middleware.is_active
    )


async def start_course_check(run: Run) -> asyncio.Task[str | None]:
    """The verdict on the latest round. It is asked for once, whichever node wants it."""
    name, messages = f"{run.plan_id}/course", await _progress_question(run, finished=False)
    return run.services.start(name, lambda: judge(run, "goal_check", name, messages))


def has_course_verdict(run: Run) -> bool:
    return bool(run.journal.reply(reply_name(f"{run.plan_id}/course")))


def _unread_results(run: Run) -> list[tuple[str, str]]:
    """Each write whose result the plan ignores, with that result, unless it speaks for itself."""
    states = [step for step in run.steps if step["plan"] == run.plan_id and "code" in step]
    found: list[tuple[str, str]] = []
    read_later: set[str] = set()
    for state in reversed(states):
        tree = parse_code(state["code"])
        # Counting the results says nothing of what they are.
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        counted = {each for call in calls if called_name(call) == "len" for each in call.args}
        read_later |= {name.id for name in free_names(tree) if name not in counted}
        statements = (node.value for node in ast.walk(tree) if isinstance(node, ast.Expr))
        discards = any(
            not isinstance(getattr(each, "func", None), ast.Attribute) for each in statements
        )
        variables = state.get("variables")
        if not discards and (not variables or read_later.intersection(variables)):
            continue
        for key, call in run.journal.calls_of(state["key"]):
            value = run.journal.value(key) if call.write and not call.failure else None
            if value is not None and value is not True and not flags_success(value):
                found.append((call_text(call.tool, call.args), preview(value, 400)))
    return found


async def judge_writes(run: Run) -> str | None:
    """Before a plan's own answer is used: what the results that it ignored show to be wrong."""
    if not (_has_judge(run) and (results := _unread_results(run))):
        return None
    # Results that are alike say the same, so the unusual ones must not be crowded out.
    kinds = {"".join(c for c in value if not c.isdigit()): (call, value) for call, value in results}
    shown = results if len(results) <= 20 else kinds.values()
    listed = "\n".join(f"{call} gave {value}" for call, value in shown)
    limit = min(await run.services.prompt_limit("goal_check") // 2, _EVIDENCE)
    messages = question_for_judge(_WENT_THROUGH, data(clip(listed, limit)))
    return await judge(run, "goal_check", f"{run.node_run_id}/writes", messages)


async def critique_answer(run: Run, answer: str) -> str | None:
    """What is wrong with a draft: by the user's check first, and only then by a model."""
    if check := run.agent.checks.answer:
        results = plain(named_values(run.journal, run.steps))
        if found := await run_check(check, answer, results):
            return found
    if not (run.settings.refine and run.agent.models.has("critic")):
        return None
    limit = await run.services.prompt_limit("critic") - estimate(run.turn["goal"]) - 1000
    messages = question_for_judge(
        "Does the answer meet the whole goal, and is all that it says borne out by the results?",
        f"Goal: {run.turn['goal']}",
        await run_summary(run, limit // 2, whole=False),
        f"The answer: {data(clip(answer, limit // 2))}",
    )
    return await judge(run, "critic", f"{run.node_run_id}/critique", messages)
