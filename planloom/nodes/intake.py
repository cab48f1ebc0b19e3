"""Start a turn from the caller's request."""

from planloom.plan.schema import Plan
from planloom.run import steps
from planloom.run.results import current_steps
from planloom.run.services import Services
from planloom.run.turns import GIVEN, fresh_state, is_unfinished
from planloom.state import FINISHED, ReplanReason, State, Turn, TurnRequest, Update
from planloom.storage.records import LastReply


async def intake(services: Services, before: State, request: TurnRequest) -> Update:
    """A new turn, or the thread's last one taken up again with the same journal."""
    received = await services.journal(request["turn"]) if request["given"] else None
    given = received.plan(GIVEN) if received else None
    same = _has_same_context(before, request)
    if same and given and await _retries_last_plan(services, before, request):
        state = await _reopened(services, before)
    elif same and is_unfinished(before) and not given:
        state = await _interrupted(services, before, request["goal"])
    else:
        state = fresh_state(
            request["turn"], request["started"], request["goal"], request["message"]
        )
        await _carry_writes(services, request, other_context=not same)
        if given:
            state = _with_given_plan(services, state, Plan.read(given.given), given.misfit)

    opened = await services.open(state["turn"]["id"])
    if received and received is not opened.journal:
        opened.journal.stage_inputs(received.inputs)
    await opened.journal.flush()
    # A turn that takes over an earlier journal still gets budgets of its own.
    turn: Turn = {
        **state["turn"],
        "received": request["fingerprint"],
        "settings": request["settings"],
        "context": request["context"],
        "spent_before": opened.meter.baseline(),
        "checked_at": opened.meter.clock(),
    }
    if services.agent.middleware.having("before_agent"):
        turn["next"] = "before_agent"
    update: Update = {**state, "turn": turn, "request": None, "usage": opened.meter.usage()}
    may_set_format = services.agent.middleware.having("wrap_model_call")
    is_stale = may_set_format and before.get("structured_response") is not None
    is_structured = services.agent.response_format or is_stale
    return update | ({"structured_response": None} if is_structured else {})


def _has_same_context(before: State, request: TurnRequest) -> bool:
    """Whether no field of the last turn's context has another value now, as for another user."""
    old, new = (
        {"user_id": each.get("settings", {}).get("user_id"), **each.get("context", {})}
        for each in (before.get("turn", {}), request)
    )
    return all(value == new[name] for name, value in old.items() if value and new.get(name))


def _with_given_plan(services: Services, state: State, plan: Plan, misfit: str) -> State:
    turn: Turn = {**state["turn"], "history": [{"plan": GIVEN, "note": None}], "rounds": 1}
    if misfit:  # the tools have changed since the plan was saved, so the planner takes over
        turn["history"] = [{"plan": GIVEN, "note": {"reason": "failure", "text": misfit, "at": 0}}]
        return {**state, "turn": {**turn, "replans": 1}}
    planned = steps.plan_state(plan, GIVEN, services.agent.tools, state["plan"])
    return {**state, "plan": planned, "turn": {**turn, "next": "executor"}}


async def _carry_writes(services: Services, request: TurnRequest, other_context: bool) -> None:
    """A turn that did not end done stays open, so that trying again does only what is left."""
    if not request["open_turn"] or request["open_turn"] == request["turn"]:
        return
    old, new = await services.open(request["open_turn"]), await services.open(request["turn"])
    if not any(write.carried for write in new.ledger):  # unless this node is being run again
        for write in old.ledger.still_open(request["open_turn_done"]):
            new.ledger.carry(write, old.journal, other_context)


async def _retries_last_plan(services: Services, before: State, request: TurnRequest) -> bool:
    """Whether this is the plan of the last turn, which wrote something and did not end done."""
    outcome, turn = before.get("outcome"), before.get("turn", {})
    if not outcome or outcome["status"] == "done" or turn["received"] != request["fingerprint"]:
        return False
    finished = {step["id"] for step in before["plan"]["steps"] if step["status"] in FINISHED}
    ledger = (await services.open(turn["id"])).ledger
    if any(w.status == "not_applied" and w.origin[0].step in finished for w in ledger):
        return False  # the plan caught a refusal, so it runs anew with its writes carried over
    return bool(outcome["writes"]) and [each["plan"] for each in turn["history"]] == [GIVEN]


async def _reopened(services: Services, before: State) -> State:
    """The same plan with its unfinished steps pending. What a person declined is asked anew."""
    old = before["turn"]
    opened = await services.open(old["id"])
    opened.reopen()
    kept = {
        id: d for id, d in opened.journal.decisions(old["decisions"]).items() if d.type != "reject"
    }
    state = fresh_state(old["id"], old["started"], old["goal"], old["message"])
    state["turn"] |= {
        "history": [{"plan": GIVEN, "note": None}],
        "rounds": 1,
        "passes": old["passes"],
        "decisions": [opened.journal.stage_decisions(str(old["passes"]), kept, [], LastReply())],
        "next": "executor",
    }
    states = [
        step if step["status"] in FINISHED else steps.reopened(step, new_attempt=True)
        for step in before["plan"]["steps"]
    ]
    return {**state, "plan": {**before["plan"], "steps": states}}


async def _interrupted(services: Services, before: State, message: str) -> State:
    """A message during a pause or after a kill keeps the same journal, so no write repeats."""
    old = before["turn"]
    opened = await services.open_stored(old)
    state = fresh_state(old["id"], old["started"], old["request"], old["message"])
    *earlier, last = old["history"]
    note: ReplanReason = {"reason": "message", "text": message, "at": opened.meter.clock()}
    state["turn"] |= {
        "goal": f"{old['goal']}\n\nThe user then wrote this, which overrides the above: {message}",
        "history": [*earlier, {"plan": last["plan"], "note": note}],
        "passes": old["passes"],
        "decisions": old["decisions"],
    }
    plan = steps.without(before["plan"], "criteria", "unmet")
    plan["steps"] = current_steps(opened.journal, plan["steps"])
    return {**state, "plan": plan, "revisions": before["revisions"]}
