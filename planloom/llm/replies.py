"""Putting a streamed reply together, and telling whether it is whole."""

import json
from typing import Any, TypedDict, cast

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import UsageMetadata, add_ai_message_chunks, add_usage

from planloom.llm.think_tags import ThinkFilter
from planloom.plan.values import preview

# The words of servers and packages for which LangChain has no normalised finish reason.
_RAW_REASONS = {
    word: reason
    for reason, words in {
        "stop": "stop eos eos_token end_turn stop_sequence complete completed finished normal "
        "tool_call tool_calls tool_use function_call",
        "length": "length max_tokens max_output_tokens model_length",
        "content_filter": "content_filter content_filtered guardrail_intervened safety sensitive",
        "refusal": "refusal",
        "context_exceeded": "model_context_window_exceeded",
        "error": "error abort network_error insufficient_system_resource",
    }.items()
    for word in words.split()
}
_PROBLEMS = {
    "length": "it was cut off at the output limit",
    "content_filter": "the provider's content filter stopped it",
    "context_exceeded": "it was cut off because the context window was full",
}
_PLAIN_BLOCK = {"type", "text", "index"}
_GROUP = 64


class NativeCall(TypedDict):
    name: str
    args: dict[str, Any]


class Reply(TypedDict):
    text: str
    """Without reasoning, and empty beside native tool calls. It may be empty with no `problem`."""
    problem: str | None
    """Why the reply is not whole or usable, as a clause for a person or a model to read."""
    tool_calls: list[NativeCall]
    """Empty if there is a `problem`, so that part of a batch never runs."""
    usage: dict[str, int] | None
    """Includes the tries that the provider broke off."""
    message: AIMessage
    """The whole reply with its citations, usage and metadata, without `<think>` text."""


class ReplyBuilder:
    def __init__(self, think: ThinkFilter) -> None:
        self._think = think
        self._parts: list[AIMessage] = []
        self._plain: list[str] = []  # most chunks are bare text, which needs no costly merge
        self._plain_index: object = None  # of the block that it goes in, if it came in one
        self._metadata: dict[str, Any] = {}
        self._usage: UsageMetadata | None = None
        self._id: str | None = None

    @property
    def prompt_was_blocked(self) -> bool:
        return _is_blocked(self._metadata)

    def add(self, chunk: AIMessage) -> None:
        """Take a chunk, or the one message of a model that does not stream."""
        self._metadata |= chunk.response_metadata
        self._id = self._id or chunk.id
        if usage := chunk.usage_metadata:
            # A chunk that counts the prompt again gives a running total.
            is_total = self._usage and usage["input_tokens"] >= self._usage["input_tokens"] > 0
            self._usage = usage if is_total else add_usage(self._usage, usage)
        text, index = chunk.content, None
        block = text[0] if isinstance(text, list) and len(text) == 1 else None
        if isinstance(block, dict) and block.keys() == _PLAIN_BLOCK and block["type"] == "text":
            text, index = block["text"], block["index"]
        has_more = chunk.tool_calls or chunk.invalid_tool_calls or chunk.additional_kwargs
        if has_more or not isinstance(text, str):
            self._flush()
            self._parts.append(chunk)
            text = chunk.text
        elif text:
            if index != self._plain_index:
                self._flush()
                self._plain_index = index
            self._plain.append(text)
        if text:
            self._think.feed(text)

    def finish(self) -> Reply:
        self._flush()
        merged = _merged(self._parts)
        message = AIMessage(
            merged.content,
            id=self._id,
            name=merged.name,
            additional_kwargs=merged.additional_kwargs,
            response_metadata=self._metadata,
            usage_metadata=self._usage,
            tool_calls=merged.tool_calls,
            invalid_tool_calls=merged.invalid_tool_calls,
        )
        problem = _ending_problem(message) or _call_problem(merged)
        text = self._think.finish(whole=not problem)
        if self._think.in_reasoning and not message.tool_calls:
            problem = problem or "it ended inside its reasoning"
        message.content = _last_text(message, len(text))
        calls = [NativeCall(name=call["name"], args=call["args"]) for call in message.tool_calls]
        has_calls = calls or message.invalid_tool_calls
        return Reply(
            text="" if has_calls else _encodable(text).strip(),
            problem=problem,
            tool_calls=[] if problem else calls,
            usage=_counts(self._usage),
            message=message,
        )

    def _flush(self) -> None:
        if text := "".join(self._plain):
            block = {"type": "text", "text": text, "index": self._plain_index}
            is_block = self._plain_index is not None
            self._parts.append(AIMessageChunk(content=[block] if is_block else text))
        self._plain.clear()


