"""`create_plan_agent`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from langchain_core.messages import SystemMessage
from langgraph.store.base import BaseStore

from planloom import settings as settings_
from planloom.adapter.middleware import Middleware, searches_at_provider
from planloom.adapter.tool import Tool, adapt
from planloom.errors import UsageError
from planloom.graphs.compiled import PlanGraph
from planloom.graphs.schemas import schemas_with
from planloom.graphs.wiring import empty_graph, wire
from planloom.hints import ToolLike, as_tool
from planloom.llm.client import ModelLike, Models
from planloom.llm.structured import Format
from planloom.plan.library import load_library
from planloom.planning import catalogue
from planloom.run.agent import Agent, Checks
from planloom.settings import SettingsDict
from planloom.state import LOOKUP
from planloom.storage.rollback import with_rollback
from planloom.storage.savers import Location, Saver, open_saver, require_journal, with_async


def create_plan_agent(
    model: ModelLike | None = None,
    tools: Iterable[ToolLike] | None = None,
    *,
    middleware: Iterable[Any] = (),
    state_schema: type[Any] | None = None,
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
    plans: str | os.PathLike[str] | None = None,
    **settings: Unpack[SettingsDict],
) -> PlanGraph:
    """Build the agent as a compiled LangGraph graph.

    Args:
        model: A LangChain chat model, or its name. A given plan may need none.
        tools: LangChain tools or plain functions, sync or async. One that declares no hint
            (see `read_only` and `idempotent`) is taken to have side effects.
        middleware: LangChain middleware, as for `create_agent`.
        state_schema: A TypedDict with further keys for the state, which tools and hooks can use.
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
        plans: A folder of saved plans, which the planner can call as functions.
        **settings: Any field of `Settings`.
    """
    if not isinstance(system_prompt, str | SystemMessage | None):
        raise UsageError("`system_prompt` must be text or a SystemMessage: pass one of those.")
    hooks = Middleware(middleware)
    built = settings_.read({**hooks.settings, **settings})
    schemas = schemas_with(
        [*(each.state_schema for each in hooks.all), *filter(None, [state_schema])]
    )
    graph = empty_graph(schemas, context_schema or settings_.form(built))
    adapted = _adapted([*hooks.tools, *(tools or ())], hooks, interrupt_on or {})
    agent = Agent(
        models=Models(model, models or {}),
        tools=adapted,
        settings=built,
        checks=checks or Checks(),
        name=name,
        system_prompt=system_prompt.text
        if isinstance(system_prompt, SystemMessage)
        else system_prompt or "",
        response_format=Format(response_format) if response_format is not None else None,
        journal=journal,
        middleware=hooks,
        channels={
            name: graph.channels[name] for name in (*schemas.own_keys, "structured_response")
        },
        accept_plans=accept_plans,
        plans=load_library(plans, adapted),
    )
    if stray := agent.checks.tools.keys() - agent.tools.keys():
        raise UsageError(f"A check names {min(stray)!r}, which is no tool: check its spelling.")
    if isinstance(checkpointer, bool):
        raise UsageError("Leave `checkpointer` out: a nested graph uses its parent's.")
    if isinstance(checkpointer, str | os.PathLike):
        saver = open_saver(checkpointer)
        checkpointer = saver if checkpointer == ":memory:" else with_rollback(saver)
    elif checkpointer and not journal:
        require_journal(checkpointer)
    wire(graph, agent)
    compiled = graph.compile(
        with_async(checkpointer) if checkpointer else checkpointer,
        store=store,
        name=name or "planloom",
        transformers=hooks.transformers,
    )
    if name:  # front ends tell the agents of a stream apart by this
        compiled = compiled.with_config(metadata={"lc_agent_name": name})
    compiled.__class__ = PlanGraph
    assert isinstance(compiled, PlanGraph)
    compiled.agent, compiled.schemas = agent, schemas
    return compiled


def _adapted(
    tools: list[ToolLike], middleware: Middleware, interrupt_on: Mapping[str, Any]
) -> dict[str, Tool]:
    given = list(map(as_tool, tools))
    adapted = adapt(given, interrupt_on)
    defers = any(map(searches_at_provider, middleware.all))
    if (defers or len(adapted) > catalogue.FEW) and LOOKUP not in adapted:
        adapted[LOOKUP] = Tool(catalogue.lookup_tool(adapted))
    return adapted
