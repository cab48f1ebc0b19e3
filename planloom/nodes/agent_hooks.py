"""Middleware's `before_agent` and `after_agent`. A graph has these nodes if it needs them."""

import copy

from langchain_core.messages import AnyMessage, RemoveMessage

from planloom.calls.history import all_messages
from planloom.calls.hooks import as_edited, run_before, run_hooks
from planloom.run.run import Run
from planloom.run.turns import GIVEN
from planloom.run.updates import back_to_planner
from planloom.state import Update


async def before_agent(run: Run) -> Update:
    await run_before(run, "before_agent")
    runs_given_plan = run.plan_id == GIVEN and not run.last_note
    return as_edited(run).goto("executor" if runs_given_plan else "planner")


async def after_agent(run: Run) -> Update:
    shared = run.services.shared
    draft, shown = shared.draft(), all_messages(run, shared.state["messages"])
    draft.state["messages"], known = list(map(_editable, shown)), len(shown)
    jump = await run_hooks(run, "after_agent", draft)
    shared.commit(draft.changes, journalled=False)
    if edits := _edits_in_place(shown, draft.state["messages"], shared.state["messages"]):
        shared.commit([("messages", edits)], journalled=False)
    if not (jump and jump.to == "model" and run.can_replan and run.turn["history"]):
        return run.goto("__end__")
    said = "\n".join(each.text for each in draft.state["messages"][known:])
    said = said or f"{jump.by} asks for another answer"
    return back_to_planner(run, "goal_check", said, unmet=[]) | {"outcome": None, "drafts": []}


def _editable(message: AnyMessage) -> AnyMessage:
    """A copy. An artifact may be large, or have no way to be copied or compared."""
    fields = {name: value for name, value in vars(message).items() if name != "artifact"}
    return message.model_copy(update=copy.deepcopy(fields))


def _edits_in_place(
    shown: list[AnyMessage], left: list[AnyMessage], thread: list[AnyMessage]
) -> list[AnyMessage | RemoveMessage]:
    """What hooks changed and did not return. A checkpoint stores only what a node writes."""
    saved = {each.id: vars(each) for each in thread}
    gone = ({each.id for each in shown} - {each.id for each in left}) & saved.keys()
    changed = [each for each in left if saved.get(each.id) != vars(each)]
    return [*(RemoveMessage(str(id)) for id in gone), *changed]
