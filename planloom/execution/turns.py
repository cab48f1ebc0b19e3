"""Starting a turn, and putting a new plan in place of the old one."""

from collections.abc import Collection, Iterable
from typing import Any

from planloom.execution.results import has_value
from planloom.plan.order import Tools, may_write
from planloom.plan.schema import Plan, Step
from planloom.state import Entry, PlanState, State
from planloom.storage.database import FORMAT


def fresh_state(turn: str, started: str, goal: str, message: str | None = None) -> State:
    return {
        "turn": {
            "id": turn,
            "format": FORMAT,
            "started": started,
            "request": goal,
            "goal": goal,
            "message": message,
            "settings": {},
            "next": "planner",
            "history": [],
            "passes": 0,
            "replans": 0,
            "rounds": 0,
            "base": {},
            "share": {},
            "checked": 0,
            "reviewed": "",
            "question": None,
            "calls_to_ask": None,
            "decisions": [],
            "said": None,
            "answer": None,
            "unmet": [],
            "stop": None,
            "lessons": [],
        },
        "plan": {"steps": []},
        "outcome": None,
        "revisions": [],
        "drafts": [],
    }


class Entries:
    """Makes the state entries of a plan's steps, which must come in the plan's order."""

    def __init__(self, plan_id: str, tools: Tools, known: Collection[str]) -> None:
        self._plan, self._tools = plan_id, tools
        self._known = set(known)
        self._written = False

    def add(self, step: Step) -> tuple[Entry, bool]:
        """The entry, and whether the step could start before the rest of the plan is known."""
        self._written |= may_write(step, self._tools)
        early = not self._written and self._known.issuperset(step.after)
        self._known.add(step.id)
        # The keys differ, so a read that was started early is never taken for one after a write.
        key = f"{self._plan}{'.' if early else '+'}{step.id}"
        return {
            "id": step.id,
            **step.dump(),
            "status": "pending",
            "plan": self._plan,
            "key": key,
        }, early


def kept_steps(steps: Iterable[Entry], new_ids: Collection[str] = ()) -> list[Entry]:
    """The steps that a new plan builds on. It may plan a partial one anew under the same id."""
    return [
        entry | {"kept": True, "final": True} if entry["status"] == "partial" else entry
        for entry in steps
        if has_value(entry) and not (entry["status"] == "partial" and entry["id"] in new_ids)
    ]


def plan_state(plan: Plan, plan_id: str, tools: Tools, old: PlanState) -> PlanState:
    kept = kept_steps(old["steps"], {step.id for step in plan.steps})
    entries = Entries(plan_id, tools, [entry["id"] for entry in kept])
    fields: Any = plan.model_dump(
        include={"open", "todo", "criteria", "answer", "unmet"}, exclude_defaults=True
    )
    fields = {name: old.get(name) for name in ("criteria", "unmet") if old.get(name)} | fields
    state: PlanState = {"steps": kept + [entries.add(step)[0] for step in plan.steps]} | fields
    return state
