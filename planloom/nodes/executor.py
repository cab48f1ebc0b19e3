"""Run every step that can run."""

from planloom.calls import transcript
from planloom.calls.hooks import with_model_hooks
from planloom.errors import UsageError
from planloom.execution.scheduler import Scheduler
from planloom.plan.schema import Step
from planloom.review import claims
from planloom.review.answers import direct_result
from planloom.review.judges import check_due_at
from planloom.run import steps
from planloom.run.results import plan_output
from planloom.run.run import Run
from planloom.run.turns import GIVEN
from planloom.state import PlanState, StepState, Update


async def executor(run: Run) -> Update:
    """Returns `plan` and the calls' messages, with `critic` or `approval` as the next node."""
    if run.plan_id == GIVEN and run.turn["message"] and not run.turn["passes"]:
        # The planner did not run, so `before_model` has not yet seen the goal.
        run = await with_model_hooks(run)
    stop = run.turn["stop"]
    if run.under_review and run.turn["reviewed"] != run.plan_id:
        if run.services.can_ask:
            return run.goto("approval")
        stop = "the plan needs a review, and there is no checkpointer to wait in"
    elif run.settings.plan_only:
        stop = "the run was to make a plan and no more"
    states, passes = _steps_to_run(run), run.turn["passes"] + 1
    run.emit("plan", steps=states, todo=run.plan.get("todo", []))
    if stop:
        return run.goto("critic", stop=stop, passes=passes) | {
            "plan": {**run.plan, "steps": states}
        }

    ran = {step["key"] for step in states if steps.is_open(step)}
    if not run.scope.parent:
        transcript.recall(run, ran)
    scheduler = Scheduler(run, pause_at=check_due_at(run))
    for state in states:
        scheduler.add(state)
    if not (run.plan.get("open") or any(job.writes for job in scheduler.jobs.values())):
        claims.begin(run)
    states, questions = await scheduler.finish()
    update: Update = {"plan": _with_output(run.after({"plan": {**run.plan, "steps": states}}))}
    if not run.scope.parent and (messages := list(transcript.new_messages(run, ran))):
        update["messages"] = messages
    items = (item for job in scheduler.jobs.values() for item in job.items)
    stop = next((item.error for item in items if item.failure == "budget"), None)

    if ended := run.services.stop:
        return update | run.goto("critic", stop=str(ended), passes=passes, answer=ended.answer)
    unfinished = run.is_steered or any(
        step["status"] == "pending" or steps.needs_recovery(step) for step in states
    )
    # Other work comes before an approval, but no repair may change a call that is in doubt.
    in_doubt = any(question.kind == "in_doubt" for question in questions)
    if not (questions and run.services.can_ask) or (unfinished and not in_doubt):
        return update | run.goto("critic", stop=stop, passes=passes)
    waiting = run.journal.stage_questions(run.node_run_id, questions)
    return update | run.goto("approval", waiting=waiting, stop=stop, passes=passes)


def _steps_to_run(run: Run) -> list[StepState]:
    if run.services.distrusts_plans:
        _refuse_unvetted_steps(run)
    if run.journal.record_pass(run.plan_id, run.turn["passes"], run.node_run_id) == run.node_run_id:
        return run.steps
    # A fork must not replay the reads of the other branch.
    return [
        steps.rekeyed(step, run.node_run_id) if steps.is_open(step) else step for step in run.steps
    ]


def _refuse_unvetted_steps(run: Run) -> None:
    """A server's client can edit the state, and must not get a plan of its own in that way."""
    for step in run.steps:
        record = run.journal.plan(step["plan"])
        if not record or (
            record.steps is not None and steps.signature(Step.read(step)) not in record.steps
        ):
            raise UsageError(
                f"Step {step['id']} did not come from the planner: build the agent with "
                "accept_plans=True to let a server's clients give or change plans."
            )


def _with_output(run: Run) -> PlanState:
    """The plan, with what its statements have said of it."""
    plan, states = run.plan.copy(), run.steps
    if direct_result(run) is not None:
        return steps.without(plan, "open")
    own = [step for step in states if step["plan"] == run.plan_id and "code" in step]
    if not own:
        return plan
    output = plan_output(run.journal, states, run.plan_id)
    if output.ends_plan:
        plan = steps.without(plan, "open")
    elif (
        run.plan_id != GIVEN
        and run.has_planner
        and run.settings.mode != "plan_once"
        and not any(map(steps.is_open, own))
    ):
        plan["open"] = True  # its `answer` was in a branch that was not taken
    if output.unmet:
        plan["unmet"] = list(dict.fromkeys([*plan.get("unmet", ()), *output.unmet]))
    if output.criteria:
        plan["criteria"] = output.criteria
    if output.todo:
        plan["todo"] = output.todo
        if not output.ends_plan:
            plan["open"] = True
    return plan
