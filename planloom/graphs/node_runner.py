"""Between LangGraph and a node: building its `Run`, and turning its update into writes."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, cast

from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.runtime import Runtime
from langgraph.types import Command

from planloom.calls import streaming, transcript
from planloom.calls.history import load_counted_calls
from planloom.calls.model_wrappers import restore_overrides
from planloom.failures import StopError
from planloom.graphs.cut_off import node_run_id_at, unsaved_changes
from planloom.graphs.nesting import BOOKMARK
from planloom.graphs.requests import request_from_state, services_for_bare_graph
from planloom.llm.client import PromptTooLongError
from planloom.nodes.agent_hooks import after_agent
from planloom.nodes.executor import executor
from planloom.nodes.intake import intake
from planloom.plan.values import fingerprint
from planloom.review.streamer import STREAMED
from planloom.run import steps
from planloom.run.agent import Agent
from planloom.run.run import SCOPE, SERVICES, Run, Scope
from planloom.run.services import Services
from planloom.run.shared_state import Change
from planloom.state import CALL_MESSAGE, Node, State, Update, plan_change
from planloom.storage.migrations import is_old, upgrade_state
from planloom.storage.records import SubGoalRecord

NodeFunction = Callable[[Run], Awaitable[Update]]
SubGoalGraph = Callable[[], Runnable[Any, Any]]

_WRITTEN_IF_CHANGED = ("plan", "revisions", "memory", "usage")


def intake_node(agent: Agent, subgoal_graph: SubGoalGraph) -> Any:
    async def node(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        update: Update = {}
        if not (services := config["configurable"].get(SERVICES)):
            services = update["services"] = services_for_bare_graph(agent, config, runtime.context)
        request = state.get("request")
        if not request and "turn" in state and not state.get("outcome"):
            return {"turn": state["turn"]}  # its turn had begun before it was stored
        request = request or await request_from_state(services, state)
        before = upgrade_state(state)
        kept: Update = {"memory": before["memory"]} if is_old(state) else {}
        changes: list[Change] = []
        if request.get("cut_off") and await services.has_journal(before["turn"]):
            last = await _run_of(before, config, runtime, subgoal_graph)
            changes = unsaved_changes(last, request)
        return _with_changes(update | kept | await intake(services, before, request), changes)

    return node


def graph_node(function: NodeFunction, edges: Collection[str], subgoal_graph: SubGoalGraph) -> Any:
    async def node(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        run = await _run_of(upgrade_state(state), config, runtime, subgoal_graph)
        if run.scope.parent:
            return await _in_subgoal(function, edges, run)
        if bookmark := config["configurable"].get(BOOKMARK):
            await bookmark.keep(run.turn["id"])
        run.services.shared.enter(run.state, run.journal, run.node_run_id)
        await _recall_calls(run)
        await restore_overrides(run)
        update = _along(edges, await _update_from(function, run))
        # Nothing may come after the answer.
        if function is not after_agent and (strays := _strays(run, update)):
            update["messages"] = [*strays, *update.get("messages", ())]
        changes = run.services.shared.leave()
        await run.journal.flush()
        if update["turn"]["next"] == "__end__":
            await run.services.release(run.scope.key)
            if bookmark:
                await bookmark.finish(run.after(update).state)
        _send_whole_messages(run, update)
        return _with_changes(_writes(state, run, update), changes)

    return node


def _with_changes(writes: Mapping[str, Any], changes: list[Change]) -> Any:
    """Each change by middleware or a tool is a write of its own, for its key's reducer."""
    own = [{key: value} for key, value in changes if key == "messages" or key not in writes]
    return [Command(update=each) for each in (*own, writes)] if own else writes


async def _recall_calls(run: Run) -> None:
    """Find in the journal the calls that the thread's messages lack."""
    if not run.services.calls.has_begun:
        run.services.calls.has_begun = True
        transcript.recall(run, transcript.steps_begun_by(run.journal, run.node_run_id))
    await load_counted_calls(run)


def _strays(run: Run, update: Update) -> list[AnyMessage]:
    thread = [*run.state.get("messages", ()), *update.get("messages", ())]
    return transcript.stray_messages(run.after(update | {"messages": thread}))


def _send_whole_messages(run: Run, update: Update) -> None:
    """A question, or an answer that was not streamed, for those who hear only models."""
    for message in update.get("messages", ()):
        if message.type == "ai" and not str(message.id).startswith((CALL_MESSAGE, STREAMED)):
            streaming.send(message, run.config)


async def _in_subgoal(function: NodeFunction, edges: Collection[str], run: Run) -> Update:
    update = _along(edges, await _update_from(function, run))
    update.pop("messages", None)
    update["turn"]["nodes"] += 1
    state = {key: value for key, value in {**run.state, **update}.items() if key != "messages"}
    await run.journal.put_subgoal(run.scope.key, SubGoalRecord(run.scope.label, cast(State, state)))
    return update


def _writes(stored: Any, run: Run, update: Update) -> dict[str, Any]:
    """With what was upgraded or completed as it was read, and without what has not changed."""
    now: dict[str, Any] = {**run.state, **update, "usage": run.meter.usage()}
    writes = {key: now[key] for key in update if key not in _WRITTEN_IF_CHANGED}
    writes |= {key: now[key] for key in _WRITTEN_IF_CHANGED if now.get(key) != stored.get(key)}
    if "plan" in writes:
        writes["plan"] = plan_change(stored["plan"], writes["plan"])
    return writes


def _along(edges: Collection[str], update: Update) -> Update:
    """Without an edge to the next node, the run would end silently and have no outcome."""
    if (following := update["turn"]["next"]) not in edges:
        raise RuntimeError(f"A node chose {following!r} next, and has no edge to it.")
    return update


async def _update_from(function: NodeFunction, run: Run) -> Update:
    while True:
        try:
            return await function(run)
        except PromptTooLongError as error:
            # Finished work is in the journal, so only the prompt that failed is made again.
            await run.services.shrink_prompts(error.role, error.tokens)
            run = run.restarted()
        except StopError as stop:
            following: Node = "critic" if function is executor else "respond"
            return run.goto(following, stop=str(stop), answer=stop.answer or run.turn["answer"])


async def _run_of(
    state: State, config: RunnableConfig, runtime: Runtime[Any], subgoal_graph: SubGoalGraph
) -> Run:
    known = config["configurable"]
    services: Services = known.get(SERVICES) or state["services"]
    turn = state["turn"]
    opened = await services.open_stored(turn)
    if scope := known.get(SCOPE):
        node_run_id = fingerprint(scope.key, turn["nodes"])[:12]
    else:
        scope = Scope(services.tools, opened.journal.inputs, services.agent.response_format)
        assert runtime.execution_info
        node_run_id = node_run_id_at(runtime.execution_info.checkpoint_id)
    turns = {finding["turn"] for finding in state.get("memory", {}).get("findings", ())}
    plan_id = turn["history"][-1]["plan"] if turn["history"] else ""
    states = [
        steps.with_runtime_fields(step, plan_id, node_run_id) for step in state["plan"]["steps"]
    ]
    return Run(
        {**state, "plan": {**state["plan"], "steps": states}},
        services,
        scope,
        opened.journal,
        opened.ledger,
        opened.meter,
        {each: await services.journal(each) for each in turns},
        node_run_id,
        {**config, "configurable": {**known, SERVICES: services}},
        runtime,
        subgoal_graph,
    )
