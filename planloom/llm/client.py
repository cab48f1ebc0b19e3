"""One model per role, and one request with its time-outs and retries."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.messages.ai import UsageMetadata, add_usage
from langchain_core.runnables import RunnableConfig

from planloom.concurrency import Limit
from planloom.errors import ModelError, UsageError
from planloom.llm import faults
from planloom.llm.providers import chat_model
from planloom.llm.tokens import size_of
from planloom.settings import Settings

Role = Literal["planner", "executor", "critic", "goal_check", "respond"]
ROLES: tuple[Role, ...] = get_args(Role)
ModelLike = BaseChatModel | str

_CUT_OFF = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens")
_LONGEST_WAIT = 120


class Reply(TypedDict):
    text: str
    cut: bool
    """The model stopped at its output limit."""
    usage: dict[str, int] | None


class PromptTooLongError(Exception):
    def __init__(self, role: Role, tokens: int) -> None:
        self.role, self.tokens = role, tokens


class Listener:
    """Hears a reply as it streams, without the model's reasoning."""

    def hear(self, text: str) -> None:
        """Take the next piece."""

    def restart(self) -> bool:
        """Forget what was heard, as the request is about to be made again. False forbids that."""
        return True


class Models:
    def __init__(self, model: ModelLike | None, by_role: Mapping[str, ModelLike]) -> None:
        if stray := by_role.keys() - ROLES:
            raise UsageError(f"{min(stray)!r} is no role: use one of {', '.join(ROLES)}.")
        self._given = {role: by_role.get(role, model) for role in ROLES}
        for given in self._given.values():
            if not (given is None or isinstance(given, str) or hasattr(given, "astream")):
                raise UsageError(
                    f"{type(given).__name__} is no model: pass a chat model or a name."
                )
        self._ready: dict[Role, BaseChatModel] = {}
        self._limits: dict[int, Limit] = {}

    def has(self, role: Role) -> bool:
        return self._given[role] is not None

    async def get(self, role: Role) -> BaseChatModel:
        """A name is resolved on first use, so a run that needs no model needs no key."""
        if role not in self._ready:
            given = self._given[role]
            if given is None:
                raise UsageError("This needs a model, and the agent has none: pass one.")
            model = await asyncio.to_thread(chat_model, given) if isinstance(given, str) else given
            self._ready |= {r: _watchful(model) for r in ROLES if self._given[r] is given}
        return self._ready[role]

    async def window(self, role: Role) -> int:
        profile = getattr(await self.get(role), "profile", None) or {}
        return min(profile.get("max_input_tokens") or 32_000, 128_000)

    async def request(
        self,
        role: Role,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        settings: Settings,
        listener: Listener,
        schema: dict[str, Any] | None = None,
    ) -> Reply:
        model = await self.get(role)
        size = settings.max_model_requests
        limit = self._limits.setdefault(size, Limit(size)) if size else contextlib.nullcontext()
        options = _constrained(model, schema) if schema else {}
        messages = [_cacheable(model, messages[0]), *messages[1:]]
        tries = 0
        while True:
            try:
                async with limit:
                    return await _stream(model, messages, config, options, settings, listener.hear)
            except Exception as error:
                if faults.is_overflow(error):
                    raise PromptTooLongError(role, size_of(messages)) from error
                tries += 1
                wait = faults.retry_after(error) or 0.25 * 2**tries * random.uniform(0.7, 1)
                allowed = min(settings.model_retries, 1 if isinstance(error, TimeoutError) else 99)
                again = tries <= allowed and wait <= _LONGEST_WAIT and faults.may_pass(error)
                if not (again and listener.restart()):
                    # Not chained: an endpoint's own message can quote the key.
                    raise faults.explain(error, model) from None
            await asyncio.sleep(wait)


def _watchful(model: BaseChatModel) -> BaseChatModel:
    """A custom base URL turns off usage and the detection of a cut stream. Turn them back on."""
    fields = vars(model)
    if "stream_usage" not in fields or not hasattr(model, "openai_api_base"):
        return model
    unset = [name for name in ("stream_usage", "require_finish_signal") if fields[name] is None]
    return model.model_copy(update=dict.fromkeys(unset, True))


