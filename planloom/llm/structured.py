"""Replies that must be JSON of a given schema."""

from functools import cached_property
from types import UnionType
from typing import Any, Union, get_args, get_origin, is_typeddict

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import PydanticUserError, TypeAdapter
from referencing import Registry
from referencing.exceptions import Unresolvable

from planloom.errors import UsageError
from planloom.plan.replies import read_json
from planloom.plan.values import compact, plain, preview


def misfit(value: Any, schema: dict[str, Any]) -> str | None:
    """How a value fails a schema. The empty registry keeps a `$ref` from fetching anything."""
    try:
        error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(value))
    except (Unresolvable, RecursionError):
        return "its schema has a $ref that leads nowhere"
    return f"at {error.json_path}: {preview(error.message, 400)}" if error else None


def schema_error(schema: Any) -> str | None:
    """Why this is no JSON Schema, if it is none."""
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return error.message
    return None if isinstance(schema, dict) else "it is no mapping"


def instruction(schema: dict[str, Any]) -> str:
    return f"Reply with JSON alone, fitting this schema: {compact(schema)}"


def _alternatives(schema: Any) -> list[Any]:
    if get_origin(schema) in (Union, UnionType):
        return list(get_args(schema))
    if isinstance(schema, dict) and "oneOf" in schema:
        shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        if schema.keys() <= {"oneOf", "title", "description", *shared}:
            return [shared | each for each in schema["oneOf"] if isinstance(each, dict)]
    return [schema]


def _name_of(schema: Any) -> str:
    name = schema.get("title") if isinstance(schema, dict) else getattr(schema, "__name__", None)
    return str(name or "response_format")


class Format:
    """A `response_format`: a type that pydantic knows, a JSON Schema, or a strategy holding one."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self.handle_errors: Any = True
        self.tool_message_content: str | None = None
        if type(given).__name__.endswith("Strategy"):
            self.handle_errors = getattr(given, "handle_errors", True)
            self.tool_message_content = getattr(given, "tool_message_content", None)
            given = given.schema
        if isinstance(given, dict) and given.get("type") == "json_schema":  # OpenAI's wrapping
            given = given.get("json_schema", given).get("schema", given)
        self._schemas = _alternatives(given)
        try:
            given = convert_to_json_schema(given) if is_typeddict(given) else given
            self._type = None if isinstance(given, dict) else TypeAdapter(given)
            self.schema: dict[str, Any] = self._type.json_schema() if self._type else given
            Draft202012Validator.check_schema(self.schema)
        except (PydanticUserError, SchemaError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"response_format must be a type or JSON Schema: {cause}") from error

    @cached_property
    def strategy(self) -> Any:
        """As a `ModelRequest` holds it."""
        from langchain.agents.structured_output import AutoStrategy

        is_strategy = type(self._given).__name__.endswith("Strategy")
        return self._given if is_strategy else AutoStrategy(self._given)

    @cached_property
    def variants(self) -> dict[str, "Format"]:
        """Each schema of a union, or the only one, by the name that it has as a tool."""
        return {_name_of(schema): Format(schema) for schema in self._schemas}

    def variant(self, name: str) -> "Format":
        return self.variants.get(name, self)

    def handles(self, error: Exception) -> bool:
        """Whether the model is asked again after this error, by the strategy's `handle_errors`."""
        rule = self.handle_errors
        return isinstance(error, rule) if isinstance(rule, type | tuple) else rule is not False

    def correction(self, error: Exception) -> str:
        """What the model is told of the error."""
        rule = self.handle_errors
        said = rule(error) if callable(rule) and not isinstance(rule, type) else rule
        return said if said and isinstance(said, str) else str(error)

    def read(self, text: str) -> Any:
        """The reply's JSON. Raises ValueError if it does not fit."""
        value = plain(read_json(text))
        if self._type:
            self.build(value)
        elif fault := misfit(value, self.schema):
            raise ValueError(fault)
        return value

    def fits(self, text: str) -> bool:
        try:
            self.read(text)
        except ValueError:
            return False
        return True

    def build(self, value: Any) -> Any:
        """State keeps plain JSON; the caller gets their own type."""
        return self._type.validate_json(compact(value)) if self._type else value
