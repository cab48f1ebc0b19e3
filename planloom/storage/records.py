"""The records of a turn's journal. `turn_journal.py` says which key each is stored under."""

from dataclasses import MISSING, dataclass, field, fields
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, Self, TypedDict

from planloom.failures import FailureCode, StepError
from planloom.plan.schema import Kind
from planloom.plan.values import call_text, parse_json_text
from planloom.state import FINISHED, Progress, State, Status


@cache
def _defaults(record: Any) -> dict[str, Any]:
    return {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(record)
    }


class Record:
    """A dataclass that is stored as the fields which differ from their defaults."""

    def dump(self) -> dict[str, Any]:
        kind: Any = type(self)
        return {
            name: value
            for name, default in _defaults(kind).items()
            if (value := getattr(self, name)) != default
        }

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored)


class Site(NamedTuple):
    """Where a call stands in one plan."""

    plan: str
    step: str
    run: str
    """Which run of the step: a redo, a fork or a repair of its code starts another."""
    item: str
    """The index in a fan-out, or the call's place in a statement."""

    @property
    def plan_step(self) -> tuple[str, str]:
        return self.plan, self.step

    @property
    def step_run(self) -> tuple[str, str, str]:
        return self.plan, self.step, self.run

    @property
    def step_key(self) -> str:
        """A JSON step's `run` is its key, and a statement's is `KEY#ATTEMPT`."""
        return self.run.partition("#")[0]


Origin = tuple[Site, ...]
"""A call's site in the turn's plan, and then in each sub-goal down to its own."""
Effect = Literal["made", "not_applied", "in_doubt"]
"""What became of one try of a write."""
QuestionKind = Literal["approval", "in_doubt", "interrupt"]


@dataclass
class Write(Record):
    """One intended side effect: the n-th call of the turn with this tool and these arguments."""

    fingerprint: str
    number: int
    origin: Origin
    tool: str = ""
    step: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    status: Effect | Literal["new", "skipped"] = "new"
    """It is in doubt from just before the call until its result is known. A person may skip it."""
    tries: int = 0
    failed_replies: int = 0
    """Tries that returned an error. A graph inside the tool starts anew after each."""
    safe: bool = False
    """Calling it again can do no harm."""
    result: str = ""
    """The key of the call record that has its result."""
    error: str = ""
    internal: bool = False
    failed_check: str = ""
    """It was made, and then failed this check."""
    wrong_input: str = ""
    """It was made from a result that proved wrong."""
    other_context: bool = False
    """It was made in another context, such as another user's, so it answers no call here."""
    reused: bool = False
    replanned: bool = False
    """A later plan reused it, whose author must be told."""
    at: float = 0
    turn: str = ""
    """The earlier turn that it began in, if it was carried over."""
    carried: bool = False
    """No call of this turn has asked for it."""
    sent: str = ""
    """The fingerprint of what reached the tool, if middleware changed it. `args` are those too."""
    instead_of: str = ""
    """The call that the plan asked for, if a person or middleware changed it."""

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        return super().load(stored | {"origin": tuple(Site(*site) for site in stored["origin"])})

    def dump(self) -> dict[str, Any]:
        return super().dump() | {"origin": [list(site) for site in self.origin]}

    @property
    def key(self) -> str:
        """Idempotency keys and decisions are derived from it, so it must never change."""
        return f"write/{self.fingerprint}/{self.number}"

    @property
    def call_text(self) -> str:
        return call_text(self.tool, self.args)

    @property
    def may_have_happened(self) -> bool:
        return self.status in ("made", "in_doubt", "skipped")


