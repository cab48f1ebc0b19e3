"""A step while the scheduler has it, with its items as they finish."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import Any

from planloom.failures import DECLINED, REPAIRABLE_FAILURES
from planloom.plan.schema import Step
from planloom.run import steps
from planloom.run.run import Run
from planloom.state import FINISHED, Progress, StepState
from planloom.storage.records import Item, Question, StatementOutput

PENDING = Item("pending")
_REPORT_SECONDS = 0.1


@dataclass(eq=False)
class StepRun:
    run: Run
    state: StepState
    step: Step
    position: int
    writes: bool
    is_early_start: bool
    """It was started early, and leaves no trace but its calls."""
    earlier: list[str] = field(default_factory=list)
    """The steps that it waits for by order alone."""
    items: list[Item] = field(default_factory=list)
    many: bool = False
    """Its list is known, and `items` has a place for each element."""
    arrived: list[int] = field(default_factory=list)
    output: StatementOutput = field(default_factory=StatementOutput)
    questions: list[tuple[int, Question]] = field(default_factory=list)
    """With the index of the item that each is about."""
    gaps: str = ""
    """The partial step that its value was worked out from, if any."""
    settled: bool = False
    start: float | None = None
    _reported: float = 0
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
        status = self.state["status"]
        return status in FINISHED or (status == "partial" and steps.is_given_up(self.state))

    def holds_back(self, later: "StepRun") -> bool:
        """Whether a step that follows it by order alone must not run."""
        status, failure = self.state["status"], self.state.get("failure")
        if status in FINISHED:
            return False
        if not steps.is_given_up(self.state):
            return True
        if not later.writes:
            return False
        if self.step.code or later.step.code:
            return True
        if failure in DECLINED or (status == "partial" and failure not in REPAIRABLE_FAILURES):
            return False
        return self.writes or failure in ("check", "broken_check")

    def tick(self, done: int, total: int) -> None:
        if (
            not self.is_early_start
            and (now := self.run.meter.clock()) - self._reported > _REPORT_SECONDS
        ):
            self._reported = now
            self.run.emit("step", id=self.step.id, status="running", done=done, total=total)

    def report(self, progress: Progress, ended: bool = False) -> None:
        """Tell state, the journal and the stream how the step stands."""
        self.state = steps.progressed(self.state, progress)
        if self.is_early_start:
            return
        run, key = self.run, self.state["key"]
        record = replace(run.journal.step(key), progress=progress)
        record.start = self.start if record.start is None else record.start
        event: dict[str, Any] = {
            name: value
            for name, value in progress.items()
            if name in ("status", "preview", "error")
        }
        if ended:
            if self.items != record.items or record.end is None:  # a replay keeps its times
                record.items, record.many, record.end = self.items, self.many, run.meter.clock()
            record.output = self.output
            event["seconds"] = round(record.end - (record.start or 0), 3)
        if self.many:
            event["done"] = sum(item.status in FINISHED for item in self.items)
            event["total"] = len(self.items)
        run.journal.stage_step(key, record)
        run.emit("step", id=self.step.id, **event)
