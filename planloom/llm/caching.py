"""The provider's prompt cache, and LangChain's cache of whole replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.outputs import ChatGeneration
from langchain_core.runnables import RunnableBinding

from planloom.llm.providers import base_url_of, name_of
from planloom.llm.tokens import size_of

_CLAUDE_MARK = {"cache_control": {"type": "ephemeral"}}
_OPENAI_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def marked(
    model: BaseChatModel, messages: Sequence[BaseMessage], *, will_grow: bool
) -> Sequence[BaseMessage]:
    """Mark what the next request will repeat, for the providers that cache only up to a mark.

    That is the system prompt, and the whole of a conversation that will grow. Writing to the cache
    costs extra, so the end of a single question is not marked.
    """
    policy: Any = ((getattr(model, "profile", None) or {}).get("cache") or {}).get("explicit")
    host = base_url_of(model).hostname
    is_anthropic = isinstance(model, BaseChatModel) and "anthropic" in model._llm_type
    is_routed_claude = host == "openrouter.ai" and name_of(model).startswith("anthropic/")
    mark: dict[str, Any]
    if (is_anthropic and (policy or "claude" in name_of(model))) or is_routed_claude:
        mark = _CLAUDE_MARK
    elif policy and host == "api.openai.com":
        mark, will_grow = _OPENAI_MARK, False  # OpenAI marks the end by itself
    else:
        return messages
    blocks = (b for m in messages if isinstance(m.content, list) for b in m.content)
    if any(isinstance(block, dict) and mark.keys() & block.keys() for block in blocks):
        return messages  # the caller has placed marks, and a request may have only four

    least = policy.get("min_tokens", 0) if isinstance(policy, dict) else 0
    result = list(messages)
    if result and isinstance(result[0], SystemMessage) and size_of(result[:1]) >= least:
        result[0] = _with_mark(result[0], mark)
    if result and will_grow and size_of(result) >= least:
        result[-1] = _with_mark(result[-1], mark)
    return result


def _with_mark(message: BaseMessage, mark: dict[str, Any]) -> BaseMessage:
    content = [message.content] if isinstance(message.content, str) else message.content
    blocks: list[Any] = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content]
    for at in reversed(range(len(blocks))):
        if blocks[at].get("type") == "text" and blocks[at]["text"].strip():
            blocks[at] = blocks[at] | mark
            return message.model_copy(update={"content": blocks})
    return message


@dataclass
class CacheEntry:
    """A request's place in the model's `cache`, which LangChain skips when it streams."""

    cache: BaseCache
    prompt: str
    model: str

    @classmethod
    def of(
        cls, model: Any, messages: Sequence[BaseMessage], options: dict[str, Any]
    ) -> Self | None:
        if isinstance(model, RunnableBinding):
            return cls.of(model.bound, messages, {**model.kwargs, **options})
        if not isinstance(model, BaseChatModel) or model.cache is False:
            return None
        cache = model.cache if isinstance(model.cache, BaseCache) else get_llm_cache()
        if cache is None:
            return None
        prompt = dumps([message.model_copy(update={"id": None}) for message in messages])
        # A model that does not stream stores its raw reply too, under the key with no suffix.
        return cls(cache, prompt, f"{model._get_llm_string(**options)} planloom")

    async def read(self) -> AIMessage | None:
        match await self.cache.alookup(self.prompt, self.model):
            case [ChatGeneration(message=AIMessage() as message)]:
                free = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
                return message.model_copy(update={"id": None, "usage_metadata": free}, deep=True)
        return None

    async def write(self, message: AIMessage) -> None:
        copy = message.model_copy(deep=True)
        await self.cache.aupdate(self.prompt, self.model, [ChatGeneration(message=copy)])
