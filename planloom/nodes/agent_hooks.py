"""Middleware's `before_agent` and `after_agent`. A graph has these nodes if it needs them."""

from planloom.calls.hooks import as_edited, run_before, run_hooks
from planloom.run.run import Run
from planloom.run.turns import GIVEN
from planloom.run.updates import back_to_planner
from planloom.state import Update


async def before_agent(run: Run) -> Update:
    await run_before(run, "before_agent")
    runs_given_plan = run.plan_id == GIVEN and not run.last_note
    return as_edited(run).goto("executor" if runs_given_plan else "planner")


async def after_agent(run: Run) -> Update:
    draft = run.services.shared.draft()
    known = len(draft.state["messages"])
    jump = await run_hooks(run, "after_agent", draft)
    run.services.shared.commit(draft.changes, journalled=False)
    if not (jump and jump.to == "model" and run.can_replan and run.turn["history"]):
        return run.goto("__end__")
    said = "\n".join(each.text for each in draft.state["messages"][known:])
    said = said or f"{jump.by} asks for another answer"
    return back_to_planner(run, "goal_check", said, unmet=[]) | {"outcome": None, "drafts": []}
