"""Runs each step as soon as it may, and each item as soon as its own input is there."""

import asyncio
import math
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from planloom.execution.failures import DECLINED, OWN_FAULTS, HaltedError, StepError
from planloom.execution.items import Attempt, SkippedError, Work
from planloom.execution.jobs import Job, summary
from planloom.execution.questions import Question, WaitingError
from planloom.execution.results import Item, call_value, combine, items_of, step_key
from planloom.execution.run import Run
from planloom.plan.order import Order, may_write
from planloom.plan.sandbox import Sandbox
from planloom.plan.schema import Step
from planloom.plan.templates import bare, fill
from planloom.plan.values import fingerprint, preview, shape
from planloom.state import FINISHED, Entry

MAX_ITEMS = 200_000
_KEEP_RESULTS_FROM = 32
_REPORT_SECONDS = 0.1
_SHOWN = ("status", "preview", "items", "error", "failure")


class Scheduler:
    """Updates the entries that it is given. A `silent` one leaves no trace but its calls."""

    def __init__(self, run: Run, *, silent: bool = False, pause_at: float = math.inf) -> None:
        self.run, self._silent, self._pause_at = run, silent, pause_at
        self.jobs: dict[str, Job] = {}
        self._order = Order(run.tools)
        self._tasks: list[asyncio.Task[None]] = []
        self._values: dict[str, Any] = {}
        self._questions: list[tuple[int, int, Question]] = []
        self._fault: Exception | None = None
        self._progressed = False
        self._rejected = math.inf
        """The place in the plan of the first step that a person has rejected."""

    def add(self, entry: Entry) -> None:
        step = Step.read(entry)
        job = self.jobs[step.id] = Job(entry, step, len(self.jobs), may_write(step, self.run.tools))
        if entry["status"] in FINISHED or entry.get("kept"):
            job.items, job.many = items_of(self.run.journal, entry), "items" in entry
            job.arrived = list(range(len(job.items)))
            job.settle()
        else:
            job.earlier = self._order.add(step)
            self._tasks.append(asyncio.create_task(self._guard(self._work(job), job)))

    async def finish(self) -> list[Question]:
        """Return when nothing more can run, with what a person must decide, in the plan's order."""
        try:
            await asyncio.gather(*self._tasks)
        except asyncio.CancelledError:
            self.run.halted = True
            raise
        if self._fault:
            raise self._fault
        return [question for *_, question in sorted(self._questions, key=lambda q: q[:2])]

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _guard(self, work: Coroutine[Any, Any, None], job: Job | None = None) -> None:
        """A fault of the run, such as a dead endpoint, lets calls under way end and starts none."""
        try:
            await work
        except Exception as error:
            if self._fault is None or isinstance(self._fault, HaltedError):
                self._fault = error
            self.run.halted = True
        finally:
            if job:
                job.settle()

    def _source(self, job: Job) -> Job | None:
        source = self.jobs.get(job.step.source or "")
        return source if source and source.step.for_each is not None else None

    def _value(self, job: Job) -> Any:
        if job.step.id not in self._values:
            self._values[job.step.id] = combine(self.run.journal, job.items, job.many)
        return self._values[job.step.id]

    async def _blockers(self, job: Job, source: Job | None) -> list[Job]:
        needs = [self.jobs[name] for name in job.step.names if name in self.jobs]
        needs = [other for other in needs if other is not source]
        earlier = [self.jobs[name] for name in job.earlier]
        for other in (*needs, *earlier):
            await other.ended()
        if source:
            await source.listed()
            needs += [] if source.many else [source]
        for other in earlier:  # a pipeline went on past its source's failures, and hides none
            if (upstream := self._source(other)) and upstream not in earlier:
                earlier.append(upstream)
        # Items that came through a pipeline go on, whatever became of the others.
        while source:
            earlier = [other for other in earlier if other is not source]
            source = self._source(source)
        held = [other for other in earlier if other.holds_back(job.writes)]
        return [other for other in needs if not other.usable] + held

    async def _work(self, job: Job) -> None:
        run, source = self.run, self._source(job)
        blockers = await self._blockers(job, source)
        if run.halted:
            return
        if blockers or (self._progressed and run.books.clock() > self._pause_at):
            self._hold(job, blockers)
            return
        before = items_of(run.journal, job.entry)
        job.start = run.books.clock()
        names = job.step.names - {source.step.id} if source else job.step.names
        needs = [self.jobs[name] for name in names if name in self.jobs]
        work = Work(
            run,
            job.entry,
            job.step,
            Sandbox(run.turn["started"], f"{run.turn['id']}/{job.step.id}"),
            names=run.outside_values(names) | {each.step.id: self._value(each) for each in needs},
            skipped=frozenset(each.step.id for each in needs if each.entry["status"] == "skipped"),
            basis=fingerprint(
                job.step.for_each, sorted(i.result or "" for n in needs for i in n.items)
            ),
            wary=self._rejected < job.position and not job.step.independent,
        )
        try:
            if job.step.for_each is None:
                self._report(job, {"status": "running"})
                job.items = [await self._item(job, Attempt(work, before=next(iter(before), None)))]
            else:
                await self._fan_out(job, work, source, before)
        finally:
            await work.sandbox.close()
        if not run.halted:
            self._conclude(job, source)

    def _hold(self, job: Job, blockers: list[Job]) -> None:
        stuck = [other for other in blockers if other.entry["status"] != "pending"]
        fields: dict[str, Any] = {"status": "pending"}
        if stuck:
            error = f"it needs {', '.join(sorted({other.step.id for other in stuck})[:5])} first"
            fields = {"status": "blocked", "failure": "blocked", "error": error}
        job.entry.pop("final", None)
        if blockers and all(other.entry.get("final") for other in blockers):
            job.entry["final"] = True
        self._report(job, fields)

    def _conclude(self, job: Job, source: Job | None) -> None:
        fields = summary(job.items, job.many)
        status, failure = fields["status"], fields.get("failure")
        if status in ("done", "partial"):
            fields["preview"] = preview(self._value(job))
        if status == "rejected" and failure == "rejected":
            self._rejected = min(self._rejected, job.position)
        if failure == "budget":
            self.run.turn["stop"] = next(i.error for i in job.items if i.failure == "budget")
        if failure not in OWN_FAULTS:
            job.entry.pop("final", None)
            # What stopped it is a person's word, or else a failure of the steps that it draws on.
            given_up = not source or source.entry.get("final") or source.usable
            if (
                failure
                and failure != "budget"
                and given_up
                and status not in ("waiting", "pending")
            ):
                job.entry["final"] = True
        self._progressed = True
        self._report(job, fields, [item.dump() for item in job.items])

    async def _fan_out(self, job: Job, work: Work, source: Job | None, before: list[Item]) -> None:
        step, journal, elements = job.step, self.run.journal, []
        try:
            whole = Attempt(work)
            if step.when and "item" not in (when := bare(step.when)).names:
                if not await whole.evaluate(when):
                    raise SkippedError
                work.step = step.model_copy(update={"when": None})
            if source is None:
                elements = await self._elements(whole)
            elif not source.many:
                raise SkippedError
        except (SkippedError, StepError) as error:
            job.items = [_ended(error)]
            return
        count = work.siblings = len(source.items) if source else len(elements)
        if count >= _KEEP_RESULTS_FROM and step.id not in bare(step.check or "0").names:
            work.sandbox.keep_results()
        before = before if len(before) == count else []
        job.open(count)
        self._report(job, {"status": "running", "items": count})
        # A bounded window keeps memory flat, and lets later steps' items share the slots.
        window = asyncio.Semaphore(1 if step.serial else 2 * self.run.settings.max_concurrency)
        held = stopped = False
        in_order = step.serial and job.writes
        drawn = [self.jobs[n] for e in step.list_expressions for n in e.names if n in self.jobs]
        gaps = {item.status for other in drawn for item in other.items if not source} - {"done"}

        async def one(index: int) -> None:
            nonlocal held, stopped
            given = source.items[index] if source else None
            element = (
                elements[index] if not given else given.result and call_value(journal, given.result)
            )
            if not given and element is None and gaps:  # a gap in a list that this one came from
                given = Item("skipped" if gaps == {"skipped"} else "blocked")
            if given and given.status not in FINISHED:
                item = Item("blocked", None, "blocked", "its item is missing", given.name)
                item = Item("pending") if given.status == "pending" else item
                if in_order and source:  # it may yet be mended, and must then come first
                    await source.ended()
                    stopped |= not source.usable
            elif stopped:
                item = Item("blocked", None, "blocked", "an earlier item failed")
            else:
                skipped = frozenset({"item"} if given and given.status == "skipped" else ())
                last, key = before[index] if before else None, given.result if given else None
                attempt = Attempt(work, index, {"item": element}, skipped, last, held, key)
                item = await self._item(job, attempt)
            if in_order:
                held |= item.status == "waiting"
                stopped |= item.status == "failed"
            job.put(index, item)
            self._tick(job)

        async with asyncio.TaskGroup() as group:
            async for index in source.arrivals(step.serial) if source else _count(count):
                await window.acquire()
                if self.run.halted:
                    break
                group.create_task(self._guard(one(index))).add_done_callback(
                    lambda _: window.release()
                )
        if source:
            await source.ended()

    async def _elements(self, whole: Attempt) -> list[Any]:
        each = whole.step.for_each
        if isinstance(each, list):
            elements = fill(each, await whole.values(each))
        else:
            expression = bare(each or "")
            filtered = self.jobs.get(expression.filters or "")
            if filtered and filtered.entry["status"] == "partial":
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

    async def _item(self, job: Job, attempt: Attempt) -> Item:
        if attempt.before and attempt.before.status == "done":
            return attempt.before
        try:
            return Item("done", await attempt.complete())
        except WaitingError as waiting:
            self._questions += [(job.position, attempt.index, each) for each in waiting.questions]
            return Item("waiting")
        except (SkippedError, StepError) as error:
            return _ended(error, preview(attempt.bound["item"], 60) if attempt.bound else "")

    def _tick(self, job: Job) -> None:
        if not self._silent and (now := self.run.books.clock()) - job.reported > _REPORT_SECONDS:
            job.reported = now
            counts = {"done": len(job.arrived), "total": len(job.items)}
            self.run.emit("step", id=job.step.id, status="running", **counts)

    def _report(self, job: Job, fields: dict[str, Any], items: list[Any] | None = None) -> None:
        for name in _SHOWN:
            job.entry.pop(name, None)
        job.entry.update(fields)
        if self._silent:
            return
        run, key = self.run, step_key(job.entry)
        record: dict[str, Any] = (run.journal.get(key) or {}) | {"progress": fields}
        event: dict[str, Any] = {
            name: fields[name] for name in ("status", "preview", "error") if name in fields
        }
        if job.start is not None:
            record.setdefault("start", job.start)
        if items is not None:
            if items != record.get("items") or "end" not in record:  # a replay keeps its times
                record |= {"items": items, "many": job.many, "end": run.books.clock()}
            event["seconds"] = round(record["end"] - record["start"], 3)
        if job.many:
            done = sum(item.status in FINISHED for item in job.items)
            event |= {"done": done, "total": len(job.items)}
        run.journal.note(key, record)
        run.emit("step", id=job.step.id, **event)


def _ended(error: SkippedError | StepError, name: str = "") -> Item:
    if isinstance(error, SkippedError):
        return Item("skipped")
    status: Any = "rejected" if error.kind in DECLINED else "failed"
    status = "blocked" if error.kind in ("blocked", "budget") else status
    return Item(status, error.result, error.kind, str(error), name)


async def _count(count: int) -> AsyncIterator[int]:
    for index in range(count):
        yield index
