"""A planner that goes round in circles is stopped long before `max_rounds`."""

import re
from itertools import pairwise

from planloom.failures import StopError
from planloom.run.run import Run
from planloom.state import FROM_USER

_IDLE_ROUNDS = 10
"""Enough to look a few times whether a job has ended."""
_NUMBERED = re.compile(r"\b(result_|s)\d+\b")
"""The names of steps, and of the results of native tool calls, which are new in each round."""


def require_progress(run: Run) -> None:
    """Raises StopError if each recent round has repeated an earlier plan, with the same results."""
    history = run.turn["history"]
    if len(history) <= _IDLE_ROUNDS + 1:
        return
    if (note := history[-1]["note"]) and note["reason"] in FROM_USER:
        return
    rounds = []
    for this, following in pairwise(history):
        records = run.journal.plan(this["plan"]), run.journal.feedback(following["plan"])
        rounds.append([record and _NUMBERED.sub("", record.text) for record in records])
    if all(each in rounds[:-_IDLE_ROUNDS] for each in rounds[-_IDLE_ROUNDS:]):
        raise StopError(f"the planner repeated itself for {_IDLE_ROUNDS} rounds, with nothing new")