@dataclass
class CallRecord(Record):
    """The result of a tool call, or of a step of another kind."""

    kind: Kind = "tool"
    tool: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    """With the long ones shortened."""
    fingerprint: str = ""
    value: Any = None
    json_text: bool = False
    """The value is JSON text, which a plan gets parsed."""
    error: str = ""
    failure: FailureCode | None = None
    internal: bool = False
    write: str = ""
    """The key of its write."""
    same: str = ""
    """It was answered with the result under this key."""
    parts: list[str] | None = None
    """Its value is the list of the results under these keys."""
    by_user: bool = False
    source: str = ""
    call_id: str = ""
    """Set if the call is shown in the thread's messages."""
    artifact: list[Any] | None = None
    """Serialized. It goes to the caller, and never to a model."""
    marks: dict[str, Any] = field(default_factory=dict)
    """The `lc_source` and `lc_data` of its message, which say who gave it in the tool's place."""
    notice: str = ""
    """That a person edited the call. It opens the result's message, and is not in the value."""
    planned_args: dict[str, Any] | None = None
    """With a notice: the arguments before the edit."""
    sent_args: dict[str, Any] | None = None
    """The whole arguments that reached the tool, if middleware changed them."""
    close_call: str = ""
    """Those of its remarks that tell of a guess."""
    remarks: list[str] = field(default_factory=list)
    """What the tool left out, or found a close call."""
    subgoals: list[str] = field(default_factory=list)
    """Those that it was made in, whose budgets it counts against."""
    tries: int = 0
    start: float = 0
    end: float = 0

    @cached_property
    def data(self) -> Any:
        return parse_json_text(self.value) if self.json_text else self.value

    def as_error(self, key: str) -> StepError | None:
        return StepError(self.failure, self.error, key, self.internal) if self.failure else None


@dataclass
class ReplyRecord(Record):
    """A model's reply."""

    role: str
    text: str = ""
    problem: str | None = None
    """Why the reply is not whole."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    usage: dict[str, int] | None = None
    tools: list[str] | None = None
    """Those that middleware left the planner, if it changed them."""
    format_changed: bool = False
    """Middleware set another `response_format` than the agent's."""
    answer_call: dict[str, Any] | None = None
    """The name and id of the native call of the schema whose arguments are its text."""
    blocks: list[Any] | None = None
    """Its content blocks, with their citations."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Its `response_metadata`, if it may be the answer or the answer's plan."""
    estimate: int = 0
    """Of its tokens, for an endpoint that reports none."""
    step: str = ""
    """The key of the step that asked for it."""
    subgoals: list[str] = field(default_factory=list)
    start: float = 0
    end: float = 0


@dataclass(frozen=True)
class Item(Record):
    """What became of one item of a step. A step without `for_each` has one."""

    status: Status
    result: str | None = None
    """The key of its call record."""
    failure: FailureCode | None = None
    error: str = ""
    name: str = ""
    """The start of the item itself, by which a failure is named."""
    internal: bool = False


@dataclass
class StatementOutput(Record):
    """What a statement told the runtime through the built-in functions."""

    printed: str = ""
    answer: str | None = None
    question: str | None = None
    unmet: list[str] = field(default_factory=list)
    todo: list[str] = field(default_factory=list)
    criteria: list[str] = field(default_factory=list)
    lesson: str | None = None

    @property
    def ends_plan(self) -> bool:
        return self.answer is not None or self.question is not None


@dataclass
class StepRecord(Record):
    """A step as the executor has it, which is ahead of state while the executor works."""

    progress: Progress = field(default_factory=Progress)
    items: list[Item] = field(default_factory=list)
    many: bool = False
    output: StatementOutput = field(default_factory=StatementOutput)
    start: float | None = None
    end: float | None = None

    def dump(self) -> dict[str, Any]:
        # A finished item is only the key of its result, since a fan-out may have very many.
        items = [item.result if item.status in FINISHED else item.dump() for item in self.items]
        return super().dump() | {"items": items, "output": self.output.dump()}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        items = [
            Item(**item) if isinstance(item, dict) else Item("done" if item else "skipped", item)
            for item in stored.get("items", ())
        ]
        return super().load(
            stored | {"items": items, "output": StatementOutput(**stored.get("output", {}))}
        )


