"""Keeping the work of a node that raised or was cut off, when a new request comes in its place.

A resume runs the node again, which then returns what it had done. A new request never does, so
its first node takes the calls and the changes to the state from the journal.
"""

from collections.abc import Collection
from itertools import chain

from langchain_core.messages import AnyMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue, UntrackedValue
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from planloom.calls import transcript
from planloom.plan.values import fingerprint
from planloom.run import steps
from planloom.run.run import Run
from planloom.run.shared_state import Change, StateDraft, journalled_changes
from planloom.state import CutOff, TurnRequest
from planloom.storage.savers import Saver


def node_run_id_at(checkpoint_id: str) -> str:
    """A resume starts from the same checkpoint, and a fork from a new one."""
    return fingerprint(checkpoint_id)[:10]


async def cut_off_nodes(
    saver: Saver, config: RunnableConfig, keys: Collection[str], given: Collection[str]
) -> list[CutOff]:
    """The runs that may have begun since a node last ended, oldest first.

    There are several after `update_state`. `keys` are the user's own, and `given` those of them
    that the request sets.
    """
    known = config["configurable"]
    names = ("thread_id", "checkpoint_ns", "checkpoint_id")
    where = {"checkpoint_ns": ""} | {name: known[name] for name in names if known.get(name)}
    saved = await saver.aget_tuple({"configurable": where})
    now = saved.checkpoint["channel_versions"] if saved else {}
    found: list[CutOff] = []
    while saved and (then := saved.checkpoint["channel_versions"]).get("turn") == now.get("turn"):
        edited = [key for key in keys if key in given or then.get(key) != now.get(key)]
        found.insert(0, {"node": node_run_id_at(saved.checkpoint["id"]), "edited": edited})
        saved = await saver.aget_tuple(saved.parent_config) if saved.parent_config else None
    return found


def unsaved_changes(run: Run, request: TurnRequest) -> list[Change]:
    """The writes that those nodes never returned. `run` is of the turn that they belong to."""
    messages, channels = run.state.get("messages", []), run.agent.channels
    ids = [each.id for each in messages]
    new = messages[ids.index(request["message"]) :] if request["message"] in ids else []
    earlier = messages[: len(messages) - len(new)]
    draft = StateDraft({**run.state, "messages": earlier}, channels)
    keys: set[str] = set()
    for each in request.get("cut_off", ()):
        keys |= transcript.steps_begun_by(run.journal, each["node"])
        for key, value in chain(*journalled_changes(run.journal, each["node"])):
            channel = channels.get(key)
            # A count for one run starts anew, and what the caller has set since then stands.
            is_overruled = key in each["edited"] and isinstance(channel, LastValue)
            if key == "messages":
                draft.apply([(key, kept)] if (kept := _still_possible(draft, value)) else [])
            elif not (isinstance(channel, UntrackedValue) or is_overruled):
                draft.apply([(key, value)])
    if run.turn["next"] == "executor":
        keys |= {step["key"] for step in run.steps if steps.is_open(step)}
    if keys and (calls := list(transcript.new_messages(run.after({"messages": earlier}), keys))):
        draft.apply([("messages", calls)])
    if not (new and any(key == "messages" for key, _ in draft.changes)):
        return draft.writes()
    # The request's messages are in the thread already, and belong after these.
    taken_out = [RemoveMessage(str(each.id)) for each in new]
    return [("messages", taken_out), *draft.writes(), ("messages", new)]


def _still_possible(draft: StateDraft, messages: list[AnyMessage]) -> list[AnyMessage]:
    """Without the removal of a message that the caller has since removed, which would raise."""
    ids = {REMOVE_ALL_MESSAGES, *(each.id for each in draft.state["messages"])}
    return [each for each in messages if not isinstance(each, RemoveMessage) or each.id in ids]
