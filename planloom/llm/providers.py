"""A chat model from a name, a URL and a key."""

import os
from typing import Any
from urllib.parse import SplitResult, urlsplit

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from planloom.errors import ModelError, UsageError

# Each speaks OpenAI's chat API: its usual URL, and the variable that holds its key.
PROVIDERS = {
    "openai": ("", "OPENAI_API_KEY"),
    "azure": ("", "AZURE_OPENAI_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "qwen": ("https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "ollama": ("http://localhost:11434/v1", ""),
    "vllm": ("http://localhost:8000/v1", ""),
}
_OTHERS = (
    *("anthropic", "google_genai", "google_vertexai", "bedrock", "bedrock_converse", "groq"),
    *("mistralai", "cohere", "fireworks", "together", "xai", "azure_openai"),
)
NO_KEY = "none"  # the client insists on a key, and local servers ignore it
_AZURE_HOSTS = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")


def chat_model(
    name: str, *, base_url: str | None = None, api_key: str | None = None, **options: Any
) -> BaseChatModel:
    """A model on an OpenAI-compatible endpoint, such as "gpt-6-luna" or "qwen:qwen-plus".

    A name without a provider goes to `OPENAI_BASE_URL` with `OPENAI_API_KEY`. `options` are
    passed on to `ChatOpenAI`.
    """
    provider, _, model = name.partition(":")
    if provider in _OTHERS:
        return _through_langchain(name, base_url=base_url, api_key=api_key, **options)
    if provider not in PROVIDERS or not model:  # "qwen3:8b" is a model's own name
        provider, model = "openai", name
    if not model.strip():
        raise UsageError("The model's name is empty: give one, such as deepseek:deepseek-flash.")
    usual_url, variable = PROVIDERS[provider]
    from_env = {"openai": "OPENAI_BASE_URL", "azure": "AZURE_OPENAI_ENDPOINT"}.get(provider, "")
    # OPENAI_API_KEY belongs with OPENAI_BASE_URL, and is never sent to another provider's URL.
    url = base_url or os.environ.get(from_env) or usual_url
    key = (api_key or os.environ.get(variable, "")).strip()
    if provider == "azure" and not url:
        raise UsageError("Azure needs its endpoint: set AZURE_OPENAI_ENDPOINT or pass base_url.")
    parts = urlsplit(url or "https://api.openai.com/v1")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UsageError("The model's base URL must start with http:// or https://: correct it.")
    if (provider == "azure" or parts.hostname.endswith(_AZURE_HOSTS)) and not parts.path.strip("/"):
        parts = parts._replace(path="/openai/v1")
    if not key and variable and (url in ("", usual_url) or provider == "azure"):
        raise ModelError(f"There is no API key for {model}: set {variable}.")
    if not key.isascii() or not key.isprintable():
        raise ModelError(f"The API key has characters that no key has: set {variable} again.")

    from planloom.llm.compatible import ChatCompatible  # a given plan may need no model

    defaults: dict[str, Any]
    defaults = {"provider": provider, "stream_chunk_timeout": None, "max_retries": 0}
    if provider not in ("openai", "azure"):  # there, LangChain knows which models need that API
        defaults["use_responses_api"] = False
    return ChatCompatible(
        model=model, base_url=parts.geturl(), api_key=SecretStr(key or NO_KEY), **defaults | options
    )


def _through_langchain(name: str, **options: Any) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    given = {option: value for option, value in options.items() if value not in (None, "")}
    try:
        model: BaseChatModel = init_chat_model(name, **given)
    except (ImportError, ValueError) as error:
        raise UsageError(f"Cannot load {name}: {' '.join(str(error).split())}") from error
    return model


def name_of(model: Any) -> str:
    return str(getattr(model, "model_name", None) or getattr(model, "model", type(model).__name__))


def base_url_of(model: Any) -> SplitResult:
    """Where an OpenAI-compatible model is served. Empty for any other."""
    return urlsplit(str(getattr(getattr(model, "root_async_client", None), "base_url", "")))
