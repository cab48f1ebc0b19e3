"""Holding a new plan against the rules, and against what the turn has already been through."""

from collections.abc import Iterator

from planloom.calls.model import judge, question_for_judge
from planloom.errors import PlanError
from planloom.llm.tokens import clip
from planloom.plan.order import may_write
from planloom.plan.schema import Plan, Step
from planloom.plan.templates import holes
from planloom.plan.validation import Rules, validate
from planloom.run import steps
from planloom.run.agent import check_plan
from planloom.run.budget import MAX_EQUAL_FAILURES
from planloom.run.run import Run
from planloom.state import FINISHED, FROM_USER, StepState

_MOST_THINKING = 12
_MOST_ALIKE = 100


def rules_for(run: Run, finished: list[StepState]) -> Rules:
    return Rules(
        tools=run.scope.tools,
        names=run.outside_names(),
        finished=list(map(Step.read, finished)),
        max_steps=run.budget.steps - len(finished),
        read_only=run.settings.read_only,
        agents=len(run.budget.subgoals) < run.settings.max_depth,
        model=run.agent.models.has("executor"),
        titles=run.under_review,
    )


def _new_steps(run: Run, plan: Plan, finished: list[StepState]) -> Iterator[Step]:
    """Without the JSON steps that only restate a finished one. After a write, a call is new."""
    listed, tools = {step.id for step in plan.steps}, run.scope.tools
    old = list(map(Step.read, finished)) if listed & {step["id"] for step in finished} else []
    restated: dict[str, Step] = {}
    for step in old:
        if may_write(step, tools) and step.id not in listed:
            restated = {id: each for id, each in restated.items() if not each.tool}
        restated[step.id] = step
    wrote = False
    for step in plan.steps:
        same = step.id in restated and steps.signature(restated[step.id]) == steps.signature(step)
        if step.again or (wrote and step.tool) or not same:
            wrote |= may_write(step, tools)
            yield step


async def validate_plan(run: Run, plan: Plan) -> Plan:
    """The plan without steps that restate finished ones. Raises PlanError with all that's wrong."""
    finished = [step for step in run.steps if step["status"] in FINISHED]
    plan = plan.model_copy(update={"steps": [*_new_steps(run, plan, finished)]})
    kept = steps.kept_steps(run.steps, {step.id for step in plan.steps})
    wrong = [*map(str, validate(plan, rules_for(run, kept)))] or [*_history_problems(run, plan)]
    if not wrong and (found := await check_plan(run.agent.checks, plan)):
        wrong = [found]
    if wrong:
        raise PlanError(*wrong[:30])
    return plan


def _history_problems(run: Run, plan: Plan) -> Iterator[str]:
    if plan.open and run.settings.mode == "plan_once":
        yield "`open` is not allowed: plan the whole job"
    if not plan.steps and (plan.open or not run.steps):
        yield "every step has already run: use the results, or give new steps new ids"
    if _repeats_failed_plan(run, plan):
        yield "it repeats a plan that has failed: try another way, or use unmet(…)"
        return
    for step in plan.steps:
        if step.tool and step.for_each is None and not any(holes(step.args)):
            tool = run.scope.tools[step.tool]
            call = tool.fingerprint(tool.fit(step.args | step.literal))
            if call in run.rejections:
                yield f"{step.id}: the user has turned this call down: leave it out"
            elif step is plan.steps[0] and run.meter.failures[call] >= MAX_EQUAL_FAILURES:
                yield f"{step.id}: this call has already failed twice: try another way"


def _repeats_failed_plan(run: Run, plan: Plan) -> bool:
    if (note := run.last_note) and note["reason"] in FROM_USER:
        return False
    new = set(map(steps.signature, plan.steps))
    revisions = (each["steps"] for each in run.state["revisions"] if each["reason"] != "message")
    for old in (*revisions, run.steps):
        unfinished = [step for step in old if step["status"] not in FINISHED]
        # An outage may be over by now. The limit of two failures for a call bounds that.
        failed = any(steps.has_failed(s) and s["failure"] != "outage" for s in unfinished)
        # A statement that failed rounds ago may work on what later ones have changed.
        stale = old is not run.steps and any("code" in step for step in old)
        if failed and not stale and new == {steps.signature(Step.read(s)) for s in unfinished}:
            return True
    return False


def granularity_warnings(run: Run, plan: Plan) -> Iterator[str]:
    """Matters of judgement, so the planner hears them once and has the last word."""
    thinking = [step for step in plan.steps if step.think and step.for_each is None]
    bare = [step for step in thinking if not (step.check or step.done_when or step.returns)]
    if len(bare) == len(plan.steps) > 2 and not (run.scope.inputs or run.steps):
        yield "this needs no plan: answer in plain text"
    elif len(thinking) > _MOST_THINKING:
        yield f"{len(thinking)} think steps are too fine: merge them, or use for_each"
    loose = [step.tool for step in plan.steps if step.tool and not step.names]
    if len(loose) > _MOST_ALIKE * len(set(loose)):
        yield f"{len(loose)} like steps are too fine: use for_each"


async def critique_plan(run: Run, text: str) -> str | None:
    limit = await run.services.prompt_limit("critic")
    messages = question_for_judge(
        "Would this plan meet the goal, with nothing missing and nothing beyond what was asked?",
        f"Goal: {run.turn['goal']}",
        "Tools:\n" + clip("\n".join(tool.listing for tool in run.scope.tools.values()), limit // 3),
        f"Plan: {clip(text, limit // 2)}",
    )
    return await judge(run, "critic", f"{run.node_run_id}/critique", messages)
