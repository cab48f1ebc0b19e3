"""`create_plan_agent`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import SystemMessage
from langgraph.store.base import BaseStore

from planloom import settings as settings_
from planloom.adapter.tool import adapt
from planloom.errors import UsageError
from planloom.graphs.compiled import PlanGraph
from planloom.graphs.wiring import wire
from planloom.hints import ToolLike
from planloom.llm.client import ModelLike, Models
from planloom.llm.structured import Format
from planloom.run.agent import Agent, Checks
from planloom.storage.savers import Location, Saver, open_saver, require_journal, with_async


def create_plan_agent(
    model: ModelLike | None = None,
    tools: Iterable[ToolLike] | None = None,
    *,
    models: Mapping[str, ModelLike] | None = None,
    checkpointer: Saver | Location | None = None,
    journal: Location | None = None,
    interrupt_on: Mapping[str, bool | Mapping[str, Any]] | None = None,
    checks: Checks | None = None,
    system_prompt: str | SystemMessage | None = None,
    response_format: Any = None,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    name: str | None = None,
    accept_plans: bool = False,
    **settings: Any,
) -> PlanGraph:
    """Build the agent as a compiled LangGraph graph.

    Args:
        model: A LangChain chat model, or its name. A given plan may need none.
        tools: LangChain tools or plain functions, sync or async. One that declares no hint
            (see `read_only` and `idempotent`) is taken to have side effects.
        models: Other models for the roles planner, executor, critic, goal_check and respond.
        checkpointer: A LangGraph saver, a SQLite path or a postgresql:// URL.
        journal: A path or URL for the journal, if the saver cannot hold it.
        interrupt_on: Tools that wait for a person, as in LangChain's human-in-the-loop middleware.
        checks: Your own checks of results, plans and answers.
        system_prompt: Your instructions, shown to the models that plan and write.
        response_format: A type or JSON Schema for `structured_response`.
        store: A LangGraph store, for lessons and for tools.
        context_schema: The type of the run's context. By default that is `Settings`.
        name: The graph's name.
        accept_plans: Whether a LangGraph server's clients may send plans of their own.
        **settings: Any field of `Settings`.
    """
    if not isinstance(system_prompt, str | SystemMessage | None):
        raise UsageError("`system_prompt` must be text or a SystemMessage: pass one of those.")
    agent = Agent(
        models=Models(model, models or {}),
        tools=adapt(tools or (), interrupt_on or {}),
        settings=settings_.read(settings),
        checks=checks or Checks(),
        name=name,
        system_prompt=system_prompt.text
        if isinstance(system_prompt, SystemMessage)
        else system_prompt or "",
        response_format=Format(response_format) if response_format is not None else None,
        journal=journal,
        accept_plans=accept_plans,
    )
    if stray := agent.checks.tools.keys() - agent.tools.keys():
        raise UsageError(f"A check names {min(stray)!r}, which is no tool: check its spelling.")
    if isinstance(checkpointer, bool):
        raise UsageError("Leave `checkpointer` out: a nested graph uses its parent's.")
    if isinstance(checkpointer, str | os.PathLike):
        checkpointer = open_saver(checkpointer)
    elif checkpointer and not journal:
        require_journal(checkpointer)
    compiled = wire(agent, context_schema or settings_.form(agent.settings)).compile(
        with_async(checkpointer) if checkpointer else checkpointer,
        store=store,
        name=name or "planloom",
    )
    compiled.__class__ = PlanGraph
    assert isinstance(compiled, PlanGraph)
    compiled.agent = agent
    return compiled
