"""One item of a JSON step, from its arguments to its checks."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from planloom.calls.condensing import condense
from planloom.calls.model import judge, question_for_judge
from planloom.calls.slots import slot
from planloom.calls.tool import call_tool
from planloom.execution.results import (
    SkippedError,
    check_result,
    item_from_error,
    own_write,
    run_and_record,
)
from planloom.execution.step_run import StepRun
from planloom.execution.subgoals import Assignment, run_subgoal
from planloom.execution.thinking import ThinkRequest, think
from planloom.failures import REPAIRABLE_FAILURES, StepError
from planloom.llm.prompting import data
from planloom.llm.structured import misfit
from planloom.llm.tokens import clip, estimate
from planloom.plan.expressions import Expression, ExpressionError, NoneUsedError, parse
from planloom.plan.order import tools_of
from planloom.plan.sandbox.interpreter import Sandbox
from planloom.plan.schema import Body, Step
from planloom.plan.templates import bare, fill, holes
from planloom.plan.values import as_prompt_text, as_text, fingerprint, preview
from planloom.run.call import Call, CallSite, WaitingError
from planloom.storage.records import Item, Site
from planloom.storage.turn_journal import Position


@dataclass
class StepInputs:
    """What the items of one step share."""

    job: StepRun
    step: Step
    sandbox: Sandbox
    names: dict[str, Any]
    skipped: frozenset[str]
    basis: str
    """A fingerprint of the results that it is built on."""
    after_rejection: bool
    siblings: int = 1
    """How many agent items divide the budget."""


@dataclass
class ItemRun:
    inputs: StepInputs
    index: int = 0
    bound: dict[str, Any] = field(default_factory=dict)
    """`item`, under `for_each`."""
    skipped: frozenset[str] = frozenset()
    before: Item | None = None
    """What became of it in the last pass."""
    behind_waiting: bool = False
    source: str | None = None
    """The key of the result that is its item."""

    def __post_init__(self) -> None:
        self.job, self.step = self.inputs.job, self.inputs.step
        self.run = self.job.run
        self.names = self.inputs.names | self.bound
        self.skipped |= self.inputs.skipped

    @property
    def site(self) -> CallSite:
        scope, state, item = self.run.scope, self.job.state, str(self.index)
        return CallSite(
            label=f"{scope.label}.{state['id']}".lstrip("."),
            origin=(*scope.origin, Site(state["plan"], state["id"], state["key"], item)),
            position=Position(state["key"], item, state.get("attempt", 0)),
            again=self.step.again,
            behind_waiting=self.behind_waiting,
            after_rejection=self.inputs.after_rejection,
        )

    async def evaluate(self, expression: Expression, strict: bool = False) -> Any:
        """With `strict`, a None that comes from a skipped step skips this one too."""
        after_skip = not self.skipped.isdisjoint(expression.names)
        try:
            value = await self.inputs.sandbox.evaluate(expression, self.names, self.index)
        except ExpressionError as error:
            if after_skip and isinstance(error, NoneUsedError):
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
            self.job.questions += [(self.index, question) for question in waiting.questions]
            return Item("waiting")
        except (SkippedError, StepError) as error:
            return item_from_error(error, preview(self.bound["item"], 60) if self.bound else "")

    async def _complete(self) -> str:
        """The journal key of a result that has passed its checks."""
        step = self.step
        if step.when and not await self.evaluate(bare(step.when)):
            raise SkippedError
        try:
            return await self._checked(step)
        except StepError as error:
            if not (step.fallback and self._failed_permanently(error)):
                raise
            self.run.emit("retry", id=step.id, remedy="fallback", error=str(error))
            try:
                return await self._checked(step.fallback)
            except StepError as second:
                if second.code not in REPAIRABLE_FAILURES:
                    raise
                both = f"{error}; its fallback failed too: {second}"
                internal = error.internal or second.internal
                raise StepError(error.code, both, error.result, internal) from None

    def _failed_permanently(self, error: StepError) -> bool:
        record = self.run.journal.find_call(error.result)
        if record and record.write and self.run.ledger[record.write].status != "not_applied":
            return False  # it may have taken effect, and the fallback would add to that
        if self.step.agent and any(self.run.scope.tools[t].writes for t in self.step.tools or ()):
            return False
        if error.code == "check":
            return bool(self.job.state.get("attempt") or self.step.python)
        return error.code in ("error", "outage", "refused") or bool(self.step.python)

    async def _checked(self, body: Body) -> str:
        run, call = self.run, None
        if body.tool:
            args = fill(body.args, await self.values(body.args, strict=True)) | body.literal
            call = await call_tool(run, self.site, body.tool, args)
        key = call.key if call else await self._computed(body)
        record, value = run.journal.call(key), run.journal.value(key)
        failure = record.as_error(key)
        if failure and (failure.code == "unmet" or not self.step.allow_error):
            raise failure
        if record.by_user and value is None:
            return key  # a person says that it happened, and has no result to check
        try:
            await self._verify(body, key, value, call)
        except StepError as error:
            if error.code in REPAIRABLE_FAILURES:
                inner = run.ledger.under(self.site.origin) if body.agent else []
                run.ledger.mark_checked(own_write(run, key) or inner, str(error))
            raise
        run.ledger.mark_checked(own_write(run, key), "")
        return key

    async def _computed(self, body: Body) -> str:
        """Run a python, think or agent step."""
        run, step, site = self.run, self.step, self.site
        text = getattr(body, body.kind)
        values: dict[str, Any] = {}
        if not body.python:
            shown = {name for hole in holes(text) for name in hole.names}
            unshown = [name for name in (*self.bound, *step.after) if name not in shown]
            text += "".join(f"\n{name}: {{{{{name}}}}}" for name in unshown)
            values = await self.values(text)
        # An early start may have run the same code on the results of a plan that was then refused.
        given = (self.inputs.basis, self.source) if body.python else values
        key = site.position.call_key(fingerprint(text, given))
        work: Callable[[], Awaitable[Any]]
        if body.python:
            run.budget.require_time()
            work = partial(self.evaluate, parse(body.python))
        elif body.think:
            task = ThinkRequest(text, values, step.returns, step.done_when, self._feedback())
            work = partial(think, run, task, key)
        else:
            tools = tools_of(Step(agent=text, tools=body.tools), run.scope.tools)
            label = site.label + (f"[{self.index}]" if step.for_each is not None else "")
            assignment = Assignment(
                text, tools, step.returns, values, self._feedback(), self.inputs.siblings, label
            )
            work = partial(run_subgoal, run, site, assignment)
        await run_and_record(run, body.kind, key, work)
        return key

    def _feedback(self) -> str | None:
        if not (self.before and self.before.failure in REPAIRABLE_FAILURES):
            return None
        draft = as_text(self.run.journal.value(self.before.result)) if self.before.result else ""
        return f"Your last try was not accepted: {self.before.error}\nIt was: {data(draft)}"

    async def _verify(self, body: Body, key: str, value: Any, call: Call | None) -> None:
        step = self.step
        if step.returns is not None and (
            found := await asyncio.to_thread(misfit, value, step.returns)
        ):
            raise StepError("check", f"the result does not fit `returns` {found}", key)
        if step.check:
            names = self.names | {step.id: value, "result": value}
            try:
                holds = await self.inputs.sandbox.evaluate(bare(step.check), names, self.index)
            except ExpressionError as error:
                said = f"its check `{step.check}` failed on {preview(value, 300)}: {error}"
                raise StepError("broken_check", said, key) from None
            if not holds:
                said = f"its check `{step.check}` is false for {preview(value, 300)}"
                raise StepError("check", said, key)
        if call:
            await check_result(self.run, call, self.job.is_early_start)
        if step.done_when and (found := await self._judged(body, key, value)):
            raise StepError("check", f"`{step.done_when}` does not hold: {found}", key)

    async def _judged(self, body: Body, key: str, value: Any) -> str | None:
        run = self.run
        criterion = f"Criterion: {self.step.done_when}"
        about = f"Goal: {run.turn['goal']}\nStep: {body.action}\n{criterion}"
        limit = await run.services.prompt_limit("critic") - estimate(about) - 200
        used = {name: self.names[name] for name in self.step.item_names & self.names.keys()}
        given = f"It was given: {data(clip(as_prompt_text(used), limit // 3))}" if used else None
        (result,) = await condense(run, criterion, [as_prompt_text(value)], limit * 2 // 3)
        question = "Does this step's result meet the criterion?"
        messages = question_for_judge(question, about, given, data(result))
        async with slot(run):
            return await judge(run, "critic", f"judge/{key}", messages, self.job.state["key"])
