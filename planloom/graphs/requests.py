"""Reading what a caller sends. It is checked whole, so bad input is never stored."""

import uuid
from collections.abc import Mapping
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from langchain_core.messages import AnyMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig

from planloom.compat import has_checkpointer
from planloom.environment import read_text
from planloom.errors import PlanError, UsageError
from planloom.llm.prompting import media_of
from planloom.plan.expressions import ExpressionError
from planloom.plan.header import apply_header
from planloom.plan.inputs import with_inputs
from planloom.plan.python.compiler import read_plan, source_of
from planloom.plan.sandbox.interpreter import Sandbox
from planloom.plan.templates import holes, write
from planloom.plan.validation import Rules, validate
from planloom.plan.values import compact, fingerprint, plain
from planloom.run import steps
from planloom.run.agent import Agent, check_plan
from planloom.run.services import Services
from planloom.run.turns import GIVEN, goal_messages
from planloom.settings import chosen_for_run, for_run
from planloom.state import State, TurnRequest
from planloom.storage.records import PlanRecord

_ONLY_MEDIA = "(The user sent an attachment, with no text.)"


def read_messages(given: Any) -> list[AnyMessage]:
    if not isinstance(given, Mapping):
        raise UsageError('The input must be a mapping, such as {"messages": [("user", goal)]}.')
    listed = given.get("messages") or []
    try:
        messages: list[Any] = convert_to_messages(listed if isinstance(listed, list) else [listed])
    except (ValueError, TypeError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f'`messages` cannot be read ({cause}): pass [("user", goal)].') from None
    return messages


