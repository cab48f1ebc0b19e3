"""Reading a person's reply to a pause. Whatever is unclear never approves anything."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planloom.plan.values import plain
from planloom.storage.records import Decision

_WORDS = {
    "approve": "yes|y|ok|okay|true|approve|approved|accept|go ahead|yes please|approve all"
    "|同意|批准|是|是的|好|好的|可以|确认|确定",
    "reject": "no|n|false|reject|rejected|deny|reject all|拒绝|不同意|否|不|不要|不行",
    "stop": "stop|cancel|abort|quit|停止|取消|终止",
    "respond": "happened|it happened|已发生",
}
_DOUBT_WORDS = {
    "approve": "again|run again|run it again|retry|rerun|重试|重新执行|再试一次",
    "respond": "happened|it happened|done|applied|已发生|已完成|已执行|已生效",
    "reject": "skip|skip it|跳过",
}
_EXCEPT = re.compile(r"(.+?)[\s,，]*(?:except|but not|除了)[\s,，]*([\d\s,，、-]+)")


class UnclearError(ValueError):
    """The reply is no decision, so the question is put again."""


@dataclass
class UserReply:
    decisions: list[Decision] | None = None
    """One for each call."""
    feedback: str | None = None
    stop: bool = False


def _word(text: str, in_doubt: bool) -> str | None:
    text = text.strip(" \t\n.!。！\"'").casefold()
    # A yes may have been meant for an earlier question and sent twice, so it never means `again`.
    tables = (_DOUBT_WORDS, _WORDS | {"approve": "approve"}) if in_doubt else (_WORDS,)
    return next(
        (k for table in tables for k, words in table.items() if text in words.split("|")), None
    )


def _from_json(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def _decision(value: Any, in_doubt: bool) -> Decision:
    given = dict(value) if isinstance(value, Mapping) else {"type": value}
    said = given.get("type", given.get("decision", given.get("approved", given.get("approve"))))
    kind: Any = said if said in ("edit", "respond") else _word(str(said), in_doubt)
    if kind in (None, "stop"):
        raise UnclearError(f"{str(value)[:80]} is not a decision")
    if kind == "respond":
        result = _from_json(given.get("result", given.get("message")))
        blank = in_doubt and result == ""
        empty = blank or (isinstance(result, str) and _word(result, in_doubt) == kind)
        return Decision("respond", result=None if empty else result)
    if kind == "edit":
        action = given.get("edited_action", given)
        if not isinstance(action, Mapping) or not isinstance(action.get("args"), Mapping):
            raise UnclearError("an edit needs edited_action with the new args")
        return Decision("edit", args=dict(action["args"]), name=action.get("name"))
    if kind == "approve" and given.keys() & {"edited_action", "args"}:
        raise UnclearError('new arguments need the type "edit"')
    return Decision(kind, message=str(given.get("message") or ""))


def _struck_out(numbers: str, count: int) -> set[int]:
    struck: set[int] = set()
    for part in re.split(r"[\s,，、]+", numbers.strip(" ,，、")):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= count:
            raise UnclearError(f"{part} is not a number from 1 to {count}")
        struck.update(range(int(found[1]) - 1, int(found[2] or found[1])))
    return struck


def read_reply(value: Any, count: int, in_doubt: bool = False) -> UserReply:
    """A word or a boolean answers for all `count` calls; a list must have one decision for each."""
    try:
        value = _from_json(plain(value))
    except ValueError as error:
        raise UnclearError("it is not JSON") from error
    if isinstance(value, str):
        excepting = _EXCEPT.fullmatch(value.strip().casefold())
        if excepting and _word(excepting[1], False) == "approve" and not in_doubt:
            struck = _struck_out(excepting[2], count)
            return UserReply(
                [Decision("reject" if at in struck else "approve") for at in range(count)]
            )
        word = _word(value, in_doubt)
        if word is None and not value.strip():
            raise UnclearError("it is empty")
        if word in (None, "stop"):
            return UserReply(stop=True) if word else UserReply(feedback=value.strip())
    if isinstance(value, Mapping) and "decisions" in value:
        value = value["decisions"]
    if isinstance(value, Sequence) and not isinstance(value, str):
        if len(value) != count:
            raise UnclearError(f"it has {len(value)} decisions for {count} calls")
        return UserReply([_decision(each, in_doubt) for each in value])
    decision = _decision(value, in_doubt)
    if count > 1 and (decision.type == "edit" or decision.result is not None):
        raise UnclearError(f"one edit or result cannot answer {count} calls")
    return UserReply([decision] * count)
