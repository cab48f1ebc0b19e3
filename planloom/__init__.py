"""Planloom: the model proposes; code validates, runs, verifies and remembers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from planloom.errors import (
    ModelError,
    PlanError,
    PlanloomError,
    StorageError,
    ThreadBusyError,
    UsageError,
)

if TYPE_CHECKING:
    from planloom.adapter.tool import idempotency_key
    from planloom.graphs.factory import create_plan_agent
    from planloom.hints import declare, idempotent, read_only
    from planloom.llm.providers import chat_model
    from planloom.plan.schema import Plan, Step
    from planloom.run.agent import Checks
    from planloom.settings import Settings

# Imported on first use: LangChain takes most of a second, which `planloom --help` must not pay.
_HOMES = {
    "Checks": "run.agent",
    "Plan": "plan.schema",
    "Settings": "settings",
    "Step": "plan.schema",
    "chat_model": "llm.providers",
    "create_plan_agent": "graphs.factory",
    "declare": "hints",
    "idempotency_key": "adapter.tool",
    "idempotent": "hints",
    "read_only": "hints",
}

__all__ = [
    "Checks",
    "ModelError",
    "Plan",
    "PlanError",
    "PlanloomError",
    "Settings",
    "Step",
    "StorageError",
    "ThreadBusyError",
    "UsageError",
    "chat_model",
    "create_plan_agent",
    "declare",
    "idempotency_key",
    "idempotent",
    "read_only",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'planloom' has no attribute {name!r}")
    return getattr(import_module(f"planloom.{_HOMES[name]}"), name)
