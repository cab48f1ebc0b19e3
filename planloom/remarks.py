"""What a tool tells the planner beside its result, and the turn that its call belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from langchain_core.tools import ToolException

current_turn: ContextVar[str] = ContextVar("planloom_current_turn")
"""The turn that is calling a tool. File tools keep what `undo` needs under this key."""

_remarks: ContextVar[list[str]] = ContextVar("planloom_remarks")


class CloseCall(str):
    """A remark on a guess that could give a wrong value."""


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Gather the remarks of a tool call. A thread that runs it needs a copy of the context."""
    remarks: list[str] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def remark(text: str) -> None:
    """Tell the planner something that the result does not show, such as what was left out."""
    remarks = _remarks.get(None)
    if remarks is not None and text not in remarks:
        remarks.append(text)


def close_call(doubt: str, choice: str, remedy: str) -> None:
    """Report a guess that could give a wrong value. With no one to tell, refuse to guess."""
    if _remarks.get(None) is None:
        raise ToolException(f"{doubt}: {remedy}.")
    remark(CloseCall(f"{doubt}. {choice}. If that is wrong, {remedy}."))
