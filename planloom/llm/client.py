"""One model per role, and one request with its time-outs and retries."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from langchain_core.language_models import (
    BaseChatModel,
)
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from planloom.concurrency import Limit
from planloom.errors import ModelError, UsageError
from planloom.llm import caching, faults, ollama
from planloom.llm.connections import unwrapped
from planloom.llm.endpoint import Endpoint
from planloom.llm.providers import chat_model
from planloom.llm.replies import Reply, add_counts, is_broken_off
from planloom.llm.think_tags import Listener
from planloom.llm.tokens import size_of
from planloom.settings import Settings

__all__ = ["ROLES", "Listener", "ModelLike", "Models", "PromptTooLongError", "Reply", "Role"]

Role = Literal["planner", "executor", "critic", "goal_check", "respond"]
ROLES: tuple[Role, ...] = get_args(Role)
ModelLike = BaseChatModel | str

_USUAL_WINDOW, _LARGEST_WINDOW = 32_000, 128_000
_MOST_ENDPOINTS = 32  # middleware may build a new model for every request


class PromptTooLongError(Exception):
    """The model refused or cut a prompt. `Models.window` may now know a smaller window."""

    def __init__(self, role: Role, tokens: int) -> None:
        self.role, self.tokens = role, tokens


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
        self._named: dict[str, BaseChatModel] = {}
        self._endpoints: dict[int, Endpoint] = {}
        self._limits: dict[tuple[int, int], Limit] = {}
        self._lock = threading.Lock()

    def has(self, role: Role) -> bool:
        return self._given[role] is not None

    async def get(self, role: Role) -> BaseChatModel:
        """A name is resolved on first use, so a run that needs no model needs no key."""
        return (await self._endpoint(role)).model

    async def window(self, role: Role) -> int:
        """How many tokens the role's model can hold."""
        endpoint = await self._endpoint(role)
        profile = getattr(endpoint.model, "profile", None) or {}
        known = await endpoint.ollama_window() or profile.get("max_input_tokens")
        return min(known or _USUAL_WINDOW, _LARGEST_WINDOW)

    async def request(
        self,
        role: Role,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        settings: Settings,
        listener: Listener,
        *,
        model: ModelLike | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Ask a model, and retry what a retry may cure.

        Args:
            listener: Hears the reply as it streams, and may forbid a retry.
            model: Stands in for the role's model.
            options: Keyword arguments for the model's call.

        Raises:
            PromptTooLongError: The prompt does not fit the model's window.
            ModelError: The model cannot be reached or refuses to serve.
        """
        endpoint = await self._endpoint(role, model)
        inner = unwrapped(endpoint.model)
        options = dict(options or {})
        if "cache_control" not in options:
            messages = caching.marked(inner, messages, will_grow=role == "planner")
        retries = faults.Retries(settings.model_retries)
        spent = None
        while True:
            try:
                async with self._limit(settings.max_model_requests):
                    reply = await endpoint.ask(
                        messages, config, options, settings.model_timeout, listener
                    )
            except ollama.PromptCutError:
                raise PromptTooLongError(role, size_of(messages)) from None
            except Exception as error:
                fault = faults.classify(error, inner)
                if fault == "overflow":
                    raise PromptTooLongError(role, size_of(messages)) from error
                wait = retries.wait(fault, faults.retry_after(error))
                if wait is None or not listener.restart():
                    # Not chained: an endpoint's own message can quote the key.
                    explained = faults.explain(fault, error, inner)
                    explained.original = error
                    raise explained from None
            else:
                reply["usage"] = spent = add_counts(spent, reply["usage"])
                wait = retries.wait("transient") if is_broken_off(reply["message"]) else None
                if wait is None or not listener.restart():
                    return reply
            await asyncio.sleep(wait)

    async def _endpoint(self, role: Role, model: ModelLike | None = None) -> Endpoint:
        model = self._given[role] if model is None else model
        if model is None:
            raise UsageError("This needs a model, and the agent has none: pass one.")
        if isinstance(model, str):
            if model not in self._named:
                self._named.setdefault(model, await asyncio.to_thread(chat_model, model))
            model = self._named[model]
        with self._lock:
            # Put back at the end, so that the one unused for longest comes first.
            endpoint = self._endpoints.pop(id(model), None) or Endpoint(model)
            self._endpoints[id(model)] = endpoint
            if len(self._endpoints) > _MOST_ENDPOINTS:
                del self._endpoints[next(iter(self._endpoints))]
        return endpoint

    def _limit(self, size: int | None) -> contextlib.AbstractAsyncContextManager[None]:
        if not size:
            return contextlib.nullcontext()
        # By process, since a forked worker would wait for ever on its parent's requests.
        return self._limits.setdefault((os.getpid(), size), Limit(size))


def too_small(role: Role) -> ModelError:
    return ModelError(
        f"The {role} model's window cannot hold the goal and the tools: use fewer tools, a shorter "
        "goal, or a larger window (for Ollama, raise OLLAMA_CONTEXT_LENGTH)."
    )
