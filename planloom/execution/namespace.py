"""A goal's interpreter and its compiled statements, which outlive the node that made them."""

import asyncio
from dataclasses import dataclass, field

from planloom.plan.order import Tools
from planloom.plan.python.program import Program, Statement
from planloom.plan.python.rewrite import Runnable, runnable
from planloom.plan.sandbox.interpreter import Interpreter
from planloom.storage.records import Item, StatementOutput

Identity = tuple[str, int, str | None]
"""A step's key, attempt and code."""


@dataclass(frozen=True, eq=False)
class Compiled:
    """The same object for as long as the statement and all those before it stay the same."""

    id: str
    statement: Statement
    runnable: Runnable


@dataclass(frozen=True)
class Ran:
    compiled: Compiled
    item: Item
    output: StatementOutput


@dataclass(frozen=True)
class Running:
    identity: Identity
    compiled: Compiled
    task: asyncio.Task[object]


@dataclass
class Namespace:
    tools: Tools
    interpreter: Interpreter | None = None
    applied: dict[Identity, Ran] = field(default_factory=dict)
    """The statements whose effects the interpreter holds."""
    given: set[str] = field(default_factory=set)
    """The names from outside the program that it has been sent."""
    failed_early: dict[Identity, Ran] = field(default_factory=dict)
    running_early: Running | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _compiled: list[Compiled] = field(default_factory=list)
    _program: Program | None = None

    def compile(self, index: int, step_id: str, source: str) -> Compiled:
        """The program's statement at this index. Those before it must have been asked for."""
        if index < len(self._compiled):
            known = self._compiled[index]
            if (known.id, known.statement.source) == (step_id, source):
                return known
            self._compiled, self._program = self._compiled[:index], None
        if not self._program:
            self._program = Program(self.tools)
            for each in self._compiled:
                self._program.add(each.id, each.statement.source)
        statement = self._program.add(step_id, source)
        self._compiled.append(Compiled(step_id, statement, runnable(statement, self._program)))
        return self._compiled[-1]

    async def reset(self) -> None:
        """Drop the variables. The next statement to run has them rebuilt."""
        interpreter, self.interpreter, self.applied, self.given = self.interpreter, None, {}, set()
        if interpreter:
            await interpreter.close()

    async def close(self) -> None:
        if self.running_early:
            self.running_early.task.cancel()
            await asyncio.wait([self.running_early.task])
        await self.reset()
