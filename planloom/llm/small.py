"""The schema that keeps a small local model's reply within the plan format."""

from collections.abc import Mapping
from typing import Any


def reply_schema(tools: Mapping[str, Any], has_results: bool) -> dict[str, Any]:
    """Either tool steps with their real argument names, or an answer."""
    steps = [
        _object(id={"type": "string"}, tool={"const": name}, args=_arguments(tool.schema))
        for name, tool in tools.items()
    ]
    answer = _object(steps={"const": []}, answer={"type": "string"})
    plan = _object(steps={"type": "array", "items": {"anyOf": steps}, "minItems": 1, "maxItems": 6})
    return {"anyOf": [plan, answer]} if steps else answer


def _object(**fields: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def _arguments(schema: dict[str, Any]) -> dict[str, Any]:
    fields = {name: {} for name in schema.get("properties", {})}  # type: ignore[var-annotated]
    return _object(**fields) | {"required": schema.get("required", [])}
