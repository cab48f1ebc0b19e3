"""JSON Schemas: checking arguments against one, and writing one as a short type."""

import contextlib
import keyword
from collections.abc import Callable
from typing import Any, TypedDict
from urllib.parse import unquote

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError
from jsonschema.validators import extend, validator_for
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from referencing import Registry

from planloom.plan.values import compact

_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


class _Lenient(GenerateJsonSchema):
    """A type that JSON Schema cannot describe is any value, where pydantic would raise."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


class _AsReturned(_Lenient):
    """A plan gets these as Python objects, not as the text that JSON would make of them."""

    def _named(self, schema: Any) -> dict[str, Any]:
        return {"python": "Decimal" if schema["type"] == "decimal" else schema["type"]}

    decimal_schema = bytes_schema = date_schema = time_schema = _named
    datetime_schema = timedelta_schema = _named


def json_schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return dict(model.model_json_schema(schema_generator=_Lenient))


def schema_of(annotation: Any) -> dict[str, Any] | None:
    """The schema of a return annotation."""
    with contextlib.suppress(PydanticUserError):
        adapter = TypeAdapter(annotation)
        return adapter.json_schema(mode="serialization", schema_generator=_AsReturned)
    # Before Python 3.12 pydantic refuses typing.TypedDict, which LangChain can read.
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        holder = TypedDict("holder", {"value": annotation})  # noqa: UP013
        schema: dict[str, Any] = convert_to_json_schema(holder)["properties"]["value"]
        return schema
    return None


def schema_errors(schema: dict[str, Any]) -> Callable[[Any], list[tuple[str, str]]]:
    """A function that gives each wrong argument's name and what is wrong with it."""
    kind = validator_for(schema, default=Draft202012Validator)
    if kind is Draft202012Validator:
        try:
            kind.check_schema(schema)
        except SchemaError:  # servers often leave out `$schema` and mean an older draft
            kind = Draft7Validator

    def check_type(validator: Any, types: Any, value: Any, part: dict[str, Any]) -> Any:
        if value is None and part.get("nullable") is True:
            return ()
        return kind.VALIDATORS["type"](validator, types, value, part)

    # An empty registry, since by default a `$ref` to a URL is fetched.
    validator = extend(kind, {"type": check_type})(schema, registry=Registry())  # type: ignore[no-untyped-call]

    def errors_in(args: dict[str, Any]) -> list[tuple[str, str]]:
        with contextlib.suppress(Exception):
            errors = validator.iter_errors(args)
            return [(str(next(iter(error.path), "")), error.message) for error in errors]
        # A part that cannot be checked here, such as a pattern that only JavaScript reads, is
        # left to the tool. The other arguments are still checked.
        found = []
        for name, value in args.items():
            with contextlib.suppress(Exception):
                part = validator.evolve(schema=schema["properties"][name])
                found += [(name, error.message) for error in part.iter_errors(value)]
        return found

    return errors_in


def _resolved(reference: str, root: dict[str, Any]) -> Any:
    target: Any = root if reference.startswith("#/") or reference == "#" else None
    for part in reference.split("/")[1:]:
        key = unquote(part).replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return target


def type_text(schema: Any, root: dict[str, Any], depth: int = 5, optional: bool = False) -> str:
    """Such as `[{id:int, tags:[str]}]`. With `optional`, a key that may be left out has a `?`."""
    return _Types(root, optional).text(schema, depth)


class _Types:
    def __init__(self, root: dict[str, Any], optional: bool) -> None:
        self._root, self._optional = root, optional
        self._open: set[str] = set()

    def text(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict) or not depth:
            return "any"
        if isinstance(reference := schema.get("$ref"), str):
            if reference in self._open:
                return "any"
            self._open.add(reference)
            text = self.text(_resolved(reference, self._root), depth)
            self._open.remove(reference)
            return text
        if schema.get("nullable") is True:  # OpenAPI's way to say it
            return self.text(schema | {"nullable": False}, depth) + "|None"
        if "python" in schema:
            return str(schema["python"])
        if isinstance(schema.get("enum"), list) or "const" in schema:
            return "|".join(map(_literal, schema.get("enum") or [schema.get("const")]))
        kind = schema.get("type")
        if isinstance(kind, list):
            options = [{**schema, "type": each} for each in kind]
        else:
            options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or []
        if options and (isinstance(kind, list) or not schema.get("properties")):
            return "|".join(dict.fromkeys(self.text(option, depth) for option in options))
        if kind == "array":
            items = schema.get("prefixItems") or schema.get("items")
            if isinstance(items, list):
                return f"({', '.join(self.text(each, depth - 1) for each in items)})"
            item = self.text(items, depth - 1)
            return "list" if item == "any" else f"[{item}]"
        if schema.get("properties") and kind in ("object", None):
            return "{" + ", ".join(self._fields(schema, depth - 1)) + "}"
        if kind == "object":
            value = self.text(schema.get("additionalProperties"), depth - 1)
            return "dict" if value == "any" else f"{{<key>:{value}}}"
        form = schema.get("format") or schema.get("contentEncoding")
        return _NAMES.get(str(kind), "any") + (f"<{form}>" if form else "")

    def _fields(self, schema: dict[str, Any], depth: int) -> list[str]:
        return [
            f"{name}{'?' * (self._optional and not _is_required(name, schema))}"
            f":{self.text(field, depth)}{_note(field)}"
            for name, field in schema["properties"].items()
        ]


def _is_required(name: str, schema: dict[str, Any]) -> bool:
    return isinstance(required := schema.get("required"), list) and name in required


def _literal(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, bool) else compact(value)


def _note(field: Any) -> str:
    description = field.get("description") if isinstance(field, dict) else None
    return f" ({' '.join(str(description).split())})" if description else ""


def parameters_text(schema: dict[str, Any], star: str | None, double_star: str | None) -> str:
    """The inside of a Python signature. `star` and `double_star` name `*args` and `**kwargs`."""
    parts = []
    for name, field in (schema.get("properties") or {}).items():
        text = type_text(field, schema, optional=True)
        if name == star:
            parts.append(f"*{name}:{type_text(field.get('items'), schema)}{_note(field)}")
            continue
        if not _is_required(name, schema):
            default = field.get("default") if isinstance(field, dict) else None
            text = f"{text.removesuffix('|None') if default is None else text}={_literal(default)}"
        if name.isidentifier() and not keyword.iskeyword(name):
            parts.append(f"{name}:{text}{_note(field)}")
        else:
            parts.append(f"**{{{compact(name)}:{text}}}{_note(field)}")
    if more := schema.get("additionalProperties"):
        parts.append(f"**{double_star or 'more'}:{type_text(more, schema)}")
    return ", ".join(parts)
