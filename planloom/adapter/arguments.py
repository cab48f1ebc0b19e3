"""A tool's parameters: their schema, what is wrong with given arguments, and their parsing."""

import base64
import contextlib
from collections.abc import Callable, Iterable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

from langchain_core.tools import ToolException
from pydantic import BaseModel, ValidationError, v1

from planloom.adapter.schemas import schema_errors, type_text
from planloom.adapter.signatures import Signature
from planloom.plan.values import compact, jsonable, opaque_in, preview
from planloom.plan.values.encoding import as_number

_WRITTEN_AS_TEXT = (int, float, Decimal, date, time)


class ArgumentsError(ToolException):
    """The arguments were refused before any of the tool's code ran."""


class Arguments:
    def __init__(self, name: str, signature: Signature) -> None:
        self._name = name
        self._signature = signature
        self.schema = signature.schema
        self.fields: dict[str, Any] = self.schema.get("properties") or {}

    @cached_property
    def _types(self) -> dict[str, set[str]]:
        """The kinds of value that each parameter takes."""
        return {
            name: set(type_text(field, self.schema, 2).split("|"))
            for name, field in self.fields.items()
        }

    @cached_property
    def required(self) -> list[str]:
        required = self.schema.get("required")
        return required if isinstance(required, list) else []

    def bind(self, positional: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        names, rest = list(self.fields), self._signature.var_positional
        if rest and len(positional) > (at := names.index(rest)):
            positional = [*positional[:at], list(positional[at:])]
        if len(positional) > len(names):
            raise TypeError(
                f"{self._name}() takes {len(names)} positional argument{'s' * (len(names) != 1)}"
                f" but {len(positional)} {'was' if len(positional) == 1 else 'were'} given"
            )
        args = dict(zip(names, positional, strict=False))
        for given, value in keywords.items():
            if (name := self._signature.aliases.get(given, given)) in args:
                raise TypeError(f"{self._name}() got multiple values for argument {name!r}")
            args[name] = value
        if unknown := self.unknown(args):
            raise TypeError(f"{self._name}() got an unexpected keyword argument {unknown[0]!r}")
        if missing := [repr(name) for name in self.required if name not in args]:
            raise TypeError(f"{self._name}() is missing required arguments: {', '.join(missing)}")
        return args

    def unknown(self, args: dict[str, Any]) -> list[str]:
        more = self.schema.get("additionalProperties", False)
        composed = self.schema.keys() & {"patternProperties", "allOf", "anyOf", "oneOf", "$ref"}
        if more is not False or composed or "properties" not in self.schema:
            return []
        return [name for name in args if name not in self.fields and name not in self.required]

    def fit(self, args: dict[str, Any], as_json_text: Callable[[Any], str]) -> dict[str, Any]:
        aliases, spread = self._signature.aliases, self._signature.var_keyword
        if spread and isinstance(args.get(spread), dict):  # as LangChain's schema has it
            args = args[spread] | {name: each for name, each in args.items() if name != spread}
        fitted = {}
        for given, value in args.items():
            name = given if aliases.get(given) in args else aliases.get(given, given)
            types = self._types.get(name, {"any"})
            if value is None and not types & {"None", "any"} and self._defaults_to_none(name):
                continue
            fitted[name] = self._fitted(value, types, as_json_text)
        return fitted

    def _defaults_to_none(self, name: str) -> bool:
        """The listing shows it as `=None`, so None means that it is not given."""
        return name not in self.required and self.fields[name].get("default") is None

    def _fitted(self, value: Any, types: set[str], as_json_text: Callable[[Any], str]) -> Any:
        if types - {"None"} == {"str"} and not isinstance(value, bool):
            if isinstance(value, _WRITTEN_AS_TEXT):
                return jsonable(value) if isinstance(value, date | time) else str(value)
            if isinstance(value, dict | list) and not opaque_in(value):
                return as_json_text(value)
        if self._signature.model:
            return value
        if isinstance(value, bytes) and types & {"str<byte>", "str<base64>"}:
            return base64.b64encode(value).decode()
        return _for_json(value)

    def errors(self, args: dict[str, Any], unknown: Iterable[str]) -> list[tuple[str, str]]:
        unknown = {self._signature.aliases.get(name, name) for name in unknown}
        args = self.fit(args, compact)
        found = [
            *((name, "no such argument") for name in self.unknown(args)),
            *((name, "missing") for name in self.required if name not in args),
            *(
                (name, f"it holds a {opaque.type} object, which has no form as data")
                for name, value in args.items()
                if (opaque := opaque_in(value))
            ),
        ]
        if found or unknown >= args.keys():
            return found
        wrong = [(name, why) for name, why in self._wrong(args) if name not in unknown]
        return [(name, why) for name, why in wrong if name or not unknown]

    def _wrong(self, args: dict[str, Any]) -> list[tuple[str, str]]:
        if self._signature.shown_model is None:
            return self._schema_errors(args)
        try:
            _validate(self._signature.shown_model, args)
        except (ValidationError, v1.ValidationError) as error:
            return [(self._signature.aliases.get(n, n), why) for n, why in _reasons(error)]
        except Exception as error:  # a validator of the tool's own that met the unexpected
            return [("", repr(error))]
        return []

    @cached_property
    def _schema_errors(self) -> Callable[[Any], list[tuple[str, str]]]:
        return schema_errors(self.schema)

    def normalised(self, args: dict[str, Any]) -> dict[str, Any]:
        """Scalars as the tool will get them: 10 for "10"."""
        parsed = {}
        if (model := self._signature.shown_model) and issubclass(model, BaseModel):
            with contextlib.suppress(Exception):  # `errors` reports it
                parsed = self._values(_validate(model, args))
        return {
            name: parsed[name] if type(parsed.get(name)) in (int, float, bool, str) else each
            for name, each in args.items()
        }

    def as_received(self, args: dict[str, Any]) -> dict[str, Any]:
        """As `normalised`, and inside nested models too: what a guard must judge."""
        if (model := self._signature.shown_model) and issubclass(model, BaseModel):
            with contextlib.suppress(Exception):  # `errors` reports it
                dumped = _validate(model, args).model_dump(exclude_unset=True)
                names = self._signature.field_names
                return args | {names.get(name, name): each for name, each in dumped.items()}
        return args

    def parse(self, args: dict[str, Any], injected: dict[str, Any]) -> dict[str, Any]:
        """The function's own arguments, through the tool's validators and with its defaults."""
        if (model := self._signature.model) is None:
            return args | injected
        declared = {name: each for name, each in injected.items() if name in _fields_of(model)}
        try:
            values = self._values(_validate(model, args | declared))
        except (ValidationError, v1.ValidationError) as error:
            details = "; ".join(f"{name or 'arguments'}: {why}" for name, why in _reasons(error))
            raise ArgumentsError(f"{self._name} refused its arguments ({details})") from error
        except Exception as error:
            raise ArgumentsError(f"{self._name} refused its arguments ({error!r})") from error
        hidden = {name: args[name] for name in self._signature.hidden if name in args}
        return hidden | values | injected

    def _values(self, parsed: Any) -> dict[str, Any]:
        names = self._signature.field_names
        extra = getattr(parsed, "model_extra", None) or {}
        return {names.get(name, name): each for name, each in vars(parsed).items()} | extra


def _fields_of(model: type[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = (
        model.model_fields if issubclass(model, BaseModel) else model.__fields__
    )
    return fields


def _validate(model: type[Any], args: dict[str, Any]) -> Any:
    if issubclass(model, BaseModel):
        return model.model_validate(args, by_alias=True, by_name=True)
    aliases = {name: field.alias for name, field in model.__fields__.items()}
    return model.parse_obj({aliases.get(name, name): each for name, each in args.items()})


def _reasons(error: ValidationError | v1.ValidationError) -> list[tuple[str, str]]:
    reasons = []
    each: Any
    for each in error.errors():
        name, *path = [str(part) for part in each["loc"]] or [""]
        where = f"at {'.'.join(path)}, " if path else ""
        # For the whole model the input is all the arguments, with the injected ones.
        shown = name and "input" in each and each["type"] != "missing"
        got = f", got {preview(repr(each['input']), 80)}" if shown else ""
        reasons.append((name, f"{where}{each['msg']}{got}"))
    return reasons


def _for_json(value: Any) -> Any:
    """For a tool with only a JSON Schema. What JSON would change is left for that to refuse."""
    if isinstance(value, dict):
        keys = [str(key) if type(key) is int else key for key in value]
        items = zip(keys if len(set(keys)) == len(keys) else value, value.values(), strict=True)
        return {key: _for_json(each) for key, each in items}
    if isinstance(value, list | tuple):
        return [_for_json(each) for each in value]
    if isinstance(value, Decimal):
        number = as_number(value)
        return str(value) if isinstance(number, Decimal) else number
    return jsonable(value) if isinstance(value, date | time | timedelta | set) else value
