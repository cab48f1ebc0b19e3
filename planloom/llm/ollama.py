"""Ollama cuts a prompt to its window without a word, and its OpenAI API cannot set that window."""

from typing import Any

from langchain_core.language_models import BaseChatModel

from planloom.llm.providers import base_url_of, name_of

SMALLEST_WINDOW = 2048
_USUAL_WINDOW = 4096
_PORT = 11434


class PromptCutError(Exception):
    """The model would not see, or did not see, the whole prompt."""


def serves(model: BaseChatModel) -> bool:
    fields = getattr(model, "__dict__", {})
    is_named = fields.get("provider") == "ollama" or "num_ctx" in fields  # the second is ChatOllama
    return is_named or base_url_of(model).port == _PORT


async def window(model: Any) -> int | None:
    """The window that the model is loaded with. None if it is not loaded, or a proxy hides that."""
    if not hasattr(model, "root_async_client"):
        return getattr(model, "num_ctx", None)
    from openai import APIError

    url = base_url_of(model).geturl().rstrip("/").removesuffix("/v1") + "/api/ps"
    options = {"timeout": 5, "max_retries": 0}
    try:
        loaded = await model.root_async_client.get(url, cast_to=object, options=options)
        sizes = {entry["name"].lower(): entry.get("context_length") for entry in loaded["models"]}
    except (APIError, LookupError, TypeError, ValueError):
        return None
    name = name_of(model).lower()
    return sizes.get(name) or sizes.get(f"{name}:latest")


def check_fits(estimate: int, window: int | None, read: int | None = None) -> None:
    """Raise if a prompt is too long, going by the window and by the tokens that were `read`."""
    if window:
        is_cut = max(estimate, (read or 0) + 1) > window
    elif read and estimate > _USUAL_WINDOW:
        # Our estimate is high, but not twice too high, and a window is a multiple of 2,048.
        is_cut = read < estimate / 2 or (read < estimate and read % SMALLEST_WINDOW == 0)
    else:
        is_cut = False
    if is_cut:
        raise PromptCutError
