"""The last check of a call, between middleware and the tool, on the arguments that really run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planloom.adapter.middleware import Rule
from planloom.approvals import notices
from planloom.approvals.context import with_context, without_context
from planloom.approvals.policy import require_approval, rules_for
from planloom.calls import transcript
from planloom.calls.pii import placeholder_in
from planloom.failures import StepError
from planloom.plan.values import jsonable
from planloom.run.call import Call
from planloom.run.run import Run
from planloom.storage.records import Write

Reviewed = tuple[Rule, dict[str, Any]]
"""The rule of middleware that asks a person by itself, and the arguments that it let through."""


class PlaceholderError(Exception):
    """A write would get what `PIIMiddleware` put in the place of a value."""


@dataclass
class Gate:
    run: Run
    call: Call
    write: Write | None
    key: str
    """The call's idempotency key."""

    def __post_init__(self) -> None:
        self.ran = self.call
        """The call as it last reached the tool."""
        self._is_shown: bool | None = None

    def announce(self) -> bool:
        """Stream the start of the call, once, and say whether it is one of those shown."""
        if self._is_shown is None:
            args = notices.shown_args(self.run, self.call, self.ran)
            self._is_shown = transcript.announce(self.run, self.call, self.key, args)
        return self._is_shown

    async def admit(
        self, name: str, args: dict[str, Any], reviewed: Sequence[Reviewed]
    ) -> dict[str, Any]:
        """The arguments for the tool. Raises as `call_tool` does if it may not have them."""
        run, call = self.run, self.call
        tool = call.tool if name == call.tool.name else run.root.scope.tools.get(name, call.tool)
        ran, decision = call, run.decisions.get(call.changed_id)
        if decision or reviewed or tool is not call.tool or args != call.args:
            shown = without_context(tool, call.args, args)
            if decision and decision.args is not None and decision.args != jsonable(shown):
                # What was decided stands, or a wrapper that adds the time would ask for ever.
                args = tool.fit(with_context(decision.args, shown, args))
                shown = tool.fit(decision.args)
            ran = call.changed(tool, shown)
        if tool.writes and (found := placeholder_in(run, ran.args)):
            raise PlaceholderError(
                f"it was not made, since its arguments hold {found}, which only stands for hidden "
                "personal data: use a tool that takes an id, or leave that out of the text"
            )
        if ran is not call:
            self._refuse_repeat(ran)
            await self._require_approval(ran, args, reviewed)
        self.ran = ran
        await self._amend_write()
        self.announce()
        return args

    def equals(self, ran: Call, args: dict[str, Any]) -> bool:
        """Whether the call has these arguments, apart from context."""
        shown = without_context(ran.tool, self.call.args, ran.tool.fit(args))
        return ran.tool.fingerprint(shown) == ran.fingerprint

    def _refuse_repeat(self, ran: Call) -> None:
        if ran.fingerprint == self.call.fingerprint or ran.tool.safe:
            return
        if earlier := self.run.ledger.repeated_by(ran.intent(self.run)):
            raise StepError(
                "repeat",
                f"middleware changed it to {ran.text}, which was held back, "
                f"since {earlier.call_text} was already made",
            )

    async def _require_approval(
        self, ran: Call, args: dict[str, Any], reviewed: Sequence[Reviewed]
    ) -> None:
        run, call, tool = self.run, self.call, ran.tool
        outdated = [rule for rule, seen in reviewed if not self.equals(ran, seen)]
        rules = [*rules_for(run, tool), *outdated]
        # Context needs no second yes, but a `when` that let the call pass has not seen it.
        unjudged = rules and args != call.args and call.id not in run.decisions
        if outdated or unjudged or ran.fingerprint != call.fingerprint:
            asked = ran.fingerprint != call.fingerprint and call.id in run.decisions
            why = f"Middleware has changed {call.text} since it was approved." if asked else None
            await require_approval(run, ran, run.decisions.get(ran.id), rules, args, why)

    async def _amend_write(self) -> None:
        write, call, ran = self.write, self.call, self.ran
        if write and ran.fingerprint != (write.sent or write.fingerprint):
            write.instead_of = "" if ran.fingerprint == call.planned else call.planned_text
            await self.run.ledger.amend(write, ran.intent(self.run))
