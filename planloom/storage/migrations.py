"""Reading what format 1 stored. Nothing is rewritten: a record is upgraded as it is read."""

import re
from typing import Any

from planloom.state import State
from planloom.storage.records import (
    CallRecord,
    PlanRecord,
    Question,
    Record,
    ReplyRecord,
    SubGoalRecord,
    Write,
)

Stored = dict[str, Any]

_WRITE_STATUS = {"started": "in_doubt", "done": "made", "dropped": "skipped"}
_RECOVERY = {"kept": "superseded", "final": "abandoned", "spent": "exhausted"}
_TURN = {"base": "spent_before", "checked": "checked_at", "calls_to_ask": "waiting"}
_TURN |= {"said": "rejection"}


def _renamed(stored: Stored, names: dict[str, str]) -> Stored:
    return {names.get(name, name): value for name, value in stored.items()}


def upgrade_record(kind: type[Record], key: str, stored: Stored) -> Stored:
    if kind is Write and "owner" in stored:
        names = {"mark": "fingerprint", "owner": "origin", "flaw": "failed_check"}
        stored = _renamed(stored, names | {"stale": "wrong_input"})
        stored["origin"] = list(zip(*[iter(stored["origin"])] * 4, strict=True))
        stored["status"] = _WRITE_STATUS.get(stored["status"], stored["status"])
    elif kind in (CallRecord, Question) and "mark" in stored:
        stored = _renamed(stored, {"mark": "fingerprint", "who": "subgoals", "action": "write"})
    elif kind is ReplyRecord and "cut" in stored:
        stored = _renamed(stored, {"who": "subgoals"})
        stored["problem"] = "it was cut off at the output limit" if stored.pop("cut") else None
        step = re.match(r"model/(?:judge/)?call/([^/]+)/", key)
        stored["step"] = step[1] if step else ""
    elif kind is PlanRecord:
        stored = {name: value for name, value in stored.items() if name != "request"}
    elif kind is SubGoalRecord and "nodes" in stored:
        state = upgrade_state(stored["state"])
        state["turn"]["nodes"] = stored["nodes"]
        stored = {"label": stored["label"], "state": state}
    return stored


def upgrade_decisions(stored: Stored) -> Stored:
    if "decisions" in stored:
        return stored
    decisions = {id: _renamed(each, {"mark": "fingerprint"}) for id, each in stored.items()}
    return {"decisions": decisions, "before": [], "reply": None}


def is_old(state: State) -> bool:
    return state.get("turn", {}).get("format") == 1


def upgrade_state(state: Any) -> State:
    old: State = state
    if not is_old(old):
        return old
    turn = {"context": {}, "received": "", "nodes": 0, "judged": "", "streamed": None}
    turn |= _renamed(state["turn"], _TURN) | {"format": 2}
    turn.pop("lessons")
    turn["settings"] = {k: v for k, v in state["turn"]["settings"].items() if k != "small_model"}
    memory = dict(state.get("memory", {}))
    if count := memory.pop("summarised", 0):
        covered = state.get("messages", [])[:count]
        memory["summarised"] = covered[-1].id if covered else ""
    new: State = state | {
        "turn": turn,
        "memory": memory,
        "plan": _with_new_steps(state["plan"]),
        "revisions": list(map(_with_new_steps, state["revisions"])),
    }
    return new


def _with_new_steps(holder: Stored) -> Stored:
    return holder | {"steps": list(map(_step, holder["steps"]))}


def _step(step: Stored) -> Stored:
    recovery = next((new for old, new in _RECOVERY.items() if step.get(old)), None)
    step = {name: value for name, value in step.items() if name not in _RECOVERY}
    return step | ({"recovery": recovery} if recovery else {})
