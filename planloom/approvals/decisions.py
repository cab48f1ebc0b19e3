"""Putting calls to a person, and holding the reply against what was asked."""

from dataclasses import replace
from typing import Any

from planloom.approvals.replies import UnclearError, UserReply, read_reply
from planloom.plan.values import fingerprint, plain
from planloom.run.run import Run
from planloom.storage.records import Decision, Question


def next_questions(waiting: list[Question]) -> list[Question]:
    """Doubts go first and alone, so that one "yes" never means two things."""
    for kind in ("in_doubt", "approval"):
        if found := [each for each in waiting if each.kind == kind]:
            return found
    return waiting[:1]


def request_for(kind: str, actions: list[dict[str, Any]]) -> dict[str, Any]:
    """A pause in the shape of LangChain's human-in-the-loop middleware."""
    allowed = {action["name"]: action["allowed"] for action in actions}
    configs = [{"action_name": name, "allowed_decisions": each} for name, each in allowed.items()]
    requests = [{k: v for k, v in action.items() if k != "allowed"} for action in actions]
    return {"kind": kind, "action_requests": requests, "review_configs": configs}


def request_for_calls(questions: list[Question]) -> Any:
    if questions[0].kind == "interrupt":
        return questions[0].value  # the tool's own question, as it put it
    shown = ("name", "args", "description", "step", "allowed")
    return request_for(questions[0].kind, [{k: getattr(q, k) for k in shown} for q in questions])


def response_schema(run: Run, question: Question) -> Any:
    """With a type, LangGraph refuses a reply that does not fit, and the question stays open."""
    tool = run.scope.tools.get(question.name)
    known = run.agent.middleware.reply_type(question.value, tool.original) if tool else None
    return known or question.response_schema


def read_decisions(run: Run, questions: list[Question], value: Any) -> UserReply:
    """Raises UnclearError if the reply does not answer these questions."""
    kind = questions[0].kind
    if kind == "interrupt":
        return UserReply([Decision("respond", kind, result=plain(value))])
    reply = read_reply(value, len(questions), kind == "in_doubt")
    if reply.feedback and kind == "in_doubt":
        raise UnclearError("answer again, happened, skip or stop")
    if reply.decisions is None:
        return reply
    resent = run.journal.last_reply(run.turn["decisions"]) == ("approval", reply_id(value))
    if kind == "in_doubt" and resent and any(each.type == "approve" for each in reply.decisions):
        raise UnclearError(
            "it repeats the reply that approved the call: to run it again, say again"
        )
    return UserReply(
        [_checked(run, *pair) for pair in zip(questions, reply.decisions, strict=True)]
    )


def reply_id(value: Any) -> str:
    return fingerprint(plain(value))


def _checked(run: Run, question: Question, decision: Decision) -> Decision:
    name, tools = question.name, run.scope.tools
    if decision.type not in question.allowed:
        raise UnclearError(f"{name} takes only {', '.join(question.allowed)}")
    if decision.type == "edit":
        if decision.name not in (None, name):
            raise UnclearError("an edit cannot change the tool")
        if name in tools and (errors := tools[name].argument_errors(decision.args or {})):
            raise UnclearError(errors[0])
        if decision.args == question.args:
            decision = Decision("approve")
    if question.edited and decision.args is None:  # it is asked again, and the earlier edit stands
        decision = replace(decision, args=question.args)
    return replace(
        decision, kind=question.kind, fingerprint=question.fingerprint, basis=question.basis
    )
