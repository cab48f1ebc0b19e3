"""How a person's decision on a call appears to the planner and in the thread's messages."""

import json
from typing import Any

from planloom.plan.values import call_text, jsonable, shorten_args
from planloom.run.call import Call
from planloom.run.run import Run
from planloom.storage.records import CallRecord


def marks_of(decision: str) -> dict[str, Any]:
    """By these, LangChain's clients tell a person's reply from a tool's."""
    return {"lc_source": "hitl_interrupt_decision", "lc_data": {"decision": decision}}


def rejection_text(call: Call, reason: str) -> str:
    rejected = f"User rejected the tool call for `{call.tool.name}`"
    return f"{rejected} with reason: {reason}" if reason else f"{rejected}. It was not run."


def _edit_notice(run: Run, call: Call) -> str | None:
    edited = call.fingerprint != call.planned
    return run.agent.middleware.edit_notice(call.tool.name) if edited else None


def shown_args(run: Run, call: Call, ran: Call) -> dict[str, Any]:
    """A notice says that the call's message holds what was planned, and then what ran."""
    return shorten_args(call.planned_args if _edit_notice(run, call) else ran.args)


def note_edit(run: Run, call: Call, ran: Call, record: CallRecord) -> None:
    """The plan's text has the old arguments, which a model would otherwise report."""
    by_middleware = ran.fingerprint != call.fingerprint
    if not by_middleware and call.fingerprint == call.planned:
        return
    if notice := _edit_notice(run, call):
        args = json.dumps(jsonable(record.args), ensure_ascii=False)
        record.notice = f"{notice} Executed instead: {ran.tool.name} with arguments {args}."
    if record.notice:
        record.planned_args = shorten_args(call.planned_args)
    who = "middleware" if by_middleware and ran.id not in run.decisions else "the user"
    edited = f"{who} changed the call to {call_text(ran.tool.python_name, record.args)}"
    record.remarks = list(dict.fromkeys([*record.remarks, record.notice or edited]))
