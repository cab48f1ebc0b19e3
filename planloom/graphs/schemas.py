"""The graph's state, with the keys that `state_schema` and middleware add to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NotRequired, Required, get_args, get_origin, get_type_hints

from typing_extensions import TypedDict, is_typeddict

from planloom.compat import is_omitted
from planloom.errors import UsageError
from planloom.state import Input, Output, State

_AGENT_KEYS = ("messages", "jump_to", "structured_response")
"""Those of LangChain's `AgentState`, which we have in our own way."""


@dataclass(frozen=True)
class Schemas:
    state: Any
    input: Any
    output: Any
    own_keys: list[str]
    """The keys that were added."""
    input_keys: list[str]
    """Those of them that a caller may give."""


def schemas_with(added: Iterable[Any]) -> Schemas:
    keys: dict[str, Any] = {}
    for schema in added:
        if not is_typeddict(schema):
            raise UsageError("`state_schema` must be a TypedDict: extend LangChain's AgentState.")
        for name, hint in get_type_hints(schema, include_extras=True).items():
            if name not in _AGENT_KEYS:
                keys[name] = (
                    get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint
                )
    if taken := keys.keys() & {*State.__annotations__, *Input.__annotations__}:
        raise UsageError(f"The state key {min(taken)!r} is one of Planloom's own: rename it.")

    def shown(side: str) -> dict[str, Any]:
        return {name: hint for name, hint in keys.items() if not is_omitted(hint, side)}

    def extended(base: Any, more: dict[str, Any]) -> Any:
        hints = get_type_hints(base, include_extras=True) | more
        return TypedDict(base.__name__, hints, total=False) if more else base  # type: ignore[operator]

    inputs = shown("input")
    return Schemas(
        extended(State, keys),
        extended(Input, inputs),
        extended(Output, shown("output")),
        list(keys),
        list(inputs),
    )
