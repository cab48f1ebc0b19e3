"""Spotting an answer that reports an action which no call has made."""

import re

from planloom.execution.run import Run

_DONE = (
    "sent|emailed|mailed|deleted|removed|refunded|paid|charged|booked|cancell?ed|published|posted"
    "|deployed|transferred|uploaded|scheduled|submitted|saved|ordered|notified|renamed|moved"
    "|installed|restarted|closed|committed|pushed"
)
_DONE_ZH = (
    "发送|发出|删除|退款|支付|付款|预订|取消|发布|部署|转账|上传|提交|保存|写入|下单|通知|重启"
)


def claimed_action(run: Run, answer: str) -> str | None:
    """The words that claim an action, if the thread has made no write at all."""
    called = {*run.books.results, *run.root.memory.get("called", ())}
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
