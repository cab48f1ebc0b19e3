"""What a Python statement reaches outside the sandbox: tools, models and the built-in functions."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Any

from planloom.calls.tool import call_tool
from planloom.execution.built_ins import call_built_in, record_output
from planloom.execution.loops import EndlessLoops, ReadsAhead
from planloom.execution.namespace import Compiled
from planloom.execution.results import check_result
from planloom.execution.step_run import StepRun
from planloom.failures import REPAIRABLE_FAILURES, StepError
from planloom.plan.sandbox.interpreter import CodeError, Raise
from planloom.plan.values import call_text, fingerprint, opaque_in, plain, preview
from planloom.run.call import Call, CallSite, WaitingError
from planloom.storage.records import Site, StatementOutput
from planloom.storage.turn_journal import Position

_CATCHABLE = ("error", "outage", "arguments")
"""What a tool raises. A doubt, a rejection, a budget or a rule of the run cannot be caught."""


@dataclass(frozen=True)
class SandboxCall:
    path: str
    """Where the call stands in the statement, such as 2.14.1 for the first call of item 14.

    A negative number stands for a loop whose reads are made ahead of it.
    """
    name: str
    is_tool: bool
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    again: bool
    ahead: str
    """The path of the loop that it is made ahead of, if it is."""


def _order(path: str) -> list[int]:
    return list(map(int, path.split(".")))


class Host:
    """Serves one statement, through all its restarts."""

    def __init__(self, job: StepRun, compiled: Compiled, replaying: bool = False) -> None:
        self._job, self._run, self._replaying = job, job.run, replaying
        self._statement, self._runnable = compiled.statement, compiled.runnable
        self.output, self.committed = StatementOutput(), False
        self.functions: dict[str, Any] = {
            "_plan_request": self._request,
            "_plan_wait": self.wait,
            "_plan_note": self._note,
        }
        self._tasks: dict[str, asyncio.Task[str]] = {}
        self._window = asyncio.Semaphore(2 * job.run.settings.max_concurrency)
        self._reads_ahead = ReadsAhead(job.run.journal, replaying)
        effects = compiled.statement.effects
        self._endless = EndlessLoops() if effects.may_not_end or effects.recurses else None
        self._line: int | None = None
        self._raised: dict[str, StepError] = {}
        self._evidence: list[str] = []
        self._using_task: asyncio.Task[Any] | None = None
        self._started = self._finished = 0
        self._resumed = time.monotonic()

    @property
    def results(self) -> list[str]:
        """The keys of its successful calls, in the statement's order."""
        paths = sorted((path for path in self._tasks if "-" not in path), key=_order)
        tasks = (self._tasks[path] for path in paths)
        ended = (task for task in dict.fromkeys(tasks) if task.done() and not task.cancelled())
        return [task.result() for task in ended if not task.exception()]

    def begin(self, committed: bool) -> None:
        self.output, self.committed, self._resumed = StatementOutput(), committed, time.monotonic()

    def keep_open_for(self, task: asyncio.Task[Any]) -> None:
        self._using_task = task

    def close(self) -> None:
        if self._using_task and not self._using_task.done():
            self._using_task.add_done_callback(lambda _: self.close())
            return
        for task in self._tasks.values():
            task.cancel()

    def _where(self, line: int = 1) -> str:
        return f"line {first + line - 1}: " if (first := self._job.step.line) else ""

    def explain(self, error: CodeError) -> StepError:
        """An exception that the statement did not catch, as the step's fault."""
        where = self._where(self._line or self._runnable.own_line(error.line))
        if cause := self._raised.get(error.message):
            return StepError(cause.code, where + error.message, cause.result, cause.internal)
        said = where + preview(str(error), 1000)
        if error.kind == "AssertionError":
            evidence = f" ({'; '.join(self._evidence[:8])})" if self._evidence else ""
            return StepError("check", said + evidence)
        return StepError("broken_check" if self._statement.is_check else "reference", said)

    async def _note(self, name: str, values: list[Any]) -> None:
        if name == "commit":
            self.committed = True
            return
        if name == "line":
            self._line = values[0]
            return
        if name == "evidence":
            self._evidence = values
            return
        try:
            record_output(self._run, self.output, name, plain(values))
        except (TypeError, ValueError) as error:
            raise Raise("TypeError", f"{name}(): {error}") from None

    async def _request(self, request: tuple[Any, ...]) -> tuple[bool, Any]:
        """Make one call, while the sandbox waits."""
        task = self._start(SandboxCall(*request))
        if not task.done():
            await asyncio.wait([task])
        if (reply := self._reply(task)) is None:
            raise task.exception() or AssertionError
        return reply

    async def wait(self, wanted: list[tuple[Any, ...]]) -> dict[str, tuple[bool, Any]]:
        """Start the calls, and return the replies there are once it is worth running on."""
        # Running the statement again takes time, which is kept to a tenth of the whole.
        pause = max(0.02, 10 * (time.monotonic() - self._resumed))
        new = [self._start(SandboxCall(*request)) for request in wanted if len(request) > 1]
        if running := [task for task in new if not task.done()]:
            await asyncio.wait(running, timeout=pause)
        while not any(task.done() and self._is_catchable(task) for task in new):
            if not (running := [task for task in new if not task.done()]):
                raise self._most_urgent(new)
            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait(running, timeout=pause / 10)
        tasks = {request[0]: self._tasks[request[0]] for request in wanted}
        replies = {path: self._reply(task) for path, task in tasks.items() if task.done()}
        self._resumed = time.monotonic()
        return {path: reply for path, reply in replies.items() if reply}

    @staticmethod
    def _is_catchable(task: asyncio.Task[str]) -> bool:
        error = task.exception()
        return not error or (isinstance(error, StepError) and error.code in _CATCHABLE)

    def _reply(self, task: asyncio.Task[str]) -> tuple[bool, Any] | None:
        """Whether the call failed, with its error or result. None if the statement must stop."""
        if not self._is_catchable(task):
            return None
        if isinstance(error := task.exception(), StepError):
            self._raised[str(error)] = error
            return True, str(error)
        return False, self._run.journal.value(task.result())

    @staticmethod
    def _most_urgent(tasks: list[asyncio.Task[str]]) -> BaseException:
        errors = [error for task in tasks if (error := task.exception())]
        for error in errors:
            if not isinstance(error, StepError | WaitingError):
                return error
        if questions := [q for e in errors if isinstance(e, WaitingError) for q in e.questions]:
            return WaitingError(*{question.id: question for question in questions}.values())
        return min(
            errors,
            key=lambda error: getattr(error, "code", "") not in ("budget", *REPAIRABLE_FAILURES),
        )

    def _start(self, request: SandboxCall) -> asyncio.Task[str]:
        if task := self._tasks.get(request.path):
            return task
        path = request.path
        if self._reads_ahead or request.ahead:
            same = fingerprint(request.name, plain(request.args), plain(request.keywords))
            path = self._reads_ahead.path_for(self._position(path), same, request.ahead)
        if not (task := self._tasks.get(path)):
            task = asyncio.create_task(self._call(replace(request, path=path)))
            task.add_done_callback(self._count)
            self._started += 1
        self._tasks[request.path] = task
        return task

    def _count(self, task: asyncio.Task[str]) -> None:
        self._finished += 1
        if not (task.cancelled() or task.exception() or self._replaying) and self._started > 1:
            self._job.tick(self._finished, self._started)

    def _position(self, path: str) -> Position:
        return Position(self._job.state["key"], path, self._job.state.get("attempt", 0))

    def _site(self, request: SandboxCall) -> CallSite:
        run, state, position = self._run, self._job.state, self._position(request.path)
        site = Site(state["plan"], state["id"], f"{state['key']}#{position.attempt}", request.path)
        label = f"{run.scope.label}.{state['id']}".lstrip(".")
        return CallSite(
            label, (*run.scope.origin, site), position, request.again or self._job.step.again
        )

    async def _call(self, request: SandboxCall) -> str:
        """The key of the call's record. Raises StepError if the call failed."""
        run, site = self._run, self._site(request)
        async with self._window:
            try:
                args, keywords = plain(request.args), plain(request.keywords)
                if not request.is_tool:
                    tools = self._statement.effects.tools
                    if request.name == "agent":
                        self._before_write(request)
                    return await call_built_in(run, site, request.name, args, keywords, tools)
                named = run.scope.tools[request.name].bind(args, keywords)
            except (TypeError, ValueError) as error:
                raise StepError("arguments", f"{request.name}(): {error}") from None
            return await self._tool(site, request, named)

    def _before_write(self, request: SandboxCall) -> None:
        if request.ahead:  # reached through a function that was passed in
            raise StepError("error", f"{request.name} cannot be called ahead of its loop")
        self._reads_ahead.clear()

    async def _tool(self, site: CallSite, request: SandboxCall, args: dict[str, Any]) -> str:
        run, name = self._run, request.name
        tool = run.scope.tools[name]
        if name not in self._statement.effects.tools or (tool.writes and not self._job.writes):
            raise StepError("refused", f"{self._where()}{name} must be called by its name")
        if tool.writes:
            self._before_write(request)
            self._refuse_new_write(site, name, args)
            if self._endless and self._endless.at_write(tool.fingerprint(args)):
                raise self._endless_loop()
        else:
            site = replace(site, again=True)  # code that asks for a failed read again means it
            if key := self._read_before(site, name, args):
                return key
        try:
            call = await call_tool(run, site, name, args)
            if error := run.journal.call(call.key).as_error(call.key):
                raise error
            await check_result(run, call, self._job.is_early_start)
        except StepError as error:
            said = f"{call_text(tool.python_name, args)}: {error}"
            if not tool.writes and error.code in _CATCHABLE:
                self._note_read(request, said, error.code)
            raise StepError(error.code, said, error.result, error.internal) from None
        if not tool.writes:
            self._note_read(request, call.fingerprint, run.journal.value(call.key))
        return call.key

    def _refuse_new_write(self, site: CallSite, name: str, args: dict[str, Any]) -> None:
        """A replay only rebuilds variables. If it strays, as `id()` could make it, it must stop."""
        if not self._replaying:
            return
        run, tool = self._run, self._run.scope.tools[name]
        args = tool.fit(args, run.journal.json_text)
        call = Call.of(site, tool, args)
        known = run.journal.find_call(call.key) or call.id in run.decisions
        if not (known or tool.argument_errors(args) or opaque_in(args)):
            raise StepError("refused", f"it asked for another call of {name} than it had made")

    def _read_before(self, site: CallSite, name: str, args: dict[str, Any]) -> str | None:
        """A repaired statement that only reads keeps the results that it had."""
        for attempt in range(0 if self._job.writes else site.position.attempt):
            call = self._run.scope.tools[name].fingerprint(args)
            key = site.position._replace(attempt=attempt).call_key(call)
            if (record := self._run.journal.find_call(key)) and not record.failure:
                return key
        return None

    def _note_read(self, request: SandboxCall, call: str, result: Any) -> None:
        # The calls of a comprehension, or ahead of a `for` loop, are bounded by its items.
        sequential = "." not in request.path
        if self._endless and self._endless.at_read(call, result, sequential):
            raise self._endless_loop()

    def _endless_loop(self) -> StepError:
        effects = self._statement.effects
        kinds = ["loop"] * effects.may_not_end + ["recursion"] * effects.recurses
        said = f"its {' or '.join(kinds)} does not end: it was stopped at call {self._started}"
        remedy = "if so many are meant, give it a bound with `for _ in range(…)`"
        return StepError("refused", f"{self._where()}{said} ({remedy})")
