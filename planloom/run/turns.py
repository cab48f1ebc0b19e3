"""The state that a turn or a sub-goal starts with."""

from langchain_core.messages import AnyMessage, BaseMessage, ChatMessage

from planloom.state import State
from planloom.storage.database import FORMAT

GIVEN = "given"
"""The id of a plan that the caller gave."""
_TYPES = {
    "user": "human",
    "assistant": "ai",
    "AIMessageChunk": "ai",
    "developer": "system",
    "function": "tool",
}


def author_of(message: BaseMessage) -> str:
    """The type of a message, or the type that a `ChatMessage`'s role stands for."""
    kind = message.role if isinstance(message, ChatMessage) else message.type
    return _TYPES.get(kind, kind)


def is_users(message: BaseMessage) -> bool:
    return author_of(message) == "human"


def goal_messages(messages: list[AnyMessage]) -> list[AnyMessage]:
    """The user's messages at the end."""
    start = len(messages)
    while start and is_users(messages[start - 1]):
        start -= 1
    return messages[start:]


def messages_since_goal(state: State) -> list[AnyMessage]:
    """The goal's own message, and those after it."""
    messages, goal = state.get("messages", []), state["turn"]["message"]
    ids = [each.id for each in messages]
    return messages[ids.index(goal) :] if goal in ids else []


def fresh_state(turn: str, started: str, goal: str, message: str | None = None) -> State:
    return {
        "turn": {
            "id": turn,
            "format": FORMAT,
            "started": started,
            "request": goal,
            "goal": goal,
            "message": message,
            "received": "",
            "settings": {},
            "context": {},
            "next": "planner",
            "history": [],
            "passes": 0,
            "replans": 0,
            "rounds": 0,
            "spent_before": {},
            "share": {},
            "nodes": 0,
            "checked_at": 0,
            "judged": "",
            "reviewed": "",
            "question": None,
            "waiting": None,
            "decisions": [],
            "rejection": None,
            "answer": None,
            "streamed": None,
            "unmet": [],
            "stop": None,
        },
        "plan": {"steps": []},
        "outcome": None,
        "revisions": [],
        "drafts": [],
    }


def is_unfinished(state: State) -> bool:
    return bool(state.get("turn", {}).get("history")) and not state.get("outcome")


def answer_text(messages: list[AnyMessage]) -> str:
    """Of a finished turn. A structured answer may be followed by the result of its call."""
    return next((str(each.text) for each in reversed(messages) if each.type != "tool"), "")


def ends_in_an_aside(state: State) -> bool:
    """Whether the turn was interrupted by a message, which was then answered in words alone.

    Its job may be unfinished even so.
    """
    history = state["turn"]["history"]
    if len(history) < 2 or not (note := history[-2]["note"]) or note["reason"] != "message":
        return False
    return all(step["plan"] != history[-1]["plan"] for step in state["plan"]["steps"])
