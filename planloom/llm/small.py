"""Help for a small local model: examples, and a schema that holds its reply to the format."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.llm.prompting import prompt

_MOST_STEPS = 4
_REFERENCE = {"type": "string", "pattern": r"^\{\{step[0-9][a-zA-Z0-9_.]*\}\}$"}


def examples() -> list[BaseMessage]:
    """As earlier turns, which a small model follows far better than a description."""
    lines = prompt("planner_small_examples").splitlines()
    return [(AIMessage if at % 2 else HumanMessage)(line) for at, line in enumerate(lines)]


def reply_schema(tools: Mapping[str, Any]) -> dict[str, Any]:
    """Either tool steps with their real arguments, or an answer."""
    steps = [
        _object(tool={"const": name}, args=_arguments(tool.schema)) for name, tool in tools.items()
    ]
    listed = {"type": "array", "items": {"anyOf": steps}, "minItems": 1, "maxItems": _MOST_STEPS}
    answer = _object(answer={"type": "string"})
    return {"anyOf": [_object(steps=listed), answer]} if steps else answer


def answer_in(text: str) -> str:
    """The answer inside a reply of that schema."""
    try:
        return str(json.loads(text, strict=False)["answer"])
    except (ValueError, LookupError, TypeError):
        return text


def _object(**fields: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def _arguments(schema: dict[str, Any]) -> dict[str, Any]:
    fields = {name: _value(field) for name, field in schema.get("properties", {}).items()}
    return _object(**fields) | {"required": schema.get("required", [])}


def _value(field: dict[str, Any]) -> dict[str, Any]:
    """A value of the argument's type, or an earlier result. Validation sees to the details."""
    options = [
        {key: option[key] for key in ("type", "enum") if key in option} or {"type": "object"}
        for option in field.get("anyOf", [field])
    ]
    return options[0] if options == [{"type": "string"}] else {"anyOf": [*options, _REFERENCE]}
