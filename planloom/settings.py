"""Every setting, with its default. They are given at build time, or per run as context."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from planloom.errors import UsageError

GUARDS = ("read_only", "review_plan", "plan_only", "critique_plan")
BUDGETS = (
    *("max_steps", "max_tool_calls", "max_replans", "max_rounds", "max_depth"),
    *("max_tokens", "max_seconds", "max_model_requests"),
)


class Settings(BaseModel):
    # Other keys are a caller's own context, meant for their tools.
    model_config = ConfigDict(
        extra="ignore", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    mode: Literal["auto", "plan_once", "react"] = "auto"
    """auto plans as far as it can see; plan_once never replans; react plans a round at a time."""
    review_plan: bool = False
    """Wait for a person to approve or edit each plan."""
    plan_only: bool = False
    """Make a plan and run none of it."""
    read_only: bool = False
    """Refuse every tool that may write."""
    critique_plan: bool = False
    """Have the critic read each plan before it runs."""
    refine: int = Field(default=0, ge=0, le=10)
    """Rounds of critique and revision of the answer."""
    user_id: str | None = None
    """Whose lessons and result shapes to read and keep. With none, neither is stored."""

    max_concurrency: int = Field(default=16, ge=1)
    """Calls that one run makes at once."""
    tool_timeout: float = Field(default=120, gt=0)
    """Seconds allowed for a tool call."""
    retries: int = Field(default=4, ge=0)
    """Further tries of a safe call that failed."""
    retry_delay: float = Field(default=0.05, ge=0)
    """Seconds before the first retry. Each later one waits four times as long, up to 30."""

    model_timeout: float = Field(default=180, gt=0)
    """Seconds that a model may stay silent. A whole reply may take five times as long."""
    model_retries: int = Field(default=3, ge=0)
    """Further tries of a model request that failed on the way."""
    max_model_requests: int | None = Field(default=None, ge=1)
    """Model requests that this agent makes at once, over all its runs in the process."""
    context_window: int | None = Field(default=None, ge=2000)
    """The model's window in tokens. By default its profile's, up to 128,000, or else 32,000."""

    max_steps: int = Field(default=5000, ge=1)
    """Steps in one turn."""
    max_tool_calls: int = Field(default=200_000, ge=0)
    """Tool calls in one turn."""
    max_replans: int = Field(default=3, ge=0)
    """New plans after a failure, in one turn."""
    max_rounds: int = Field(default=150, ge=1)
    """Plans in one turn, the rounds of an open plan included."""
    max_depth: int = Field(default=2, ge=0)
    """Levels of agent steps."""
    max_tokens: int = Field(default=2_000_000, ge=1)
    """Model tokens in one turn."""
    max_seconds: float = Field(default=3600, gt=0)
    """Working time in one turn. Time spent waiting for a person is not counted."""
    check_interval: float = Field(default=300, gt=0)
    """Seconds between goal checks in a long run."""


class SettingsDict(TypedDict, total=False):
    """`Settings` as keywords, for type checkers."""

    mode: Literal["auto", "plan_once", "react"]
    review_plan: bool
    plan_only: bool
    read_only: bool
    critique_plan: bool
    refine: int
    user_id: str | None
    max_concurrency: int
    tool_timeout: float
    retries: int
    retry_delay: float
    model_timeout: float
    model_retries: int
    max_model_requests: int | None
    context_window: int | None
    max_steps: int
    max_tool_calls: int
    max_replans: int
    max_rounds: int
    max_depth: int
    max_tokens: int
    max_seconds: float
    check_interval: float


def read(values: Mapping[str, Any]) -> Settings:
    if stray := values.keys() - Settings.model_fields.keys():
        raise UsageError(f"There is no setting {min(stray)!r}: see planloom.Settings.")
    try:
        return Settings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f"The setting {fault['loc'][0]} is wrong: {fault['msg']}.") from None


def form(built: Settings) -> type[Settings]:
    """The context schema. It has the agent's defaults, so an untouched form changes nothing."""
    fields: dict[str, Any] = {
        name: (Annotated[info.annotation, info], getattr(built, name))
        for name, info in Settings.model_fields.items()
        if name in built.model_fields_set
    }
    return create_model("Settings", __base__=Settings, **fields) if fields else Settings


def chosen_for_run(context: Any, config: Mapping[str, Any], has_form: bool) -> dict[str, Any]:
    """One run's own settings. A context of the caller's own schema gives `user_id` and guards."""
    given: dict[str, Any] = {"user_id": config["configurable"].get("user_id")}
    given["max_concurrency"] = config.get("max_concurrency")
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(context, Settings):
        given |= context.model_dump(exclude_unset=True)
    elif isinstance(context, Mapping) and has_form:
        _refuse_misspelt_guards(context)
        given |= {name: context[name] for name in context.keys() & Settings.model_fields.keys()}
    else:
        fields = fields_of(context)
        given |= {name: True for name in GUARDS if fields.get(name) is True}
        given |= {"user_id": fields["user_id"]} if fields.get("user_id") else {}
    if isinstance(given.get("user_id"), UUID):
        given["user_id"] = str(given["user_id"])
    return read(given).model_dump(exclude_unset=True) if given else {}


def _refuse_misspelt_guards(context: Mapping[str, Any]) -> None:
    """Other keys are the caller's own, but a run must not go unguarded over a slip."""
    for name in context.keys() - Settings.model_fields.keys():
        if meant := difflib.get_close_matches(str(name).lower(), [*GUARDS, *BUDGETS], 1, 0.88):
            raise UsageError(f"There is no setting {name!r}: write {meant[0]!r}.")


def fields_of(context: Any) -> Mapping[str, Any]:
    if isinstance(context, Mapping):
        return context
    names = getattr(context, "__dataclass_fields__", None) or getattr(context, "__dict__", ())
    return {name: getattr(context, name) for name in getattr(context, "_fields", names)}


def _over(wanted: float | None, limit: float | None) -> bool:
    return limit is not None and (wanted is None or wanted > limit)


def for_run(built: Settings, chosen: Mapping[str, Any]) -> Settings:
    """Guards and budgets that the agent was built with are ceilings, which a run can tighten."""
    for name in built.model_fields_set & chosen.keys():
        limit, wanted = getattr(built, name), chosen[name]
        if (name in GUARDS and limit and not wanted) or (name in BUDGETS and _over(wanted, limit)):
            raise UsageError(
                f"The agent was built with {name}={limit}, and a run cannot loosen that to "
                f"{wanted}: leave it out, or build another agent."
            )
    return built.model_copy(update=chosen)
