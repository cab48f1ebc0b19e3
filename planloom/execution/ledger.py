"""The record of a turn's side effects, which lets each happen at most once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from planloom.plan.values import compact, preview
from planloom.storage.journal import Journal

Owner = Sequence[str]
"""A call's origin: its plan, step, run of that step and item, then the same per sub-goal."""


@dataclass
class Action:
    """One intended side effect: the n-th call of the turn with this tool and these arguments."""

    mark: str
    number: int
    owner: Owner
    tool: str = ""
    step: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    status: Literal["new", "started", "done", "not_applied", "dropped"] = "new"
    tries: int = 0
    safe: bool = False
    result: str = ""
    error: str = ""
    flaw: str = ""
    """It went through, and failed a check."""
    stale: str = ""
    """It was made from a result that proved wrong."""
    reused: bool = False
    at: float = 0

    @property
    def call(self) -> str:
        return f"{self.tool}({preview(compact(self.args)[1:-1], 200)})"

    @property
    def key(self) -> str:
        return f"write/{self.mark}/{self.number}"


def _divergence(one: Owner, other: Owner) -> int | None:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)


class ByOwner:
    """Actions, found by the calls that stand in for them.

    Another plan, or another run of the same step, stands in for a call. Another step or item of
    the same plan does not: it is a call of its own.
    """

    def __init__(self) -> None:
        self._runs: dict[tuple[str, ...], dict[str, list[Action]]] = {}

    def add(self, action: Action) -> None:
        *run, item = action.owner
        self._runs.setdefault(tuple(run), {}).setdefault(item, []).append(action)

    def remove(self, action: Action) -> None:
        *run, item = action.owner
        items = self._runs[tuple(run)]
        items[item] = [other for other in items[item] if other is not action]
        if not items[item]:
            del items[item]

    def replaced_by(self, owner: Owner) -> Iterator[Action]:
        """Its own actions come first."""
        own = tuple(owner[:-1])
        yield from self._runs.get(own, {}).get(owner[-1], ())
        for run, items in self._runs.items():
            at = _divergence(owner, run)
            if run != own and (at is None or at % 2 == 0):
                for actions in items.values():
                    yield from (a for a in actions if (_divergence(owner, a.owner) or 0) % 2 == 0)


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_mark: dict[str, list[Action]] = defaultdict(list)
        self._by_owner: dict[str, ByOwner] = defaultdict(ByOwner)
        self._by_key: dict[str, Action] = {}
        for action in sorted(
            (Action(**record) for _, record in journal.under("write/")), key=lambda a: a.number
        ):
            self._add(action)
        self._latest = max(self._by_key.values(), key=lambda action: action.at, default=None)

    def _add(self, action: Action) -> Action:
        self._by_mark[action.mark].append(action)
        self._by_owner[action.mark].add(action)
        self._by_key[action.key] = action
        return action

    def __iter__(self) -> Iterator[Action]:
        return iter(sorted(self._by_key.values(), key=lambda action: action.at))

    def __getitem__(self, key: str) -> Action:
        return self._by_key[key]

    def made(self, mark: str) -> Action | None:
        return next((a for a in self._by_mark.get(mark, ()) if a.status == "done"), None)

    def under(self, owner: Owner) -> list[Action]:
        """What this step, or a sub-goal inside it, has made or may have made."""
        real = ("done", "started", "dropped")
        return [a for a in self if a.status in real and _divergence(owner, a.owner) is None]

    def take(self, mark: str, owner: Owner, again: bool, plans: Collection[str]) -> Action:
        """The action that this call is: its own from before, one it stands in for, or a new one.

        `plans` are those of this branch of the thread. Only they can mean a write to be repeated.
        """
        owner, index = list(owner), self._by_owner[mark]
        for action in index.replaced_by(owner):
            if action.flaw:
                continue
            if action.owner == owner:
                return action
            at = _divergence(owner, action.owner) or 0
            later = action.stale or (at % 4 == 0 and action.owner[at] in plans)
            if not (later and action.status == "done" and (again or self._overtaken(action))):
                index.remove(action)
                action.reused |= action.status == "done"
                action.owner, action.stale = owner, ""
                index.add(action)
                return action
        known = self._by_mark[mark]
        return self._add(Action(mark, known[-1].number + 1 if known else 0, owner))

    def _overtaken(self, action: Action) -> bool:
        """On, off, on: a write that is safe to repeat is repeated if another may have undone it."""
        last = self._latest
        return bool(action.safe and last and last.at > action.at and last.step != action.step)

    def note(self, action: Action) -> None:
        self._journal.note(action.key, dict(vars(action)))

    async def begin(self, action: Action) -> None:
        """Return once the intent is on disk, and no other run has begun the same try."""
        action.status, action.tries = "started", action.tries + 1
        self._latest = action
        await self._journal.put(action.key, dict(vars(action)), claim=action.tries)
