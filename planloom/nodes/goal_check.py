"""Hold the work against the goal: by code always, and by a model when there is cause."""

from planloom.execution.run import Run
from planloom.reasoning.outcomes import unmet_work
from planloom.reasoning.oversight import judge_progress, needs_judge
from planloom.state import Node


async def goal_check(run: Run) -> Node:
    statuses = {entry["status"] for entry in run.steps}
    paused = "pending" in statuses and not run.turn["answer"]
    if run.turn["stop"] or ("waiting" in statuses and not paused):
        return "respond"
    more_to_plan = bool(run.plan.get("open")) and run.has_planner and "rejected" not in statuses
    finished = not (paused or more_to_plan)
    if finished and run.plan.get("open"):
        run.turn["unmet"] += run.plan.get("todo") or ["the plan was open, and could not go on"]
    if finished and (run.turn["unmet"] or unmet_work(run)):
        return "respond"  # code has decided, and no opinion can make it a success
    if needs_judge(run, finished) and (fault := await judge_progress(run, finished)):
        if run.can_replan:
            return run.send_back("goal_check", fault)
        run.turn["unmet"].append(fault)
        return "respond"
    if paused:
        return "executor"
    return run.send_back("round", "") if more_to_plan else "respond"
