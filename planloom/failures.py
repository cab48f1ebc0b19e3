"""The ways in which a step stops short. Code branches on a failure's code, never on its text."""

from typing import Literal

FailureCode = Literal[
    "error",  # the tool refused, or a sub-goal that only reads was not met
    "unmet",  # a sub-goal that may write was not met
    "outage",  # retries did not cure it
    "arguments",
    "reference",  # an expression or statement raised
    "check",
    "broken_check",  # the check itself could not be evaluated
    "refused",  # by a rule of the run
    "repeat",  # held back, since it may repeat an earlier write
    "rejected",  # by a person
    "dropped",  # in doubt, and a person chose to go on without it
    "blocked",  # by another step
    "budget",  # or another reason for the whole run to stop
]
DECLINED = ("rejected", "dropped")
"""A person decided against the step."""
REPAIRABLE_FAILURES = (
    *("error", "unmet", "outage", "arguments", "reference"),
    *("check", "broken_check", "refused", "repeat"),
)
"""The step itself is at fault, so a repair or a new plan may help."""


class StepError(Exception):
    def __init__(
        self, code: FailureCode, message: str, result: str | None = None, internal: bool = False
    ) -> None:
        super().__init__(message)
        self.code: FailureCode = code
        self.result = result
        """The journal key of the call that it is about."""
        self.internal = internal
        """The message quotes a tool's exception, which is not for the end user to read."""


class StopError(StepError):
    """The whole run must end, with what it has done so far."""

    def __init__(self, reason: str, answer: str | None = None) -> None:
        super().__init__("budget", reason)
        self.answer = answer


class BudgetError(StopError):
    def __init__(self, setting: str, limit: float) -> None:
        super().__init__(f"the budget {setting}={limit:g} is spent")


class BadReplyError(StepError):
    def __init__(self, role: str, cause: str) -> None:
        super().__init__("error", f"the {role} model gave no usable reply: {cause}")


class HaltedError(Exception):
    """The run is stopping, so the call was not started."""
