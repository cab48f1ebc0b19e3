"""The answer as a message of the thread."""

from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from planloom.calls.hooks import reviewed_reply
from planloom.calls.transcript import call_id_of, is_free
from planloom.llm.prompting import sections
from planloom.llm.structured import Format
from planloom.plan.values import is_chinese
from planloom.run.results import plan_output
from planloom.run.run import Run
from planloom.state import CALL_MESSAGE, Outcome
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
    return next((each for each in _replies(run) if each.text and text.startswith(each.text)), None)


def _replies(run: Run) -> list[ReplyRecord]:
    """Those that may be the answer or its plan, the latest first."""
    replies = (each for each in run.journal.replies() if each.role in ("planner", "respond"))
    return sorted(replies, key=lambda reply: -reply.end)


def _answer_call(run: Run, text: str) -> dict[str, Any]:
    """The name and id of the native call in which a model gave this answer, if one did."""
    replies = (each for each in run.journal.replies() if each.text == text and not each.problem)
    last = max(replies, key=lambda reply: reply.end, default=None)
    return (last and last.answer_call) or {}


def answer_format(run: Run, text: str) -> Format | None:
    """Of a union, the schema that the model named, since another may fit the same fields."""
    form = run.response_format
    name = form and _answer_call(run, text).get("name")
    return form.variant(name) if form and name else form


def as_schema_call(run: Run, answer: AIMessage) -> list[AnyMessage]:
    """The answer, with a call and its result if the model or `tool_message_content` asks for it."""
    form, text = run.response_format, answer.text
    if not form or not ((native := _answer_call(run, text)) or form.tool_message_content):
        return [answer]
    fitting = (name for name, variant in form.variants.items() if variant.fits(text))
    name = native.get("name") or next(fitting, "")
    variant = form.variant(name)
    if not (name and variant.fits(text) and isinstance(args := variant.read(text), dict)):
        return [answer]
    key, own_id = call_id_of(run, str(answer.id)), native.get("id")
    call = ToolCall(
        name=name,
        args=args,
        id=own_id if own_id and is_free(run, own_id) else key,
        type="tool_call",
    )
    result = ToolMessage(
        form.tool_message_content or text,
        tool_call_id=call["id"],
        name=name,
        id=f"{CALL_MESSAGE}{key}-result",
    )
    return [answer.model_copy(update={"tool_calls": [call]}), result]


class RejectedError(Exception):
    """`after_model` has removed the answer, or has asked for another."""

    def __init__(self, by: str, feedback: str | None) -> None:
        """`feedback` is for the planner, if the hook wants another answer."""
        super().__init__(f"{by} rejected the answer")
        self.feedback = feedback


async def reviewed_by_hooks(run: Run, text: str) -> str:
    """An answer that code has worded goes through `after_model`, as a model's own has.

    Raises RejectedError if it must not be sent.
    """
    reviewers = run.agent.middleware.call_reviewers
    if not (reviewers and text) or run.scope.parent or _is_models_own(run, text):
        return text
    review = await reviewed_reply(run, AIMessage(text, id=run.node_run_id), reviewers)
    if (jump := review.jump) and jump.to == "model":
        raise RejectedError(jump.by, sections(*(each.text for each in review.added)))
    said = [each for each in (review.reply, *review.added) if isinstance(each, AIMessage)]
    if not said:
        raise RejectedError(jump.by if jump else "middleware", None)
    return said[-1].text


def _is_models_own(run: Run, text: str) -> bool:
    """A plan's answer may begin with the words of an earlier reply, and is not that reply."""
    reply = _reply_with(run, text)
    by_plan = plan_output(run.journal, run.steps, run.plan_id).answer
    return bool(reply and (reply.text == text or not (by_plan and text.startswith(by_plan))))


def answer_message(run: Run, text: str, added: str, message_id: str) -> AIMessage:
    """With the citations and metadata of the reply that it came from, and the turn's usage."""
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
    source = reply or next(iter(_replies(run)), None)
    return AIMessage(
        content,
        id=message_id,
        name=run.agent.name,
        usage_metadata=counts if known else None,
        response_metadata=dict(source.metadata) if source else {},
    )
