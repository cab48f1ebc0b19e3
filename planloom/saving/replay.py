"""Running a plan against a recording. No tool and no model is called."""

import graphlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from planloom.execution.host import SandboxCall
from planloom.plan.expressions import ExpressionError, parse
from planloom.plan.python.program import Program
from planloom.plan.python.rewrite import prelude, runnable
from planloom.plan.sandbox.interpreter import BUILTINS, MODULES, CodeError, Interpreter, Sandbox
from planloom.plan.schema import Body, Plan, Step
from planloom.plan.templates import bare, fill, holes, write
from planloom.plan.values import plain
from planloom.saving.recording import Recorded, Recording, describe

Reply = tuple[bool, Any]
"""Whether a call failed, with its error or its result."""


@dataclass
class Trace:
    """What a plan did in a replay."""

    requests: list[Any] = field(default_factory=list)
    """The arguments of each call."""
    writes: list[Recorded] = field(default_factory=list)
    written: list[Any] = field(default_factory=list)
    """The arguments of the writes, which the journal has only shortened."""
    answer: Any = None
    error: str | None = None
    """Why it could not go on."""


class _StoppedError(Exception):
    pass


async def replay(plan: Plan, inputs: dict[str, Any], recording: Recording) -> Trace:
    player = _Player(recording, inputs)
    try:
        await player.play(plan)
    except (_StoppedError, CodeError, ExpressionError, graphlib.CycleError) as error:
        player.trace.error = str(error)
    finally:
        await player.close()
    return player.trace


