"""What the host keeps track of for a statement's loops."""

from collections import deque
from typing import Any, NamedTuple

from planloom.plan.values import fingerprint
from planloom.storage.turn_journal import Position, TurnJournal

_SAME_WRITES, _SAME_READS, _SAME_RESULTS, _MOST_CALLS = 20, 100, 1000, 20_000


class _Read(NamedTuple):
    loop: str
    path: str


class ReadsAhead:
    """The reads that were made ahead of a loop, until the loop asks for the same."""

    def __init__(self, journal: TurnJournal, replaying: bool) -> None:
        self._journal, self._replaying = journal, replaying
        self._unused: dict[str, deque[_Read]] = {}

    def __bool__(self) -> bool:
        return bool(self._unused)

    def clear(self) -> None:
        """After a write they may be out of date."""
        self._unused.clear()

    def path_for(self, position: Position, request: str, ahead_of: str) -> str:
        """The path under which this read was made already, or else its own."""
        unused = self._unused.setdefault(request, deque())
        # The choice is recorded, since it may depend on the order in which results arrived.
        path = self._journal.read_ahead(position, request)

        def fits(read: _Read) -> bool:
            # Another item of a comprehension may have written since.
            nearby = position.item.startswith(read.loop.rpartition("-")[0])
            return nearby and read.loop != ahead_of and path in (None, read.path)

        if (found := next(filter(fits, unused), None)) and (path or not self._replaying):
            unused.remove(found)
            if not path:
                self._journal.stage_read_ahead(position, request, path := found.path)
        if ahead_of:
            unused.append(_Read(ahead_of, path or position.item))
        elif not unused:
            del self._unused[request]
        return path or position.item


class _Streak:
    def __init__(self, most: int) -> None:
        self._most, self._last, self._length = most, "", 0

    def too_long_with(self, value: str) -> bool:
        self._last, self._length = value, self._length + 1 if value == self._last else 1
        return self._length > self._most


class EndlessLoops:
    """Says when a `while` loop or a recursion is taken never to end: nothing in it is new."""

    def __init__(self) -> None:
        self._writes, self._reads = _Streak(_SAME_WRITES), _Streak(_SAME_READS)
        self._results = _Streak(_SAME_RESULTS)
        self._calls = 0

    def at_write(self, call: str) -> bool:
        self._calls += 1
        return self._writes.too_long_with(call) or self._calls > _MOST_CALLS

    def at_read(self, call: str, result: Any, sequential: bool) -> bool:
        self._calls += 1
        if sequential:
            seen = fingerprint(result)
            stuck = self._reads.too_long_with(call + seen), self._results.too_long_with(seen)
            if any(stuck):
                return True
        return self._calls > _MOST_CALLS
