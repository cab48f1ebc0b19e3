"""The record of a turn's side effects, which lets each happen at most once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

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
    def key(self) -> str:
        return f"write/{self.mark}/{self.number}"


def _divergence(one: Owner, other: Owner) -> int | None:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)


def supersedes(new: Owner, old: Owner) -> bool:
    """Whether `new` stands in for `old`, as another plan or another run of the same step does.

    Another step or item of the same plan does not: it is a call of its own.
    """
    at = _divergence(new, old)
    return at is None or at % 2 == 0


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_mark: dict[str, list[Action]] = defaultdict(list)
        self._by_key: dict[str, Action] = {}
        for action in sorted(
            (Action(**record) for _, record in journal.under("write/")), key=lambda a: a.number
        ):
            self._add(action)

    def _add(self, action: Action) -> Action:
        self._by_mark[action.mark].append(action)
        self._by_key[action.key] = action
        return action

    def __iter__(self) -> Iterator[Action]:
        return iter(sorted(self._by_key.values(), key=lambda action: action.at))

    def __getitem__(self, key: str) -> Action:
        return self._by_key[key]

    def made(self, mark: str) -> Action | None:
        return next((a for a in self._by_mark.get(mark, ()) if a.status == "done"), None)

    def take(self, mark: str, owner: Owner, again: bool, plans: Collection[str]) -> Action:
        """The action that this call is: its own from before, one it stands in for, or a new one.

        `plans` are those of this branch of the thread. Only they can mean a write to be repeated.
        """
        owner, known = list(owner), self._by_mark[mark]
        sound = [action for action in known if not action.flaw]
        if own := next((action for action in sound if action.owner == owner), None):
            return own
        for action in sound:
            if not supersedes(owner, action.owner):
                continue
            at = _divergence(owner, action.owner) or 0
            repeats = action.stale or (at % 4 == 0 and action.owner[at] in plans)
            if not (again and repeats and action.status == "done"):
                action.reused |= action.status == "done"
                action.owner, action.stale = owner, ""
                return action
        return self._add(Action(mark, known[-1].number + 1 if known else 0, owner))

    def note(self, action: Action) -> None:
        self._journal.note(action.key, dict(vars(action)))

    async def begin(self, action: Action) -> None:
        """Return once the intent is on disk, and no other run has begun the same try."""
        action.status, action.tries = "started", action.tries + 1
        await self._journal.put(action.key, dict(vars(action)), claim=action.tries)
