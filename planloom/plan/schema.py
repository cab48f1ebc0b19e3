"""The plan format."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from planloom.errors import PlanError
from planloom.plan.expressions import Expression, parse
from planloom.plan.templates import bare, holes
from planloom.plan.values import compact, preview

Kind = Literal["tool", "python", "think", "agent", "code"]
KINDS: tuple[Kind, ...] = ("tool", "python", "think", "agent", "code")

PROGRESS = frozenset(
    {"status", "preview", "items", "items_done", "error", "failure", "internal", "recovery"}
    | {"plan", "key", "attempt", "remedies"}
    | {"spent", "final", "kept"}  # in the states of format 1
)
"""The fields that state adds to a step. A plan taken from state can be given as it is."""

_ALIASES = {"arguments": "args", "depends_on": "after", "description": "title"}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _source(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


Texts = Annotated[list[str], BeforeValidator(_listed)]
Condition = Annotated[str | None, BeforeValidator(_source)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    def dump(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    @classmethod
    def read(cls, data: Any) -> Self:
        """Validate, raising a PlanError that says where each fault is."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise PlanError(*map(_describe, error.errors()[:20])) from None


def _describe(fault: Any) -> str:
    where = ".".join(map(str, fault["loc"])) or "plan"
    what = "no such field" if fault["type"] == "extra_forbidden" else fault["msg"]
    return f"{where}: {what.removeprefix('Value error, ')}"


class Body(Part):
    """What a step does: exactly one of tool, python, think, agent and code."""

    tool: str | None = None
    """The tool to call."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Its arguments, with {{expression}} holes."""
    literal: dict[str, Any] = Field(default_factory=dict)
    """Arguments taken exactly as written."""
    python: str | None = None
    """Sandboxed code over earlier results. Its last expression is the value."""
    think: str | None = None
    """A prompt for one model call with no tools."""
    agent: str | None = None
    """A sub-goal, planned and run in a context of its own."""
    code: str | None = None
    """A statement of a plan in Python, with the tools as functions."""
    tools: Texts | None = None
    """The only tools that the sub-goal may use. For code, the compiler lists those it may call."""

    @model_validator(mode="before")
    @classmethod
    def _plain_meaning(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        ignored = PROGRESS | {"id", "title"} if cls is Body else PROGRESS
        if isinstance(data.get("items"), str | list):
            ignored -= {"items"}  # a mistaken for_each, which must not vanish
        named = {_ALIASES.get(key, key): value for key, value in data.items()}
        return {k: value for k, value in named.items() if value is not None and k not in ignored}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ValueError("a step needs exactly one of tool, python, think, agent and code")
        if (self.args or self.literal) and not self.tool:
            raise ValueError("only a tool step takes args; refer to results by their ids")
        return self

    @cached_property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def action(self) -> str:
        """One line on what it does."""
        if self.tool:
            return f"{self.tool}({preview(compact(self.args | self.literal)[1:-1], 160)})"
        text = preview(" ".join(getattr(self, self.kind).split()), 160)
        return text if self.code else f"{self.kind}: {text}"

    def expressions(self) -> Iterator[Expression]:
        if self.python:
            yield parse(self.python)
        yield from holes(self.args or self.think or self.agent)


class Step(Body):
    id: str = ""
    """The name that its result goes by."""
    title: str | None = None
    """A few words for people on what and why."""
    for_each: str | list[Any] | None = None
    """A list, or an expression giving one. The step runs once per `item`."""
    serial: bool = False
    """Run the items one after another."""
    when: Condition = None
    """An expression. If it is false the step is skipped."""
    after: Texts = Field(default_factory=list)
    """More ids to wait for."""
    independent: bool = False
    """Do not wait for earlier steps that it does not refer to."""
    again: bool = False
    """Repeating an earlier write is meant."""
    check: Condition = None
    """An expression over `result` that must hold."""
    returns: dict[str, Any] | None = None
    """A JSON Schema that the result must fit."""
    allow_error: bool = False
    """An error is an ordinary result."""
    allow_partial: bool = False
    """Write even if a fan-out that it draws on has failed items."""
    done_when: str | None = None
    """A criterion in words, judged by the critic."""
    fallback: Body | None = None
    """What to do instead once this has failed for good."""
    line: int | None = None
    """For code: where it begins in its plan."""
    variables: Texts = Field(default_factory=list)
    """For code: those that hold its result. The compiler lists them."""

    @model_validator(mode="after")
    def _code_stands_alone(self) -> Self:
        own = {"id", "title", "code", "tools", "after", "line", "variables", "again"}
        if self.code and self.dump().keys() - own:
            raise ValueError("a code step says its loops, conditions and checks in its code")
        if self.fallback and self.fallback.code:
            raise ValueError("a fallback cannot be code: use try and except in a code step")
        return self

    @property
    def bodies(self) -> list[Body]:
        return [self, self.fallback] if self.fallback else [self]

    @property
    def list_expressions(self) -> list[Expression]:
        each = self.for_each
        return [bare(each)] if isinstance(each, str) else list(holes(each))

    @cached_property
    def item_names(self) -> frozenset[str]:
        """The names that it uses outside `for_each` and `check`."""
        used = [e for body in self.bodies for e in body.expressions()]
        used += [bare(self.when)] if self.when else []
        return frozenset().union(*(expression.names for expression in used))

    @cached_property
    def check_names(self) -> frozenset[str]:
        """The other results that its check uses. There its own id means `result`."""
        return bare(self.check).names - {"result", self.id} if self.check else frozenset()

    @cached_property
    def names(self) -> frozenset[str]:
        """Every name that it needs from outside."""
        inner = self.item_names | self.check_names
        inner -= {"item"} if self.for_each is not None else set()
        return inner.union(self.after, *(e.names for e in self.list_expressions))

    @property
    def source(self) -> str | None:
        """The result that it goes through item by item, and needs in no other way."""
        name = bare(self.for_each).name if isinstance(self.for_each, str) else None
        return None if name in self.item_names | self.check_names | {*self.after} else name


class Plan(Part):
    steps: list[Step]
    open: bool = False
    """Run these steps, then ask the planner again."""
    todo: Texts = Field(default=[])
    """With `open`: the outline of what remains."""
    criteria: Texts = Field(default=[])
    """What the finished job must satisfy."""
    answer: str | None = None
    """A template for an answer that only quotes results."""
    unmet: Texts = Field(default=[])
    """Parts of the goal that the plan leaves undone. The run then cannot end as done."""
    assumption: str | None = None
    """In a replan: what the old plan wrongly assumed."""
    lesson: str | None = None
    """In a replan: advice for similar goals."""
    goal: str | None = None
    """In a given plan: what it is for, with {{input}} holes. With a goal it can be replanned."""
    inputs: dict[str, Any] = Field(default={})
    """In a given plan: its inputs, each with its default."""
    format: Literal[1, 2] | None = None
    """In a saved plan: the version of this format."""

    @model_validator(mode="before")
    @classmethod
    def _plain_meaning(cls, data: Any) -> Any:
        if isinstance(data, list):
            return {"steps": data}
        if isinstance(data, dict):
            return {
                k: v for k, v in data.items() if v is not None and k not in ("$schema", "title")
            }
        return data
