"""Letting a tool that reports progress outlast its time-out."""

from collections.abc import Callable
from contextvars import ContextVar

on_progress: ContextVar[Callable[[], None]] = ContextVar("on_progress", default=lambda: None)
"""Set around each call, to a function that restarts the call's timer."""


def extend() -> None:
    """Give the running call its whole time-out again. Call it where the tool itself runs."""
    on_progress.get()()
