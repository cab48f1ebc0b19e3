"""One item of a step, from its arguments to its checks."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from planloom.execution.agent import objection
from planloom.execution.asking import judge
from planloom.execution.calls import admitted, call_tool
from planloom.execution.condensing import fit
from planloom.execution.failures import DECLINED, OWN_FAULTS, StepError
from planloom.execution.questions import Question, Slot, WaitingError
from planloom.execution.results import Item, call_value
from planloom.execution.run import Run
from planloom.execution.subgoals import pursue
from planloom.execution.thinking import think
from planloom.llm.prompting import data
from planloom.llm.structured import misfit
from planloom.llm.tokens import clip, estimate
from planloom.plan.expressions import Expression, ExpressionError, parse
from planloom.plan.sandbox import Sandbox
from planloom.plan.schema import Body, Step
from planloom.plan.templates import bare, fill, holes
from planloom.plan.values import as_text, fingerprint, plain, preview
from planloom.state import Entry


class SkippedError(Exception):
    """The item's condition is false, or it was handed the None of a skipped step."""


def ended(error: SkippedError | StepError, name: str = "") -> Item:
    if isinstance(error, SkippedError):
        return Item("skipped")
    status: Any = "rejected" if error.kind in DECLINED else "failed"
    status = "blocked" if error.kind in ("blocked", "budget") else status
    return Item(status, error.result, error.kind, str(error), name)


@dataclass
class Work:
    """What the items of one step share."""

    run: Run
    entry: Entry
    step: Step
    sandbox: Sandbox
    names: dict[str, Any]
    skipped: frozenset[str]
    basis: str
    """Stands for the results that it is built on."""
    wary: bool
    siblings: int = 1
    """How many agent items divide the budget."""
    questions: list[tuple[int, Question]] = field(default_factory=list)


