"""Whether an answer reports an action, in a turn that could have written and made no write."""

import contextlib

from langchain_core.messages import BaseMessage

from planloom.calls.model import approves, judge, question_for_judge
from planloom.failures import StopError
from planloom.llm.prompting import CLAIM_CHECK, data
from planloom.llm.tokens import clip
from planloom.plan.values import fingerprint, preview
from planloom.run.run import Run
from planloom.run.turns import GIVEN, author_of
from planloom.storage.turn_journal import reply_name

_NOTHING_ASKED = "Does the request ask only for information or text, and for no action or change?"
_NOTHING_CLAIMED = (
    "No action was taken for this request. Is the answer free of any claim that an action which "
    "the request asks for was taken? If it is, but it declines or puts off such an action, and "
    'does not find it needless, reply {"ok":false,"reason":"declined"}.'
)
DECLINED = "declined"
NOT_TAKEN = "the action that was asked for was not taken"


def applies(run: Run) -> bool:
    could_write = any(tool.writes for tool in run.scope.tools.values())
    if not (could_write and run.has_planner and run.agent.models.has("goal_check")):
        return False
    if run.settings.read_only or run.turn["stop"] or run.plan_id == GIVEN:
        return False
    dropped = (step for each in run.state["revisions"] for step in each["steps"])
    if any(step.get("failure") == "repeat" for step in (*dropped, *run.steps)):
        return False  # the planner was shown that the write has been made
    return all(write.carried for write in run.ledger.under(run.scope.origin))


def _messages(run: Run, question: str, answer: str = "") -> list[BaseMessage]:
    messages = [
        m for m in run.state.get("messages", ()) if author_of(m) in ("human", "ai") and m.text
    ]
    ids = [each.id for each in messages]
    at = ids.index(run.turn["message"]) if run.turn["message"] in ids else 0
    # A request such as "yes, do that" means nothing by itself.
    before = [f"{author_of(m)}: {preview(m.text, 400)}" for m in messages[max(at - 2, 0) : at]]
    asked = question_for_judge(
        question,
        "Said before: " + data("\n".join(before)) if before else None,
        f"The request: {clip(run.turn['goal'], 600)}",
        answer and f"The answer: {data(clip(answer, 600))}",
    )
    asked[0].id = CLAIM_CHECK
    return asked


def _name(run: Run) -> str:
    return f"asked/{fingerprint(run.scope.key, run.turn['goal'])}"


async def _action_asked(run: Run) -> str | None:
    return await judge(run, "goal_check", _name(run), _messages(run, _NOTHING_ASKED))


def begin(run: Run) -> None:
    """Ask, beside other work, whether an action was asked for at all. That settles most turns."""
    if applies(run) and not (run.services.closing or run.agent.middleware.is_active):
        run.services.start(_name(run), lambda: _action_asked(run))


def is_suspect(run: Run) -> bool:
    """Whether an action is known to have been asked for, and no call has taken one."""
    if any((note := each["note"]) and note["reason"] == "claim" for each in run.turn["history"]):
        return applies(run)
    reply = run.journal.reply(reply_name(_name(run)))
    return bool(reply and not approves(reply.text) and applies(run))


async def false_claim(run: Run, answer: str) -> str | None:
    """What the answer claims and no call has done, or DECLINED if it admits as much."""
    if not (answer and applies(run)):
        return None
    name = _name(run)
    with contextlib.suppress(StopError):
        begun = run.services.is_under_way(name) or run.journal.reply(reply_name(name))
        if begun and not await run.services.once(name, lambda: _action_asked(run)):
            return None
        messages = _messages(run, _NOTHING_CLAIMED, answer)
        return await judge(run, "goal_check", f"{run.node_run_id}/claim", messages)
    return "it could not be verified within the budget"
