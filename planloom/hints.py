"""What a tool declares about itself. It all lives in the LangChain tool's `metadata`."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypedDict, Unpack

from langchain_core.tools import BaseTool, StructuredTool

from planloom.errors import UsageError

ToolLike = BaseTool | Callable[..., Any]


class Seen(Protocol):
    """What a thread has come across so far, for tools that ask only in some cases."""

    def called(self, *tools: str) -> bool:
        """Whether a call to one of these tools has been made in the thread."""

    def user_texts(self) -> list[str]:
        """What the user supplied: messages, inputs and a given plan."""

    def results(self, *tools: str) -> list[Any]:
        """What these tools have returned in the thread's recent turns."""


Ask = Callable[[dict[str, Any], Seen], str | None]


class Hints(TypedDict, total=False):
    readOnlyHint: bool
    """The tool changes nothing. A tool that does not say so is taken to have side effects."""
    idempotentHint: bool
    """Repeating a call with the same arguments does no further harm."""
    returns: dict[str, Any]
    """A JSON Schema of the result, for a tool whose return annotation does not give it."""
    document: bool
    """The result is a document, so text that opens with "Error" is no failure."""
    source: str
    """The argument that names what was read (a path or URL), which answers may cite."""
    timeout: float
    """Seconds allowed for a call, in place of the `tool_timeout` setting."""
    max_concurrency: int
    """How many calls may run at once in this process."""
    rerun: bool
    """Each call in a plan is meant, as with a command, however like an earlier one it is."""
    errors_are_refusals: bool
    """An error that the tool returns always means that nothing was changed."""
    ask: Ask
    """Given a call's arguments, the text to show a person who must approve it, or None."""


def as_tool(tool: ToolLike) -> BaseTool:
    if isinstance(tool, BaseTool):
        return tool
    if not callable(tool) or not hasattr(tool, "__name__"):
        raise UsageError(f"{tool!r} is not a tool: pass a LangChain tool or a named function.")
    description = inspect.getdoc(tool) or tool.__name__.replace("_", " ")
    if inspect.iscoroutinefunction(tool):
        return StructuredTool.from_function(coroutine=tool, description=description)
    return StructuredTool.from_function(tool, description=description)


def declare(tool: ToolLike, **hints: Unpack[Hints]) -> BaseTool:
    """A copy of the tool that carries these hints."""
    if unknown := hints.keys() - Hints.__annotations__.keys():
        known = ", ".join(Hints.__annotations__)
        raise UsageError(f"Unknown hint {min(unknown)!r}: use one of {known}.")
    made = as_tool(tool)
    return made.model_copy(update={"metadata": {**(made.metadata or {}), **hints}})


def read_only(tool: ToolLike, **hints: Unpack[Hints]) -> BaseTool:
    """Declare that a tool changes nothing, so it may start early, overlap and be retried."""
    hints["readOnlyHint"] = True
    return declare(tool, **hints)


def idempotent(tool: ToolLike, **hints: Unpack[Hints]) -> BaseTool:
    """Declare that a tool writes, but that a repeated call does no further harm."""
    hints["idempotentHint"] = True
    return declare(tool, **hints)
