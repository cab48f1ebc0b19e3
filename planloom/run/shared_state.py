"""The messages and the user's own state keys, as middleware and tools see and change them.

A node runs many hooks and calls, and each must see what the earlier ones wrote. So their updates
are applied here at once, journalled for a replay, and handed to the graph when the node ends.
"""

import itertools
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.channels import BaseChannel, LastValue, UntrackedValue
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import add_messages
from langgraph.types import Command

from planloom.errors import UsageError
from planloom.storage.turn_journal import TurnJournal

Change = tuple[str, Any]
"""A value written to a key, as a node would return it."""

_SERIALIZER = JsonPlusSerializer()


def serialize(value: Any) -> list[Any]:
    return list(_SERIALIZER.dumps_typed(value))


def deserialize(stored: list[Any]) -> Any:
    return _SERIALIZER.loads_typed((stored[0], stored[1]))


def changes_in(update: Any) -> list[Change]:
    """What a hook or a tool returned, as changes."""
    if isinstance(update, Command):
        if update.goto or update.graph or update.resume is not None:
            raise UsageError("A Command cannot steer a plan: return one with only an `update`.")
        update = update.update
    return list(update.items() if isinstance(update, Mapping) else update or ())


def journalled_changes(journal: TurnJournal, node_run_id: str) -> Iterator[list[Change]]:
    """What a run of a node has committed, commit by commit."""
    for number in itertools.count():
        if not (stored := journal.state_change(node_run_id, number)):
            return
        yield [(key, value) for key, value in deserialize(stored)]


class StateDraft:
    """A view of the state with changes of its own, which count only once they are committed."""

    def __init__(
        self,
        state: Mapping[str, Any],
        channels: Mapping[str, BaseChannel[Any, Any, Any]],
        lent: Collection[str | None] = (),
    ):
        self.state, self._channels, self._lent = dict(state), channels, lent
        self.changes: list[Change] = []

    def apply(self, changes: Iterable[Change]) -> None:
        for key, value in changes:
            if key == "messages":
                # With their ids, so that applying them again gives the same messages.
                value = convert_to_messages(value if isinstance(value, list) else [value])
                value = [each if each.id else _with_id(each) for each in value]
                if any(each.id in self._lent for each in value):
                    own = {each.id for each in self.state.get(key, ())}
                    value = [each for each in value if each.id in own or each.id not in self._lent]
                self.state[key] = add_messages(self.state.get(key, []), value)
            elif key in self._channels:
                spec = self._channels[key]
                channel = (
                    spec.from_checkpoint(self.state[key]) if key in self.state else spec.copy()
                )
                channel.update([value])
                self.state[key] = channel.get()
            else:
                continue  # as LangGraph does with a key that the state does not have
            self.changes.append((key, value))

    def writes(self) -> list[Change]:
        """The changes for a node to return. A key with no reducer takes only its last."""
        last = {key: at for at, (key, _) in enumerate(self.changes)}
        return [
            (key, value)
            for at, (key, value) in enumerate(self.changes)
            if at == last[key]
            or not isinstance(self._channels.get(key), LastValue | UntrackedValue)
        ]

    def forget(self, ids: set[str | None]) -> None:
        """Leave these messages out of the changes."""
        self.changes = [
            (key, [each for each in value if each.id not in ids] if key == "messages" else value)
            for key, value in self.changes
        ]


def _with_id(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"id": str(uuid.uuid4())})


class SharedState:
    def __init__(self, channels: Mapping[str, BaseChannel[Any, Any, Any]]) -> None:
        self._channels = channels
        self.lent: set[str | None] = set()
        """The ids of calls that readers were shown. Handing one back adds nothing to the thread."""
        self._view = StateDraft({}, channels)
        self._node: tuple[TurnJournal, str] | None = None
        self._between_nodes: list[Change] = []
        self._count = 0

    @property
    def state(self) -> dict[str, Any]:
        return self._view.state

    def draft(self) -> StateDraft:
        return StateDraft(self.state, self._channels, self.lent)

    def enter(self, state: Mapping[str, Any], journal: TurnJournal, node_run_id: str) -> None:
        """A node begins. One that is run again finds the changes that it had made."""
        self._view, self._node, self._count = (
            StateDraft(state, self._channels, self.lent),
            (journal, node_run_id),
            0,
        )
        for changes in journalled_changes(journal, node_run_id):
            self._view.apply(changes)
            self._count += 1
        late, self._between_nodes = self._between_nodes, []
        self.commit(late)

    def commit(self, changes: Iterable[Change], journalled: bool = True) -> None:
        if not self._node:  # a read that was started early can end at any time
            self._between_nodes += changes
            return
        before = len(self._view.changes)
        self._view.apply(changes)
        kept = [
            (key, value)
            for key, value in self._view.changes[before:]
            if not isinstance(self._channels.get(key), UntrackedValue)
            or isinstance(value, int | dict)
        ]
        if kept and journalled:
            journal, node_run_id = self._node
            journal.stage_state_change(node_run_id, self._count, serialize(kept))
            self._count += 1

    def leave(self) -> list[Change]:
        """The node ends: the writes for it to return."""
        self._node = None
        return self._view.writes()
