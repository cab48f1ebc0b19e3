"""Running a turn's Python statements in one interpreter.

Its variables are not stored. They are what the finished statements leave behind, so after a resume
or a failure those run again, in order, with their calls answered from the journal. A statement
that fails therefore changes no variable.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from planloom.effects.calls import WaitingError
from planloom.execution.host import Host
from planloom.execution.items import ended
from planloom.execution.jobs import Job
from planloom.faults import StepError
from planloom.plan.program import NOTES, Program, Statement
from planloom.plan.rewrite import Runnable, prelude, runnable
from planloom.plan.sandbox import MODULES, CodeError, Interpreter
from planloom.plan.values import dumps, fingerprint, plain
from planloom.run.context import Run
from planloom.storage.records import CallRecord, Item, Output
from planloom.storage.turn_journal import Position

_MOST_RESTARTS = 8
"""A statement that makes one call after another then keeps the interpreter to itself."""

Identity = tuple[int, str, int, str | None]


def _identity(job: Job) -> Identity:
    return job.position, job.state["key"], job.state.get("attempt", 0), job.step.code


@dataclass
class Namespace:
    """An interpreter, and the statements whose effects it holds. It outlives a node."""

    interpreter: Interpreter | None = None
    applied: dict[Identity, tuple[Item, Output]] = field(default_factory=dict)
    given: set[str] = field(default_factory=set)
    """The names from outside the program that it has been sent."""
    runnables: dict[int, Runnable] = field(default_factory=dict)
    """By a hash of the program up to and with the statement."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def close(self) -> None:
        interpreter, self.interpreter, self.applied, self.given = self.interpreter, None, {}, set()
        if interpreter:
            await interpreter.close()


