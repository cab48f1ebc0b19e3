"""Hold the work against the goal: by code always, and by a model when there is cause."""

from planloom.planning.feedback import reused_writes
from planloom.review import judges
from planloom.review.outcomes import shortfalls
from planloom.run.results import plan_output
from planloom.run.run import Run
from planloom.run.turns import GIVEN
from planloom.run.updates import ask_user, back_to_planner, take_user_messages
from planloom.state import Update


async def goal_check(run: Run) -> Update:
    """Returns the next node: `executor` or `planner` to go on, `approval` to ask, or `respond`."""
    turn, statuses = run.turn, {step["status"] for step in run.steps}
    if run.is_steered and not turn["stop"]:
        return take_user_messages(run)
    paused = "pending" in statuses and not turn["answer"]
    if turn["stop"] or ("waiting" in statuses and not paused):
        return run.goto("respond")
    output = plan_output(run.journal, run.steps, run.plan_id)
    if output.question:
        return ask_user(run, output.question)
    more_to_plan = bool(run.plan.get("open")) and run.has_planner and "rejected" not in statuses
    finished = not (paused or more_to_plan)
    if finished and run.plan.get("open"):
        left = run.plan.get("todo") or ["the plan was open, and could not go on"]
        return run.goto("respond", unmet=[*turn["unmet"], *left])
    if finished and (turn["unmet"] or shortfalls(run)):
        return run.goto("respond")  # code has decided, and no opinion can make it a success

    found = await judges.judge_writes(run) if output.answer is not None else None
    if not (found or (finished and run.plan.get("unmet"))) and judges.needs_judge(run, finished):
        if more_to_plan and judges.checks_beside_planner(run):
            # The planner waits for the verdict, and comes back here if it is an objection.
            verdict = await judges.start_course_check(run)
            found = await verdict if judges.has_course_verdict(run) else None
        else:
            found = await judges.judge_progress(run, finished)
        run = run.after({"turn": {**turn, "checked_at": run.meter.clock()}})
    if found and run.can_replan:
        return back_to_planner(run, "goal_check", found)
    if found:
        return run.goto("respond", unmet=[*turn["unmet"], found])
    if paused:
        return run.goto("executor")
    if more_to_plan:
        return back_to_planner(run, "round", "")
    may_plan = run.has_planner and run.plan_id != GIVEN and run.settings.mode != "plan_once"
    if may_plan and reused_writes(run, run.plan_id):  # its author must hear of that
        return back_to_planner(run, "round", "", judged=run.plan_id)
    return run.goto("respond")
