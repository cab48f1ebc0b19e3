"""Spotting an answer that reports an action which no call has made."""

import contextlib
import re

from planloom.execution.asking import judge
from planloom.execution.failures import BudgetError
from planloom.execution.run import Run
from planloom.llm.prompting import data
from planloom.plan.order import may_write
from planloom.plan.schema import Step
from planloom.state import FINISHED

_DONE = (
    "sent|emailed|mailed|deleted|removed|refunded|paid|charged|booked|cancell?ed|published|posted"
    "|deployed|transferred|uploaded|scheduled|submitted|saved|ordered|notified|renamed|moved"
    "|installed|restarted|closed|committed|pushed"
)
_DONE_ZH = (
    "发送|发出|删除|退款|支付|付款|预订|取消|发布|部署|转账|上传|提交|保存|写入|下单|通知|重启"
)
_REWORDING = re.compile(r"translat|rephrase|proofread|翻译|译成|改写|润色", re.IGNORECASE)
_TO_DO = r"(?i)\b(and|then)\b|并|然后|再"


def may_cover_dropped_writes(run: Run) -> bool:
    """Whether the answer speaks of actions, when a message has made the planner drop some."""
    steps = [e for r in run.revisions if r["reason"] == "message" for e in r["steps"]]
    dropped = any(e["status"] not in FINISHED and may_write(Step.read(e), run.tools) for e in steps)
    words = rf"(?i)\b({_DONE}|done|finished|completed)\b|已|完成"
    return dropped and bool(re.search(words, run.turn["answer"] or ""))


def told_once(run: Run) -> bool:
    return any(each["note"] and each["note"]["reason"] == "claim" for each in run.turn["history"])


async def false_claim(run: Run) -> str | None:
    answer = run.turn["answer"] or ""
    quoting = _REWORDING.search(run.turn["goal"][:200]) and not re.search(_TO_DO, run.turn["goal"])
    claim = None if run.turn["stop"] or quoting else _claimed_action(run, answer)
    if claim and told_once(run) and run.agent.models.has("goal_check"):
        # The planner stands by its words, which may be a quotation or a translation.
        question = "No action was taken. Is the answer free of any claim that one was?"
        evidence = (f"Goal: {run.turn['goal']}", f"The answer: {data(answer)}")
        with contextlib.suppress(BudgetError):
            if not await judge(run, "goal_check", f"{run.epoch}/claim", question, *evidence):
                return None
    return claim


def _claimed_action(run: Run, answer: str) -> str | None:
    """The words that claim an action, if the thread has made no write at all."""
    called = run.called
    writers = [tool for tool in run.agent.tools.values() if tool.writes]
    if any(tool.name in called for tool in writers) or any(a.status == "done" for a in run.ledger):
        return None
    stems = [re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", tool.name)[0].lower() for tool in writers]
    verbs = "|".join(
        [_DONE, *(f"{re.escape(stem.rstrip('e'))}ed" for stem in stems if len(stem) > 2)]
    )
    adverbs = r"(?:(?:just|now|already|also|successfully) )*"
    patterns = [
        rf"\bI(?:['’]ve| have)? {adverbs}(?:{verbs})\b",
        rf"我已经?(?:为|帮)?[你您]?(?:{_DONE_ZH})",
    ]
    if writers and not run.steps:  # with nothing read either, even the passive can only be a claim
        patterns += [
            rf"\b(?:has|have) been {adverbs}(?:{verbs})\b|\b(?:{verbs}) successfully\b",
            rf"^\W*(?:done\W+)?(?:successfully )?(?:{verbs})\b|^[\w ]{{1,30}} (?:{verbs})[.!]$",
            rf"已经?(?:成功)?(?:[为帮][你您])?(?:{_DONE_ZH})",
        ]
    found = re.search("|".join(patterns), answer, re.IGNORECASE)
    return answer[max(found.start() - 40, 0) : found.end() + 60] if found else None