def _read_inputs(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise UsageError("`inputs` must be a mapping from names to values.")
    for name in given:
        if not isinstance(name, str) or not name.isidentifier():
            raise UsageError(f"The input {name!r} cannot be referred to: give it a Python name.")
    try:
        inputs: dict[str, Any] = plain(dict(given))
    except ValueError as error:
        raise UsageError(f"`inputs` cannot be stored: {error}.") from None
    return inputs


def _is_from_state(plan: Any) -> bool:
    """Whether this is the `plan` of a run's state, whose steps have their keys in the journal."""
    listed = plan.get("steps") if isinstance(plan, Mapping) else None
    return isinstance(listed, list) and all(isinstance(s, Mapping) and "key" in s for s in listed)


class Incoming:
    """A caller's input, read but not yet held against the agent."""

    def __init__(self, given: Any, may_give_plan: bool) -> None:
        messages = read_messages(given)
        self.messages = [
            m if m.id else m.model_copy(update={"id": str(uuid.uuid4())}) for m in messages
        ]
        self.named = [each for each in goal_messages(messages) if each.id]
        """The goal's messages that came with ids of their own."""
        self.goal = plain("\n\n".join(each.text for each in goal_messages(messages)).strip())
        self.inputs = _read_inputs(given.get("inputs") or {})
        self.plan = given.get("plan") if given.get("plan") != {} else None
        has_media = any(map(media_of, goal_messages(messages)))
        if (self.goal or has_media) and _is_from_state(self.plan):
            self.plan = None  # chat clients send the whole state back with each new message
        if has_media and not self.goal and self.plan is None:
            self.goal = _ONLY_MEDIA
        if self.plan is not None and not may_give_plan:
            raise UsageError(
                "This agent takes no plans from a server's clients: send a goal in `messages`, "
                "or build it with accept_plans=True."
            )
        if isinstance(self.plan, PathLike):
            self.plan = read_text(Path(self.plan))
        self.plan = plain(self.plan)
        self.fingerprint = fingerprint(self.plan, self.inputs, self.goal)


async def accept(services: Services, incoming: Incoming, turn: str) -> TurnRequest:
    """The request for the intake node. Its plan and inputs go into the new turn's journal."""
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    goal, inputs, record = incoming.goal, incoming.inputs, None
    if incoming.plan is not None:
        goal, inputs, record = await _given_plan(services, incoming, Sandbox(started, turn))
    elif not goal:
        raise UsageError("The goal is empty: say what you want in a user message, or give a plan.")
    elif not services.agent.models.has("planner"):
        raise UsageError("A goal needs a model, and the agent has none: pass one, or give a plan.")
    if record or inputs:
        journal = await services.journal(turn)
        if record:
            journal.stage_plan(GIVEN, record)
        if inputs:
            journal.stage_inputs(inputs)
        await journal.flush()
    return TurnRequest(
        turn=turn,
        started=started,
        goal=goal,
        message=goal_messages(incoming.messages)[0].id if incoming.goal else None,
        fingerprint=incoming.fingerprint,
        given=bool(record or inputs),
        open_turn=None,
        open_turn_done=False,
        settings={},
        context={},
    )


async def _given_plan(
    services: Services, incoming: Incoming, sandbox: Sandbox
) -> tuple[str, dict[str, Any], PlanRecord]:
    agent, settings, goal = services.agent, services.settings, incoming.goal
    plan = read_plan(incoming.plan)
    apply_header(plan, incoming.inputs)
    inputs = with_inputs(plan, incoming.inputs)
    if not plan.steps:
        raise PlanError("it has no steps")
    if plan.goal and not goal:
        try:
            values = {
                hole.source: await sandbox.evaluate(hole, inputs) for hole in holes(plan.goal)
            }
        except ExpressionError as error:
            raise PlanError(f"goal: {error}") from None
        goal = write(plan.goal, values)
    rules = Rules(
        agent.tools,
        inputs,
        max_steps=settings.max_steps,
        read_only=settings.read_only,
        agents=settings.max_depth > 0,
        model=agent.models.has("executor"),
    )
    wrong = validate(plan, rules)
    if not wrong and (found := await check_plan(agent.checks, plan)):
        raise PlanError(found)
    can_replan = plan.goal and agent.models.has("planner") and settings.mode != "plan_once"
    if wrong and not (can_replan and all(each.about_tools for each in wrong)):
        raise PlanError(*map(str, wrong[:30]))
    is_python = all(step.code for step in plan.steps)
    text = f"```plan\n{source_of(plan.steps)}\n```" if is_python else compact(plan.dump())
    signatures = list(map(steps.signature, plan.steps))
    misfit = "; ".join(map(str, wrong[:30]))
    return goal, inputs, PlanRecord(text, plan.open, signatures, plan.dump(), misfit)


async def request_from_state(services: Services, state: State) -> TurnRequest:
    """For input that did not come through `PlanGraph`, as after `update_state`."""
    plan = None if "turn" in state else state.get("plan") or None
    incoming = Incoming(
        {"messages": state.get("messages"), "plan": plan}, not services.distrusts_plans
    )
    return with_open_turn(await accept(services, incoming, uuid.uuid4().hex), state)


def with_open_turn(request: TurnRequest, before: State) -> TurnRequest:
    """Name the thread's last turn, if the new one must know of its writes."""
    outcome, carries = before.get("outcome"), before.get("memory", {}).get("carries_writes")
    if before.get("turn", {}).get("next") == "after_agent":
        outcome = None  # the caller got an error or a pause, and may well try again
    done = bool(outcome and outcome["status"] == "done")
    if "turn" not in before or (carries is False and outcome) or (done and not carries):
        return request
    closed = done and not before["memory"].get("ended_in_aside")
    return {**request, "open_turn": before["turn"]["id"], "open_turn_done": closed}


def services_for_bare_graph(agent: Agent, config: RunnableConfig, context: Any) -> Services:
    if has_checkpointer(config):
        raise UsageError(
            "Only the graph that create_plan_agent returns locks a thread and keeps its journal: "
            "pass the checkpointer there, and don't compile its builder again."
        )
    return Services(agent, for_run(agent.settings, chosen_for_run(context, config, True)), context)
