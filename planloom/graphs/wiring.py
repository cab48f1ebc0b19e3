"""The graph: its nodes, and the edges that each may take. Sub-goals run on the same ones."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from planloom.faults import BudgetError
from planloom.graphs.nesting import BOOKMARK
from planloom.graphs.requests import request_from_state, services_for_bare_graph
from planloom.llm.client import PromptTooLongError
from planloom.nodes import approval, critic, executor, goal_check, intake, planner, respond
from planloom.plan.values import fingerprint
from planloom.run import steps
from planloom.run.agent import Agent
from planloom.run.context import SCOPE, SERVICES, Run, Scope
from planloom.run.services import Services
from planloom.state import Output, State, Update
from planloom.storage.migrations import is_old, upgrade_state
from planloom.storage.records import SubGoalRecord

_KEPT = ("plan", "revisions", "memory", "usage")
"""These are written only when they have changed."""

NODES: dict[str, Callable[[Run], Awaitable[Update]]] = {
    "planner": planner.planner,
    "executor": executor.executor,
    "critic": critic.critic,
    "goal_check": goal_check.goal_check,
    "respond": respond.respond,
    "approval": approval.approval,
}
EDGES: dict[str, dict[str, str]] = {
    "intake": {"goal": "planner", "given plan": "executor"},
    "planner": {
        "plan": "executor",
        "review or ask": "approval",
        "verify answer": "goal_check",
        "answer": "respond",
    },
    "executor": {"ran": "critic", "needs a yes": "approval"},
    "approval": {"decided": "executor", "feedback": "planner", "stop": "respond"},
    "critic": {
        "retry": "executor",
        "replan": "planner",
        "pass": "goal_check",
        "revise": "respond",
    },
    "goal_check": {
        "continue": "executor",
        "replan": "planner",
        "ask": "approval",
        "finish": "respond",
    },
    "respond": {"evidence missing": "planner", "refine": "critic", "answer": END},
}


def wire(agent: Agent, context_schema: type[Any]) -> StateGraph[State, Any, State, Output]:
    graph = StateGraph(State, context_schema=context_schema, output_schema=Output)
    graph.add_node("intake", _intake(agent))
    graph.add_edge(START, "intake")
    _add_nodes(graph, EDGES)
    return graph


@functools.cache
def _subgoal_graph() -> Any:
    """It is entered wherever the sub-goal last stopped, and its state is kept in the journal."""
    graph = StateGraph(State)
    entry = {START: {name: name for name in NODES}}
    _add_nodes(graph, entry | {name: EDGES[name] for name in NODES})
    return graph.compile(checkpointer=False)


def _add_nodes(graph: Any, edges: dict[str, dict[str, str]]) -> None:
    for name in NODES:
        graph.add_node(name, _node(name))
    for name, labelled in edges.items():
        graph.add_conditional_edges(name, _router(labelled), labelled)


def _router(edges: dict[str, str]) -> Any:
    labels = {target: label for label, target in edges.items()}

    def route(state: State) -> str | list[str]:
        # `update_state` runs a node's edges too, and may be seeding a thread that has no turn.
        return labels.get(state.get("turn", {}).get("next", ""), [])

    return route


def _intake(agent: Agent) -> Any:
    async def node(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Update:
        update: Update = {}
        if not (services := config["configurable"].get(SERVICES)):
            services = update["services"] = services_for_bare_graph(agent, config, runtime.context)
        request = state.get("request")
        if not request and state.get("turn", {}).get("next", END) != END:
            return {"turn": state["turn"]}  # its turn had begun before it was stored
        request = request or await request_from_state(services, state)
        before = upgrade_state(state)
        kept = {"memory": before["memory"]} if is_old(state) else {}
        return update | kept | await intake.intake(services, before, request)

    return node


def _node(name: str) -> Any:
    async def node(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Update:
        known = config["configurable"]
        run = await _run_of(upgrade_state(state), config, runtime)
        bookmark = None if run.scope.parent else known.get(BOOKMARK)
        if bookmark:
            await bookmark.keep(run.turn["id"])
        update = await _update_from(name, run)
        if run.scope.parent:
            update["turn"]["nodes"] += 1
            record = SubGoalRecord(run.scope.label, cast(State, {**run.state, **update}))
            await run.journal.put_subgoal(run.scope.key, record)
            return update
        await run.journal.flush()
        if update["turn"]["next"] == END:
            await run.services.release(run.scope.key)
            if bookmark:
                await bookmark.finish(run.after(update).state)
        # What was upgraded or completed as it was read is stored too.
        changes: Update = {**run.state, **update, "usage": run.meter.usage()}
        changed = (k for k in _KEPT if changes.get(k) != state.get(k))
        return {k: v for k, v in update.items() if k not in _KEPT} | {
            k: changes[k] for k in changed
        }

    return node


async def _update_from(name: str, run: Run) -> Update:
    while True:
        try:
            return await NODES[name](run)
        except PromptTooLongError as error:
            # Finished work is in the journal, so only the prompt that failed is made again.
            await run.services.shrink_prompts(error.role, error.tokens)
            run = run.restarted()
        except BudgetError as spent:
            return run.goto("respond", stop=str(spent))


async def _run_of(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Run:
    known = config["configurable"]
    services: Services = known.get(SERVICES) or state["services"]
    agent, turn = services.agent, state["turn"]
    opened = await services.open_stored(turn)
    if scope := known.get(SCOPE):
        epoch = fingerprint(scope.key, turn["nodes"])[:12]
    else:
        scope = Scope(agent.tools, opened.journal.inputs, agent.response_format)
        assert runtime.execution_info
        # A resume starts from the same checkpoint, and a fork from a new one.
        epoch = fingerprint(runtime.execution_info.checkpoint_id)[:10]
    turns = {finding["turn"] for finding in state.get("memory", {}).get("findings", ())}
    plan_id = turn["history"][-1]["plan"] if turn["history"] else ""
    states = [steps.completed(step, plan_id, epoch) for step in state["plan"]["steps"]]
    return Run(
        {**state, "plan": {**state["plan"], "steps": states}},
        services,
        scope,
        opened.journal,
        opened.ledger,
        opened.meter,
        {each: await services.journal(each) for each in turns},
        epoch,
        {**config, "configurable": {**known, SERVICES: services}},
        runtime,
        _subgoal_graph,
    )
