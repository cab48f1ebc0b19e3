"""Saving a finished run as a plan with inputs, which runs again with no planner call."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planloom.concurrency import wait_for
from planloom.plan.values import plain
from planloom.saving.files import SavedPlan, plan_schema, require_new
from planloom.saving.generalising import Generalisation
from planloom.state import State
from planloom.storage.turn_journal import TurnJournal

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from planloom.graphs.compiled import PlanGraph

__all__ = ["SavedPlan", "asave_plan", "plan_schema", "save_plan", "saved_plan"]

Inputs = Mapping[str, Any] | None


def save_plan(
    graph: "PlanGraph",
    config: "RunnableConfig",
    path: str | os.PathLike[str],
    inputs: Inputs = None,
    *,
    force: bool = False,
) -> SavedPlan:
    """Write the thread's last run to a .py or .json file. No tool is called.

    Each value in `inputs` becomes the input of its name. The graph's planner is asked only if the
    run's own steps are not the general plan.
    """
    return wait_for(_save(graph, *graph.read(config), Path(path), inputs, force))


async def asave_plan(
    graph: "PlanGraph",
    config: "RunnableConfig",
    path: str | os.PathLike[str],
    inputs: Inputs = None,
    *,
    force: bool = False,
) -> SavedPlan:
    """`save_plan` for async code."""
    return await _save(graph, *await graph.aread(config), Path(path), inputs, force)


def saved_plan(
    state: State, journal: TurnJournal, inputs: Inputs = None, graph: "PlanGraph | None" = None
) -> SavedPlan:
    """The plan of a run that ended done, with no file. Without `graph`, no model is asked."""
    run = Generalisation(state, journal, plain(dict(inputs or {})), graph.agent if graph else None)
    return wait_for(run.saved(in_python=False))


async def _save(
    graph: "PlanGraph", state: State, journal: TurnJournal, file: Path, inputs: Inputs, force: bool
) -> SavedPlan:
    if not force:
        require_new(file)  # before a model is asked for nothing
    run = Generalisation(state, journal, plain(dict(inputs or {})), graph.agent)
    saved = await run.saved(in_python=file.suffix == ".py")
    saved.write(file, force=force)
    return saved
