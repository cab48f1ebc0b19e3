"""Running code in pydantic-monty, under time and memory limits and with no files."""

import ast
import asyncio
import functools
import warnings
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from pydantic_monty import OSPolicy

from planloom.plan.expressions import Expression, ExpressionError, NoneUsedError, follow
from planloom.plan.sandbox import cpython
from planloom.plan.sandbox.bridges import bridge
from planloom.plan.sandbox.crossing import Crossing
from planloom.plan.sandbox.language import (
    BUILTINS,
    IMPORTABLE,
    MODULES,
    REPLACED_BUILTINS,
    unsupported,
)
from planloom.plan.sandbox.pool import CALLBACKS, TIME_LIMIT, Session
from planloom.plan.values import plain

__all__ = [
    "BUILTINS",
    "IMPORTABLE",
    "MODULES",
    "CodeError",
    "Interpreter",
    "Raise",
    "Sandbox",
    "bridge",
    "unsupported",
]

Functions = Mapping[str, Callable[..., Awaitable[Any]]]

_PRELUDE = f"""
import _boundary, _methods, _python
_boundary.host = lambda *call: _call_host(*call)
_boundary.cpython = lambda *call: _call_cpython(*call)
from _python import {", ".join(sorted(REPLACED_BUILTINS))}
{ast.unparse(bridge(ast.parse("import " + ", ".join(sorted(MODULES)))))}
"""
_CPYTHON_LIMIT = 2 * TIME_LIMIT
_PER_ITEM = frozenset({"item", "result"})


class CodeError(Exception):
    """Sandboxed code failed. If `fatal`, it hit a limit or its worker died, and cannot go on."""

    def __init__(
        self, kind: str, message: str, line: int | None = None, fatal: bool = False
    ) -> None:
        super().__init__(kind, message, line, fatal)
        self.kind, self.message, self.line, self.fatal = kind, message, line, fatal

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind

    @property
    def used_none(self) -> bool:
        """Python has no exception of its own for this, and only names the operand's type."""
        return self.kind in ("TypeError", "AttributeError") and "NoneType" in self.message


class Raise(Exception):
    """Raised by a host function, to raise the built-in exception `kind` in the code that called."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message


class Interpreter:
    """Runs pieces of code that share their globals.

    The clock and the random seed are fixed, so that a replay gets the same values.
    """

    def __init__(self, now: str, seed: str) -> None:
        moment = datetime.fromisoformat(now)
        offset = int((moment.utcoffset() or timedelta()).total_seconds())
        self._session = Session(
            OSPolicy(
                datetime=moment, timezone={"offset_seconds": offset}, random_start={"seed": seed}
            ),
            _PRELUDE,
        )
        self._monty = self._session.monty
        self._crossing = Crossing(self._monty.MontyClassProxy)
        self._defined: set[str] = set()
        self._closed = False
        self._cpython_seconds = 0.0

    async def run(
        self, code: str, inputs: Mapping[str, Any] | None = None, functions: Functions | None = None
    ) -> Any:
        """The value of the code's last expression. Raises CodeError if the code fails.

        The code calls `functions` without `await`. An exception from one, other than Raise, ends
        the run and the interpreter, as cancellation does.
        """
        if self._closed:
            raise CodeError("RuntimeError", "the interpreter was stopped earlier", fatal=True)
        try:
            value = await self._run(code, inputs or {}, functions or {})
        except _Failed as failed:
            if failed.error.fatal:
                await self.close()
            else:
                self._session.snapshot = None
                self._session.pause()
            raise failed.error from None
        except BaseException:
            await self.close()
            raise
        self._session.pause()
        return value

    async def close(self) -> None:
        self._closed = True
        await self._session.close()

    async def _run(self, code: str, inputs: Mapping[str, Any], functions: Functions) -> Any:
        await self._step(self._session.resume)
        self._cpython_seconds = 0.0
        setup, sent = "", {}
        for name, value in inputs.items():
            sent[name], has_opaque = self._crossing.send(value)
            if has_opaque:
                setup += f"{name} = _boundary.enter({name})\n"
        new = [name for name in functions if name not in self._defined and name.isidentifier()]
        setup += "".join(f"{name} = _boundary.function({name!r})\n" for name in new)
        if setup:
            await self._feed(setup, sent, functions)
            sent = {}
            self._defined.update(new)
        return self._crossing.receive(await self._feed(_leaving(code), sent, functions))

    async def _feed(self, code: str, inputs: dict[str, Any], functions: Functions) -> Any:
        session = self._session
        step = functools.partial(session.worker.feed_start, code, inputs=inputs, **CALLBACKS)
        while not isinstance(at := await self._step(step), self._monty.MontyComplete):
            session.snapshot = at
            if isinstance(at, self._monty.AsyncFunctionSnapshot):
                answer = await self._answer(at, functions)
                at = session.snapshot  # a new one, if the session was parked meanwhile
                step = functools.partial(at.resume, answer) if answer else at.resume_auto
            else:
                step = at.resume_auto
        session.snapshot = None
        return at.output

    async def _answer(self, call: Any, functions: Functions) -> dict[str, Any] | None:
        """The reply to a call from the sandbox, or None to leave it to Monty."""
        if call.function_name == "_call_cpython":
            return await self._ask_cpython(*call.args)
        if call.function_name != "_call_host":
            return None
        name, args, kwargs = self._crossing.receive(call.args)
        if name not in functions:
            return {"exc_type": "NameError", "message": f"name {name!r} is not defined"}
        self._session.pause_soon()
        answer: dict[str, Any]
        try:
            answer = {"return_value": self._crossing.send(await functions[name](*args, **kwargs))}
        except Raise as error:
            answer = {"exc_type": error.kind, "message": error.message}
        await self._step(self._session.resume)
        return answer

    async def _ask_cpython(self, name: str, *arguments: Any) -> dict[str, Any]:
        answer, seconds = await cpython.call(name, *arguments)
        self._cpython_seconds += seconds
        if answer is None:
            cause = f"{name} was stopped at its limits: use a simpler pattern or less text"
        elif self._cpython_seconds > _CPYTHON_LIMIT:
            cause = f"calls such as {name} took over {_CPYTHON_LIMIT} seconds in all"
        else:
            return answer
        raise _Failed(CodeError("TimeoutError", cause, fatal=True))

    async def _step(self, step: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await step()
        except self._monty.MontyError as error:
            raise _Failed(self._translate(error)) from None

    def _translate(self, error: Any) -> CodeError:
        if isinstance(error, self._monty.MontyCrashedError):
            if error.timed_out:
                return CodeError("TimeoutError", f"ran for over {TIME_LIMIT} seconds", fatal=True)
            return CodeError("RuntimeError", f"the sandbox stopped: {error}", fatal=True)
        kind = type(error.exception()).__name__
        frames = error.traceback() if hasattr(error, "traceback") else []
        if not frames:  # such as a value that could not be sent: the code may still be suspended
            return CodeError(kind, str(error.exception()), fatal=True)
        lines = [frame.line for frame in frames if frame.filename == frames[0].filename]
        fatal = kind in ("TimeoutError", "MemoryError") or self._session.worker is None
        message = str(error.exception()) if kind == "KeyError" else error.display("msg")
        return CodeError(kind, message, lines[-1] if lines else None, fatal)


class _Failed(Exception):
    """Tells this interpreter's failure from a CodeError that a host function raised."""

    def __init__(self, error: CodeError) -> None:
        self.error = error


