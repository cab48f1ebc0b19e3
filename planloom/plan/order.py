"""The order that side effects impose on steps, beyond the results they refer to."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from planloom.plan.schema import Step


class ToolFacts(Protocol):
    """What a plan is checked against."""

    @property
    def writes(self) -> bool: ...

    @property
    def python_name(self) -> str: ...

    def bind(self, positional: Sequence[Any], keywords: dict[str, Any], /) -> dict[str, Any]:
        """The arguments by name. Raises TypeError as a function would."""

    def argument_errors(self, args: dict[str, Any], unknown: Iterable[str] = (), /) -> list[str]:
        """What is wrong with these arguments. Those in `unknown` have no value yet."""


Tools = Mapping[str, ToolFacts]


def tools_of(step: Step, tools: Tools) -> list[str]:
    """The tools that a step can reach. An agent step that names none has all the reads."""
    names: list[str] = []
    for body in step.bodies:
        if body.agent and body.tools is None:
            names += [name for name, tool in tools.items() if not tool.writes]
        names += [body.tool] if body.tool else body.tools or []
    return names


def may_write(step: Step, tools: Tools) -> bool:
    return any(name not in tools or tools[name].writes for name in tools_of(step, tools))


class Order:
    """Takes steps in the plan's order and says which earlier ones each must wait for.

    A write waits for all earlier steps, and any use of a tool waits for earlier writes. Naming only
    the steps since the last ordered write says the same, and keeps a long plan linear.
    """

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._steps: list[str] = []
        self._writes: list[str] = []

    def add(self, step: Step) -> list[str]:
        writes = may_write(step, self._tools)
        if writes and not step.independent:
            earlier, self._steps, self._writes = self._steps, [], []
        elif step.independent or not tools_of(step, self._tools):
            earlier = []
        else:
            earlier = list(self._writes)
        self._steps.append(step.id)
        if writes:
            self._writes.append(step.id)
        return earlier
