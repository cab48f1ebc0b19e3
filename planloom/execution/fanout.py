"""A step with `for_each`: its list, and its items side by side or in turn."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

from planloom.execution.items import ItemRun, StepInputs
from planloom.execution.results import SkippedError, item_from_error
from planloom.execution.step_run import StepRun
from planloom.failures import StepError
from planloom.plan.templates import bare, fill
from planloom.plan.values import shape
from planloom.run.results import combine
from planloom.state import FINISHED
from planloom.storage.records import Item

MAX_ITEMS = 200_000
_KEEP_RESULTS_FROM = 32


@dataclass
class FanOut:
    job: StepRun
    inputs: StepInputs
    source: StepRun | None
    """The fan-out whose items it takes one by one, if it does."""
    jobs: Mapping[str, StepRun]

    def __post_init__(self) -> None:
        self.run, self.step = self.job.run, self.job.step
        self._waiting = self._stopped = False
        drawn = {name for expression in self.step.list_expressions for name in expression.names}
        lists = [self.jobs[name] for name in drawn if name in self.jobs and not self.source]
        self._gaps = {item.status for other in lists for item in other.items} - {"done"}

    async def complete(self, before: list[Item]) -> None:
        job, step, source = self.job, self.step, self.source
        try:
            elements = await self._list()
        except (SkippedError, StepError) as error:
            job.items = [item_from_error(error)]
            return
        count = self.inputs.siblings = len(source.items) if source else len(elements)
        if count >= _KEEP_RESULTS_FROM and step.id not in bare(step.check or "0").names:
            self.inputs.sandbox.keep_results()
        job.open(count)
        job.report({"status": "running", "items": count})
        # A bounded window keeps memory flat, and lets later steps' items share the slots.
        window = asyncio.Semaphore(1 if step.serial else 2 * self.run.settings.max_concurrency)
        async with asyncio.TaskGroup() as group:
            async for index in source.arrivals(step.serial) if source else _count(count):
                await window.acquire()
                if self.run.halt.is_set:
                    break
                last = before[index] if len(before) == count else None
                item = self._one(index, None if source else elements[index], last)
                group.create_task(self.run.halt.guard(item)).add_done_callback(
                    lambda _: window.release()
                )
        if source:
            await source.ended()

    async def _list(self) -> list[Any]:
        whole = ItemRun(self.inputs)
        if self.step.when and "item" not in (when := bare(self.step.when)).names:
            if not await whole.evaluate(when):
                raise SkippedError
            self.inputs.step = self.step.model_copy(update={"when": None})
        if self.source and not self.source.many:
            raise SkippedError
        return [] if self.source else await self._elements(whole)

    async def _elements(self, whole: ItemRun) -> list[Any]:
        each = whole.step.for_each
        if isinstance(each, list):
            elements = fill(each, await whole.values(each))
        else:
            expression = bare(each or "")
            filtered = self.jobs.get(expression.filters or "")
            if filtered and filtered.state["status"] == "partial":
                # A filter renumbers its elements anyway, so the gaps that failures left can go.
                done = [item for item in filtered.items if item.status == "done"]
                whole.names[filtered.step.id] = combine(self.run.journal, done, True)
            elements = await whole.evaluate(expression, strict=True)
        if not isinstance(elements, list):
            raise StepError("reference", f"for_each needs a list, and got {shape(elements)}")
        if len(elements) > MAX_ITEMS:
            said = f"{len(elements)} items are over the limit of {MAX_ITEMS}: work in batches"
            raise StepError("refused", said)
        return elements

    async def _one(self, index: int, element: Any, before: Item | None) -> None:
        source, in_order = self.source, self.step.serial and self.job.writes
        given = source.items[index] if source else None
        if not given and element is None and self._gaps:  # from a gap in an earlier step's list
            given = Item("skipped" if self._gaps == {"skipped"} else "blocked")
        if given and given.status not in FINISHED:
            item = Item("blocked", None, "blocked", "its item is missing", given.name)
            item = Item("pending") if given.status == "pending" else item
            if in_order and source:  # it may still be repaired, and must then run first
                await source.ended()
                self._stopped |= not source.usable
        elif self._stopped:
            item = Item("blocked", None, "blocked", "an earlier item failed")
        else:
            key = given.result if given else None
            bound = {"item": self.run.journal.value(key) if key else element}
            skipped = frozenset({"item"} if given and given.status == "skipped" else ())
            item = await ItemRun(
                self.inputs, index, bound, skipped, before, self._waiting, key
            ).settle()
        if in_order:
            self._waiting |= item.status == "waiting"
            self._stopped |= item.status == "failed"
        self.job.put(index, item)
        self.job.tick(len(self.job.arrived), len(self.job.items))


async def _count(count: int) -> AsyncIterator[int]:
    for index in range(count):
        yield index
