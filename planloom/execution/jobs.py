"""A step while the scheduler has it: its items as they finish, and the status they add up to."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from planloom.execution.failures import DECLINED, OWN_FAULTS
from planloom.execution.results import Item
from planloom.plan.schema import Step
from planloom.plan.values import preview
from planloom.state import FINISHED, Entry

_NAMED = 20
PENDING = Item("pending")


@dataclass(eq=False)
class Job:
    entry: Entry
    step: Step
    position: int
    writes: bool
    earlier: list[str] = field(default_factory=list)
    """The steps that it waits for by order alone."""
    items: list[Item] = field(default_factory=list)
    many: bool = False
    """Its list is known, and `items` has a place for each element."""
    arrived: list[int] = field(default_factory=list)
    settled: bool = False
    reported: float = 0
    start: float | None = None
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _ended: asyncio.Event = field(default_factory=asyncio.Event)

    def open(self, count: int) -> None:
        self.items, self.many = [PENDING] * count, True
        self._changed.set()

    def put(self, index: int, item: Item) -> None:
        self.items[index] = item
        self.arrived.append(index)
        self._changed.set()

    def settle(self) -> None:
        self.settled = True
        self._changed.set()
        self._ended.set()

    async def ended(self) -> None:
        await self._ended.wait()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def listed(self) -> None:
        while not (self.many or self.settled):
            await self._change()

    async def arrivals(self, in_order: bool) -> AsyncIterator[int]:
        """The index of each item, once that item has ended."""
        for at in range(len(self.items)):
            while not self.settled and (
                self.items[at] is PENDING if in_order else at >= len(self.arrived)
            ):
                await self._change()
            if in_order or at < len(self.arrived):
                yield at if in_order else self.arrived[at]

    @property
    def usable(self) -> bool:
        """Whether steps that need its whole result may run."""
        status = self.entry["status"]
        return status in FINISHED or (status == "partial" and bool(self.entry.get("final")))

    def holds_back(self, writes: bool) -> bool:
        """Whether a step that follows it by order alone must not run."""
        status, failure = self.entry["status"], self.entry.get("failure")
        if status in FINISHED:
            return False
        if not self.entry.get("final"):
            return True
        if not writes or failure in DECLINED:
            return False
        if status == "partial" and failure not in OWN_FAULTS:
            return False
        return self.writes or failure in ("check", "broken_check")


def summary(items: list[Item], many: bool) -> dict[str, Any]:
    """The progress fields that a step's items add up to."""
    fields: dict[str, Any] = {"items": len(items)} if many else {}
    open_items = [item for item in items if item.status not in FINISHED]
    if not open_items:
        return fields | {"status": "done" if many else items[0].status}

    def weight(item: Item) -> int:
        kinds = (OWN_FAULTS, ("budget",), DECLINED)
        return next((at for at, each in enumerate(kinds) if item.failure in each), len(kinds))

    worst = min(open_items, key=weight)
    statuses = {item.status for item in items}
    unsettled = [status for status in ("waiting", "pending") if status in statuses]
    fields["status"] = next(iter(unsettled), "partial" if "done" in statuses else worst.status)
    if worst.failure:
        fields |= {"failure": worst.failure, "error": worst.error}
    if worst.failure and many:
        named = [item.name for item in open_items if item.failure and item.name]
        more = f" and {len(named) - _NAMED} more" if len(named) > _NAMED else ""
        which = f" ({', '.join(named[:_NAMED])}{more})" if named else ""
        count = f"{len(open_items)} of {len(items)} items"
        fields["error"] = f"{count} did not finish{which}: {preview(worst.error, 600)}"
    return fields
