"""A user's tool as the runtime sees it: its hints, its schema and one way to call it."""

import contextlib
import copy
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import date, time
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from planloom.adapter.arguments import Arguments
from planloom.adapter.invocation import ToolResult, invoke
from planloom.adapter.schemas import parameters_text, schema_of, type_text
from planloom.adapter.signatures import Signature
from planloom.concurrency import limit_of
from planloom.errors import UsageError
from planloom.hints import Ask, ToolLike, as_tool
from planloom.plan.values import compact, fingerprint, jsonable, preview
from planloom.redaction import redact

__all__ = ["Listed", "Tool", "ToolResult", "adapt", "idempotency_key"]

Listed = Literal["signature", "name", "hidden"]
"""How much the planner's prompt says of a tool."""

_MCP_ADAPTERS = ("langchain.mcp", "langchain_mcp_adapters", "planloom.tools.mcp")
_KEY: ContextVar[str] = ContextVar("planloom_idempotency_key")


def idempotency_key() -> str:
    """Inside a tool: this action's key, which stays the same across retries, kills and replans."""
    try:
        return _KEY.get()
    except LookupError:
        raise UsageError(
            "idempotency_key() works only inside a tool that Planloom calls."
        ) from None


class Tool:
    def __init__(self, given: ToolLike, review: Mapping[str, Any] | None = None) -> None:
        tool = self.original = as_tool(given)
        metadata = tool.metadata or {}
        mcp = metadata.get("mcp", {}).get("tool", {}).get("annotations", {})
        hints = {
            "readOnlyHint": mcp.get("read_only_hint"),
            "idempotentHint": mcp.get("idempotent_hint"),
            **mcp,
            **metadata,
        }
        self.name = tool.name
        self.python_name = _identifier(tool.name)
        """What a plan calls it. `adapt` makes it unique."""
        self.writes = hints["readOnlyHint"] is not True
        self.safe = not self.writes or hints["idempotentHint"] is True
        """Whether calling it again can do no harm."""
        self.undeclared = hints["readOnlyHint"] is None and hints["idempotentHint"] is None
        self.document = bool(hints.get("document"))
        self.source: str | None = hints.get("source")
        self.timeout: float | None = hints.get("timeout")
        self.ask: Ask | None = hints.get("ask")
        self.rerun = bool(hints.get("rerun"))
        self.errors_are_refusals = bool(hints.get("errors_are_refusals"))
        self.return_direct = tool.return_direct
        self.review = review
        """Its entry in `interrupt_on`."""
        self.listed: Listed = "signature"

        self.signature = Signature(tool)
        self.has_artifact = tool.response_format == "content_and_artifact"
        module = getattr(self.signature.function, "__module__", None) or ""
        self.from_mcp = "mcp" in metadata or module.startswith(_MCP_ADAPTERS)
        """Its ToolException only passes on a server's error, which may follow the effect."""
        self._returns = hints.get("returns")
        function = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
        size = hints.get("max_concurrency")
        self.limit = limit_of(function or tool, size) if size else contextlib.nullcontext()

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.python_name, self.signature)

    @cached_property
    def unhandled(self) -> BaseTool:
        """A copy that raises its errors and returns its result as it is."""
        off = dict.fromkeys(("handle_tool_error", "handle_validation_error", "verbose"), False)
        return self.original.model_copy(
            update={**off, "response_format": "content", "callbacks": None}
        )

    @property
    def schema(self) -> dict[str, Any]:
        return self.signature.schema

    @property
    def parameters(self) -> list[str]:
        """The names of its arguments, in positional order."""
        return list(self.arguments.fields)

    @cached_property
    def result_type(self) -> str:
        """The declared shape of its result, or nothing if that says too little to be of use."""
        schema = self._returns
        if schema is None and "return" in self.signature.types and not self.has_artifact:
            declared = self.signature.types["return"]
            schema = None if _is_envelope(declared) else schema_of(declared)
        text = type_text(schema, schema or {})
        return "" if text in ("any", "dict", "list", "[dict]") else text

    @cached_property
    def listing(self) -> str:
        """Its line in the planner's list of tools."""
        signature = self.signature
        parameters = parameters_text(self.schema, signature.var_positional, signature.var_keyword)
        result = f" -> {self.result_type}" if self.result_type else ""
        description = " ".join(self.original.description.split())
        return f"{self.python_name}({parameters}){result}{' [writes]' * self.writes}: {description}"

    def listed_as(self, listed: Listed) -> "Tool":
        twin = copy.copy(self)
        twin.listed = listed
        return twin

    def bind(self, positional: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a Python call, by name. Raises TypeError where Python would."""
        return self.arguments.bind(positional, keywords)

    def fit(
        self, args: dict[str, Any], as_json_text: Callable[[Any], str] = compact
    ) -> dict[str, Any]:
        """Arguments in the form that the tool takes, such as text where only text will do."""
        return self.arguments.fit(args, as_json_text)

    def fingerprint(self, args: dict[str, Any]) -> str:
        """The same for calls that are one call to the tool: 10 or "10", a default given or not."""
        args = self.arguments.normalised(args) if self.writes else args
        fields = self.arguments.fields
        return fingerprint(
            self.name,
            {
                name: jsonable(value) if isinstance(value, date | time) else value
                for name, value in args.items()
                if not _is_default(value, fields.get(name))
            },
        )

    def argument_errors(self, args: dict[str, Any], unknown: Iterable[str] = ()) -> list[str]:
        """What is wrong with these arguments. Those in `unknown` have no value yet."""
        if not (found := self.arguments.errors(args, unknown)):
            return []
        details = "; ".join(
            f"{name or 'arguments'}: {preview(redact(why[:2000]), 200)}" for name, why in found[:8]
        )
        head = f"{self.python_name}({', '.join(self.parameters)})"
        return [f"{head} cannot take these arguments ({details})"]

    async def call(
        self,
        args: dict[str, Any],
        call_id: str,
        idempotency_key: str,
        config: RunnableConfig,
        runtime: ToolRuntime[Any, Any],
    ) -> ToolResult:
        """Run the tool once, with arguments that have been through `fit`. Exceptions propagate."""
        token = _KEY.set(idempotency_key)
        try:
            return await invoke(self, args, call_id, config, runtime)
        finally:
            _KEY.reset(token)


def _is_envelope(annotation: Any) -> bool:
    """Whether it may be a message or a command, of which a plan gets only the content."""
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, ToolMessage | Command):
        return True
    return any(map(_is_envelope, get_args(annotation)))


def _is_default(value: Any, field: Any) -> bool:
    return isinstance(field, dict) and "default" in field and bool(field["default"] == value)


def _identifier(name: str) -> str:
    # Python itself reads identifiers in this normal form.
    name = re.sub(r"^(?=\d|$)", "_", unicodedata.normalize("NFKC", name))
    name = "".join(each if f"_{each}".isidentifier() else "_" for each in name)
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else f"_{name}"


def adapt(tools: Iterable[ToolLike], interrupt_on: Mapping[str, Any]) -> dict[str, Tool]:
    adapted: dict[str, Tool] = {}
    for given in map(as_tool, tools):
        if given.name in adapted:
            raise UsageError(f"Two tools are named {given.name!r}: rename one of them.")
        review = interrupt_on.get(given.name)
        if review is True:
            review = {"allowed_decisions": ["approve", "edit", "reject", "respond"]}
        tool = adapted[given.name] = Tool(given, review or None)
        if review is False:
            tool.ask = None
    if stray := interrupt_on.keys() - adapted.keys():
        raise UsageError(
            f"interrupt_on names {min(stray)!r}, which is no tool: check its spelling."
        )
    taken = {name for name, tool in adapted.items() if tool.python_name == name}
    for name in sorted(adapted.keys() - taken):
        while adapted[name].python_name in taken:
            adapted[name].python_name += "_"
        taken.add(adapted[name].python_name)
    return adapted
