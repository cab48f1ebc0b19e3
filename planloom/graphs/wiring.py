"""The graph: its nodes, and the edges that each may take."""

from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from planloom.execution.run import Place
from planloom.nodes import NODES
from planloom.plan.values import fingerprint
from planloom.state import Output, State, Update

SESSION, BOOKMARK = "__planloom_session", "__planloom_bookmark"

EDGES: dict[str, dict[str, str]] = {
    START: {"goal": "planner", "given plan": "executor"},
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
    "goal_check": {"continue": "executor", "replan": "planner", "finish": "respond"},
    "respond": {"evidence missing": "planner", "refine": "critic", "answer": "__end__"},
}


def _router(edges: dict[str, str]) -> Any:
    labels = {target: label for label, target in edges.items()}

    def route(state: State) -> str:
        return labels[state["turn"]["next"]]

    return route


def _node(name: str) -> Any:
    async def node(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Update:
        assert runtime.execution_info
        # A resume starts from the same checkpoint and a fork from a new one.
        epoch = fingerprint(runtime.execution_info.checkpoint_id)[:10]
        known = config["configurable"]
        if bookmark := known.get(BOOKMARK):
            await bookmark.keep(state["turn"]["id"])
        update = await Place(known[SESSION], config, runtime).advance(name, state, epoch)
        if bookmark and update["turn"]["next"] == END:
            await bookmark.keep(None)
        return update

    return node


def wire(context_schema: type[Any]) -> StateGraph[State, Any, State, Output]:
    graph = StateGraph(State, context_schema=context_schema, output_schema=Output)
    for name in NODES:
        graph.add_node(name, _node(name))
    for name, edges in EDGES.items():
        graph.add_conditional_edges(name, _router(edges), cast(Any, edges))
    return graph
