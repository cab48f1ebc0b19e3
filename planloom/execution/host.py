"""What a Python statement reaches outside the sandbox: tools, models and the built-in functions."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from planloom.calls.tool import call_tool
from planloom.effects.calls import CallSite, WaitingError
from planloom.execution.built_ins import call_built_in, take_note
from planloom.execution.items import check_result
from planloom.execution.jobs import Job
from planloom.faults import FAILURES, StepError
from planloom.plan.program import Statement
from planloom.plan.sandbox import CodeError, Raise
from planloom.plan.values import fingerprint, plain, preview
from planloom.storage.records import Output, Site
from planloom.storage.turn_journal import Position

_CATCHABLE = ("error", "outage", "arguments")
"""What a tool raises. A doubt, a rejection, a budget or a rule of the run cannot be caught."""
_SAME_WRITES, _SAME_RESULTS, _WHILE_CALLS = 20, 100, 20_000
"""With a `while` in the statement, so many of these are taken for a loop that never ends."""


@dataclass(frozen=True)
class Request:
    path: str
    """Where the call stands in the statement, such as 2.14.1 for the first call of item 14."""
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

    def __init__(self, job: Job, statement: Statement, replaying: bool = False) -> None:
        self._job, self._statement, self._run = job, statement, job.run
        self._replaying = replaying
        self.output, self.committed = Output(), False
        self.functions: dict[str, Any] = {
            "_plan_request": self._request,
            "_plan_wait": self.wait,
            "_plan_note": self._note,
        }
        self._tasks: dict[str, asyncio.Task[str]] = {}
        self._window = asyncio.Semaphore(2 * job.run.settings.max_concurrency)
        self._read_ahead: dict[str, deque[tuple[str, str]]] = {}
        """By request: the loop and the path of each read that waits to be used."""
        self._raised: dict[str, StepError] = {}
        self._repeats: Counter[str] = Counter()
        self._finished = 0
        self._resumed = time.monotonic()

    @property
    def results(self) -> list[str]:
        """The keys of its successful calls, in the statement's order."""
        tasks = (self._tasks[path] for path in sorted(self._tasks, key=_order))
        return [task.result() for task in tasks if task.done() and not task.exception()]

    def begin(self, committed: bool) -> None:
        self.output, self.committed, self._resumed = Output(), committed, time.monotonic()

    def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def explain(self, error: CodeError, lines: Mapping[int, int]) -> StepError:
        """An exception that the statement did not catch, as the step's fault."""
        first = self._job.step.line
        where = f"line {first + lines.get(error.line or 0, 1) - 1}: " if first else ""
        if cause := self._raised.get(error.message):
            return StepError(cause.code, where + error.message, cause.result, cause.internal)
        said = where + preview(str(error), 1000)
        if error.kind == "AssertionError":
            return StepError("check", said)
        return StepError("broken_check" if self._statement.is_check else "reference", said)

    async def _note(self, name: str, values: list[Any]) -> None:
        if name == "commit":
            self.committed = True
            return
        try:
            take_note(self._run, self.output, name, plain(values))
        except (TypeError, ValueError) as error:
            raise Raise("TypeError", f"{name}(): {error}") from None

    async def _request(self, request: tuple[Any, ...]) -> tuple[bool, Any]:
        """Make one call, while the sandbox waits."""
        task = self._start(Request(*request))
        await asyncio.wait([task])
        if (reply := self._reply(task)) is None:
            raise task.exception() or AssertionError
        return reply

    async def wait(self, wanted: list[tuple[Any, ...]]) -> dict[str, tuple[bool, Any]]:
        """Start the calls, and return the replies there are once it is worth running on."""
        # Running the statement again takes time, which is kept to a tenth of the whole.
        pause = max(0.02, 10 * (time.monotonic() - self._resumed))
        new = [self._start(Request(*request)) for request in wanted if len(request) > 1]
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
            errors, key=lambda error: getattr(error, "code", "") not in ("budget", *FAILURES)
        )

    def _start(self, request: Request) -> asyncio.Task[str]:
        if request.path not in self._tasks:
            path = (
                self._read_already(request) if self._read_ahead or request.ahead else request.path
            )
            task = self._tasks.get(path) or asyncio.create_task(
                self._call(replace(request, path=path))
            )
            task.add_done_callback(self._count)
            self._tasks[request.path] = task
        return self._tasks[request.path]

    def _count(self, task: asyncio.Task[str]) -> None:
        self._finished += 1
        if not (task.cancelled() or task.exception() or self._replaying) and len(self._tasks) > 1:
            self._job.tick(self._finished, len(self._tasks))

    def _read_already(self, request: Request) -> str:
        """The path under which this read was made ahead of its loop, or else its own."""
        journal, position = self._run.journal, self._position(request.path)
        same = fingerprint(request.name, plain(request.args), plain(request.keywords))
        waiting = self._read_ahead.setdefault(same, deque())
        path = journal.read_ahead(position, same)
        found = next((e for e in waiting if e[0] != request.ahead and path in (None, e[1])), None)
        if found and (path or not self._replaying):
            waiting.remove(found)
            journal.note_read_ahead(position, same, path := found[1])
        if request.ahead:
            waiting.append((request.ahead, path or request.path))
        elif not waiting:
            del self._read_ahead[same]
        return path or request.path

    def _position(self, path: str) -> Position:
        return Position(self._job.state["key"], path, self._job.state.get("attempt", 0))

    def _site(self, request: Request) -> CallSite:
        run, state, position = self._run, self._job.state, self._position(request.path)
        site = Site(state["plan"], state["id"], f"{state['key']}#{position.attempt}", request.path)
        label = f"{run.scope.label}.{state['id']}".lstrip(".")
        return CallSite(
            label, (*run.scope.origin, site), position, request.again or self._job.step.again
        )

    async def _call(self, request: Request) -> str:
        """The key of the call's record. Raises StepError if the call failed."""
        run, site = self._run, self._site(request)
        async with self._window:
            try:
                args, keywords = plain(request.args), plain(request.keywords)
                if not request.is_tool:
                    tools = self._statement.effects.tools
                    return await call_built_in(run, site, request.name, args, keywords, tools)
                named = run.scope.tools[request.name].bind(args, keywords)
            except (TypeError, ValueError) as error:
                raise StepError("arguments", f"{request.name}(): {error}") from None
            return await self._tool(site, request.name, named)

    async def _tool(self, site: CallSite, name: str, args: dict[str, Any]) -> str:
        run, tool = self._run, self._run.scope.tools[name]
        if name not in self._statement.effects.tools:
            raise StepError("refused", f"{name} must be called by its name")
        if tool.writes:
            self._read_ahead.clear()
            self._stop_endless_loop(tool.fingerprint(args), _SAME_WRITES)
        elif not self._job.writes and (key := self._read_before(site, tool.fingerprint(args))):
            return key
        try:
            call = await call_tool(run, site, name, args)
            if error := run.journal.call(call.key).fault(call.key):
                raise error
            await check_result(run, call)
        except StepError as error:
            said = f"{tool.python_name}({preview(args, 200)[1:].removesuffix('}')}): {error}"
            raise StepError(error.code, said, error.result, error.internal) from None
        if self._statement.effects.has_while and not tool.writes:
            self._stop_endless_loop(fingerprint(name, run.journal.value(call.key)), _SAME_RESULTS)
        return call.key

    def _read_before(self, site: CallSite, call: str) -> str | None:
        """A repaired statement that only reads keeps the results that it had."""
        for attempt in range(site.position.attempt):
            key = site.position._replace(attempt=attempt).call_key(call)
            if (record := self._run.journal.find_call(key)) and not record.failure:
                return key
        return None

    def _stop_endless_loop(self, sameness: str, most: int) -> None:
        if not self._statement.effects.has_while:
            return
        # Only an unbroken run counts, so a long loop may well meet a value many times.
        count = self._repeats[f"{most} {sameness}"] + 1
        self._repeats = Counter(
            {k: n for k, n in self._repeats.items() if k.split()[0] != str(most)}
        )
        self._repeats[f"{most} {sameness}"] = count
        if count > most or len(self._tasks) > _WHILE_CALLS:
            line = f"line {self._job.step.line}: " if self._job.step.line else ""
            said = f"{line}its while loop does not end: it was stopped at call {len(self._tasks)}"
            raise StepError("refused", said)
