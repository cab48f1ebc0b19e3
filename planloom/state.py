"""The graph's input, output and inner state. All but the messages is small, plain JSON."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Any, Literal

from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import add_messages
from typing_extensions import TypedDict

Status = Literal[
    "pending", "running", "done", "skipped", "partial", "failed", "rejected", "waiting", "blocked"
]
Node = Literal["planner", "executor", "critic", "goal_check", "respond", "approval", "__end__"]
Reason = Literal["round", "failure", "goal_check", "evidence", "claim", "feedback", "message"]

Entry = dict[str, Any]
"""A step as the plan gives it, plus the progress fields that `plan.schema.PROGRESS` names."""
Update = dict[str, Any]

FINISHED = ("done", "skipped")


class PlanState(TypedDict, total=False):
    steps: list[Entry]
    open: bool
    todo: list[str]
    criteria: list[str]
    unmet: list[str]
    answer: str


class Revision(TypedDict):
    reason: Reason
    assumption: str
    evidence: str
    change: str
    lesson: str | None
    steps: list[Entry]
    """The old plan, as it stood."""
    at: float
    """When the old plan was given up, in seconds of working time."""


class Write(TypedDict, total=False):
    step: str
    tool: str
    args: dict[str, Any]
    status: Literal["made", "in_doubt"]
    problem: str
    reused: bool
    """A later plan or a fork asked for this write again, and was given its record."""


class Outcome(TypedDict):
    status: Literal["done", "partial", "failed"]
    reason: str
    unmet: list[str]
    writes: list[Write]


class Tokens(TypedDict):
    """A count is None when the endpoint did not report it for every call."""

    calls: int
    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None
    cached_tokens: int | None


class Usage(Tokens):
    by_role: dict[str, Tokens]
    tool_calls: int


class Draft(TypedDict):
    text: str
    critique: str | None


class Note(TypedDict):
    """Why the planner is asked again."""

    reason: Reason
    text: str
    at: float


class Exchange(TypedDict):
    """One reply of the planner, kept in the journal, and what came back."""

    plan: str
    note: Note | None


class Turn(TypedDict, total=False):
    id: str
    """The journal's scope. It stays the same across resumes, pauses and forks."""
    format: int
    started: str
    request: str
    """The goal as first given. `goal` adds what the user has said since."""
    goal: str
    message: str | None
    """The id of the goal's message. Those before it are the conversation so far."""
    settings: dict[str, Any]
    """Those given for this run alone, which a resume must not lose."""
    next: Node
    history: list[Exchange]
    passes: int
    replans: int
    rounds: int
    base: dict[str, float]
    """What had been spent when the budgets were last renewed."""
    share: dict[str, float]
    """An agent step's share of the budgets."""
    checked: float
    """When the goal check last asked a model."""
    reviewed: str
    """The plan that a person has approved."""
    question: str | None
    calls_to_ask: str | None
    decisions: list[str]
    """Like `calls_to_ask`, keys in the journal."""
    said: str | None
    """Words that came with a rejection, which the planner has yet to hear."""
    answer: str | None
    """The planner's own answer."""
    unmet: list[str]
    stop: str | None
    """Why the run must end early."""
    lessons: list[str]


class Finding(TypedDict):
    id: str
    action: str
    turn: str
    key: str


class Memory(TypedDict, total=False):
    """What a thread carries from one turn to the next."""

    findings: list[Finding]
    called: list[str]
    shapes: dict[str, str]
    summary: str
    summarised: int


def _add_all(messages: Any, writes: Sequence[Any]) -> Any:
    return reduce(add_messages, writes, messages)


# Checkpoints hold only new messages, or a thread's storage would grow as the square of its turns.
Messages = Annotated[list[AnyMessage], DeltaChannel(_add_all, snapshot_frequency=20)]


class Input(TypedDict, total=False):
    messages: Messages
    plan: dict[str, Any]
    inputs: dict[str, Any]


class Output(TypedDict, total=False):
    messages: Messages
    plan: PlanState
    outcome: Outcome | None
    usage: Usage
    revisions: list[Revision]
    drafts: list[Draft]
    structured_response: Any


class State(Output, total=False):
    turn: Turn
    memory: Memory
