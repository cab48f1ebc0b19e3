"""A model's HTTP connections, which work only in the event loop and process that opened them."""

import asyncio
import contextlib
import importlib
import os
from collections.abc import AsyncGenerator
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableWithFallbacks


class Connections:
    """Keeps a copy of a model for each event loop, with a connection pool of its own."""

    def __init__(self, model: BaseChatModel) -> None:
        self._model = model
        self._copies: dict[tuple[int, asyncio.AbstractEventLoop], tuple[BaseChatModel, object]] = {}

    async def model(self) -> BaseChatModel:
        if not _has_connections(self._model):
            return self._model
        here = os.getpid(), asyncio.get_running_loop()
        if here not in self._copies:
            for key in [key for key in list(self._copies) if key[1].is_closed()]:
                self._copies.pop(key, None)
            pools: list[Any] = []
            copy = await asyncio.to_thread(_copy, self._model, pools)  # it loads certificates
            closer = _closing(pools)
            await anext(closer)
            self._copies.setdefault(here, (copy, closer))
        return self._copies[here][0]


async def _closing(pools: list[Any]) -> AsyncGenerator[None, None]:
    """A loop closes the generators it has started, when they are collected or when it ends."""
    process = os.getpid()
    try:
        yield
    finally:
        for pool in pools if os.getpid() == process else ():
            with contextlib.suppress(RuntimeError):
                await pool.aclose()


def unwrapped(model: Any) -> BaseChatModel:
    """The chat model under `bind` or `with_config`."""
    return unwrapped(model.bound) if isinstance(model, RunnableBinding) else model


def read_timeout(model: BaseChatModel, seconds: float) -> dict[str, Any]:
    """The call option that limits silence on the socket, for the clients that have one."""
    model = unwrapped(model)
    if _package(model) not in ("langchain_openai", "langchain_anthropic"):
        return {}
    own = vars(model).get("request_timeout") or vars(model).get("default_request_timeout")
    return {"timeout": min(own, seconds) if isinstance(own, int | float) and own > 0 else seconds}


def _package(model: Any) -> str | None:
    """The provider's package, also for a subclass such as ChatDeepSeek."""
    known = ("langchain_openai", "langchain_anthropic", "langchain_google_genai")
    packages = (base.__module__.partition(".")[0] for base in type(model).__mro__)
    return next((package for package in packages if package in known), None)


def _has_connections(model: Any) -> bool:
    model = unwrapped(model)
    return isinstance(model, RunnableWithFallbacks) or _package(model) is not None


def _copy(model: Any, pools: list[Any]) -> Any:
    if isinstance(model, RunnableBinding):
        return model.model_copy(update={"bound": _copy(model.bound, pools)})
    if isinstance(model, RunnableWithFallbacks):
        first, *rest = (_copy(each, pools) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": rest})
    if not (package := _package(model)):
        return model

    # A custom base URL turns off usage and the detection of a cut stream. Turn them back on.
    unset = [n for n in ("stream_usage", "require_finish_signal") if vars(model).get(n, 0) is None]
    fields: dict[str, Any] = dict.fromkeys(unset, True)
    if "stream_chunk_timeout" in vars(model).keys() - model.model_fields_set:
        fields["stream_chunk_timeout"] = None  # it would cut model_timeout short
    # The client's own retries would multiply ours.
    retries = {} if "max_retries" in model.model_fields_set else {"max_retries": 0}

    if package == "langchain_google_genai":
        copy = model.model_copy(update=fields | dict.fromkeys(retries, 1))  # it counts tries
        return copy.validate_environment()  # which builds a new client
    if package == "langchain_anthropic":
        if model.async_client is None and model.http_async_client is None:
            pools.append(pool := _pool("anthropic", model.anthropic_proxy))
            fields["_async_client"] = model._async_client.copy(http_client=pool, **retries)
    elif _has_default_pool(model):
        pools.append(pool := _pool("openai", model.openai_proxy))
        root = model.root_async_client.copy(http_client=pool, **retries)
        fields |= {"root_async_client": root, "async_client": root.chat.completions}
    return model.model_copy(update=fields)


def _has_default_pool(model: Any) -> bool:
    """A client that the user gave may have certificates or a transport of its own, and stays."""
    root = model.root_async_client
    kind = type(getattr(root, "_client", None)).__name__
    is_default = bool(model.openai_proxy) or kind.endswith("AsyncHttpxClientWrapper")
    return is_default and model.async_client is root.chat.completions


def _pool(sdk: str, proxy: str | None) -> Any:
    return cast(Any, importlib.import_module(sdk)).DefaultAsyncHttpxClient(proxy=proxy)