class Statements:
    """The code steps of one scheduler."""

    def __init__(self, run: Run, outside: Callable[[frozenset[str]], dict[str, Any]]) -> None:
        self._run, self._outside = run, outside
        self._program: Program | None = None
        self._statements: dict[Job, Statement] = {}
        self._runnables: dict[Job, Runnable] = {}
        self._done: set[Job] = set()
        self._checked = False
        self._so_far = 0

    @property
    def _namespace(self) -> Namespace:
        return self._run.services.resource(self._run.scope.key, Namespace)

    def add(self, job: Job) -> None:
        self._program = program = self._program or Program(self._run.scope.tools)
        statement = self._statements[job] = program.add(job.step.id, job.step.code or "")
        # Rewritten here, since the program must stand as it did at this statement.
        known = self._namespace.runnables
        self._so_far = hash((self._so_far, job.step.code))
        if self._so_far not in known:
            known[self._so_far] = runnable(statement, program)
        self._runnables[job] = known[self._so_far]
        if job.state["status"] == "done":
            self._done.add(job)

    def only_notes(self, job: Job) -> bool:
        """Whether it is like `unmet("…")`, which counts even after the plan has answered."""
        effects = self._statements[job].effects if job.step.code else None
        if not effects or len(effects.reads) != 1:
            return False
        return bool(effects.built_ins & NOTES - {"print"})

    async def run(self, job: Job) -> Item:
        host = Host(job, self._statements[job])
        try:
            return await self._complete(job, host)
        except WaitingError as waiting:
            job.questions += [(0, question) for question in waiting.questions]
            return Item("waiting")
        except StepError as error:
            return ended(error)
        finally:
            job.output = host.output
            host.cancel()

    async def _complete(self, job: Job, host: Host) -> Item:
        namespace, restarts = self._namespace, 0
        ready: dict[str, Any] = {}
        restartable = self._runnables[job].restartable
        while True:
            async with namespace.lock:
                await self._catch_up()
                if early := namespace.applied.get(_identity(job)):
                    self._done.add(job)
                    item, host.output = early
                    return item
                blocking = not restartable or restarts > _MOST_RESTARTS
                wanted = await self._feed(job, host, ready, blocking)
                if wanted is None:
                    item = Item("done", await self._keep_result(job, host))
                    namespace.applied[_identity(job)] = item, host.output
                    self._done.add(job)
                    return item
            before, ready = len(ready), await host.wait(wanted)
            restarts += len(ready) <= before + 1

    async def _catch_up(self) -> None:
        """Make the interpreter hold the finished statements, and no others."""
        namespace, run = self._namespace, self._run
        if not self._checked:
            self._checked = True
            # An early start may have run statements of a plan that was then refused.
            if not namespace.applied.keys() <= set(map(_identity, self._statements)):
                await namespace.close()
        elif namespace.interpreter:
            return
        if not namespace.interpreter:
            assert self._program
            interpreter = Interpreter(run.turn["started"], run.turn["id"] + run.scope.key)
            try:
                await interpreter.run(prelude(self._program.functions))
            except BaseException:
                await interpreter.close()
                raise
            namespace.interpreter = interpreter
        for job in sorted(self._done, key=lambda job: job.position):
            if _identity(job) not in namespace.applied:
                await self._replay(job)

    async def _replay(self, job: Job) -> None:
        host = Host(job, self._statements[job], replaying=True)
        try:
            await self._feed(job, host, {}, blocking=True)
        except StepError as error:
            said = f"the variables of step {job.step.id} could not be rebuilt: {error}"
            raise StepError("refused", said) from error
        finally:
            host.cancel()
        self._namespace.applied[_identity(job)] = job.items[0], host.output

    async def _feed(
        self, job: Job, host: Host, ready: dict[str, Any], blocking: bool
    ) -> list[Any] | None:
        """Run the statement. If it has given way, return the calls that it waits for."""
        namespace, statement, code = self._namespace, self._statements[job], self._runnables[job]
        assert namespace.interpreter
        self._run.budget.require_time()
        needed = statement.outside - namespace.given
        inputs = self._outside(needed)
        imports = "".join(f"import {name};" for name in sorted(needed & MODULES - inputs.keys()))
        host.begin(committed=not code.restartable)
        try:
            ending, wanted = await namespace.interpreter.run(
                imports + code.code,
                {**inputs, "_plan_ready": ready, "_plan_blocking": blocking},
                host.functions,
            )
        except BaseException as error:
            if host.committed or not isinstance(error, CodeError) or error.fatal:
                await namespace.close()
            if isinstance(error, CodeError):
                raise host.explain(error, code.lines) from None
            raise
        namespace.given |= {*inputs, *(needed & MODULES)}
        return list(wanted) if ending == "waiting" else None

    async def _keep_result(self, job: Job, host: Host) -> str:
        """Record the statement's value, for people, prompts and later turns to read."""
        run, variables = self._run, self._statements[job].results
        record = CallRecord("code", start=job.start or 0)
        if self._statements[job].is_one_call and host.results:
            record.same = host.results[-1]
        else:
            values = {name: await self._variable(name) for name in variables}
            found = {name: value[0] for name, value in values.items() if value}
            kept = [] if variables else await self._variable("_plan_state['value']")
            record.value = (
                found if len(variables) > 1 else next(iter([*found.values(), *kept]), None)
            )
            # The results of a comprehension of calls are stored once.
            parts = host.results if isinstance(record.value, list) else []
            alike = parts and len(parts) == len(record.value)
            if alike and dumps(record.value) == dumps(list(map(run.journal.value, parts))):
                record.value, record.parts = None, parts
        key = Position(job.state["key"], "0", job.state.get("attempt", 0)).call_key(
            fingerprint(job.step.code)
        )
        record.end = run.meter.clock()
        run.journal.note_call(key, record)
        return key

    async def _variable(self, name: str) -> list[Any]:
        """Its value in a list, which is empty if it is unset or holds something other than data."""
        assert self._namespace.interpreter
        try:
            return [plain(await self._namespace.interpreter.run(f"_plan_data_only({name})"))]
        except (CodeError, ValueError):
            return []
