"""The state as hooks and tools read it, with every call that has ended among its messages.

The thread gets a plan's calls when the executor ends, and only a count of those past the first
few. A guard needs each of them at once, so they are written out here when it reads `messages`.
"""

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall
from langgraph.prebuilt import InjectedState, ToolRuntime

from planloom.calls import transcript
from planloom.plan.values import shorten_args
from planloom.run.call import Call
from planloom.run.call_log import History, KeyedCall
from planloom.run.run import Run
from planloom.run.shared_state import StateDraft
from planloom.state import CALL_MESSAGE
from planloom.storage.turn_journal import TurnJournal

_RUNNING = f"{CALL_MESSAGE}running"


def _filled(name: str) -> Any:
    def method(state: "_LazyState", *args: Any) -> Any:
        state.fill()
        return getattr(dict, name)(state, *args)

    return method


class _LazyState(dict[str, Any]):
    """Makes its messages when they are read. Otherwise a long loop would take quadratic time."""

    def __init__(self, state: Mapping[str, Any], messages: Callable[[], list[AnyMessage]]) -> None:
        super().__init__(state, messages=state.get("messages", []))
        self._unread, self._messages = super().__getitem__("messages"), messages

    def fill(self) -> None:
        if super().get("messages") is self._unread:
            self["messages"] = self._messages()

    def __getitem__(self, key: str) -> Any:
        if key == "messages":
            self.fill()
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:  # with this, `{**state}` goes through `__getitem__`
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    items, values, pop, setdefault, __repr__ = map(
        _filled, ("items", "values", "pop", "setdefault", "__repr__")
    )


async def load_counted_calls(run: Run) -> None:
    """Look up the calls that the thread only counts. A reader on another thread could not."""
    known, messages = run.services.calls.counted, run.state.get("messages", ())
    counts = {each for message in messages if (each := transcript.counted_by(message))}
    if (new := counts - known.keys()) and _has_readers(run):
        for each in new:
            journal = await run.services.journal(each.turn)
            calls = transcript.calls_of(journal, {each.step})
            known[each] = journal, [call for call in calls if call[1].tool == each.tool]


def _has_readers(run: Run) -> bool:
    marks = (mark for tool in run.scope.tools.values() for mark in tool.signature.hidden.values())
    return run.agent.middleware.is_active or any(
        mark in (ToolRuntime, InjectedState) or isinstance(mark, InjectedState) for mark in marks
    )


def all_messages(run: Run, thread: list[AnyMessage]) -> list[AnyMessage]:
    """A new list of the thread's messages, and of the calls that it counts or has yet to get."""
    return _read(run, thread, ())[0]


def _read(
    run: Run, thread: list[AnyMessage], begun: Iterable[AIMessage]
) -> tuple[list[AnyMessage], list[ToolCall]]:
    """All the messages, and those of the calls that had begun which are still not among them."""
    log = run.services.calls
    with log.lock:
        history = log.history
        if not (history and _is_current(history, log.ended, thread)):
            history = log.history = _expanded(run, thread)
        new = history.ended[history.taken :]
        history.taken += len(new)
        for call in new:
            _add(history, _written_out(run, run.journal, call))
        running = [each.tool_calls[0] for each in begun if each.id not in history.positions]
        return history.messages.copy(), running


def _is_current(history: History, ended: list[KeyedCall], thread: list[AnyMessage]) -> bool:
    is_alike = history.ended is ended and len(history.thread) == len(thread)
    return is_alike and all(map(operator.is_, history.thread, thread))


def _expanded(run: Run, thread: list[AnyMessage]) -> History:
    log = run.services.calls
    history, ids = History(list(thread), log.ended), {each.id for each in thread}
    for message in thread:
        counted = transcript.counted_by(message)
        journal, calls = (counted and log.counted.get(counted)) or (run.journal, [])
        if not calls:
            _add(history, [message])
        elif message.type == "tool":  # the count has a call and a result, and both give way
            for call in calls:
                _add(history, [m for m in _written_out(run, journal, call) if m.id not in ids])
    return history


def _written_out(run: Run, journal: TurnJournal, call: KeyedCall) -> list[AnyMessage]:
    (key, record), known = call, run.services.calls.written_out
    name = journal.turn, record.call_id + key
    if name not in known:
        known[name] = transcript.call_messages(run, journal, call)
        run.services.shared.lent.update(each.id for each in known[name])
    return known[name]


def _add(history: History, messages: list[AnyMessage]) -> None:
    for message in messages:
        at = history.positions.setdefault(message.id, len(history.messages))
        if at == len(history.messages):
            history.messages.append(message)
        elif transcript.settles(message, history.messages[at]):
            history.messages[at] = message


def state_with_calls(run: Run) -> dict[str, Any]:
    state = run.services.shared.state
    thread = state.get("messages", [])
    return _LazyState(state, lambda: all_messages(run, thread))


def _under_way(run: Run) -> dict[str, AIMessage]:
    """By key: the calls that have been let through and have not ended."""
    log, is_running = run.services.calls, run.services.is_under_way
    log.under_way = {key: asked for key, asked in log.under_way.items() if is_running(key)}
    return log.under_way.copy()


def state_for(run: Run, call: Call, call_id: str) -> dict[str, Any]:
    """As in `create_agent`, the last message has the call itself and those that run beside it."""
    shared, others = run.services.shared.state, _under_way(run)
    thread = shared.get("messages", [])
    own = transcript.call_message(run, call_id, call.tool.name, shorten_args(call.args))
    run.services.calls.under_way[call.key] = own
    others.pop(call.key, None)

    def with_own_call() -> list[AnyMessage]:
        messages, running = _read(run, thread, others.values())
        messages.append(own.model_copy(update={"tool_calls": [*own.tool_calls, *running]}))
        return messages

    state, marks = _LazyState(shared, with_own_call), call.tool.signature.hidden.values()
    # pydantic validates an injected state, and reads a dict without calling its methods.
    is_validated = any(m is InjectedState or getattr(m, "field", "") is None for m in marks)
    return dict(state) if is_validated else state


@contextlib.contextmanager
def hook_state(run: Run, hook: str, draft: StateDraft) -> Iterator[dict[str, Any]]:
    """The draft's state for one hook. `after_model` finds the calls ahead of the reply."""
    if hook != "after_model":
        yield dict(draft.state)
        return
    messages = draft.state["messages"]
    ids = {each.id for each in run.services.shared.state.get("messages", ())}
    end = len(messages)
    while end and messages[end - 1].id not in ids:
        end -= 1
    is_call = any(getattr(each, "tool_calls", None) for each in messages[end:])
    others = _under_way(run) if is_call else {}
    run.services.shared.lent.add(_RUNNING)
    given: list[tuple[list[AnyMessage], int]] = []

    def read() -> list[AnyMessage]:
        seen, running = _read(run, messages[:end], others.values())
        if running:
            seen.append(AIMessage("", tool_calls=running, id=_RUNNING))
        given.append((seen, len(seen)))
        seen += messages[end:]
        return seen

    yield _LazyState(draft.state, read)
    for seen, start in given:  # the hook may have put another reply in the list
        draft.state["messages"] = [*messages[:end], *seen[start:]]
