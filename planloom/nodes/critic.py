"""Pick the cheapest recovery for what failed, or critique a draft of the answer."""

from planloom.concurrency import gather_all
from planloom.review.judges import critique_answer
from planloom.review.repair import apply_recovery, choose_recovery
from planloom.run import steps
from planloom.run.run import Run
from planloom.run.updates import back_to_planner
from planloom.state import Draft, Update

_MOST_AT_ONCE = 16  # more failures than this are the plan's fault, and not each step's


async def critic(run: Run) -> Update:
    """Returns `plan` with its recoveries applied, or `drafts` with a critique for `respond`."""
    if drafts := run.state["drafts"]:
        last: Draft = {
            **drafts[-1],
            "critique": await critique_answer(run, drafts[-1]["text"]) or "",
        }
        return run.goto("respond") | {"drafts": [*drafts[:-1], last]}
    if run.turn["stop"]:
        return run.goto("goal_check")
    failed = list(filter(steps.needs_recovery, run.steps))
    # With nobody to ask, a step that waits cannot go on, and repairing it would change its calls.
    repairable = [step for step in failed if run.services.can_ask or step["status"] != "waiting"]
    chosen = await gather_all(choose_recovery(run, step) for step in repairable[:_MOST_AT_ONCE])
    states = [
        steps.with_recovery(s, "exhausted") if steps.needs_recovery(s) else s for s in run.steps
    ]
    for recovery in filter(None, chosen):
        states = apply_recovery(run, states, recovery)
    update: Update = {"plan": {**run.plan, "steps": states}}
    if any(chosen):
        return update | run.goto("executor")
    return update | _without_recovery(run.after(update), examined_now=bool(failed))


def _without_recovery(run: Run, examined_now: bool) -> Update:
    statuses = {step["status"] for step in run.steps}
    if "pending" in statuses:
        return run.goto("goal_check")  # the executor paused for it
    if "waiting" in statuses:
        return run.goto("executor" if run.services.can_ask and examined_now else "goal_check")
    if (said := run.turn["rejection"]) and run.has_planner:
        goal = f"{run.turn['goal']}\n\nThe user turned down a call, and wrote: {said}"
        return back_to_planner(run, "feedback", said, goal=goal, rejection=None)
    failed = {s["id"] for s in run.steps if steps.has_failed(s) and not steps.is_given_up(s)}
    if not failed or (run.plan.get("open") and run.has_planner):
        return run.goto("goal_check")
    if run.can_replan:
        return back_to_planner(run, "failure", "")
    states = [steps.with_recovery(s, "abandoned") if s["id"] in failed else s for s in run.steps]
    blocked = any(step.get("failure") == "blocked" for step in states)
    return run.goto("executor" if blocked else "goal_check") | {
        "plan": {**run.plan, "steps": states}
    }
