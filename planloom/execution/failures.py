"""The ways in which work on a step stops short."""

from typing import Literal

Kind = Literal[
    "error",  # the tool refused, or the sub-goal was not met
    "outage",  # retries did not cure it
    "arguments",
    "reference",  # an expression failed
    "check",
    "broken_check",  # the check itself could not be evaluated
    "refused",  # by a rule of the run
    "rejected",  # by a person
    "dropped",  # in doubt, and a person chose to go on without it
    "blocked",  # by another step
    "budget",
]
DECLINED = ("rejected", "dropped")
OWN_FAULTS = ("error", "outage", "arguments", "reference", "check", "broken_check", "refused")


class StepError(Exception):
    def __init__(self, kind: Kind, message: str, result: str | None = None) -> None:
        super().__init__(message)
        self.kind: Kind = kind
        self.result = result
        """The journal key of the call that it is about."""


class BudgetError(StepError):
    def __init__(self, setting: str, limit: float) -> None:
        super().__init__("budget", f"the budget {setting}={limit:g} is spent")


class BadReplyError(StepError):
    def __init__(self, role: str, fault: str) -> None:
        super().__init__("error", f"the {role} model gave no usable reply: {fault}")


class HaltedError(Exception):
    """The run is stopping, so the call was not started."""