class _Player:
    def __init__(self, recording: Recording, inputs: dict[str, Any]) -> None:
        self.trace, self._recording, self._names = Trace(), recording, dict(inputs)
        self._turn = recording.state["turn"]
        self._used: Counter[str] = Counter()
        self._calls_left = 1000 + 10 * len(recording.calls)
        self._program = Program(recording.tools)
        self._interpreter: Interpreter | None = None
        self._sent: set[str] = set()
        self._replies: dict[str, Reply] = {}
        self._ended = False
        self._entries = {entry["id"]: entry for entry in recording.state["plan"]["steps"]}

    async def close(self) -> None:
        if self._interpreter:
            await self._interpreter.close()

    async def play(self, plan: Plan) -> None:
        outside: set[str] = set()
        for step in _in_order(plan.steps):
            if step.code:
                outside |= await self._statement(step)
            else:
                outside |= step.names - {*step.after}
                await self._json_step(step)
        if plan.answer:
            self.trace.answer = write(plan.answer, await self._values(plan.answer, self._names))
        # A branch that was not taken may still name a result of an earlier turn.
        earlier = {each["id"] for each in self._recording.state["memory"].get("findings", ())}
        known = {*self._names, *self._program.bound_by, *BUILTINS, *MODULES}
        if stray := outside & earlier - known:
            raise _StoppedError(f"it uses {min(stray)}, which is not its own")

    def _answer(self, identity: str, name: str, args: tuple[Any, ...], named: Any) -> Recorded:
        self.trace.requests.append([*args, *named.values()])
        calls, used = self._recording.answers.get(identity), self._used[identity]
        self._used[identity] += 1
        self._calls_left -= 1
        if not calls:
            raise _StoppedError(f"it calls {describe(name, args, named)}, and the run did not")
        if (calls[0].is_write and used >= len(calls)) or self._calls_left < 0:
            raise _StoppedError(f"it calls {describe(name, args, named)} more often than the run")
        call = calls[min(used, len(calls) - 1)]
        if call.is_write:
            self.trace.writes.append(call)
            self.trace.written.append(self.trace.requests[-1])
        return call

    async def _statement(self, step: Step) -> frozenset[str]:
        statement = self._program.add(step.id, step.code or "")
        if self._ended:
            return statement.outside
        if not self._interpreter:
            self._interpreter = Interpreter(self._turn["started"], self._turn["id"])
            await self._interpreter.run(prelude(self._program.functions))
        needed = statement.outside & self._names.keys() - self._sent
        self._sent, self._replies = self._sent | needed, {}
        inputs = {name: self._names[name] for name in needed}
        try:
            await self._interpreter.run(
                runnable(statement, self._program).code,
                inputs | {"_plan_ready": {}, "_plan_blocking": True},
                {
                    "_plan_request": self._request,
                    "_plan_wait": self._wait,
                    "_plan_note": self._note,
                },
            )
        except CodeError as error:
            if error.kind != "SystemExit":  # which is how `answer` ends the plan
                raise
        return statement.outside

    async def _note(self, name: str, values: list[Any]) -> None:
        if name == "answer":
            self.trace.answer, self._ended = plain(values), True
        elif name in ("ask", "unmet"):
            raise _StoppedError(f"it ends in {name}(…), and the run ended done")

    async def _wait(self, wanted: list[tuple[Any, ...]]) -> dict[str, Reply]:
        for request in wanted:
            if request[0] not in self._replies:
                self._replies[request[0]] = await self._request(request)
        return {request[0]: self._replies[request[0]] for request in wanted}

    async def _request(self, fields: tuple[Any, ...]) -> Reply:
        request, recording = SandboxCall(*fields), self._recording
        if request.ahead:  # its result is not used, and its loop makes the call again
            return True, ""
        name, args, keywords = request.name, plain(request.args), plain(request.keywords)
        identify = recording.identity if request.is_tool else recording.built_in_identity
        try:
            identity = identify(name, args, keywords)
        except TypeError as error:
            return True, f"{name}(): {error}"
        call = self._answer(identity, name, args, keywords)
        failed = bool(call.record.failure)
        return failed, call.record.error if failed else recording.journal.value(call.key)

    async def _values(self, template: Any, names: dict[str, Any], item: int = 0) -> dict[str, Any]:
        return {h.source: await self._evaluate(h.source, names, item) for h in holes(template)}

    async def _evaluate(self, source: str, names: dict[str, Any], item: int = 0) -> Any:
        expression = parse(source)
        for name in expression.names & self._program.bound_by.keys() if self._interpreter else ():
            assert self._interpreter
            names = names | {name: plain(await self._interpreter.run(name))}
        sandbox = Sandbox(self._turn["started"], self._turn["id"])
        return await sandbox.evaluate(expression, names, item)

    async def _json_step(self, step: Step) -> None:
        """An item that the run skipped is skipped, so the rules for that are not copied."""
        record = self._recording.journal.step(self._entries[step.id]["key"])
        if not record.many and all(item.status == "skipped" for item in record.items):
            self._names[step.id] = None
            return
        if isinstance(each := step.for_each, str):
            elements = await self._evaluate(bare(each).source, self._names)
        else:
            elements = [None] if each is None else fill(each, await self._values(each, self._names))
        if not isinstance(elements, list) or len(elements) != len(record.items):
            raise _StoppedError(f"step {step.id} has other items than in the run")
        values: list[Any] = []
        for index, (element, item) in enumerate(zip(elements, record.items, strict=True)):
            names = self._names | ({} if each is None else {"item": element})
            runs = item.status == "done" and item.result
            if runs and step.when:
                runs = await self._evaluate(bare(step.when).source, names, index)
            values.append(await self._item(step, names, index, item.result or "") if runs else None)
        self._names[step.id] = values[0] if each is None else values

    async def _item(self, step: Step, names: dict[str, Any], index: int, result: str) -> Any:
        """`result` is the key of the item's result in the run, which may be its fallback's."""
        journal = self._recording.journal
        record = journal.call(result)
        bodies = [b for b in step.bodies if (b.kind, b.tool or "") == (record.kind, record.tool)]
        for body in bodies[:-1]:
            failed, value = await self._body(body, names, index, result)
            if not failed or step.allow_error:
                return value
        return (await self._body((bodies or [step])[-1], names, index, result))[1]

    async def _body(self, body: Body, names: dict[str, Any], index: int, result: str) -> Reply:
        if body.python:
            return False, await self._evaluate(body.python, names, index)
        template = body.args if body.tool else {"prompt": body.think or body.agent}
        args = fill(template, await self._values(template, names, index)) | body.literal
        # A prompt's holes are part of its identity, so it is known by its place instead.
        identity = result.rpartition("/")[2]
        identity = self._recording.identity(body.tool, (), args) if body.tool else identity
        call = self._answer(identity, body.tool or body.kind, (), args)
        return bool(call.record.failure), self._recording.journal.value(call.key)


def _in_order(steps: list[Step]) -> list[Step]:
    """A JSON step may use the result of one that is listed after it."""
    if any(step.code for step in steps):
        return steps
    by_id = {step.id: step for step in steps}
    sorter = graphlib.TopologicalSorter({s.id: s.names & by_id.keys() - {s.id} for s in steps})
    return [by_id[each] for each in sorter.static_order()]
