"""Run every step that can run."""

from planloom.execution.results import is_open
from planloom.execution.run import Run
from planloom.execution.scheduler import Scheduler
from planloom.reasoning.oversight import check_due_at
from planloom.reasoning.remedies import needs_remedy
from planloom.state import Node


async def executor(run: Run) -> Node:
    turn = run.turn
    if run.under_review and turn["reviewed"] != run.plan_id:
        if run.session.can_ask:
            return "approval"
        turn["stop"] = "the plan needs a review, and there is no checkpointer to wait in"
    elif run.settings.plan_only:
        turn["stop"] = "the run was to make a plan and no more"
    _notice_fork(run)
    run.emit("plan", steps=[dict(entry) for entry in run.steps], todo=run.plan.get("todo", []))
    if turn["stop"]:
        return "critic"
    scheduler = Scheduler(run, pause_at=check_due_at(run))
    for entry in run.steps:
        scheduler.add(entry)
    questions = await scheduler.finish()
    unfinished = any(entry["status"] == "pending" or needs_remedy(entry) for entry in run.steps)
    # Other work comes before an approval, but no repair may change a call that is in doubt.
    in_doubt = any(question["kind"] == "in_doubt" for question in questions)
    if not (questions and run.session.can_ask) or (unfinished and not in_doubt):
        return "critic"
    turn["calls_to_ask"] = f"ask/{run.epoch}"
    run.journal.note(f"ask/{run.epoch}", {"questions": questions})
    return "approval"


def _notice_fork(run: Run) -> None:
    """A pass that another checkpoint has begun is a fork's, and must not replay old reads."""
    key = f"pass/{run.plan_id}/{run.turn['passes']}"
    run.turn["passes"] += 1
    first = run.journal.get(key)
    if first is None:
        run.journal.note(key, {"epoch": run.epoch})
    elif first["epoch"] != run.epoch:
        for entry in filter(is_open, run.steps):
            entry["key"] = run.new_key(entry)
