"""The graph: its nodes, and the edges that each may take. Sub-goals run on the same ones."""

import functools
from typing import Any

from langgraph.graph import END, START, StateGraph

from planloom.graphs.node_runner import NodeFunction, graph_node, intake_node
from planloom.graphs.schemas import Schemas
from planloom.nodes import agent_hooks, approval, critic, executor, goal_check, planner, respond
from planloom.run.agent import Agent
from planloom.state import State

NODES: dict[str, NodeFunction] = {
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
    "executor": {"ran": "critic", "needs approval": "approval"},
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


def empty_graph(schemas: Schemas, context_schema: type[Any]) -> StateGraph[Any, Any, Any, Any]:
    return StateGraph(schemas.state, context_schema=context_schema, output_schema=schemas.output)


def wire(graph: StateGraph[Any, Any, Any, Any], agent: Agent) -> None:
    nodes, edges = dict(NODES), dict(EDGES)
    if agent.middleware.having("before_agent"):
        nodes["before_agent"] = agent_hooks.before_agent
        edges["before_agent"] = EDGES["intake"] | {"stop": "respond"}
        edges["intake"] = {"hooks": "before_agent"}
    if agent.middleware.having("after_agent"):
        nodes["after_agent"] = agent_hooks.after_agent
        edges["after_agent"] = {"again": "planner", "answer": END}
        edges["respond"] = EDGES["respond"] | {"answer": "after_agent"}
    graph.add_node("intake", intake_node(agent, _subgoal_graph))
    graph.add_edge(START, "intake")
    _add_nodes(graph, nodes, edges)


@functools.cache
def _subgoal_graph() -> Any:
    """It is entered wherever the sub-goal last stopped, and its state is kept in the journal."""
    graph = StateGraph(State)
    entry = {START: {name: name for name in NODES}}
    _add_nodes(graph, NODES, entry | {name: EDGES[name] for name in NODES})
    return graph.compile(checkpointer=False)


def _add_nodes(
    graph: Any, nodes: dict[str, NodeFunction], edges: dict[str, dict[str, str]]
) -> None:
    for name, function in nodes.items():
        graph.add_node(name, graph_node(function, edges[name].values(), _subgoal_graph))
    for name, labelled in edges.items():
        graph.add_conditional_edges(name, _router(labelled), labelled)


def _router(edges: dict[str, str]) -> Any:
    labels = {target: label for label, target in edges.items()}

    def route(state: Any) -> str | list[str]:
        # `update_state` runs a node's edges too, and may be seeding a thread that has no turn.
        return labels.get(state.get("turn", {}).get("next", ""), [])

    return route
