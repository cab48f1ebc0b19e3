"""A user's tool as the runtime sees it: its hints, its schema and one way to call it."""

import contextlib
import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cached_property, partial, wraps
from typing import Any, get_args, get_origin, get_type_hints

from jsonschema import Draft202012Validator
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import BaseModel, ValidationError

from planloom.calls.schemas import fields_text, schema_of, type_text
from planloom.concurrency import in_thread, limit_of
from planloom.errors import UsageError
from planloom.hints import Ask, ToolLike, as_tool
from planloom.plan.values import fingerprint, preview

_SCALARS = (int, float, bool, str)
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
        self.writes = hints["readOnlyHint"] is not True
        self.safe = not self.writes or hints["idempotentHint"] is True
        """Whether calling it again can do no harm."""
        self.undeclared = hints["readOnlyHint"] is None and hints["idempotentHint"] is None
        self.document = bool(hints.get("document"))
        self.source: str | None = hints.get("source")
        self.timeout: float | None = hints.get("timeout")
        self.ask: Ask | None = hints.get("ask")
        self.review = review
        """Its entry in `interrupt_on`."""

        self._returns = hints.get("returns")
        function = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
        size = hints.get("max_concurrency")
        self.limit = limit_of(function or tool, size) if size else contextlib.nullcontext()
        self._sync = (
            getattr(tool, "coroutine", None) is None
            if function
            else type(tool)._arun is BaseTool._arun
        )
        self._types: dict[str, Any] = {}
        with contextlib.suppress(NameError, TypeError):
            self._types = get_type_hints(function or tool._run, include_extras=True)
        declared = self._types | get_all_basemodel_annotations(tool.get_input_schema())
        self._injected = {name: mark for name, hint in declared.items() if (mark := _mark(hint))}
        # Called with an id, LangChain turns the result into text, so only tools that ask get one.
        self._needs_id = any(_is(mark, InjectedToolCallId) for mark in self._injected.values())
        self._has_artifact = tool.response_format == "content_and_artifact"
        guarded = {"coroutine": _without_exit(function)} if function and not self._sync else {}
        self._tool = tool.model_copy(
            update={
                **guarded,
                "handle_tool_error": False,
                "handle_validation_error": False,
                "response_format": tool.response_format if self._needs_id else "content",
                "metadata": {key: value for key, value in metadata.items() if key != "ask"},
            }
        )

    @cached_property
    def _model(self) -> type[BaseModel] | None:
        """The tool's own model if it can be used, since that has the tool's own validators."""
        own, shown = self.original.args_schema, self.original.tool_call_schema
        if not (isinstance(shown, type) and issubclass(shown, BaseModel)):
            return None
        if isinstance(own, type) and issubclass(own, BaseModel):
            return own if own.model_fields.keys() == shown.model_fields.keys() else shown
        return shown

    @cached_property
    def schema(self) -> dict[str, Any]:
        shown: Any = self.original.tool_call_schema
        if isinstance(shown, dict):
            return shown
        return dict(shown.model_json_schema() if self._model else shown.schema())

    @cached_property
    def _validator(self) -> Draft202012Validator:
        return Draft202012Validator(self.schema)

    @cached_property
    def result_type(self) -> str:
        """The declared shape of its result, or nothing if that says too little to be of use."""
        schema = self._returns
        if schema is None and "return" in self._types and not self._has_artifact:
            schema = schema_of(self._types["return"])
        text = type_text(schema, schema or {})
        return "" if text in ("any", "dict", "list", "[dict]") else text

    @cached_property
    def listing(self) -> str:
        result = f" -> {self.result_type}" if self.result_type else ""
        head = f"{self.name}({fields_text(self.schema, self.schema)}){result}"
        description = " ".join(self.original.description.split())
        return f"{head}{' [writes]' if self.writes else ''}: {description}"

    def fit(self, args: dict[str, Any]) -> dict[str, Any]:
        """Write a number as text where only text will do."""
        fields = self.schema.get("properties", {})
        return {
            name: str(value)
            if type(value) in (int, float) and type_text(fields.get(name), self.schema) == "str"
            else value
            for name, value in args.items()
        }

    def mark(self, args: dict[str, Any]) -> str:
        """The same for calls that are one call to the tool: 10 or "10", a default given or not."""
        if self.writes and self._model:
            with contextlib.suppress(Exception):  # `faults` reports it
                parsed = vars(self._model.model_validate(args))
                args = args | {k: parsed[k] for k in args if type(parsed.get(k)) in _SCALARS}
        fields = self.schema.get("properties", {})
        defaults = {
            k: f["default"] for k, f in fields.items() if isinstance(f, dict) and "default" in f
        }
        return fingerprint(
            self.name, {k: v for k, v in args.items() if (k, v) not in defaults.items()}
        )

    def faults(self, args: dict[str, Any], unknown: Iterable[str] = ()) -> list[str]:
        """What is wrong with these arguments. Those in `unknown` have no value yet."""
        fields, unknown, args = self.schema.get("properties", {}), set(unknown), self.fit(args)
        free = self.schema.get("additionalProperties") or "properties" not in self.schema
        found = [
            *((name, "no such argument") for name in args if name not in fields and not free),
            *((name, "missing") for name in self.schema.get("required", ()) if name not in args),
        ]
        if not found and not unknown >= args.keys():
            found = [(name, why) for name, why in self._wrong(args) if name not in unknown]
            found = [(name, why) for name, why in found if name or not unknown]
        if not found:
            return []
        details = "; ".join(
            f"{name or 'arguments'}: {preview(why, 200)}" for name, why in found[:8]
        )
        return [f"{self.name}({', '.join(fields)}) cannot take these arguments ({details})"]

    def _wrong(self, args: dict[str, Any]) -> list[tuple[str, str]]:
        if self._model is None:
            errors = self._validator.iter_errors(args)
            return [(str(next(iter(error.path), "")), error.message) for error in errors]
        try:
            self._model.model_validate(args)
        except ValidationError as error:
            return [
                (str(next(iter(e["loc"]), "")), f"{e['msg']}, got {preview(repr(e['input']), 80)}")
                for e in error.errors()
            ]
        except Exception as error:  # a validator of the tool's own that met the unexpected
            return [("", repr(error))]
        return []

    async def call(
        self, args: dict[str, Any], key: str, config: RunnableConfig, runtime: ToolRuntime[Any, Any]
    ) -> Any:
        """The tool's result as it returned it. An error status is raised as ToolException."""
        _KEY.set(key)
        given: Any = copy.deepcopy(args) | _injections(self._injected, runtime)
        if self._needs_id:
            given = {"type": "tool_call", "name": self.name, "args": given, "id": key}
        if self._sync:
            result = await in_thread(partial(self._tool.invoke, given, config))
        else:
            result = await self._tool.ainvoke(given, config)
        # A decorator can hide that a function is async, and a generator works only when read.
        if inspect.isawaitable(result):
            result = await result
        if inspect.isasyncgen(result):
            result = [each async for each in result]
        elif inspect.isgenerator(result):
            result = await in_thread(partial(list, result))
        return self._unwrap(result)

    def _unwrap(self, result: Any) -> Any:
        artifact = None
        if isinstance(result, ToolMessage):
            if result.status == "error":
                raise ToolException(result.text)
            result, artifact = result.content, result.artifact
            if self._needs_id and isinstance(result, str) and self._types.get("return") is not str:
                with contextlib.suppress(ValueError):
                    result = json.loads(result)
        elif self._has_artifact and isinstance(result, tuple):
            result, artifact = result
        if isinstance(artifact, dict) and artifact.keys() == {"structured_content"}:  # from MCP
            return artifact["structured_content"]
        return result if artifact is None else {"content": result, "artifact": artifact}


def _without_exit(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """SystemExit in a task would stop the event loop, and every run on it."""

    @wraps(function)
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return await function(*args, **kwargs)
        except SystemExit as error:
            raise RuntimeError(repr(error)) from error

    return guarded


def _is(mark: Any, kind: type) -> bool:
    return mark is kind or isinstance(mark, kind)


def _mark(hint: Any) -> Any:
    """What an annotation asks to have injected, if anything."""
    if hint is ToolRuntime or get_origin(hint) is ToolRuntime:
        return ToolRuntime
    for part in get_args(hint):
        if any(_is(part, kind) for kind in (InjectedState, InjectedStore, InjectedToolCallId)):
            return part
        if mark := _mark(part):
            return mark
    return None


def _injections(marks: dict[str, Any], runtime: ToolRuntime[Any, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, mark in marks.items():
        if mark is ToolRuntime:
            values[name] = runtime
        elif _is(mark, InjectedStore):
            values[name] = runtime.store
        elif _is(mark, InjectedState):
            field = getattr(mark, "field", None)
            values[name] = runtime.state.get(field) if field else runtime.state
    return values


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
    return adapted
