"""ChatOpenAI, with what it lacks for the servers that imitate OpenAI. It is slow to import."""

from typing import Any

from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI

from planloom.llm import ollama

_READ_ONLY_MAX_TOKENS = ("deepseek", "qwen")


class ChatCompatible(ChatOpenAI):
    provider: str = "openai"

    def _get_request_payload(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(*args, **kwargs)
        reads_old_name = self.provider in _READ_ONLY_MAX_TOKENS or ollama.serves(self)
        if reads_old_name and "max_completion_tokens" in payload:
            payload["max_tokens"] = payload.pop("max_completion_tokens")
        return payload

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *args: Any, **kwargs: Any
    ) -> ChatGenerationChunk | None:
        """Keep the words of a refusal, which ChatOpenAI drops from a stream."""
        made = super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
        if made and (choices := chunk.get("choices")) and choices[0]["delta"].get("refusal"):
            made.message.additional_kwargs["refusal"] = choices[0]["delta"]["refusal"]
        return made
