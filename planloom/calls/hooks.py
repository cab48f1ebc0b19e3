"""Running middleware's `before_…` and `after_…` hooks on the state."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from planloom.adapter.middleware import Hook, call_hook, declares_jump
from planloom.calls.history import hook_state
from planloom.calls.offloading import with_long_messages_offloaded
from planloom.failures import StopError
from planloom.run.run import Run
from planloom.run.shared_state import StateDraft, changes_in
from planloom.run.turns import GIVEN, goal_messages, is_users
from planloom.state import Turn
from planloom.storage.turn_journal import reply_name


class MiddlewareStop(StopError):
    """A hook has jumped to the end."""

    def __init__(self, name: str, answer: str | None) -> None:
        super().__init__(f"{name} ended the run", answer or f"{name} ended the run.")


class Jump(NamedTuple):
    by: str
    to: str


@dataclass
class Review:
    reply: AIMessage | None
    """As the hooks left it, unless they removed it."""
    added: list[BaseMessage]
    jump: Jump | None


async def run_hooks(
    run: Run, hook: Hook, draft: StateDraft, only: Iterable[Any] | None = None
) -> Jump | None:
    """Apply each hook's update to the draft, up to the first hook that jumps."""
    for each in run.agent.middleware.having(hook) if only is None else only:
        is_sync = run.services.is_sync
        with hook_state(run, hook, draft) as state:
            update = await call_hook(each, hook, is_sync, run.user_runtime, state, run.config)
        draft.apply(changes := changes_in(update))
        target = dict(changes).get("jump_to")
        # LangChain ignores a jump that is not declared, and a hook may count on that to end.
        if target and (target != "model" or declares_jump(each, hook, target)):
            return Jump(each.name, target)
    return None


def _stop_for(jump: Jump, before: list[BaseMessage], draft: StateDraft) -> MiddlewareStop:
    """The end that a hook asked for. A message that it added is taken out, to be the answer."""
    for last in draft.state["messages"][-1:]:
        if isinstance(last, AIMessage) and not last.tool_calls and last not in before[-1:]:
            draft.forget({last.id})
            return MiddlewareStop(jump.by, last.text)
    return MiddlewareStop(jump.by, None)


async def run_before(run: Run, hook: Hook, only: Iterable[Any] | None = None) -> None:
    """Raises MiddlewareStop if a hook jumps to the end."""
    shared = run.services.shared
    if not run.agent.middleware.having(hook):
        return
    async with run.services.hooks:
        draft, before = shared.draft(), shared.state.get("messages", [])
        # Copies, since a hook may edit a message in place, and `as_edited` needs the old text.
        draft.state["messages"] = [m.model_copy() if is_users(m) else m for m in before]
        jump = await run_hooks(run, hook, draft, only)
        stop = _stop_for(jump, before, draft) if jump and jump.to == "end" else None
        shared.commit(draft.changes, journalled=hook == "before_model")
    if stop:
        run.services.stop = stop
        raise stop


async def with_model_hooks(run: Run) -> Run:
    """Run `before_model` ahead of a prompt, which must be built from what the hooks leave."""
    if not run.agent.middleware.having("before_model"):
        return await with_long_messages_offloaded(run)
    if not run.journal.reply(reply_name(f"{run.node_run_id}/plan")):
        await run_before(run, "before_model")
    run.services.prepared_calls.add(run.scope.key)
    return await with_long_messages_offloaded(as_edited(run))


def as_edited(run: Run) -> Run:
    """The run with the user's words as the hooks have left them, since a hook may redact."""
    if run.scope.parent:
        return run
    now = run.services.shared.state.get("messages", [])
    texts = {each.id: each.text for each in now}
    edits = [
        (each.text.strip(), texts[each.id].strip())
        for each in run.state.get("messages", ())
        if is_users(each) and each.text.strip() and texts.get(each.id, each.text) != each.text
    ]

    start, old = run.turn["message"], run.state.get("messages", [])
    new = goal_messages(now)
    if (
        new
        and start not in texts
        and start in {each.id for each in old}
        and run.plan_id in ("", GIVEN)
    ):
        # The hooks have put new messages in the place of the goal's.
        edits.insert(0, (run.turn["goal"], "\n\n".join(each.text for each in new).strip()))
        start = new[0].id

    def edited(text: str) -> str:
        for before, after in edits:
            text = text.replace(before, after)
        return text

    turn: Turn = {
        **run.turn,
        "goal": edited(run.turn["goal"]),
        "request": edited(run.turn["request"]),
        "message": start,
    }
    turn["history"] = [
        {**each, "note": {**note, "text": edited(note["text"])}} if (note := each["note"]) else each
        for each in turn["history"]
    ]
    return run.after({"turn": turn, "messages": now})


async def reviewed_reply(run: Run, reply: AIMessage, only: Iterable[Any] | None = None) -> Review:
    """Show `after_model` a reply as the thread's last message, which it does not become."""
    shared = run.services.shared
    async with run.services.hooks:
        draft = shared.draft()
        known = {each.id for each in draft.state.get("messages", ())}
        draft.state["messages"] = [*draft.state.get("messages", ()), reply]
        jump = await run_hooks(run, "after_model", draft, only)
        new = [each for each in draft.state["messages"] if each.id not in known]
        draft.forget({reply.id, *(each.id for each in new)})
        shared.commit(draft.changes)
    edited = next((each for each in new if each.id == reply.id), None)
    return Review(edited, [each for each in new if each is not edited], jump)
