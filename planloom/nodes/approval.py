"""The one node that waits for a person: on a question, on a plan, or on calls."""

from collections.abc import Awaitable, Callable
from typing import Any

from langgraph.types import interrupt

from planloom.errors import PlanError
from planloom.execution.questions import Question
from planloom.execution.results import is_open
from planloom.execution.run import Run
from planloom.plan.schema import Plan, Step
from planloom.plan.values import as_text, compact, fingerprint
from planloom.reasoning.decisions import Reply, UnclearError, read_reply
from planloom.reasoning.planning import Proposal, record
from planloom.reasoning.vetting import vet
from planloom.state import Node


async def approval(run: Run) -> Node:
    if run.turn["question"]:
        return await _question(run, run.turn["question"])
    if run.turn["calls_to_ask"]:
        return await _calls(run, run.journal[run.turn["calls_to_ask"]]["questions"])
    return await _review(run)


async def _pause(
    kind: str, actions: list[dict[str, Any]], take: Callable[[Any], Awaitable[Node]]
) -> Node:
    """Ask in the shape of LangChain's human-in-the-loop middleware, until the reply is clear."""
    allowed = {action["name"]: action.pop("allowed") for action in actions}
    configs = [{"action_name": name, "allowed_decisions": each} for name, each in allowed.items()]
    request = {"kind": kind, "action_requests": actions, "review_configs": configs}
    while True:
        try:
            return await take(interrupt(request))
        except (UnclearError, PlanError) as error:
            request = request | {"error": f"Nothing was approved. The reply was unclear: {error}."}


def _words(run: Run, reply: Reply) -> Node:
    """A reply that decides nothing: the user stops the run, or tells the planner something."""
    if reply.feedback and not run.has_planner:
        raise UnclearError("this run has no planner to take feedback")
    run.turn["calls_to_ask"] = run.turn["question"] = None
    if not reply.feedback:
        run.turn["stop"] = "the user stopped the run"
        return "respond"
    run.turn["goal"] += f"\n\nThe user added: {reply.feedback}"
    return run.send_back("feedback", reply.feedback)


async def _question(run: Run, question: str) -> Node:
    async def take(value: Any) -> Node:
        if isinstance(value, dict) and value.keys() & {"decisions", "type"}:
            (decision,) = read_reply(value, 1).decisions or []
            if decision["type"] == "reject":
                return _words(run, Reply(stop=True))
            value = decision.get("result") or decision.get("args") or "yes"
        if not as_text(value).strip():
            raise UnclearError("it is empty")
        run.turn["goal"] += f"\n\nThe user was asked: {question}"
        return _words(run, Reply(feedback=as_text(value)))

    action = {"name": "ask_user", "args": {"question": question}, "description": question}
    return await _pause("question", [action | {"allowed": ["respond", "reject"]}], take)


async def _review(run: Run) -> Node:
    steps = [Step.read(e) for e in run.steps if is_open(e)]
    shown = {**run.plan, "steps": [{"id": step.id, **step.dump()} for step in steps]}

    async def take(value: Any) -> Node:
        if isinstance(value, dict) and value.keys() & {"steps", "plan"}:
            value = {"type": "edit", "args": value.get("plan", value)}
        reply = read_reply(value, 1)
        decision = reply.decisions[0] if reply.decisions else {"type": None}
        if decision["type"] == "edit":
            plan = Plan.read(decision["args"])
            for step in plan.steps:
                step.title = step.title or step.action
            await vet(run, plan)
            run.send_back("feedback", "I have edited the plan.")
            record(run, Proposal(compact(plan.dump()), plan))
        elif decision["type"] != "approve":
            said = reply.feedback or decision.get("message") or decision.get("result")
            return _words(run, Reply(feedback=said and as_text(said)))
        run.turn["reviewed"] = run.plan_id
        return "executor"

    listed = "\n".join(f"{at}. {step.title or step.action}" for at, step in enumerate(steps, 1))
    action = {"name": "plan", "args": shown, "description": f"Run this plan?\n{listed}"}
    return await _pause("plan", [action | {"allowed": ["approve", "edit", "reject"]}], take)


async def _calls(run: Run, waiting: list[Question]) -> Node:
    # Doubts go first and alone, so that one "yes" never means two things.
    questions = [each for each in waiting if each["kind"] == "in_doubt"] or waiting
    kind = questions[0]["kind"]

    async def take(value: Any) -> Node:
        reply = read_reply(value, len(questions), kind == "in_doubt")
        if reply.feedback and kind == "in_doubt":
            raise UnclearError("answer again, happened, skip or stop")
        if reply.decisions is None:
            return _words(run, reply)
        decided = {
            question["id"]: _checked(run, question, decision)
            for question, decision in zip(questions, reply.decisions, strict=True)
        }
        key = f"decided/{run.epoch}/{fingerprint(decided)}"
        run.journal.note(key, decided)
        run.turn["decisions"].append(key)
        said = [
            d.get("message")
            for d in reply.decisions
            if d["type"] == "reject" and kind == "approval"
        ]
        run.turn["said"] = "; ".join(dict.fromkeys(filter(None, [run.turn["said"], *said]))) or None
        run.turn["calls_to_ask"] = None
        return "executor"

    shown = ("name", "args", "description", "step", "allowed")
    return await _pause(kind, [{k: v for k, v in q.items() if k in shown} for q in questions], take)


def _checked(run: Run, question: Question, decision: dict[str, Any]) -> dict[str, Any]:
    name = question["name"]
    if decision["type"] not in question["allowed"]:
        raise UnclearError(f"{name} takes only {', '.join(question['allowed'])}")
    if decision["type"] == "edit":
        if decision["name"] not in (None, name):
            raise UnclearError("an edit cannot change the tool")
        if name in run.tools and (faults := run.tools[name].faults(decision["args"])):
            raise UnclearError(faults[0])
        if decision["args"] == question["args"]:
            decision = {"type": "approve"}
    if question["edited"]:  # it is being asked again, and the earlier edit stands
        decision = {"args": question["args"]} | decision
    return decision | {
        "kind": question["kind"],
        "mark": question["mark"],
        "basis": question["basis"],
    }
