"""A server's request for input as a question to the user, and their answer as its result."""

import json
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from mcp import types
from referencing import Registry

_YES = ("yes", "y", "true", "ok", "accept", "是", "好", "确认", "同意")
_NO = ("no", "n", "false", "否", "不", "不要")
_ACTIONS = {"decline": "decline", "拒绝": "decline", "cancel": "cancel", "取消": "cancel"}


def question_for(request: types.ElicitRequestParams, asker: str) -> dict[str, Any]:
    """The value of the interrupt. `schema` lets a front end show a form."""
    lines = [f"{asker} asks: {request.message}"]
    fields = _schema(request).get("properties", {})
    if isinstance(request, types.ElicitRequestURLParams):
        lines.append(f"If you trust this address, open it: {request.url}")
    lines += [f"- {name}: {_described(field)}" for name, field in fields.items()]
    how = ("yes", "the value", "a JSON object of these fields")[min(len(fields), 2)]
    lines.append(f'Answer with {how}, or "decline".')
    return {"kind": "question", "question": "\n".join(lines), "schema": _schema(request)}


def result_of(request: types.ElicitRequestParams, answer: Any) -> types.ElicitResult:
    """Raises ValueError if the answer does not fit. Nothing unclear is taken for consent."""
    schema = _schema(request)
    fields = schema.get("properties", {})
    word = str(answer).strip().lower()
    if isinstance(answer, dict):
        content = answer
    elif len(fields) == 1 and _is_choice(answer, word, *fields.values()):
        content = {name: _value(answer, word, field) for name, field in fields.items()}
    elif word in _ACTIONS or word in _NO:
        return types.ElicitResult.model_validate({"action": _ACTIONS.get(word, "decline")})
    elif len(fields) == 1:
        content = {name: _value(answer, word, field) for name, field in fields.items()}
    else:
        content = {} if word in _YES and not fields else _parsed(answer)
    if not isinstance(content, dict) or content.keys() - fields.keys():
        raise ValueError("it is not what was asked for")
    if error := best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(content)):
        raise ValueError(error.message)
    is_form = isinstance(request, types.ElicitRequestFormParams)
    return types.ElicitResult(action="accept", content=content if is_form else None)


def _schema(request: types.ElicitRequestParams) -> dict[str, Any]:
    return getattr(request, "requested_schema", {})


def _described(field: dict[str, Any]) -> str:
    options = field.get("enum") or [option.get("const") for option in field.get("oneOf", ())]
    kind = "yes or no" if field.get("type") == "boolean" else field.get("type", "text")
    kind = ", ".join(map(str, options)) or kind
    return f"{field['description']} ({kind})" if field.get("description") else str(kind)


def _is_choice(answer: Any, word: str, field: dict[str, Any]) -> bool:
    """Whether a word such as "no" is a value of the field, and so does not decline."""
    options = field.get("enum") or [option.get("const") for option in field.get("oneOf", ())]
    return answer in options or (field.get("type") == "boolean" and word in _NO)


def _value(answer: Any, word: str, field: dict[str, Any]) -> Any:
    if field.get("type") == "boolean" and word in _YES + _NO:
        return word in _YES
    return answer if field.get("type") == "string" else _parsed(answer)


def _parsed(answer: Any) -> Any:
    with suppress(TypeError, ValueError):
        return json.loads(answer)
    return answer
