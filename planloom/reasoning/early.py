"""Starting a plan's reads while the rest of the plan is still being written."""

from dataclasses import replace

from planloom.errors import PlanError
from planloom.execution.run import Run
from planloom.execution.scheduler import Scheduler
from planloom.execution.turns import Entries, kept_steps
from planloom.llm.client import Listener
from planloom.plan.replies import StepScanner
from planloom.plan.schema import Step
from planloom.plan.validation import name_steps, step_faults


class EarlyStart(Listener):
    """The executor later makes the same calls, and finds them in the journal or under way."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._scheduler: Scheduler | None = None
        self._kept = kept_steps(run.steps)
        self._rules = run.rules({entry["id"] for entry in self._kept})
        self.restart()

    def restart(self) -> bool:
        if self._scheduler:
            self._scheduler.cancel()
        self._scheduler, self._scanner, self._count = None, StepScanner(), len(self._kept)
        self._known = {*self._rules.names, *self._rules.finished}
        self._entries: Entries | None = Entries(
            self._run.epoch, self._run.tools, self._rules.finished
        )
        return True

    def hear(self, text: str) -> None:
        for data in self._scanner.feed(text) if self._entries else ():
            self._count += 1
            try:
                self._start(Step.read(data))
            except PlanError:
                self._entries = None  # it may have been a write, so nothing after it starts

    def _start(self, step: Step) -> None:
        if not self._entries:
            return
        name_steps([step], self._known, self._count)
        entry, early = self._entries.add(step)
        asks_model = step.done_when or any(body.think or body.agent for body in step.bodies)
        if not early or asks_model or step.id in self._known:
            return
        if self._count > self._rules.max_steps or step_faults(step, self._known, self._rules):
            return
        if not self._scheduler:
            self._scheduler = Scheduler(replace(self._run), silent=True)
            for kept in self._kept:
                self._scheduler.add(dict(kept))
        self._known.add(step.id)
        self._scheduler.add(entry)
