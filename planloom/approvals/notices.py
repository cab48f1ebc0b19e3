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


def shown_args(run: Run, call: Call) -> dict[str, Any]:
    """A notice says that the call's message holds what was planned, and then what ran."""
    has_notice = run.agent.middleware.edit_notice(call.tool.name)
    return shorten_args(call.planned_args if has_notice else call.args)


def note_edit(run: Run, call: Call, record: CallRecord) -> None:
    """The plan's text has the old arguments, which a model would otherwise report."""
    if call.fingerprint == call.planned:
        return
    args = shorten_args(call.args)
    if notice := run.agent.middleware.edit_notice(call.tool.name):
        ran = json.dumps(jsonable(args), ensure_ascii=False)
        record.notice = f"{notice} Executed instead: {call.tool.name} with arguments {ran}."
        record.planned_args = shown_args(run, call)
    edited = f"the user changed the call to {call_text(call.tool.python_name, args)}"
    record.remarks = [*record.remarks, record.notice or edited]
