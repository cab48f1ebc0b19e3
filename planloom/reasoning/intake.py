"""From a caller's input to the state that starts a turn. Bad input is never stored."""

import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from langchain_core.messages import AnyMessage, convert_to_messages

from planloom.errors import PlanError, UsageError
from planloom.execution.agent import objection
from planloom.execution.results import progress
from planloom.execution.session import Session
from planloom.execution.turns import fresh_state, plan_state
from planloom.plan.expressions import ExpressionError
from planloom.plan.sandbox import Sandbox
from planloom.plan.schema import Plan
from planloom.plan.templates import holes, write
from planloom.plan.validation import Rules, about_tools, name_steps, plan_faults
from planloom.plan.values import compact, fingerprint, plain
from planloom.state import State


def _messages(given: Any) -> list[AnyMessage]:
    try:
        listed = given if isinstance(given, list) else [given]
        messages: list[Any] = convert_to_messages(listed)
    except (ValueError, TypeError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f'`messages` cannot be read ({cause}): pass [("user", goal)].') from None
    return [m if m.id else m.model_copy(update={"id": str(uuid.uuid4())}) for m in messages]


def _inputs(given: Any) -> dict[str, Any]:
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


def is_unfinished(state: State) -> bool:
    return bool(state.get("turn", {}).get("history")) and state["turn"]["next"] != "__end__"


async def repeats_given_plan(session: Session, given: Any, before: State) -> bool:
    """Whether this is the thread's unfinished plan, sent again. That is a resume."""
    if not (is_unfinished(before) and isinstance(given, Mapping) and given.get("plan")):
        return False
    record = (await session.books_of(before["turn"])).journal.get("plan/given") or {}
    return bool(record.get("request") == _request(given))


def _request(given: Mapping[str, Any]) -> str:
    texts = [message.text for message in _messages(given.get("messages") or [])]
    return fingerprint(plain([given["plan"], given.get("inputs") or {}, texts]))


async def begin(session: Session, given: Any, before: State, turn_id: str) -> State:
    if not isinstance(given, Mapping):
        raise UsageError('The input must be a mapping, such as {"messages": [("user", goal)]}.')
    messages = _messages(given.get("messages") or [])
    start = len(messages)
    while start and messages[start - 1].type == "human":
        start -= 1
    goal = plain("\n\n".join(message.text for message in messages[start:]).strip())
    inputs = _inputs(given.get("inputs") or {})
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    state = fresh_state(turn_id, started, goal, messages[start].id if goal else None)
    if given.get("plan") not in (None, {}):
        inputs = await _given_plan(session, state, given, inputs)
    elif not goal:
        raise UsageError("The goal is empty: say what you want in a user message, or give a plan.")
    elif not session.agent.models.has("planner"):
        raise UsageError("A goal needs a model, and the agent has none: pass one, or give a plan.")
    elif is_unfinished(before):
        state = await _interrupted(session, before, goal)
    books = await session.books(state["turn"]["id"])
    # A turn that takes over an earlier journal still gets budgets of its own.
    state["turn"]["base"] = {budget: books.spent["", budget] for budget in ("tokens", "tool_calls")}
    state["turn"]["base"]["seconds"] = state["turn"]["checked"] = books.clock()
    if inputs:
        books.journal.note("inputs", (books.journal.get("inputs") or {}) | inputs)
    await books.journal.flush()
    if session.agent.response_format:
        state["structured_response"] = None
    return state | {"messages": messages, "usage": books.usage()}


async def _given_plan(
    session: Session, state: State, given: Any, inputs: dict[str, Any]
) -> dict[str, Any]:
    agent, settings, turn = session.agent, session.settings, state["turn"]
    plan = Plan.read(plain(given["plan"]))
    inputs = plan.inputs | inputs
    name_steps(plan.steps, {step.id for step in plan.steps})
    if not plan.steps:
        raise PlanError("it has no steps")
    if plan.goal and not turn["goal"]:
        sandbox = Sandbox(turn["started"], turn["id"])
        try:
            values = {h.source: await sandbox.evaluate(h, inputs) for h in holes(plan.goal)}
        except ExpressionError as error:
            raise PlanError(f"goal: {error}") from None
        turn["goal"] = turn["request"] = write(plan.goal, values)
    rules = Rules(
        agent.tools,
        inputs,
        max_steps=settings.max_steps,
        read_only=settings.read_only,
        agents=settings.max_depth > 0,
        model=agent.models.has("executor"),
    )
    faults = plan_faults(plan, rules)
    if (
        not faults
        and agent.checks.plan
        and (fault := await objection(agent.checks.plan, plan.dump()))
    ):
        raise PlanError(f"the plan was refused: {fault}")
    can_replan = plan.goal and agent.models.has("planner") and settings.mode != "plan_once"
    if faults and not (can_replan and all(map(about_tools, faults))):
        raise PlanError(*faults[:30])
    journal = (await session.books(turn["id"])).journal
    journal.note(
        "plan/given", {"text": compact(plan.dump()), "open": plan.open, "request": _request(given)}
    )
    turn["history"], turn["rounds"] = [{"plan": "given", "note": None}], 1
    if faults:  # the tools have changed since the plan was saved
        turn["history"][0]["note"] = {"reason": "failure", "text": "; ".join(faults[:30]), "at": 0}
        turn["replans"] = 1
    else:
        state["plan"] = plan_state(plan, "given", agent.tools, state["plan"])
        turn["next"] = "executor"
    return inputs


async def _interrupted(session: Session, before: State, message: str) -> State:
    """A message during a pause or after a cut keeps the same journal, so no write repeats."""
    old = before["turn"]
    books = await session.books_of(old)
    state = fresh_state(old["id"], old["started"], old["request"], old["message"])
    turn = state["turn"]
    turn["goal"] = (
        f"{old['goal']}\n\nThe user then wrote this, which overrides the above: {message}"
    )
    turn["history"] = [
        *old["history"][:-1],
        {
            "plan": old["history"][-1]["plan"],
            "note": {"reason": "message", "text": message, "at": books.clock()},
        },
    ]
    turn["passes"], turn["decisions"] = old["passes"], old["decisions"]
    turn["lessons"] = old["lessons"]
    state["plan"] = before["plan"] | {"steps": progress(books.journal, before["plan"]["steps"])}
    state["plan"].pop("criteria", None)
    state["plan"].pop("unmet", None)
    state["revisions"] = before["revisions"]
    return state
