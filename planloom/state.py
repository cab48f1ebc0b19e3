"""The graph's input, output and inner state. All but the messages is small, plain JSON."""

from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AnyMessage
from langgraph.channels import UntrackedValue
from langgraph.types import Interrupt
from typing_extensions import TypedDict

from planloom.compat import changes_channel, message_channel
from planloom.failures import FailureCode

Status = Literal[
    "pending", "running", "done", "skipped", "partial", "failed", "rejected", "waiting", "blocked"
]
RecoveryStatus = Literal[
    "exhausted",  # the critic has no further recovery, though a new plan may have one
    "abandoned",  # nothing will repair it, so the rest of the plan may go on
    "superseded",  # a later plan took it over with the items that it had
]
Node = Literal[
    "before_agent", "planner", "executor", "critic", "goal_check", "respond", "approval",
    "after_agent", "__end__",
]  # fmt: skip
Reason = Literal["round", "failure", "goal_check", "evidence", "claim", "feedback", "message"]
FROM_USER = ("feedback", "message")
"""The reasons whose text is the user's own."""

FINISHED = ("done", "skipped")
LOOKUP = "describe_tools"
"""The tool with which the planner looks up others, if there are many."""
ANSWER_MESSAGE = "-answer"
"""How the id of an answer that was sent whole ends."""
CALL_MESSAGE = "planloom-call-"
"""How the id of a message begins that shows one of a plan's calls, or its result."""
_SHORT_PLAN = 8


class Progress(TypedDict, total=False):
    """How far a step has come. `run/steps.py` has every change to it."""

    status: Status
    preview: str
    """The start of its result."""
    items: int
    items_done: int
    error: str
    failure: FailureCode
    internal: bool
    """`error` quotes a tool's exception, so the answer leaves it out."""
    recovery: RecoveryStatus


class StepState(Progress, total=False):
    """A step in state. It also has every other field of `Step` that the plan gives it."""

    id: str
    title: str
    tool: str
    tools: list[str]
    code: str
    line: int
    variables: list[str]
    plan: str
    """The id of the plan that it came with."""
    key: str
    """Where its results are in the journal. A redo or a fork gives it a new one."""
    attempt: int
    """How often its calls have been made anew."""
    remedies: int
    """How many recoveries the critic has tried."""


class PlanState(TypedDict, total=False):
    steps: list[StepState]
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
    steps: list[StepState]
    """The old plan, as it stood."""
    at: float
    """When the old plan was given up, in seconds of working time."""


class OutcomeWrite(TypedDict, total=False):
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
    writes: list[OutcomeWrite]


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


class ReplanReason(TypedDict):
    """Why the planner is asked again."""

    reason: Reason
    text: str
    at: float


class Round(TypedDict):
    """One reply of the planner, kept in the journal under this id, and what came back."""

    plan: str
    note: ReplanReason | None


class CutOff(TypedDict):
    """A run of a node that never ended."""

    node: str
    edited: list[str]
    """The user's own keys that the caller has set since it began."""


class TurnRequest(TypedDict):
    """What a caller sent, once it has been read. A given plan and inputs are in the journal."""

    turn: str
    """The id for the turn that it starts."""
    started: str
    goal: str
    message: str | None
    """The id of the goal's message."""
    fingerprint: str
    """The same for the same goal, plan and inputs."""
    given: bool
    """It has a plan or inputs."""
    open_turn: str | None
    """An earlier turn whose writes may carry over."""
    open_turn_done: bool
    cut_off: NotRequired[list[CutOff]]
    settings: dict[str, Any]
    context: dict[str, str]


class Spent(TypedDict, total=False):
    tokens: float
    tool_calls: float
    seconds: float


