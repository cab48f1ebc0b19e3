"""The answer as a message of the thread."""

from typing import Any

from langchain_core.messages import AIMessage

from planloom.calls.hooks import reviewed_reply
from planloom.llm.prompting import sections
from planloom.plan.values import is_chinese
from planloom.run.run import Run
from planloom.state import Outcome
from planloom.storage.records import ReplyRecord

_NOTES = 10


def outcome_footer(run: Run, outcome: Outcome, lines: list[str]) -> str:
    """What code adds to an answer, so that no wording can hide how the run ended."""
    chinese = is_chinese(run.turn["goal"])
    title = "未能全部完成：" if chinese else "Not everything was done:"
    if outcome["status"] == "failed":
        title = "未能完成：" if chinese else "This could not be done:"
    if len(lines) > _NOTES:
        lines = [*lines[:_NOTES], f"… (+{len(lines) - _NOTES})"]
    text = "\n".join([title, *(f"- {line}" for line in lines)]) if lines else ""
    return run.agent.middleware.redacted(text, "ai")


def _reply_with(run: Run, text: str) -> ReplyRecord | None:
    """The model's reply that the answer begins with, if a model wrote it."""
    replies = (each for each in run.journal.replies() if each.role in ("planner", "respond"))
    return next((each for each in replies if each.text and text.startswith(each.text)), None)


async def reviewed_by_hooks(run: Run, text: str) -> str:
    """An answer that code has worded goes through `after_model`, as a model's own has."""
    reviewers = run.agent.middleware.call_reviewers
    if not (reviewers and text) or run.scope.parent or _reply_with(run, text):
        return text
    review = await reviewed_reply(run, AIMessage(text, id=run.node_run_id), reviewers)
    said = [each for each in (review.reply, *review.added) if isinstance(each, AIMessage)]
    return said[-1].text if said else ""


def answer_message(run: Run, text: str, added: str, message_id: str) -> AIMessage:
    """With the citations of the model that wrote it, and the whole turn's usage."""
    content: Any = sections(text, added)
    reply = _reply_with(run, text)
    blocks = [each for each in (reply and reply.blocks) or () if isinstance(each, dict)]
    if reply and any(each.get("annotations") or each.get("citations") for each in blocks):
        rest = content[len(reply.text) :]
        content = [each for each in blocks if each.get("type") == "text"]
        content += [{"type": "text", "text": rest}] if rest else []
    usage: Any = run.meter.usage()
    counts: Any = {name: usage[name] for name in ("input_tokens", "output_tokens", "total_tokens")}
    if usage["cached_tokens"]:
        counts["input_token_details"] = {"cache_read": usage["cached_tokens"]}
    known = usage["calls"] and None not in counts.values()
    return AIMessage(
        content, id=message_id, name=run.agent.name, usage_metadata=counts if known else None
    )