def _merged(parts: list[AIMessage]) -> AIMessage:
    """In groups, because LangChain copies a block's text for each chunk that it adds."""
    while len(parts) > 1:
        chunks = cast(list[AIMessageChunk], parts)
        groups = (chunks[at : at + _GROUP] for at in range(0, len(chunks), _GROUP))
        parts = [add_ai_message_chunks(*group) for group in groups]
    return parts[0] if parts else AIMessage("")


def _last_text(message: AIMessage, length: int) -> str | list[Any]:
    """The content with only this much of its text, from the end. Other blocks stay."""
    skip = len(message.text) - length
    if isinstance(message.content, str):
        return _encodable(message.content[skip:]).strip()
    blocks: list[Any] = []
    for block in message.content:
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        if block.get("type") == "text" and isinstance(text := block.get("text"), str):
            block, skip = block | {"text": _encodable(text[skip:])}, max(skip - len(text), 0)
            if text and not block["text"]:
                continue
        blocks.append(block)
    return blocks


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _raw_reason(message: AIMessage) -> str:
    keys = ("finish_reason", "stop_reason", "done_reason", "stopReason")
    return str(next(filter(None, map(message.response_metadata.get, keys)), "")).lower()


def _is_blocked(metadata: dict[str, Any]) -> bool:
    """Gemini refuses a prompt with this, and with no finish reason."""
    return bool((metadata.get("prompt_feedback") or {}).get("block_reason"))


def _finish_reason(message: AIMessage) -> str:
    if _is_blocked(message.response_metadata):
        return "refusal"
    reason: str = message.response_metadata.get("normalized_finish_reason") or ""
    if reason in ("", "other"):
        return _RAW_REASONS.get(_raw_reason(message), reason or "stop")
    return reason


def is_broken_off(message: AIMessage) -> bool:
    """Whether the provider ended the reply for a reason of its own, which a retry may cure."""
    return _finish_reason(message) in ("error", "other")


def _ending_problem(message: AIMessage) -> str | None:
    reason = _finish_reason(message)
    refusals = [block for block in message.content_blocks if block["type"] == "refusal"]
    said = message.additional_kwargs.get("refusal") or (refusals and refusals[0].get("refusal"))
    if said or refusals or reason == "refusal":
        return f"the model refused: {preview(said, 300)}" if said else "the model refused"
    if is_broken_off(message):
        return f"the provider broke it off ({preview(_raw_reason(message) or reason, 60)})"
    return _PROBLEMS.get(reason)


def _call_problem(message: AIMessage) -> str | None:
    # LangChain completes JSON that stops short, which would turn 1250 into 12.
    chunks = getattr(message, "tool_call_chunks", ())
    whole = all(_is_json(chunk["args"] or "{}") for chunk in chunks)
    if whole and not message.invalid_tool_calls and all(c["name"] for c in message.tool_calls):
        return None
    return "it holds a tool call with no name, or whose arguments are not a JSON object"


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


def _counts(usage: UsageMetadata | None) -> dict[str, int] | None:
    if not usage:
        return None
    cached = usage.get("input_token_details", {}).get("cache_read")
    return {
        "input_tokens": usage["input_tokens"],
        "output_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        **({} if cached is None else {"cached_tokens": cached}),
    }


def add_counts(one: dict[str, int] | None, other: dict[str, int] | None) -> dict[str, int] | None:
    if not (one and other):
        return one or other
    return {name: one.get(name, 0) + other.get(name, 0) for name in one | other}