class BudgetShare(TypedDict, total=False):
    tokens: float
    tool_calls: float
    steps: float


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
    received: str
    """The fingerprint of its request, by which a resent plan is known."""
    settings: dict[str, Any]
    """Those given for this run alone, which a resume must not lose."""
    context: dict[str, str]
    """A hash of each plain field of the caller's own context."""
    next: Node
    history: list[Round]
    passes: int
    """How often the executor has run."""
    replans: int
    rounds: int
    spent_before: Spent
    """What had been spent when the budgets were last renewed."""
    share: BudgetShare
    """A sub-goal's share of the budgets."""
    nodes: int
    """How many nodes a sub-goal has been through."""
    checked_at: float
    """When the goal check last asked a model."""
    judged: str
    """The plan whose finished work the goal check has accepted."""
    reviewed: str
    """The plan that a person has approved."""
    question: str | None
    """The planner's question to the user."""
    waiting: str | None
    """The journal key of the calls that wait for a person."""
    decisions: list[str]
    """The journal keys of the latest decisions, which name those before them."""
    rejection: str | None
    """Words that came with a rejection, which the planner has yet to hear."""
    answer: str | None
    """The planner's own answer."""
    streamed: str | None
    """The message id under which that answer has been streamed."""
    unmet: list[str]
    stop: str | None
    """Why the run must end early."""


class Finding(TypedDict):
    """A result that later turns may use by name."""

    id: str
    action: str
    turn: str
    key: str
    variable: NotRequired[str]
    """Which of the step's variables it is, if the step has several."""


class Memory(TypedDict, total=False):
    """What a thread carries from one turn to the next."""

    findings: list[Finding]
    sources: dict[str, dict[str, str]]
    """By turn: the ids of the messages that its findings stand on, with a hash of each text."""
    called: list[str]
    shapes: dict[str, str]
    carries_writes: bool
    """The last turn left writes that the next must know of."""
    ended_in_aside: bool
    """The last turn only answered a message that interrupted it."""
    summary: str
    summarised: str
    """The id of the last message that the summary covers."""
    summarised_count: int
    """How many messages it covers, by which the removal of an earlier one is noticed."""


def plan_change(old: PlanState, new: PlanState) -> Any:
    """What to write for the plan to become `new`: all of it, or the steps that differ if long."""
    before, steps = old.get("steps", []), new["steps"]
    changed = [[at, s] for at, s in enumerate(steps) if at >= len(before) or s != before[at]]
    if len(steps) - len(changed) < _SHORT_PLAN:
        return new
    return {**new, "steps": len(steps), "changed_steps": changed}


def _changed_plan(plan: Any, change: Any) -> Any:
    if not (isinstance(change, dict) and "changed_steps" in change):
        return change
    steps = dict(enumerate(plan["steps"][: change["steps"]])) | dict(change["changed_steps"])
    return {k: v for k, v in change.items() if k != "changed_steps"} | {"steps": [*steps.values()]}


# Checkpoints hold only changes, or a thread's storage would grow as the square of its length.
Messages = Annotated[list[AnyMessage], message_channel()]
PlanChanges = Annotated[PlanState, changes_channel(_changed_plan)]


class Input(TypedDict, total=False):
    messages: list[AnyMessage]
    plan: dict[str, Any] | str
    inputs: dict[str, Any]


class Output(TypedDict, total=False):
    messages: Messages
    plan: PlanChanges
    outcome: Outcome | None
    usage: Usage
    revisions: list[Revision]
    drafts: list[Draft]
    structured_response: Any


class State(Output, total=False):
    request: TurnRequest | None
    services: Annotated[Any, UntrackedValue(object)]
    """Only where the graph runs without `PlanGraph`, which otherwise puts them in the config."""
    turn: Turn
    memory: Memory


Update = State
"""What a node returns: new values for some of the keys."""


class Result(TypedDict):
    """What `invoke` returns. `outcome` is None while the run waits for a person."""

    messages: list[AnyMessage]
    plan: PlanState
    outcome: Outcome
    usage: Usage
    revisions: list[Revision]
    drafts: list[Draft]
    structured_response: NotRequired[Any]
    __interrupt__: NotRequired[list[Interrupt]]
