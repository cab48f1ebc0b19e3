"""Reading a LangChain tool: the function behind it, what the planner gives it and what is injected.

LangChain loses arguments named `config`, `args` or `callbacks` on the way to a function, and cannot
spread `*args`. So the function is called directly, unless the tool's class has its own way to run.
"""

import contextlib
import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool
from langchain_core.tools import Tool as SingleInputTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from planloom.adapter.schemas import json_schema_of

_P = inspect.Parameter
_ENTRY_POINTS = ("invoke", "ainvoke", "run", "arun", "_parse_input", "_to_args_and_kwargs")
_LOST_NAMES = {"args", "kwargs", "callbacks", "run_manager", "self", "cls"}
_SINGLE_INPUT = {"properties": {"tool_input": {"type": "string"}}, "required": ["tool_input"]}


class Signature:
    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        wrapper = isinstance(tool, StructuredTool | SingleInputTool)
        base: Any = BaseTool
        if wrapper:
            base = StructuredTool if isinstance(tool, StructuredTool) else SingleInputTool

        def overrides(*names: str) -> bool:
            return any(getattr(type(tool), name) is not getattr(base, name) for name in names)

        self.direct = not overrides(*_ENTRY_POINTS, *(("_run", "_arun") if wrapper else ()))
        """Whether calling the function is all that LangChain would do."""
        coroutine = getattr(tool, "coroutine", None) if wrapper else None
        self.is_async = bool(coroutine) or overrides("_arun", "arun", "ainvoke")
        own = tool._arun if overrides("_arun") else tool._run
        self.function: Callable[..., Any] = (
            coroutine or (getattr(tool, "func", None) if wrapper else None) or own
        )
        self.single_input = isinstance(tool, SingleInputTool)
        self.parameters, self.types = _read(self.function)
        if tool.args_schema is None and not wrapper:
            # An `_arun(*args, **kwargs)` only passes on what `_run` describes.
            kinds = {each.kind for each in self.parameters.values()}
            if kinds <= {_P.VAR_POSITIONAL, _P.VAR_KEYWORD}:
                self.parameters, self.types = _read(tool._run)

    @cached_property
    def _inferred(self) -> bool:
        """Whether the tool's schema is LangChain's reading of the function, not its author's."""
        given = self._tool.args_schema
        if given is None:
            return not self.single_input
        if not isinstance(given, type) or given.__module__ != "langchain_core.utils.pydantic":
            return False
        names = {name.removeprefix("v__") for name in get_all_basemodel_annotations(given)}
        return names <= {*self.parameters, "args", "kwargs", "positional_only"}

    @cached_property
    def hidden(self) -> dict[str, Any]:
        """The parameters that the planner does not give, each with what it asks for."""
        given = self._tool.args_schema
        declared = get_all_basemodel_annotations(given) if isinstance(given, type) else {}
        hints = [*self.types.items(), *declared.items()]  # either may say that it is injected
        listed = given.get("properties", {}) if isinstance(given, dict) else declared
        hidden = {name: mark for name, hint in hints if (mark := _injection(hint))}
        hidden.pop("return", None)
        for name in ("callbacks", "run_manager", "runtime"):
            if name in self.parameters and name not in listed and name not in hidden:
                hint = self.types.get(name, Any)
                if name == "runtime" and not self._inferred:
                    hidden[name] = ToolRuntime
                elif name != "runtime" and (hint is Any or "Callback" in str(hint)):
                    hidden[name] = name
        # LangChain injects by this name alone. One with a type of its own is the planner's.
        if self._has_untyped_runtime:
            hidden["runtime"] = ToolRuntime
        return hidden

    @property
    def _has_untyped_runtime(self) -> bool:
        untyped = "runtime" in self.parameters and self.types.get("runtime", Any) is Any
        return untyped and self._inferred and self.direct

    def _parameter(self, kind: Any) -> str | None:
        found = (name for name, each in self.parameters.items() if each.kind is kind)
        return next(found, None) if self._rebuilt else None

    @cached_property
    def var_positional(self) -> str | None:
        return self._parameter(_P.VAR_POSITIONAL)

    @cached_property
    def var_keyword(self) -> str | None:
        return self._parameter(_P.VAR_KEYWORD)

    @cached_property
    def _rebuilt(self) -> bool:
        """Whether the schema has to be made here, since LangChain's would be missing or wrong."""
        odd = self._has_untyped_runtime or any(
            each.kind not in (_P.POSITIONAL_OR_KEYWORD, _P.KEYWORD_ONLY)
            or name in _LOST_NAMES
            or name.startswith("_")
            for name, each in self.parameters.items()
            if name not in self.hidden
        )
        return self._inferred and (self._tool.args_schema is None or (odd and self.direct))

    @cached_property
    def field_names(self) -> dict[str, str]:
        """The parameter behind each field of a rebuilt model. pydantic reserves many names."""
        names = [n for n in self.parameters if n not in self.hidden and n != self.var_keyword]
        return {f"field {at}": name for at, name in enumerate(names)} if self._rebuilt else {}

    @cached_property
    def model(self) -> type[Any] | None:
        """What parses the arguments of a call. A tool with a JSON Schema has nothing."""
        given = self._tool.args_schema
        if not self._rebuilt:
            return given if isinstance(given, type) else None
        known = getattr(given, "model_fields", {})
        fields: dict[str, Any] = {}
        for field, name in self.field_names.items():
            hint, default = self.types.get(name, Any), self.parameters[name].default
            if name == self.var_positional:
                hint, default = list[hint], []  # type: ignore[valid-type]
            notes = [each for each in getattr(hint, "__metadata__", ()) if isinstance(each, str)]
            described = getattr(known.get(name), "description", None) or next(iter(notes), None)
            extras = [default] if isinstance(default, FieldInfo) else []
            extras += [Field(description=described)] if described else []
            hint = Annotated[hint, *extras, Field(alias=name)]
            fields[field] = hint if default is _P.empty or default in extras else (hint, default)
        config = ConfigDict(arbitrary_types_allowed=True)
        if self.var_keyword:
            config["extra"] = "allow"
            fields["__pydantic_extra__"] = dict[str, self.types.get(self.var_keyword, Any)]  # type: ignore[misc]
        model: type[Any] = create_model(self._tool.name, __config__=config, **fields)
        return model

    @cached_property
    def shown_model(self) -> type[Any] | None:
        """What checks arguments ahead of a call: the tool's own model, if nothing is injected."""
        if self.model and self.hidden.keys() & get_all_basemodel_annotations(self.model).keys():
            shown = self._tool.tool_call_schema
            return shown if isinstance(shown, type) else None
        return self.model

    @cached_property
    def schema(self) -> dict[str, Any]:
        if self.single_input and self._tool.args_schema is None:
            return {"type": "object", **_SINGLE_INPUT}
        if self.shown_model and not issubclass(self.shown_model, BaseModel):  # pydantic 1
            return dict(self.shown_model.schema())
        shown: Any = self.model if self._rebuilt else self._tool.tool_call_schema
        if isinstance(shown, dict):
            return shown
        schema = json_schema_of(shown)
        if getattr(self.model, "model_config", {}).get("extra") == "allow":
            schema.setdefault("additionalProperties", True)
        return schema

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The other name of each aliased field, and the name that the schema has for it."""
        if self._rebuilt or self.model is None:
            return {}
        shown = self.schema.get("properties", {})
        aliases: dict[str, str] = {}
        v2 = issubclass(self.model, BaseModel)
        for name, field in (self.model.model_fields if v2 else self.model.__fields__).items():
            alias = getattr(field, "validation_alias", None) or field.alias
            if isinstance(alias, str) and (name in shown) != (alias in shown):
                aliases |= {alias: name} if name in shown else {name: alias}
        return aliases

    def spread(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Values by name as the positional and keyword arguments of the function."""
        if self.single_input:
            given = [name for name in values if name not in self.hidden]
            return [values.pop(name) for name in given], values
        positional = []
        for name, each in self.parameters.items():
            if name == self.var_positional:
                positional += values.pop(name)
            elif name in values and (
                each.kind is _P.POSITIONAL_ONLY
                or (each.kind is _P.POSITIONAL_OR_KEYWORD and self.var_positional)
            ):
                positional.append(values.pop(name))
        return positional, values


def _read(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], dict[str, Any]]:
    """A function's parameters and their types, as far as it has any."""
    parameters, types = {}, {}
    with contextlib.suppress(TypeError, ValueError):
        parameters = dict(inspect.signature(function).parameters)
    with contextlib.suppress(NameError, TypeError):
        inner = function.func if isinstance(function, partial) else function
        types = get_type_hints(inner, include_extras=True)
    return parameters, types


def _injection(hint: Any) -> Any:
    """What an annotation asks to have injected, if anything."""
    if hint is RunnableConfig:
        return RunnableConfig
    if hint is ToolRuntime or get_origin(hint) is ToolRuntime:
        return ToolRuntime
    for kind in (InjectedState, InjectedStore, InjectedToolCallId, InjectedToolArg):
        if hint is kind or isinstance(hint, kind):
            return hint if isinstance(hint, InjectedState) else kind
    marks = [mark for part in get_args(hint) if (mark := _injection(part))]
    return next(
        (mark for mark in marks if mark is not InjectedToolArg), marks[0] if marks else None
    )
