"""Starting a plan's reads while the rest of the plan is still being written."""

from dataclasses import replace

from planloom.errors import PlanError
from planloom.execution.scheduler import Scheduler
from planloom.llm.client import Listener
from planloom.plan.python.behaviour import MODEL_CALLS
from planloom.plan.python.syntax import free_names, parse_code
from planloom.plan.schema import Step
from planloom.plan.streaming import ReplyScanner
from planloom.plan.validation import Validator
from planloom.planning.validation import rules_for
from planloom.run.run import Halt, Run
from planloom.run.steps import NewSteps, kept_steps


class EarlyStart(Listener):
    """The executor later makes the same calls, and finds them in the journal or under way."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._scheduler: Scheduler | None = None
        self._kept = kept_steps(run.steps)
        self.restart()

    def restart(self) -> bool:
        if self._scheduler:
            self._scheduler.cancel()
        self._scheduler, self._scanner, self._count = None, ReplyScanner(), len(self._kept)
        self._validator: Validator | None = None
        self._steps = NewSteps(
            self._run.node_run_id, self._run.scope.tools, [s["id"] for s in self._kept]
        )
        self._stopped = False
        return True

    def hear(self, text: str) -> None:
        try:
            for step in () if self._stopped else self._scanner.feed(text):
                self._stopped = self._stopped or not self._start(step)
        except PlanError:
            self._stopped = True  # it may have been a write, so nothing after it starts

    def _start(self, step: Step) -> bool:
        """Start the step if it only reads, and say whether later ones may still start."""
        self._validator = self._validator or Validator(rules_for(self._run, self._kept))
        self._count += 1
        valid = not self._validator.check(step) and self._count <= self._run.budget.steps
        state, early = self._steps.add(step)
        if not (valid and early) or _asks_model(step):
            self._validator.known.discard(step.id)
            return not step.code  # statements must run in their order
        if not self._scheduler:
            self._scheduler = Scheduler(replace(self._run, halt=Halt()), is_early_start=True)
            for kept in self._kept:
                self._scheduler.add(kept)
        self._scheduler.add(state)
        return True


def _asks_model(step: Step) -> bool:
    if step.code:
        names = {name.id.removeprefix("plan_") for name in free_names(parse_code(step.code))}
        return bool(names & MODEL_CALLS)
    return bool(step.done_when or any(body.think or body.agent for body in step.bodies))
