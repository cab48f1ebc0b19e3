"""A JSON Schema written as a short type, for the planner's list of tools."""

import contextlib
from typing import Any, TypedDict

from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import PydanticUserError, TypeAdapter

from planloom.plan.values import compact

_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def schema_of(annotation: Any) -> dict[str, Any] | None:
    with contextlib.suppress(PydanticUserError):
        return TypeAdapter(annotation).json_schema(mode="serialization")
    # Before Python 3.12 pydantic refuses typing.TypedDict, which LangChain can read.
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        holder = TypedDict("holder", {"value": annotation})  # noqa: UP013
        schema: dict[str, Any] = convert_to_json_schema(holder)["properties"]["value"]
        return schema
    return None


def type_text(schema: Any, root: dict[str, Any], depth: int = 5) -> str:
    if not isinstance(schema, dict) or not depth:
        return "any"
    if reference := schema.get("$ref"):
        target: Any = root
        for part in reference.split("/")[1:]:
            target = target.get(part, {})
        return type_text(target, root, depth - 1)
    if "enum" in schema or "const" in schema:
        return "|".join(map(compact, schema.get("enum") or [schema.get("const")]))
    kind = schema.get("type")
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if options or isinstance(kind, list):
        options = options or [{**schema, "type": each} for each in kind or []]
        return "|".join(dict.fromkeys(type_text(option, root, depth) for option in options))
    if kind == "array":
        item = type_text(schema.get("items"), root, depth - 1)
        return "list" if item == "any" else f"[{item}]"
    if schema.get("properties"):
        return "{" + fields_text(schema, root, depth - 1, optional=False) + "}"
    if kind == "object":
        value = type_text(schema.get("additionalProperties"), root, depth - 1)
        return "dict" if value == "any" else f"{{<key>:{value}}}"
    return _NAMES.get(str(kind), "any") + (f"<{schema['format']}>" if "format" in schema else "")


def fields_text(
    schema: dict[str, Any], root: dict[str, Any], depth: int = 5, optional: bool = True
) -> str:
    fields = []
    for name, field in schema.get("properties", {}).items():
        mark = "?" if optional and name not in schema.get("required", ()) else ""
        text = f"{name}{mark}:{type_text(field, root, depth)}"
        if isinstance(field, dict):
            if optional and field.get("default") is not None:
                text += f"={compact(field['default'])}"
            if description := field.get("description"):
                text += f" ({' '.join(description.split())})"
        fields.append(text)
    return ", ".join(fields)
