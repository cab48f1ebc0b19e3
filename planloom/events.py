"""What a run reports in the `custom` stream mode. Each event is plain JSON with a `type`.

`parent` is the path of the agent steps that an event comes from, and empty at the top.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from planloom.state import Outcome, Revision, Status, StepState, Usage


class PlanEvent(TypedDict):
    """The steps that the executor is about to work on, finished ones included."""

    type: Literal["plan"]
    parent: str
    steps: list[StepState]
    todo: list[str]


class StepEvent(TypedDict):
    """A step started, settled, or got further with its items."""

    type: Literal["step"]
    parent: str
    id: str
    status: Status
    done: NotRequired[int]
    total: NotRequired[int]
    preview: NotRequired[str]
    error: NotRequired[str]
    seconds: NotRequired[float]


class RetryEvent(TypedDict):
    type: Literal["retry"]
    parent: str
    id: str
    remedy: Literal["retry", "fallback", "repair", "redo"]
    error: str


class RevisionEvent(TypedDict):
    type: Literal["revision"]
    parent: str
    revision: Revision


class UsageEvent(TypedDict):
    """The turn's usage so far, after each model call."""

    type: Literal["usage"]
    parent: str
    usage: Usage


class OutcomeEvent(TypedDict):
    type: Literal["outcome"]
    parent: str
    outcome: Outcome


Event = PlanEvent | StepEvent | RetryEvent | RevisionEvent | UsageEvent | OutcomeEvent