@dataclass
class Attempt:
    work: Work
    index: int = 0
    bound: dict[str, Any] = field(default_factory=dict)
    """`item`, under `for_each`."""
    skipped: frozenset[str] = frozenset()
    before: Item | None = None
    held: bool = False
    source: str | None = None
    """The key of the result that is its item."""

    def __post_init__(self) -> None:
        self.run, self.step = self.work.run, self.work.step
        self.names = self.work.names | self.bound
        self.skipped |= self.work.skipped

    @property
    def slot(self) -> Slot:
        run, entry, index = self.run, self.work.entry, str(self.index)
        return Slot(
            step=f"{run.label}.{entry['id']}".lstrip("."),
            owner=[
                *(run.sub.owner if run.sub else ()),
                entry["plan"],
                entry["id"],
                entry["key"],
                index,
            ],
            key=f"{entry['key']}/{index}/{entry.get('attempt', 0)}",
            again=self.step.again,
            held=self.held,
            wary=self.work.wary,
        )

    async def evaluate(self, expression: Expression, strict: bool = False) -> Any:
        """With `strict`, a None that comes from a skipped step skips this one too."""
        after_skip = not self.skipped.isdisjoint(expression.names)
        try:
            value = await self.work.sandbox.evaluate(expression, self.names, self.index)
        except ExpressionError as error:
            if after_skip and "None" in str(error):
                raise SkippedError from None
            raise StepError("reference", f"`{preview(expression.source, 200)}`: {error}") from None
        if strict and after_skip and value is None:
            raise SkippedError
        return value

    async def values(self, template: Any, strict: bool = False) -> dict[str, Any]:
        return {hole.source: await self.evaluate(hole, strict) for hole in holes(template)}

    async def settle(self) -> Item:
        if self.before and self.before.status == "done":
            return self.before
        try:
            return Item("done", await self._complete())
        except WaitingError as waiting:
            self.work.questions += [(self.index, question) for question in waiting.questions]
            return Item("waiting")
        except (SkippedError, StepError) as error:
            return ended(error, preview(self.bound["item"], 60) if self.bound else "")

    async def _complete(self) -> str:
        """The journal key of a result that has passed its checks."""
        step = self.step
        if step.when and not await self.evaluate(bare(step.when)):
            raise SkippedError
        try:
            return await self._checked(step)
        except StepError as error:
            if not (step.fallback and self._failed_for_good(error)):
                raise
            self.run.emit("retry", id=step.id, remedy="fallback", error=str(error))
            try:
                return await self._checked(step.fallback)
            except StepError as second:
                if second.kind not in OWN_FAULTS:
                    raise
                both = f"{error}; its fallback failed too: {second}"
                raise StepError(error.kind, both, error.result) from None

    def _failed_for_good(self, error: StepError) -> bool:
        record = self.run.journal.get(error.result or "") or {}
        if "action" in record and self.run.ledger[record["action"]].status != "not_applied":
            return False  # it may have taken effect, and the fallback would add to that
        if self.step.agent and any(self.run.tools[t].writes for t in self.step.tools or ()):
            return False
        if error.kind == "check":
            return bool(self.work.entry.get("attempt") or self.step.python)
        return error.kind in ("error", "outage", "refused") or bool(self.step.python)

    async def _checked(self, body: Body) -> str:
        journal, args = self.run.journal, {}
        if body.tool:
            args = fill(body.args, await self.values(body.args, strict=True)) | body.literal
            call = await call_tool(self.run, self.slot, body.tool, args)
            key, args = call.key, call.args
        else:
            key = await self._computed(body)
        record = journal[key]
        if "error" in record and not self.step.allow_error:
            raise StepError(record["failure"], record["error"], key)
        value = call_value(journal, key)
        if record.get("by_user") and value is None:
            return key  # a person says that it happened, and has no result to check
        try:
            await self._verify(body, key, args, value)
        except StepError as error:
            if error.kind in OWN_FAULTS:
                self._mark_writes(body, key, str(error))
            raise
        if body.tool:
            self._mark_writes(body, key, "")
        return key

    def _mark_writes(self, body: Body, key: str, flaw: str) -> None:
        """Keep with the writes behind a result what its checks said of it."""
        ledger, record = self.run.ledger, self.run.journal[key]
        actions = ledger.under(self.slot.owner) if body.agent else []
        if "action" in record and ledger[record["action"]].result == record.get("same", key):
            actions = [ledger[record["action"]]]
        for action in actions:
            if action.status == "done" and action.flaw != (flaw or action.error):
                action.flaw = flaw or action.error
                ledger.note(action)

    async def _computed(self, body: Body) -> str:
        """Run a python, think or agent step, unless the journal has its result."""
        run, slot = self.run, self.slot
        text = getattr(body, body.kind)
        values: dict[str, Any] = {}
        if not body.python:
            shown = {name for hole in holes(text) for name in hole.names}
            unshown = [name for name in (*self.bound, *self.step.after) if name not in shown]
            text += "".join(f"\n{name}: {{{{{name}}}}}" for name in unshown)
            values = await self.values(text)
        # An early start may have run the same code on the results of a plan that was then refused.
        given = (self.work.basis, self.source) if body.python else values
        key = f"call/{slot.key}/{fingerprint(text, given)}"
        if run.journal.get(key):
            return key
        record: dict[str, Any] = {"kind": body.kind, "start": run.books.clock()}
        try:
            if body.python:
                run.afford_time()
                record["value"] = await self.evaluate(parse(body.python))
            elif body.think:
                record["value"] = await think(run, self.step, text, values, key, self._feedback())
            else:
                body = body.model_copy(update={"agent": text})
                siblings, feedback = self.work.siblings, self._feedback()
                record["value"] = await pursue(
                    run, self.step, body, values, slot, feedback, siblings
                )
        except StepError as error:
            if error.kind not in OWN_FAULTS:
                raise
            record |= {"error": str(error), "failure": error.kind}
        await run.books.record_call(key, record)
        return key

    def _feedback(self) -> str | None:
        if not (self.before and self.before.failure in OWN_FAULTS):
            return None
        draft = (
            as_text(call_value(self.run.journal, self.before.result)) if self.before.result else ""
        )
        return f"Your last try was not accepted: {self.before.error}\nIt was: {data(draft)}"

    async def _verify(self, body: Body, key: str, args: dict[str, Any], value: Any) -> None:
        run, step = self.run, self.step
        if step.returns is not None and (
            fault := await asyncio.to_thread(misfit, value, step.returns)
        ):
            raise StepError("check", f"the result does not fit `returns` {fault}", key)
        if step.check:
            names = self.names | {step.id: value, "result": value}
            try:
                holds = await self.work.sandbox.evaluate(bare(step.check), names, self.index)
            except ExpressionError as error:
                said = f"its check `{step.check}` failed on {preview(value, 300)}: {error}"
                raise StepError("broken_check", said, key) from None
            if not holds:
                said = f"its check `{step.check}` is false for {preview(value, 300)}"
                raise StepError("check", said, key)
        if check := run.agent.checks.tools.get(body.tool or ""):
            if not run.journal.get(kept := f"verdict/{key}"):
                run.journal.note(kept, {"fault": await objection(check, plain(args), plain(value))})
            if fault := run.journal[kept]["fault"]:
                raise StepError("check", f"the result was refused: {fault}", key)
        if step.done_when and (fault := await self._judged(body, key, value)):
            raise StepError("check", f"`{step.done_when}` does not hold: {fault}", key)

    async def _judged(self, body: Body, key: str, value: Any) -> str | None:
        run = self.run
        criterion = f"Criterion: {self.step.done_when}"
        about = f"Goal: {run.turn['goal']}\nStep: {body.action}\n{criterion}"
        room = await run.session.room("critic") - estimate(about) - 200
        used = {name: self.names[name] for name in self.step.item_names & self.names.keys()}
        given = f"It was given: {data(clip(as_text(used), room // 3))}" if used else None
        (result,) = await fit(run, criterion, [as_text(value)], room * 2 // 3)
        async with admitted(run):
            question = "Does this step's result meet the criterion?"
            return await judge(run, "critic", f"judge/{key}", question, about, given, data(result))