@dataclass
class PlanRecord(Record):
    """A reply of the planner, or a given plan."""

    text: str
    open: bool = False
    steps: list[str] | None = None
    """A fingerprint of each step that has been validated for it."""
    given: dict[str, Any] | None = None
    """A given plan, validated."""
    misfit: str = ""
    """Why a given plan no longer fits the tools."""
    call_ids: dict[str, str] = field(default_factory=dict)
    """By step id: the ids of the native tool calls that it was made from."""


@dataclass
class Feedback(Record):
    """What the planner was shown of a round. It is kept, so that later prompts stay cached."""

    text: str
    stub: str
    """What stands in for it once the round is old."""
    media: list[str] = field(default_factory=list)
    """The keys of the steps whose results have images or files."""


ApprovalScope = TypedDict("ApprovalScope", {"shown": str | None, "try": str | None})
"""A fingerprint of what the person was shown, and the attempt that a warning was about."""


@dataclass
class Question(Record):
    """A call that waits for a person."""

    id: str
    kind: QuestionKind
    step: str
    name: str
    args: dict[str, Any]
    description: str = ""
    allowed: list[str] = field(default_factory=list)
    fingerprint: str = ""
    basis: ApprovalScope | None = None
    """What an approval would cover."""
    edited: bool = False
    value: Any = None
    """What a tool passed to `interrupt()`."""
    response_schema: dict[str, Any] | None = None


@dataclass
class Decision(Record):
    type: Literal["approve", "edit", "reject", "respond"]
    kind: QuestionKind | Literal[""] = ""
    fingerprint: str = ""
    basis: ApprovalScope | None = None
    args: dict[str, Any] | None = None
    name: str | None = None
    result: Any = None
    message: str = ""


class LastReply(NamedTuple):
    """What a person last answered. Both are empty for decisions that were only carried over."""

    kind: str = ""
    """Of the question."""
    fingerprint: str = ""
    """Of the reply."""


@dataclass
class DecisionsRecord(Record):
    """What one reply of a person decided."""

    decisions: dict[str, Decision]
    """By the id of their question."""
    before: list[str]
    """The keys of the earlier records on this branch of the thread."""
    reply: LastReply | None

    def dump(self) -> dict[str, Any]:
        decisions = {question: each.dump() for question, each in self.decisions.items()}
        return {"decisions": decisions, "before": self.before, "reply": list(self.reply or ())}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        decisions = {id: Decision.load(each) for id, each in stored["decisions"].items()}
        reply = LastReply(*stored["reply"]) if stored["reply"] else None
        return cls(decisions, stored["before"], reply)


@dataclass
class Interrupts(Record):
    """The `interrupt()` calls inside one tool call."""

    answers: list[Any] = field(default_factory=list)
    nested_answers: dict[str, Any] = field(default_factory=dict)
    pending: dict[str, Any] = field(default_factory=dict)
    """The value of each that waits, by its id."""
    nested: bool = False
    """Those that wait come from a graph inside the tool."""
    schemas: dict[str, Any] = field(default_factory=dict)
    """The `response_schema` of each that waits and has one."""


@dataclass
class SubGoalRecord(Record):
    label: str
    state: State


@dataclass
class CheckRecord(Record):
    fault: str | None
    """What a user's check found wrong with a result, or None if it passed."""


@dataclass
class PassRecord(Record):
    epoch: str
    """The run of the executor that began the pass."""


@dataclass
class ReadAhead(Record):
    item: str
    """Where the read was made, ahead of the loop that then asked for it."""


@dataclass
class BookmarkRecord(Record):
    """The turn that a node of a parent graph has begun, or how its last one ended."""

    turn: str | None = None
    task: str | None = None
    checkpoint: str | None = None
    ending: dict[str, Any] = field(default_factory=dict)