def _leaving(code: str) -> str:
    """The code with its last expression checked for what cannot leave, on the same lines."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError) as error:
        message, line = getattr(error, "msg", str(error)), getattr(error, "lineno", None)
        raise _Failed(CodeError("SyntaxError", message, line)) from None
    if not body or not isinstance(last := body[-1], ast.Expr):
        return code
    assert last.end_lineno
    lines = code.encode().splitlines(keepends=True)
    for line, column, text in (
        (last.end_lineno, last.end_col_offset, b"))"),
        (last.lineno, last.col_offset, b"_boundary.leave(("),
    ):
        lines[line - 1] = lines[line - 1][:column] + text + lines[line - 1][column:]
    return b"".join(lines).decode()


class Sandbox:
    """Evaluates the expressions of one step."""

    def __init__(self, now: str, seed: str) -> None:
        self._now, self._seed = now, seed
        self._keep = False
        self._kept: Interpreter | None = None
        self._sent: set[str] = set()
        self._turn = asyncio.Lock()
        self._share = asyncio.Semaphore(2)  # so that a slow fan-out leaves workers for other runs

    def keep_results(self) -> None:
        """Send earlier results to one worker once, not once for each item of a fan-out."""
        self._keep = True

    async def close(self) -> None:
        kept, self._kept, self._sent = self._kept, None, set()
        if kept:
            await kept.close()

    async def evaluate(self, expression: Expression, names: dict[str, Any], item: int = 0) -> Any:
        if expression.path is not None:
            return follow(expression.path, names)
        inputs = {name: names[name] for name in expression.names if name in names}
        try:
            if self._keep and _repeatable(expression) and inputs.keys() - _PER_ITEM:
                async with self._turn:
                    return plain(await self._run_kept(expression.code, inputs))
            async with self._share:
                interpreter = Interpreter(self._now, f"{self._seed}/{item}")
                try:
                    return plain(await interpreter.run(expression.code, inputs))
                finally:
                    await interpreter.close()
        except (CodeError, ValueError) as error:
            used_none = isinstance(error, CodeError) and error.used_none
            raise (NoneUsedError if used_none else ExpressionError)(str(error)) from None

    async def _run_kept(self, code: str, inputs: dict[str, Any]) -> Any:
        self._kept = self._kept or Interpreter(self._now, self._seed)
        fresh = {name: value for name, value in inputs.items() if name not in self._sent}
        try:
            value = await self._kept.run(code, fresh)
        except BaseException:
            await self.close()
            raise
        self._sent |= fresh.keys() - _PER_ITEM
        return value


@functools.lru_cache(maxsize=1024)
def _repeatable(expression: Expression) -> bool:
    """Whether it surely leaves a worker as it found it, so that the next item sees the same."""
    changes = ("\n", ":=", "random", "pop", "sort(", "append", "extend", "insert", "remove")
    more = ("clear", "reverse(", "update", "setdefault", "heap", "insort", ".add(", "discard")
    return not any(mark in expression.code for mark in changes + more)
