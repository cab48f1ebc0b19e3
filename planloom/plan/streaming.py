"""The steps of a planner's reply, while it streams."""

import json
import re
from typing import Any

from planloom.plan.python.compiler import StatementScanner
from planloom.plan.replies import PLAN_FENCE, is_quoted
from planloom.plan.schema import Step

_decoder = json.JSONDecoder(strict=False)
_STEPS = re.compile(r'"steps"\s*:\s*\[')
_STRUCTURE = re.compile(r'["\\{}\[\]]')
_JSON_START = re.compile(r"\s*(```(json)?\s*)?\{")
_LONGEST_PREAMBLE = 4000


class ReplyScanner:
    """Yields the steps of a `plan` block, or of a reply that opens as JSON."""

    def __init__(self) -> None:
        self._head = ""
        self._scanner: StatementScanner | StepScanner | None = None

    @property
    def has_plan(self) -> bool:
        return self._scanner is not None

    def feed(self, text: str) -> list[Step]:
        """Raises PlanError at a step that is not well formed."""
        if not self._scanner:
            if len(self._head) > _LONGEST_PREAMBLE:
                return []
            text = self._head = self._head + text
            if _JSON_START.match(text):
                self._scanner = StepScanner()
            elif (fence := PLAN_FENCE.search(text)) and not is_quoted(text[: fence.start()]):
                self._scanner, text = StatementScanner(), text[fence.end() :]
            else:
                return []
        return [s if isinstance(s, Step) else Step.read(s) for s in self._scanner.feed(text)]


class StepScanner:
    """Yields each step of a JSON plan as soon as it is whole, reading each character once."""

    def __init__(self) -> None:
        self._head: str | None = ""
        self._pieces: list[str] = []
        self._depth = 0
        self._in_string = self._escaped = False

    def feed(self, text: str) -> list[Any]:
        if self._head is not None:
            text = self._head + text
            if not (found := _STEPS.search(text)):
                self._head = text[-40:]
                return []
            self._head, text = None, text[found.end() :]
        steps: list[Any] = []
        start, skip = 0, 0 if self._escaped else -1
        for mark in _STRUCTURE.finditer(text):
            at, sign = mark.start(), mark.group()
            if at == skip or self._depth < 0:
                continue
            if sign == "\\":
                skip = at + 1
            elif sign == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if sign in "{[" else -1
                if sign == "{" and self._depth == 1:
                    start, self._pieces = at, []
                elif sign == "}" and self._depth == 0:
                    steps.append(self._decode(text[start : at + 1]))
        self._escaped = skip == len(text)
        if self._depth > 0:
            self._pieces.append(text[start:])
        return steps

    def _decode(self, end: str) -> Any:
        try:
            return _decoder.decode("".join(self._pieces) + end)
        except ValueError:
            return None