def _constrained(model: BaseChatModel, schema: dict[str, Any]) -> dict[str, Any]:
    if not hasattr(model, "extra_body"):
        return {}
    form = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    # Only local models get a schema, and their plans are much better with no sampling.
    steady = {"temperature": 0} if getattr(model, "temperature", None) is None else {}
    return {"extra_body": {**steady, **(model.extra_body or {}), "response_format": form}}


def _cacheable(model: BaseChatModel, system: BaseMessage) -> BaseMessage:
    """Mark the end of the stable prefix, for the providers that cache only up to a mark."""
    cache: Any = (getattr(model, "profile", None) or {}).get("cache") or {}
    if "explicit" not in cache or size_of([system]) < cache["explicit"].get("min_tokens", 0):
        return system
    mark: dict[str, Any]
    if "anthropic" in model._llm_type:
        mark = {"cache_control": {"type": "ephemeral"}}
    elif "//api.openai.com" in str(getattr(getattr(model, "root_client", None), "base_url", "")):
        mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    else:
        return system
    return SystemMessage([{"type": "text", "text": system.text, **mark}])


async def _stream(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    config: RunnableConfig,
    options: dict[str, Any],
    settings: Settings,
    hear: Callable[[str], None],
) -> Reply:
    pieces: list[str] = []
    native_calls = False
    usage: UsageMetadata | None = None
    metadata: dict[str, Any] = {}
    visible = _WithoutReasoning(hear)
    clock = asyncio.get_running_loop().time
    end = clock() + 5 * settings.model_timeout
    chunks: Any = model.astream(messages, config, **options)
    async with asyncio.timeout(settings.model_timeout) as silence, contextlib.aclosing(chunks):
        async for chunk in chunks:
            silence.reschedule(min(end, clock() + settings.model_timeout))
            metadata |= chunk.response_metadata
            native_calls |= bool(getattr(chunk, "tool_calls", None))
            if chunk.usage_metadata:
                usage = add_usage(usage, chunk.usage_metadata)
            if text := chunk.content if isinstance(chunk.content, str) else chunk.text:
                pieces.append(text)
                visible.feed(text)
    reasons = [metadata.get(key) for key in ("finish_reason", "stop_reason", "done_reason")]
    reasons.append((metadata.get("incomplete_details") or {}).get("reason"))
    text = "".join(pieces).encode(errors="replace").decode().strip()
    if text.startswith("<think>") or "\n</think>" in text:  # some templates drop the opening tag
        text = text.partition("</think>")[2].strip()
    text = "" if native_calls else text  # words around a native tool call are no answer
    return Reply(text=text, cut=any(reason in _CUT_OFF for reason in reasons), usage=_counts(usage))


def _counts(usage: UsageMetadata | None) -> dict[str, int] | None:
    if not usage:
        return None
    return {
        "input_tokens": usage["input_tokens"],
        "output_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        **(
            {"cached_tokens": cached}
            if (cached := usage.get("input_token_details", {}).get("cache_read")) is not None
            else {}
        ),
    }


class _WithoutReasoning:
    """Passes text on, except a `<think>` block at its start and the space around that."""

    def __init__(self, hear: Callable[[str], None]) -> None:
        self._hear = hear
        self._held = ""
        self._state: Literal["start", "thinking", "open"] = "start"

    def feed(self, text: str) -> None:
        if self._state == "open":
            self._hear(text)
            return
        held = self._held + text
        if self._state == "thinking" or held.lstrip().startswith("<think>"):
            _, closed, rest = held.partition("</think>")
            self._state, held = ("start", rest) if closed else ("thinking", held[-8:])
        if self._state == "start" and not "<think>".startswith(held.lstrip()):
            self._state = "open"
            self._hear(held.lstrip())
        self._held = held


def too_small(role: Role) -> ModelError:
    return ModelError(
        f"The {role} model's window cannot hold the goal and the tools: "
        "use a larger model, fewer tools or a shorter goal."
    )
