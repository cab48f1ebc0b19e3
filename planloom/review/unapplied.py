"""The writes that were refused, and what has become of each.

A plan can catch a refusal and go on, so a step that is done says nothing about them.
"""

import ast
from dataclasses import dataclass, field

from planloom.plan.python.syntax import parse_code
from planloom.run.ledger import comes_after, relation
from planloom.run.run import Run
from planloom.run.targets import Target, is_named_as_lookup
from planloom.state import StepState
from planloom.storage.records import Write


@dataclass
class UnappliedWrites:
    undone: list[Write] = field(default_factory=list)
    """Nothing has been made in their place."""
    to_judge: list[Write] = field(default_factory=list)
    """The goal may be met without them: by another write, a new message, or as they only looked."""


def unapplied_writes(run: Run) -> UnappliedWrites:
    """Those of this goal's own plans. A sub-goal reports its own."""
    origin, revisions, found = run.scope.origin, run.state["revisions"], UnappliedWrites()
    notes = (each["note"] for each in run.turn["history"])
    since = max((note["at"] for note in notes if note and note["reason"] == "message"), default=0)
    own = [w for w in run.ledger if not w.carried and relation(origin, w.origin)[0] == "same"]
    refused = [w for w in own if w.status == "not_applied" and len(w.origin) == len(origin) + 1]
    if not refused:
        return found
    dropped = (step for each in revisions for step in each["steps"])
    states = {(step["plan"], step["id"]): step for step in (*dropped, *run.steps)}
    replaced = run.ledger.superseded_keys()
    made = [write for write in own if write.status == "made"]
    for write in refused:
        state, tool = states.get(write.origin[-1].plan_step), run.scope.tools.get(write.tool)
        if write.key in replaced or not state or not tool or tool.rerun:
            continue
        if write.at < since or (tool.undeclared and is_named_as_lookup(tool.name)):
            found.to_judge.append(write)
        elif other := _in_its_place(write, state, made):
            made.remove(other)
            if (other.tool, Target(other.args).key) != (write.tool, Target(write.args).key):
                found.to_judge.append(write)
        else:
            found.undone.append(write)
    return found


def _in_its_place(refused: Write, state: StepState, made: list[Write]) -> Write | None:
    """The likeliest of the later writes that may have been made instead."""
    later = [write for write in made if write.at > refused.at]
    if not later:
        return None
    target, falls_back = Target(refused.args), _has_fallback(state)
    caught = "code" in state or state.get("allow_error")
    same: list[Write] = []
    others: list[Write] = []
    prepared = False  # another tool's write came between, and may have removed the cause
    for write in later:
        in_step = write.origin[-1].step_run == refused.origin[-1].step_run
        reacts = (falls_back and in_step) or comes_after(write, refused)
        same_tool = write.tool == refused.tool
        if same_tool and Target(write.args).key == target.key:
            same += [write] * (reacts or prepared)  # or else it is a twin that was due anyway
        elif reacts and (
            same_tool or in_step or not caught or target.first in Target(write.args).key
        ):
            others.append(write)
        prepared |= not same_tool
    return next(iter(same or others[-1:]), None)


def _has_fallback(state: StepState) -> bool:
    """Whether the step makes a call because another has failed."""
    if "code" not in state:
        return "fallback" in state
    tools, nodes = state.get("tools", ()), list(ast.walk(parse_code(state["code"])))
    handled = (n for node in nodes if isinstance(node, ast.ExceptHandler) for n in ast.walk(node))
    calls_instead = any(isinstance(node, ast.Name) and node.id in tools for node in handled)
    tries_until = any(isinstance(node, ast.Break | ast.While) for node in nodes)
    return calls_instead or tries_until
