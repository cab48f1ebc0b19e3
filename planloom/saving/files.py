"""A saved plan's two forms: a Python file, and its steps as JSON."""

import ast
import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planloom.errors import UsageError
from planloom.plan.python.compiler import source_of
from planloom.plan.schema import KINDS, Plan, Step
from planloom.plan.values.conversion import as_exact_json

_SCHEMA = "schema/plan.json"  # beside the plans, so that editors find it with no network
_FIRST = ("id", "title", *KINDS, "tools", "for_each", "when", "args", "literal")
_OPEN = 'todo("the rest of the goal")'


@dataclass(frozen=True)
class SavedPlan:
    plan: dict[str, Any]
    """Its steps as data, which `graph.invoke({"plan": …})` takes as it is."""
    source: str | None
    """The same as Python, unless it has JSON steps."""
    places: dict[str, list[str]]
    """Where each input took the place of its value."""
    required: list[str]
    """The inputs that have no default, such as secrets."""
    notes: list[str]
    """What was left out, or deserves a look."""

    def write(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """As JSON if the name ends in .json, and otherwise as Python."""
        file = Path(path)
        as_json = file.suffix.lower() == ".json" or (self.source is None and file.suffix != ".py")
        if (text := _json(self.plan) if as_json else self.source) is None:
            raise UsageError(f"This plan has JSON steps: save it as {file.with_suffix('.json')}.")
        try:
            if force:  # the old plan stays whole if the new one cannot be written
                draft = file.with_name(f".{file.name}.{os.getpid()}")
                _create(draft, text)
                draft.replace(file)
            else:
                require_new(file)
                _create(file, text)
            if as_json and not (schema := file.parent / _SCHEMA).exists():
                _create(schema, _json(plan_schema()))
        except OSError as error:
            raise UsageError(f"{file} cannot be written: {error}.") from None


def require_new(file: Path) -> None:
    if file.exists():
        raise UsageError(f"{file} exists: choose another name, or replace it with --force.")


def _json(content: dict[str, Any]) -> str:
    return json.dumps(content, ensure_ascii=False, indent=2) + "\n"


def _create(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8", newline="\n") as out:
        out.write(text)


def plan_schema() -> dict[str, Any]:
    """The JSON Schema of a plan."""
    schema = Plan.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string", "description": "Where this schema is."}
    for part in ("Step", "Body"):
        schema["$defs"][part]["oneOf"] = [{"required": [kind]} for kind in KINDS]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def can_be_default(value: Any) -> bool:
    """Whether both forms of the file give this very value back."""
    with contextlib.suppress(ValueError, SyntaxError):
        return as_exact_json(value) is not None and ast.literal_eval(repr(value)) == value
    return False


def _declarations(required: dict[str, Any]) -> list[str]:
    return [f"{name}: {type(value).__name__}" for name, value in required.items()]


def as_data(plan: Plan, required: dict[str, Any]) -> dict[str, Any]:
    steps = [*({"code": line} for line in _declarations(required)), *map(_tidy, plan.steps)]
    content = {"$schema": _SCHEMA, "format": 2 if any("code" in step for step in steps) else 1}
    content |= {"goal": plan.goal} if plan.goal else {}
    ending = {name: getattr(plan, name) for name in ("open", "todo", "criteria", "answer")}
    ending = {name: value for name, value in ending.items() if value}
    return {**content, "inputs": plan.inputs, "steps": steps, **ending}


def _tidy(step: Step) -> dict[str, Any]:
    fields = step.dump()
    if step.code:  # the compiler works out the rest
        return {name: fields[name] for name in ("title", "code", "again") if name in fields}
    return {name: fields[name] for name in _FIRST if name in fields} | fields


def as_source(plan: Plan, required: dict[str, Any]) -> str | None:
    if plan.answer or not all(step.code for step in plan.steps):
        return None
    docstring = (
        ast.unparse(ast.Module([ast.Expr(ast.Constant(plan.goal))], [])) if plan.goal else ""
    )
    inputs = [*_declarations(required), *(f"{n} = {v!r}" for n, v in plan.inputs.items())]
    body = ""
    for step in plan.steps:
        step = step.model_copy(update={"title": " ".join((step.title or "").split())})
        body += "\n" * bool(body and step.title) + source_of([step]) + "\n"
    parts = [docstring, "\n".join(inputs), body + _OPEN * plan.open]
    return "\n\n".join(filter(None, parts)).rstrip() + "\n"
