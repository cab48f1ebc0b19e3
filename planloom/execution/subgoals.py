"""An agent step: a sub-goal run through the graph's own nodes, with its state in the journal."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableLambda

from planloom.execution.failures import StepError
from planloom.execution.questions import Slot, WaitingError
from planloom.execution.run import Run, SubGoal
from planloom.execution.thinking import marked, wants_json
from planloom.execution.turns import fresh_state
from planloom.llm.prompting import sections
from planloom.llm.structured import Format
from planloom.plan.order import may_write, tools_of
from planloom.plan.schema import Body, Step
from planloom.plan.templates import write
from planloom.plan.values import as_text, fingerprint, preview

_INLINE = 2000


async def pursue(
    run: Run,
    step: Step,
    body: Body,
    values: dict[str, Any],
    slot: Slot,
    feedback: str | None,
    siblings: int,
) -> Any:
    if slot.held or (slot.wary and may_write(step, run.tools)):
        raise StepError("blocked", "an earlier write has not gone through")
    inputs: dict[str, Any] = {}
    texts: dict[str, str] = {}
    for source, value in values.items():
        if len(as_text(value)) <= _INLINE:
            texts[source] = marked(as_text(value))
        else:
            inputs[name := f"input_{len(inputs) + 1}"] = value
            texts[source] = f"`{name}`"
    key = f"agent/{slot.key}/{fingerprint(body.agent, values)}"
    only = Step(agent=body.agent, tools=body.tools)
    sub = SubGoal(
        parent=run,
        key=key,
        label=slot.step + (f"[{slot.owner[-1]}]" if step.for_each is not None else ""),
        owner=slot.owner,
        tools={name: run.tools[name] for name in tools_of(only, run.tools) if name in run.tools},
        inputs=inputs,
        response_format=Format(step.returns) if wants_json(step) else None,
    )
    saved = run.journal.get(key)
    if saved is None:
        context = run.turn["goal"] and f"That is your one part of this job: {run.turn['goal']}"
        made = "; ".join(action.call for action in run.ledger.under(slot.owner)) if feedback else ""
        feedback = sections(made and f"Writes already made: {marked(made)}", feedback)
        goal = sections(
            write(body.agent or "", texts), feedback and preview(feedback, 4000), context
        )
        state = fresh_state(run.turn["id"], run.turn["started"], goal)
        share = max(siblings, 2)
        state["turn"]["share"] = {
            "tokens": max(run.left("tokens") // share, 1),
            "tool_calls": max(run.left("tool_calls") // share, 1),
            "steps": max(run.rules(set()).max_steps // share, 1),
        }
        state["turn"]["checked"] = run.books.clock()
        saved = {"state": state, "nodes": 0, "label": sub.label}

    async def drive(_: Any, config: RunnableConfig) -> Any:
        place = replace(run.place, config=config, sub=sub)
        state, count = saved["state"], saved["nodes"]
        # The parent's approval node has answered by now, or the executor will ask again.
        node = state["turn"]["next"].replace("approval", "executor")
        while node not in ("approval", "__end__"):
            state = state | await place.advance(node, state, fingerprint(key, count)[:12])
            node, count = state["turn"]["next"], count + 1
            await run.journal.put(key, {"state": state, "nodes": count, "label": sub.label})
        return state

    ended = await RunnableLambda(drive, name=f"agent {slot.step}").ainvoke({}, run.quiet_config)
    if ended["turn"]["next"] == "approval":
        raise WaitingError(*run.journal[ended["turn"]["calls_to_ask"]]["questions"])
    if ended["outcome"]["status"] != "done":
        unmet = "; ".join(ended["outcome"]["unmet"])
        declined = any(entry.get("failure") == "rejected" for entry in ended["plan"]["steps"])
        said = f"its sub-goal was not met ({unmet}). It said: {ended['turn']['answer']}"
        raise StepError("rejected" if declined else "error", preview(said, 2000))
    return ended["structured_response"] if sub.response_format else ended["turn"]["answer"]
