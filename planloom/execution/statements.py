"""Running a turn's Python statements in one interpreter.

Its variables are not stored. They are what the finished statements leave behind, so after a resume
or a failure those run again, in order, with their calls answered from the journal. A statement
that fails therefore changes no variable.
"""

import asyncio
import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

from planloom.execution.host import Host
from planloom.execution.namespace import Compiled, Identity, Namespace, Ran, Running
from planloom.execution.results import item_from_error
from planloom.execution.step_run import StepRun
from planloom.failures import REPAIRABLE_FAILURES, StepError
from planloom.plan.python.behaviour import NOTES, functions_of
from planloom.plan.python.rewrite import prelude
from planloom.plan.sandbox.interpreter import CodeError, Interpreter
from planloom.plan.values import dumps, fingerprint, plain
from planloom.run.call import WaitingError
from planloom.run.run import Run
from planloom.storage.records import CallRecord, Item
from planloom.storage.turn_journal import Position

_MOST_RESTARTS = 8
"""A statement that makes one call after another then keeps the interpreter to itself."""

Wanted = list[tuple[Any, ...]]
"""The calls that a statement waits for, once it has given way."""


def _identity(job: StepRun) -> Identity:
    return job.state["key"], job.state.get("attempt", 0), job.step.code


class Statements:
    """The code steps of one scheduler."""

    def __init__(self, run: Run, outside: Callable[[frozenset[str]], dict[str, Any]]) -> None:
        self._run, self._outside = run, outside
        self._compiled: dict[StepRun, Compiled] = {}
        self._done: set[StepRun] = set()
        self._checked = False

    @cached_property
    def _namespace(self) -> Namespace:
        scope = self._run.scope
        return self._run.services.resource(scope.key, lambda: Namespace(scope.tools))

    def add(self, job: StepRun) -> None:
        step, index = job.step, len(self._compiled)
        self._compiled[job] = self._namespace.compile(index, step.id, step.code or "")
        if job.state["status"] == "done":
            self._done.add(job)

    def only_notes(self, job: StepRun) -> bool:
        """Whether it is like `unmet("…")`, which counts even after the plan has answered."""
        effects = self._compiled[job].statement.effects if job.step.code else None
        if not effects or len(effects.reads) != 1:
            return False
        return bool(effects.built_ins & NOTES - {"print"})

    async def run(self, job: StepRun) -> Item:
        host = Host(job, self._compiled[job])
        try:
            return await self._complete(job, host)
        except WaitingError as waiting:
            job.questions += [(0, question) for question in waiting.questions]
            return Item("waiting")
        except StepError as error:
            return item_from_error(error)
        finally:
            job.output = host.output
            host.close()

    async def _complete(self, job: StepRun, host: Host) -> Item:
        restartable, restarts = self._compiled[job].runnable.restartable, 0
        ready: dict[str, Any] = {}
        self._stop_refused_statement()
        if not restartable:
            await asyncio.sleep(0)  # it keeps the interpreter, so let others start their calls
        while True:
            blocking = not restartable or restarts > _MOST_RESTARTS
            if job.is_early_start:
                outcome = await self._run_locked_early(job, host, ready, blocking)
            else:
                async with self._namespace.lock:
                    outcome = await self._run_locked(job, host, ready, blocking)
            if isinstance(outcome, Ran):
                host.output = outcome.output
                return outcome.item
            before, ready = len(ready), await host.wait(outcome)
            restarts += len(ready) <= before + 1

    async def _run_locked_early(
        self, job: StepRun, host: Host, ready: dict[str, Any], blocking: bool
    ) -> Ran | Wanted:
        """The turn outlasts the early start, since cutting it off would lose the variables."""
        namespace, identity, compiled = self._namespace, _identity(job), self._compiled[job]

        def finish(task: asyncio.Task[Any]) -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, StepError) and error.code in REPAIRABLE_FAILURES:
                namespace.failed_early[identity] = Ran(
                    compiled, item_from_error(error), host.output
                )
            namespace.running_early = None
            namespace.lock.release()

        await namespace.lock.acquire()
        task = asyncio.create_task(self._run_locked(job, host, ready, blocking))
        task.add_done_callback(finish)
        namespace.running_early = Running(identity, compiled, task)
        host.keep_open_for(task)
        return await asyncio.shield(task)

    async def _run_locked(
        self, job: StepRun, host: Host, ready: dict[str, Any], blocking: bool
    ) -> Ran | Wanted:
        """Run the statement until it ends or gives way, unless an early start has run it."""
        namespace, identity, compiled = self._namespace, _identity(job), self._compiled[job]
        failed = namespace.failed_early.pop(identity, None)
        if failed and failed.compiled is compiled:
            return failed
        await self._catch_up()
        if not (ran := namespace.applied.get(identity)):
            if (wanted := await self._feed(job, host, ready, blocking)) is not None:
                return wanted
            ran = Ran(compiled, Item("done", self._result_key(job)), host.output)
            namespace.applied[identity] = ran
            await self._keep_result(job, host)
        self._done.add(job)
        return ran

    def _belongs(self, ran: dict[Identity, Compiled]) -> bool:
        """Whether these are ours. An early start may have run part of a plan that was refused."""
        jobs = {_identity(job): job for job in self._compiled}
        return all(
            (job := jobs.get(identity)) and (job in self._done or self._compiled[job] is compiled)
            for identity, compiled in ran.items()
        )

    def _stop_refused_statement(self) -> None:
        early = None if self._checked else self._namespace.running_early
        if early and not self._belongs({early.identity: early.compiled}):
            early.task.cancel()

    async def _catch_up(self) -> None:
        """Make the interpreter hold the finished statements, and none that is not ours."""
        namespace, run = self._namespace, self._run
        if self._checked and namespace.interpreter:
            return
        try:
            if not self._belongs({key: ran.compiled for key, ran in namespace.applied.items()}):
                await namespace.reset()
            self._checked = True
            if not namespace.interpreter:
                seed = run.turn["id"] + run.scope.key
                namespace.interpreter = Interpreter(run.turn["started"], seed)
                await namespace.interpreter.run(prelude(functions_of(run.scope.tools)))
            for job in sorted(self._done, key=lambda job: job.position):
                if _identity(job) not in namespace.applied:
                    await self._replay(job)
        except BaseException:
            await namespace.reset()
            raise

    async def _replay(self, job: StepRun) -> None:
        host = Host(job, self._compiled[job], replaying=True)
        try:
            await self._feed(job, host, {}, blocking=True)
        except StepError as error:
            if error.code == "budget":
                raise
            said = f"the variables of step {job.step.id} could not be rebuilt: {error}"
            raise StepError("refused", said) from error
        finally:
            host.close()
        item = Item("done", self._result_key(job))
        self._namespace.applied[_identity(job)] = Ran(self._compiled[job], item, host.output)

    async def _feed(
        self, job: StepRun, host: Host, ready: dict[str, Any], blocking: bool
    ) -> Wanted | None:
        namespace, compiled = self._namespace, self._compiled[job]
        assert namespace.interpreter
        self._run.budget.require_time()
        needed = compiled.statement.outside - namespace.given
        inputs = self._outside(needed) if needed else {}
        host.begin(committed=not compiled.runnable.restartable)
        wanted: Wanted | None = None
        try:
            wanted = await namespace.interpreter.run(
                compiled.runnable.code,
                {**inputs, "_plan_ready": ready, "_plan_blocking": blocking},
                host.functions,
            )
        except CodeError as error:
            if error.kind != "SystemExit":
                if host.committed or error.fatal:
                    await namespace.reset()
                raise host.explain(error) from None
        except BaseException:
            await namespace.reset()
            raise
        namespace.given.update(inputs)
        return wanted

    def _result_key(self, job: StepRun) -> str:
        position = Position(job.state["key"], "0", job.state.get("attempt", 0))
        return position.call_key(fingerprint(job.step.code))

    async def _keep_result(self, job: StepRun, host: Host) -> None:
        """Record the statement's value, for people, prompts and later turns to read."""
        run, statement = self._run, self._compiled[job].statement
        record, results = CallRecord("code", start=job.start or 0), host.results
        if statement.is_one_call and results:
            record.same = results[-1]
        else:
            found = await self._variables(statement.results or ["_plan.state.value"])
            record.value = found if len(statement.results) > 1 else next(iter(found.values()), None)
            # The results of a comprehension of calls are stored once.
            alike = results and isinstance(record.value, list) and len(results) == len(record.value)
            if alike and dumps(record.value) == dumps(list(map(run.journal.value, results))):
                record.value, record.parts = None, results
        record.end = run.meter.clock()
        run.journal.stage_call(self._result_key(job), record)

    async def _variables(self, names: list[str]) -> dict[str, Any]:
        """Those that are set, and hold data that can be stored."""
        namespace, found = self._namespace, {}
        assert namespace.interpreter
        getters = "".join(f"_plan.data_of(lambda: {name})," for name in names)
        try:
            values = await namespace.interpreter.run(getters)
        except BaseException as error:
            await namespace.reset()  # only their display was wanted, and a replay rebuilds them
            if not isinstance(error, CodeError):
                raise
            return {}
        for name, value in zip(names, values, strict=True):
            with contextlib.suppress(IndexError, ValueError):
                found[name] = plain(value[0])
        return found
