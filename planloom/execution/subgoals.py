"""A sub-goal: run through the graph's own nodes and edges, with its state in the journal."""

from dataclasses import dataclass
from typing import Any

from langchain_core.runnables.config import patch_config

from planloom.compat import detached
from planloom.execution.thinking import fenced_as_data, wants_json
from planloom.failures import FailureCode, StepError
from planloom.llm.prompting import sections
from planloom.llm.structured import Format
from planloom.plan.templates import write
from planloom.plan.values import as_text, fingerprint, preview
from planloom.run.call import CallSite
from planloom.run.run import SCOPE, Run, Scope
from planloom.run.turns import fresh_state
from planloom.state import State

_INLINE = 2000


@dataclass(frozen=True)
class Assignment:
    goal: str
    tools: list[str]
    returns: dict[str, Any] | None = None
    values: dict[str, Any] | None = None
    """If the goal is a template: the value of each `{{hole}}`."""
    feedback: str | None = None
    siblings: int = 1
    """How many sub-goals divide the budget."""
    label: str = ""


async def run_subgoal(run: Run, site: CallSite, assignment: Assignment) -> Any:
    """Its answer. Raises StepError if it was not met, and WaitingError if it needs a person."""
    tools = {name: run.scope.tools[name] for name in assignment.tools if name in run.scope.tools}
    if site.behind_waiting or (site.after_rejection and any(t.writes for t in tools.values())):
        raise StepError("blocked", "an earlier write has not gone through")
    goal, inputs = _goal_and_inputs(assignment)
    key = site.position.subgoal_key(fingerprint(assignment.goal, assignment.values or {}))
    form = Format(assignment.returns) if wants_json(assignment.returns) else None
    label = assignment.label or site.label + (
        f"[{item}]" if "." in (item := site.origin[-1].item) else ""
    )
    scope = Scope(tools, inputs, form, run, key, label, site.origin)

    saved = run.journal.subgoal(key)
    state = saved.state if saved else _first_state(run, goal, assignment)
    if state["turn"]["next"] == "approval":  # it has been answered, or the executor will ask again
        state = {**state, "turn": {**state["turn"], "next": "executor"}}
    if state["turn"]["next"] != "__end__":
        config = patch_config(
            detached(run.quiet_config), run_name=f"agent {site.label}", configurable={SCOPE: scope}
        )
        try:
            state = await run.subgoal_graph().ainvoke(state, config)
        finally:
            await run.services.release(key)

    outcome = state["outcome"]
    assert outcome
    if outcome["status"] != "done":
        steps = state["plan"]["steps"]
        # A plan that caught it could hide undone writes, or make the finished ones again.
        code: FailureCode = "unmet" if any(tool.writes for tool in tools.values()) else "error"
        if any(step.get("failure") == "rejected" for step in steps):
            code = "rejected"
        unmet = "; ".join(outcome["unmet"])
        said = f"its sub-goal was not met ({unmet}). It said: {state['turn']['answer']}"
        raise StepError(code, preview(said, 2000), internal=any(s.get("internal") for s in steps))
    return state["structured_response"] if form else state["turn"]["answer"]


def _goal_and_inputs(assignment: Assignment) -> tuple[str, dict[str, Any]]:
    """A short value is written into the goal, and a long one is passed by name."""
    if assignment.values is None:
        return assignment.goal, {}
    inputs: dict[str, Any] = {}
    texts: dict[str, str] = {}
    for source, value in assignment.values.items():
        if len(as_text(value)) <= _INLINE:
            texts[source] = fenced_as_data(as_text(value))
        else:
            inputs[name := f"input_{len(inputs) + 1}"] = value
            texts[source] = f"`{name}`"
    return write(assignment.goal, texts), inputs


def _first_state(run: Run, goal: str, assignment: Assignment) -> State:
    context = run.turn["goal"] and f"That is your one part of this job: {run.turn['goal']}"
    feedback = assignment.feedback and preview(assignment.feedback, 4000)
    state = fresh_state(run.turn["id"], run.turn["started"], sections(goal, feedback, context))
    share, budget = max(assignment.siblings, 2), run.budget
    state["turn"]["share"] = {
        "tokens": max(budget.left("tokens") // share, 1),
        "tool_calls": max(budget.left("tool_calls") // share, 1),
        "steps": max(budget.steps // share, 1),
    }
    state["turn"]["checked_at"] = run.meter.clock()
    return state
