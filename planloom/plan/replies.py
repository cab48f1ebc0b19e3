"""Finding a plan, or other JSON, in a model's text: when it is whole, and while it streams."""

import json
import re
from typing import Any

from planloom.plan.values import as_text

_decoder = json.JSONDecoder(strict=False)  # models put real line breaks in strings
_STEPS = re.compile(r'"steps"\s*:\s*\[')
_STRUCTURE = re.compile(r'["\\{}\[\]]')
_STEP = re.compile(r"""[{,]\s*["'](?:tool|python|think|agent)["']\s*:\s*["']""")
_OTHER_REPLY = re.compile(r"""[{,]\s*["']?steps["']?\s*:\s*\[|[{,]\s*"(?:ask|unmet)"\s*:""")
_START = re.compile(r"""(?:\[\s*)?\{\s*["']""")
_STEP_KEYS = {"tool", "python", "think", "agent"}


def read_json(text: str) -> Any:
    """The JSON value that a reply consists of, or the first object or array in it."""
    text = re.sub(r"^```\w*\s*|\s*```$", "", text.strip())
    try:
        return _decoder.decode(text)
    except ValueError:
        if not (start := re.search(r"[{\[]", text)):
            raise ValueError("it holds no JSON") from None
        return _decoder.raw_decode(text, start.start())[0]


def has_steps(plan: Any) -> bool:
    steps = plan.get("steps") if isinstance(plan, dict) else None
    return isinstance(steps, list) and any(
        isinstance(s, dict) and s.keys() & _STEP_KEYS for s in steps
    )


def texts_of(value: Any) -> list[str]:
    """A field that should be a list of texts, where a model may have written just one."""
    return [as_text(each) for each in (value if isinstance(value, list) else [value]) if each]


def tools_named(text: str) -> list[str]:
    """Even in a plan that is broken."""
    return re.findall(r'"tool"\s*:\s*"([^"]+)"', text)


def read_planner(text: str) -> dict[str, Any] | None:
    """The planner's JSON, or None if the reply is an answer. Raises ValueError if it is broken."""
    if not (_STEP.search(text) or _OTHER_REPLY.search(text)):
        return None
    start = _START.search(text)
    if not start:
        raise ValueError("it is not a JSON object")
    value, end = _decoder.raw_decode(text, start.start())
    if _STEP.search(text, end) or text[end:].lstrip().startswith((",", "]", "}")):
        raise ValueError("it goes on after the plan has closed: send exactly one JSON object")
    if isinstance(value, dict) and value.keys() == {"plan"}:
        value = value["plan"]
    if has_steps(loose := {"steps": value if isinstance(value, list) else [value]}):
        return loose
    if isinstance(value, dict) and value.keys() & {"steps", "ask", "unmet"}:
        return value
    if _STEPS.search(text) and _STEP.search(text):
        raise ValueError("`steps` must be at its top level")
    return None  # JSON that the user asked for


class StepScanner:
    """Yields each step of a streaming plan as soon as it is whole, reading each character once."""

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
