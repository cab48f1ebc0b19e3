"""Telling a tool that it runs a second time, which LangGraph's `interrupt()` does not."""

from contextvars import ContextVar

is_rerun: ContextVar[bool] = ContextVar("is_rerun", default=False)
"""True around a call that stopped at `interrupt()` and now runs again with the answer."""
