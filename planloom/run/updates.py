"""Updates that several nodes return: back to the planner, or a question for the user."""

from typing import Any, Unpack

from langchain_core.messages import AIMessage, HumanMessage

from planloom.run import steps
from planloom.run.run import Run
from planloom.state import Reason, Turn, Update


def back_to_planner(run: Run, reason: Reason, text: str, **changes: Unpack[Turn]) -> Update:
    """The update that asks the planner again, with this news."""
    note = {"reason": reason, "text": text, "at": run.meter.clock()}
    history: Any = [*run.turn["history"][:-1], {"plan": run.plan_id, "note": note}]
    replans = run.turn["replans"] + (reason in ("failure", "goal_check", "evidence", "claim"))
    changes |= {"history": history, "replans": replans, "answer": None, "streamed": None}
    update = run.goto("planner", **changes)
    if reason == "feedback":  # what could not be done may be possible now
        update["plan"] = steps.without(run.plan, "unmet")
    return update


def with_users_words(run: Run, text: str, asked: str = "") -> Update:
    """The update that takes the user's words to the planner, and adds them to the thread."""
    goal = f"{run.turn['goal']}{asked}\n\nThe user added: {text}"
    update = back_to_planner(run, "feedback", text, goal=goal, waiting=None, question=None)
    return update | {"messages": [HumanMessage(text, id=f"planloom-user-{run.node_run_id}")]}


def take_user_messages(run: Run) -> Update:
    """Empty the inbox, and return the update that takes its messages to the planner."""
    texts = []
    while not run.services.inbox.empty():
        texts.append(str(run.services.inbox.get()))
    return with_users_words(run, "\n".join(texts))


def ask_user(run: Run, question: str) -> Update:
    if run.scope.parent:
        return run.goto("respond", unmet=[*run.turn["unmet"], f"it needs to know: {question}"])
    question = run.agent.middleware.redacted(question, "ai")
    if not run.services.can_ask:
        return run.goto("respond", answer=question, stop="a question needs the user's answer")
    asked = AIMessage(question, id=f"planloom-question-{run.node_run_id}", name=run.agent.name)
    return run.goto("approval", question=question) | {"messages": [asked]}
