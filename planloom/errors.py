"""Faults that the user must mend. Each message is one line: the cause, then the remedy."""


class PlanloomError(Exception):
    """The base of every error that Planloom raises."""


class UsageError(PlanloomError, ValueError):
    """The agent was built or called wrongly."""


class PlanError(UsageError):
    """A plan is not valid. `faults` lists everything that is wrong with it."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = list(faults)

    def __str__(self) -> str:
        return "The plan is not valid: " + "; ".join(self.faults)


# LangGraph's server shows the message of a RuntimeError or ValueError, and hides most others.
class ModelError(PlanloomError, RuntimeError):
    """The model cannot be reached or refuses to serve. The thread can be resumed."""

    original: Exception | None = None
    """The provider's own exception. It is not chained, since its message can quote the key."""


class StorageError(PlanloomError, RuntimeError):
    """The database cannot be read or written. No side effect is started without it."""


class ThreadBusyError(PlanloomError, RuntimeError):
    """Another run holds the thread."""
