"""Proving that a plan does what the run did, and would follow other data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from planloom.plan.schema import Plan
from planloom.plan.values import as_text, preview
from planloom.plan.values.media import without_media
from planloom.saving.inputs import Substitution, as_number, mentions
from planloom.saving.literals import literals, scalars
from planloom.saving.recording import Recording
from planloom.saving.replay import Trace, replay

_WITH_DIGIT = re.compile(r"[\w@.:/-]*\d(?:[\w@.:/-]*\w)?", re.ASCII)
_LONGEST_VALUE = 200
_PROBE = "probed_value"


def _text(value: Any) -> str:
    return "\n".join(map(as_text, scalars(value)))


@dataclass
class Proof:
    recording: Recording
    inputs: dict[str, Any]
    known: str
    """All that was written before any result existed. A value in it is no result."""
    earlier: str
    """What the thread's earlier turns have said."""

    async def objection(self, plan: Plan) -> str | None:
        """Why the plan cannot be trusted to run again, if it cannot."""
        trace = await replay(plan, self.inputs, self.recording)
        if trace.error:
            return f"in a replay {trace.error}"
        if not plan.open and (missing := self._missing_write(trace)):
            return missing
        for value, is_result in self._suspects(plan, trace):
            if await self._is_frozen(plan, trace, value, is_result):
                origin = "a result" if is_result else "neither the goal nor an input"
                return f"{preview(value, 60)!r} is written into it, and comes from {origin}"
        return None

    def _missing_write(self, trace: Trace) -> str | None:
        made = Counter(call.identity for call in trace.writes)
        for call in self.recording.calls:
            made[call.identity] -= call.is_write
            if made[call.identity] < 0:
                return f"in a replay it never calls {call}, which the run did"
        is_python = all("code" in step for step in self.recording.state["plan"]["steps"])
        order = [call.step for call in trace.writes]
        return (
            "in a replay it writes in another order"
            if is_python and order != sorted(order)
            else None
        )

    @cached_property
    def _results(self) -> list[tuple[float, str]]:
        """When each result was there, with its text."""
        journal = self.recording.journal
        calls = (call for call in self.recording.calls if call.record.kind != "think")
        found = [(c.record.end, _text(without_media(journal.value(c.key)))) for c in calls]
        return [(0, self.earlier), *found]

    def _was_seen(self, value: Any) -> bool:
        """Whether a result had it before a call was given it. A result may echo its arguments."""
        calls = (call.record for call in self.recording.calls)
        given = next((c.start for c in calls if mentions(_text(c.args), value)), float("inf"))
        return any(end <= given and mentions(text, value) for end, text in self._results)

    def _suspects(self, plan: Plan, trace: Trace) -> Iterator[tuple[Any, bool]]:
        """The written values that came out in a call or the answer, and whether a result had them.

        A number that no result had may have been worked out from them.
        """
        written = [v for v in literals(plan.steps, plan.answer) if not mentions(self.known, v)]
        if not written:
            return
        texts = [each for each in written if isinstance(each, str)]
        whole, came_out = "\n".join(texts), _text([trace.requests, trace.answer])
        lines = (line.strip() for _, text in self._results for line in text.splitlines())
        inside = [v for v in dict.fromkeys(lines) if 1 < len(v) <= _LONGEST_VALUE and v in whole]
        numbers = [*(v for v in written if v not in texts), *_WITH_DIGIT.findall(whole)]
        effects = _text([trace.written, trace.answer])
        for value in dict.fromkeys([*numbers, *(each.strip() for each in texts), *inside]):
            has_word = any(map(str.isalnum, as_text(value)))
            if not has_word or mentions(self.known, value) or not mentions(came_out, value):
                continue
            if self._was_seen(value):
                yield value, True
            elif value in numbers and mentions(effects, value):
                yield value, False

    async def _is_frozen(self, plan: Plan, trace: Trace, value: Any, is_result: bool) -> bool:
        """Replay with another value in the literal's place, and see whether that gets out."""
        probe = Substitution({_PROBE: value})
        probed = probe.plan(plan)
        if not probe.places[_PROBE]:
            return False
        number = as_number(value)
        other = f"{value}q" if number is None else number + 7919
        changed = await replay(probed, self.inputs | {_PROBE: other}, self.recording)
        if mentions(_text([changed.requests, changed.answer]), other):
            return True
        # An id may also pick the records that are written to. A number as small as 1 seldom does.
        picks = is_result and number not in (0, 1)
        return picks and bool(changed.error or changed.writes != trace.writes)
