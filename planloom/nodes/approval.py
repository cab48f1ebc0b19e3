"""The one node that waits for a person: on a question, on a plan, or on calls."""

from collections.abc import Awaitable, Callable
from typing import Any

from langgraph.types import interrupt

from planloom.approvals import decisions
from planloom.approvals.replies import UnclearError, read_reply
from planloom.errors import PlanError
from planloom.plan.python.compiler import read_plan, source_of
from planloom.plan.schema import Step
from planloom.plan.values import as_text, compact
from planloom.planning.proposals import adopt
from planloom.planning.reading import Proposal
from planloom.planning.validation import validate_plan
from planloom.run import steps
from planloom.run.call import WaitingError
from planloom.run.run import Run
from planloom.run.updates import back_to_planner, with_users_words
from planloom.state import Update
from planloom.storage.records import Decision, LastReply, Question


async def approval(run: Run) -> Update:
    """Interrupts. Returns `executor` if decided, `planner` on feedback, or `respond` on a stop."""
    if question := run.turn["question"]:
        return await _question(run, question)
    if not run.turn["waiting"]:
        return await _review(run)
    waiting = run.journal.questions(run.turn["waiting"])
    if run.scope.parent:  # the top level asks, together with the questions of other steps
        raise WaitingError(*waiting)
    return await _calls(run, decisions.next_questions(waiting))


async def _pause(
    request: Any, take: Callable[[Any], Awaitable[Update]], schema: Any = None
) -> Update:
    """Ask until `take` finds the reply clear."""
    while True:
        try:
            return await take(interrupt(request, response_schema=schema))
        except (UnclearError, PlanError) as error:
            request = request | {"error": f"Nothing was approved. The reply was unclear: {error}."}


def _feedback_or_stop(run: Run, feedback: str | None, asked: str = "") -> Update:
    """A reply that decides nothing: the user tells the planner something, or stops the run."""
    if not feedback:
        return run.goto("respond", stop="the user stopped the run", waiting=None, question=None)
    if not run.has_planner:
        raise UnclearError("this run has no planner to take feedback")
    return with_users_words(run, feedback, asked)


async def _question(run: Run, question: str) -> Update:
    async def take(value: Any) -> Update:
        if isinstance(value, dict) and value.keys() & {"decisions", "type"}:
            (decision,) = read_reply(value, 1).decisions or []
            if decision.type == "reject":
                return _feedback_or_stop(run, None)
            value = {"approve": "yes", "edit": decision.args}.get(decision.type, decision.result)
        if value is None or not (text := as_text(value)).strip():
            raise UnclearError("it is empty")
        return _feedback_or_stop(run, text, f"\n\nThe user was asked: {question}")

    action = {"name": "ask_user", "args": {"question": question}, "description": question}
    request = decisions.request_for("question", [action | {"allowed": ["respond", "reject"]}])
    return await _pause(request, take)


async def _review(run: Run) -> Update:
    planned = [Step.read(step) for step in run.steps if steps.is_open(step)]
    shown = {**run.plan, "steps": [{"id": step.id, **step.dump()} for step in planned]}
    # A server's client may turn a review on, and must not get a plan of its own in that way.
    may_edit = run.agent.settings.review_plan or not run.services.distrusts_plans

    async def take(value: Any) -> Update:
        if isinstance(value, dict) and value.keys() & {"steps", "plan"}:
            decision = Decision("edit", args=value)
        else:
            reply = read_reply(value, 1)
            if not reply.decisions:
                return _feedback_or_stop(run, reply.feedback)
            decision = reply.decisions[0]
        if decision.type == "approve":
            return run.goto("executor", reviewed=run.plan_id)
        if decision.type != "edit":
            said = decision.message or decision.result
            return _feedback_or_stop(run, said and as_text(said))
        if not may_edit:
            raise UnclearError("this agent takes no plans from its clients")
        edited = decision.args or {}
        return await _edited(run, edited.get("plan", edited))

    listed = "\n".join(f"{at}. {step.title or step.action}" for at, step in enumerate(planned, 1))
    listed = source_of(planned) if all(step.code for step in planned) else listed
    action = {"name": "plan", "args": shown, "description": f"Run this plan?\n{listed}"}
    allowed = ["approve", "edit", "reject"] if may_edit else ["approve", "reject"]
    return await _pause(decisions.request_for("plan", [action | {"allowed": allowed}]), take)


async def _edited(run: Run, given: Any) -> Update:
    plan = read_plan(given)
    for step in plan.steps:
        step.title = step.title or (None if step.code else step.action)
    plan = await validate_plan(run, plan)
    text = f"```plan\n{given}\n```" if isinstance(given, str) else compact(plan.dump())
    run = run.after(back_to_planner(run, "feedback", "I have edited the plan."))
    update = adopt(run, Proposal(text, plan))
    return update | run.after(update).goto("executor", reviewed=run.node_run_id)


async def _calls(run: Run, questions: list[Question]) -> Update:
    kind = questions[0].kind

    async def take(value: Any) -> Update:
        reply = decisions.read_decisions(run, questions, value)
        if reply.decisions is None:
            return _feedback_or_stop(run, reply.feedback)
        decided = {q.id: each for q, each in zip(questions, reply.decisions, strict=True)}
        answered = LastReply(kind, decisions.reply_id(value))
        key = run.journal.stage_decisions(run.node_run_id, decided, run.turn["decisions"], answered)
        said = [d.message for d in reply.decisions if d.type == "reject" and kind == "approval"]
        rejection = "; ".join(dict.fromkeys(filter(None, [run.turn["rejection"], *said])))
        return run.goto("executor", decisions=[key], rejection=rejection or None, waiting=None)

    schema = decisions.response_schema(run, questions[0])
    return await _pause(decisions.request_for_calls(questions), take, schema)
