"""Ask the model for a plan, an answer or a question."""

from planloom.execution.failures import BudgetError, StepError
from planloom.execution.run import Run
from planloom.reasoning.claims import may_cover_dropped_writes
from planloom.reasoning.memory import recall_lessons
from planloom.reasoning.planning import propose, record
from planloom.state import Node


async def planner(run: Run) -> Node:
    turn = run.turn
    if turn["rounds"] >= run.settings.max_rounds:
        raise BudgetError("max_rounds", run.settings.max_rounds)
    if not turn["history"]:
        turn["lessons"] = await recall_lessons(run)
    run.plan.pop("answer", None)
    try:
        proposal = await propose(run)
    except StepError as error:
        if error.kind == "budget":
            raise
        note = turn["history"][-1]["note"] if turn["history"] else None
        turn["unmet"] += [note["text"]] if note and note["text"] else []
        turn["unmet"].append(str(error))
        return "respond"
    record(run, proposal)
    if proposal.plan:
        return "approval" if run.under_review and run.session.can_ask else "executor"
    if proposal.question:
        if run.session.can_ask:
            turn["question"] = proposal.question
            return "approval"
        turn["answer"], turn["stop"] = proposal.question, "a question needs the user's answer"
        return "respond"
    turn["answer"] = proposal.answer
    turn["unmet"] += proposal.unmet
    run.plan.pop("open", None)
    run.plan.pop("todo", None)
    doubted = run.steps and (turn["replans"] or run.plan.get("criteria"))
    doubted = doubted or may_cover_dropped_writes(run)
    return "goal_check" if doubted and not proposal.unmet else "respond"
