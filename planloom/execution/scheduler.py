"""Runs each step as soon as it may, and each item as soon as its own input is there."""

import asyncio
import math
from typing import Any

from planloom.execution.failures import OWN_FAULTS
from planloom.execution.fanout import FanOut
from planloom.execution.items import Attempt, Work
from planloom.execution.jobs import Job, summary
from planloom.execution.questions import Question
from planloom.execution.reporting import Reporter
from planloom.execution.results import combine, is_open, items_of
from planloom.execution.run import Run
from planloom.plan.order import Order, may_write
from planloom.plan.sandbox import Sandbox
from planloom.plan.schema import Step
from planloom.plan.values import fingerprint, preview
from planloom.state import Entry


class Scheduler:
    """Updates the entries that it is given. A `silent` one leaves no trace but its calls."""

    def __init__(self, run: Run, *, silent: bool = False, pause_at: float = math.inf) -> None:
        self.run, self._reporter, self._pause_at = run, Reporter(run, silent), pause_at
        self.jobs: dict[str, Job] = {}
        self._order = Order(run.tools)
        self._tasks: list[asyncio.Task[None]] = []
        self._values: dict[str, Any] = {}
        self._questions: list[tuple[int, int, Question]] = []
        self._progressed = False
        self._rejected = math.inf
        """The place in the plan of the first step that a person has rejected."""

    def add(self, entry: Entry) -> None:
        step = Step.read(entry)
        job = self.jobs[step.id] = Job(entry, step, len(self.jobs), may_write(step, self.run.tools))
        if not is_open(entry):
            job.items, job.many = items_of(self.run.journal, entry), "items" in entry
            job.arrived = list(range(len(job.items)))
            job.settle()
        else:
            job.earlier = self._order.add(step)
            self._tasks.append(asyncio.create_task(self._see_through(job)))

    async def finish(self) -> list[Question]:
        """Return when nothing more can run, with what a person must decide, in the plan's order."""
        try:
            await asyncio.gather(*self._tasks)
        except asyncio.CancelledError:
            self.run.halted = True
            raise
        if self.run.fault:
            raise self.run.fault
        return [question for *_, question in sorted(self._questions, key=lambda q: q[:2])]

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _see_through(self, job: Job) -> None:
        try:
            await self.run.guard(self._work(job))
        finally:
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
                self._reporter.report(job, {"status": "running"})
                job.items = [await Attempt(work, before=next(iter(before), None)).settle()]
            else:
                await FanOut(job, work, source, self.jobs, self._reporter).complete(before)
        finally:
            await work.sandbox.close()
        self._questions += [(job.position, *asked) for asked in work.questions]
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
        self._reporter.report(job, fields)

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
                given_up
                and failure not in (None, "budget")
                and status not in ("waiting", "pending")
            ):
                job.entry["final"] = True
        self._progressed = True
        self._reporter.report(job, fields, [item.dump() for item in job.items])
