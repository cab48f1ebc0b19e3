"""Runs each step as soon as it may, and each item as soon as its own input is there."""

import asyncio
import math
from typing import Any

from planloom.execution.fanout import FanOut
from planloom.execution.items import ItemRun, StepInputs
from planloom.execution.statements import Statements
from planloom.execution.step_run import StepRun
from planloom.failures import REPAIRABLE_FAILURES
from planloom.plan.order import Order, may_write
from planloom.plan.sandbox.interpreter import Sandbox
from planloom.plan.schema import Step
from planloom.plan.values import fingerprint, preview
from planloom.run import steps
from planloom.run.results import combine, names_of
from planloom.run.run import Run
from planloom.state import Progress, StepState
from planloom.storage.records import Item, Question


class Scheduler:
    """Takes steps in the plan's order. An early start leaves no trace but its calls."""

    def __init__(
        self, run: Run, *, is_early_start: bool = False, pause_at: float = math.inf
    ) -> None:
        self.run, self._is_early_start, self._pause_at = run, is_early_start, pause_at
        self.jobs: dict[str, StepRun] = {}
        self._by_name: dict[str, StepRun] = {}
        self._order = Order(run.scope.tools)
        self._statements = Statements(run, self._outside_values)
        self._tasks: list[asyncio.Task[None]] = []
        self._values: dict[str, Any] = {}
        self._progressed = False
        self._rejected = self._ended = math.inf
        """The positions of the first rejected step, and of the one that ended the plan."""

    def add(self, state: StepState) -> None:
        step, run = Step.read(state), self.run
        job = StepRun(
            run, state, step, len(self.jobs), may_write(step, run.scope.tools), self._is_early_start
        )
        self.jobs[step.id] = job
        self._by_name |= dict.fromkeys([step.id, *step.variables], job)
        if step.code:
            self._statements.add(job)
        if steps.is_open(state):
            job.earlier = self._order.add(step)
            self._tasks.append(asyncio.create_task(self._run_and_settle(job)))
            return
        record = run.journal.step(state["key"])
        job.items, job.many, job.output = record.items, "items" in state, record.output
        job.arrived = list(range(len(job.items)))
        job.gaps = self._gaps(job, self._source(job))
        self._note_ending(job)
        job.settle()

    async def finish(self) -> tuple[list[StepState], list[Question]]:
        """When nothing more can run: the steps, and what a person must decide, in their order."""
        try:
            await asyncio.gather(*self._tasks)
        except asyncio.CancelledError:
            self.run.halt.is_set = True
            raise
        if self.run.halt.error:
            raise self.run.halt.error
        jobs = self.jobs.values()
        asked = [each for job in jobs for each in sorted(job.questions, key=lambda pair: pair[0])]
        return [job.state for job in jobs], [question for _, question in asked]

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _run_and_settle(self, job: StepRun) -> None:
        try:
            await self.run.halt.guard(self._work(job))
        finally:
            job.settle()

    def _source(self, job: StepRun) -> StepRun | None:
        """The fan-out whose items the job takes one by one."""
        source = self._by_name.get(job.step.source or "")
        return source if source and source.step.for_each is not None else None

    def _needs(self, job: StepRun) -> list[StepRun]:
        found = self.jobs if job.step.code else self._by_name
        return [found[name] for name in job.step.names if name in found]

    def _value(self, job: StepRun) -> Any:
        if job.step.id not in self._values:
            self._values[job.step.id] = combine(self.run.journal, job.items, job.many)
        return self._values[job.step.id]

    def _outside_values(self, names: frozenset[str]) -> dict[str, Any]:
        """The values of these names: from steps, or else from inputs and earlier turns."""
        values = self.run.outside_values(names)
        for name in names & self._by_name.keys():
            job = self._by_name[name]
            if job.usable:
                several = len(names_of(job.state)) > 1 and name in job.step.variables
                values[name] = (self._value(job) or {}).get(name) if several else self._value(job)
        return values

    def _gaps(self, job: StepRun, source: StepRun | None) -> str:
        """A partial step that the job takes as a whole, and not item by item."""
        if job.step.allow_partial:
            return ""
        step = job.step
        filtered = {each.filters for each in step.list_expressions} - step.item_names
        for other in self._needs(job):
            if not step.code and other.step.id not in step.names - {*step.after} | step.item_names:
                continue
            partial = other.state["status"] == "partial" and steps.is_open(other.state)
            if partial and other is not source and other.step.id not in filtered:
                return other.step.id
            if other.gaps:
                return other.gaps
        return ""

    async def _blockers(self, job: StepRun, source: StepRun | None) -> list[StepRun]:
        needs = [other for other in self._needs(job) if other is not source]
        earlier = [self.jobs[name] for name in job.earlier]
        for other in (*needs, *earlier):
            await other.ended()
        if source:
            await source.listed()
            needs += [] if source.many else [source]
        # Also wait for a pipeline's source, whose failures the pipeline's status does not show.
        for other in earlier:
            if (upstream := self._source(other)) and upstream not in earlier:
                earlier.append(upstream)
        # Items that came through a pipeline go on, whatever became of the others.
        while source:
            earlier = [other for other in earlier if other is not source]
            source = self._source(source)
        held = [other for other in earlier if other.holds_back(job)]
        return [other for other in needs if not other.usable] + held

    async def _work(self, job: StepRun) -> None:
        run, source = self.run, self._source(job)
        blockers = await self._blockers(job, source)
        if run.halt.is_set:
            return
        job.gaps = self._gaps(job, source)
        if job.gaps and job.writes and not blockers:
            blockers = [self.jobs[job.gaps]]
        if blockers or run.is_steered or (self._progressed and run.meter.clock() > self._pause_at):
            self._hold(job, blockers)
            return
        job.start = run.meter.clock()
        if job.position > self._ended and not self._statements.only_notes(job):
            job.items = [Item("skipped")]
        elif job.step.code:
            job.report({"status": "running"})
            job.items = [await self._statements.run(job)]
            self._note_ending(job)
        else:
            await self._run_json_step(job, source)
        if not run.halt.is_set:
            self._conclude(job, source)

    def _note_ending(self, job: StepRun) -> None:
        plan = self.run.node_run_id if self._is_early_start else self.run.plan_id
        if job.output.ends_plan and job.state["plan"] == plan:
            self._ended = min(self._ended, job.position)

    async def _run_json_step(self, job: StepRun, source: StepRun | None) -> None:
        run, step = self.run, job.step
        names = step.names - {source.step.id} if source else step.names
        needs = [other for other in self._needs(job) if other is not source]
        results = sorted(item.result or "" for other in needs for item in other.items)
        inputs = StepInputs(
            job,
            step,
            Sandbox(run.turn["started"], f"{run.turn['id']}/{step.id}"),
            names=self._outside_values(names),
            skipped=frozenset(each.step.id for each in needs if each.state["status"] == "skipped"),
            basis=fingerprint(step.for_each, results),
            after_rejection=self._rejected < job.position and not step.independent,
        )
        before = run.journal.step(job.state["key"]).items
        try:
            if step.for_each is None:
                job.report({"status": "running"})
                job.items = [await ItemRun(inputs, before=next(iter(before), None)).settle()]
            else:
                await FanOut(job, inputs, source, self.jobs).complete(before)
        finally:
            await inputs.sandbox.close()

    def _hold(self, job: StepRun, blockers: list[StepRun]) -> None:
        stuck = {other.step.id for other in blockers if other.state["status"] != "pending"}
        progress: Progress = {"status": "pending"}
        if stuck:
            needed = ", ".join(sorted(stuck)[:5])
            error = f"it needs all of {needed}" if job.gaps else f"it needs {needed} first"
            progress = steps.blocked(error)
        permanent = bool(blockers) and all(steps.is_given_up(other.state) for other in blockers)
        job.state = steps.abandoned_if(job.state, permanent)
        job.report(progress)

    def _conclude(self, job: StepRun, source: StepRun | None) -> None:
        progress = steps.progress_of(job.items, job.many)
        status, failure = progress["status"], progress.get("failure")
        if status in ("done", "partial"):
            shown = self._value(job)
            if job.step.code and shown is None:
                shown = job.output.answer or job.output.printed.strip()
            progress["preview"] = preview(shown)
        if status == "rejected" and failure == "rejected":
            self._rejected = min(self._rejected, job.position)
        if failure not in REPAIRABLE_FAILURES:
            # What stopped it is a person's word, or else a failure of the steps that it draws on.
            permanent = not source or steps.is_given_up(source.state) or source.usable
            permanent &= failure not in (None, "budget") and status not in ("waiting", "pending")
            job.state = steps.abandoned_if(job.state, permanent)
        self._progressed = True
        job.report(progress, ended=True)
