"""Pick the cheapest remedy for what failed, or critique a draft of the answer."""

from planloom.concurrency import gather_all
from planloom.execution.failures import OWN_FAULTS
from planloom.execution.run import Run
from planloom.reasoning.oversight import critique
from planloom.reasoning.remedies import apply, choose, needs_remedy
from planloom.state import Node

_MOST_AT_ONCE = 16  # more failures than this are the plan's fault, and not each step's


async def critic(run: Run) -> Node:
    if run.drafts:
        run.drafts[-1]["critique"] = await critique(run, run.drafts[-1]["text"]) or ""
        return "respond"
    if run.turn["stop"]:
        return "goal_check"
    failed = list(filter(needs_remedy, run.steps))
    # With nobody to ask, a step that waits cannot go on, and mending it would change its calls.
    mendable = [entry for entry in failed if run.session.can_ask or entry["status"] != "waiting"]
    chosen = await gather_all(choose(run, entry) for entry in mendable[:_MOST_AT_ONCE])
    remedies = [remedy for remedy in chosen if remedy]
    for entry in failed:
        entry["spent"] = True
    for remedy in remedies:
        apply(run, remedy)
    if remedies:
        return "executor"
    return _without_remedy(run, examined_now=bool(failed))


def _without_remedy(run: Run, examined_now: bool) -> Node:
    statuses = {entry["status"] for entry in run.steps}
    if "pending" in statuses:
        return "goal_check"  # the executor paused for it
    if "waiting" in statuses:
        return "executor" if run.session.can_ask and examined_now else "goal_check"
    failed = [e for e in run.steps if e.get("failure") in OWN_FAULTS and not e.get("final")]
    if (said := run.turn["said"]) and run.has_planner:
        run.turn["said"] = None
        run.turn["goal"] += f"\n\nThe user turned down a call, and wrote: {said}"
        return run.send_back("feedback", said)
    if not failed or (run.plan.get("open") and run.has_planner):
        return "goal_check"
    if run.can_replan:
        return run.send_back("failure", "")
    for entry in failed:
        entry["final"] = True
    blocked = any(entry.get("failure") == "blocked" for entry in run.steps)
    return "executor" if blocked else "goal_check"
