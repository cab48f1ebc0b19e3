"""Finding a plan, or other JSON, in a model's text."""

import json
import re
from collections.abc import Collection
from typing import Any

from planloom.plan.python.compiler import parses
from planloom.plan.values import as_text

_decoder = json.JSONDecoder(strict=False)  # models put real line breaks in strings
_STEP_KEYS = {"tool", "python", "think", "agent", "code"}
_STEPS = re.compile(r"""["']?steps\\?["']?\s*:\s*"?\[""")
_STEP = re.compile(r"""[{,]\s*\\*["'](?:tool|python|think|agent)\\*["']\s*:\s*\\*["']""")
PLAN_FENCE = re.compile(r"(?:^|(?<=[.:。：]))[ \t]*(`{3,}|~{3,}) ?plan[ \t]*\r?\n", re.MULTILINE)
_OTHER_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})", re.MULTILINE)
_BLOCK = re.compile(r"(```|~~~) ?[\w+-]*[ \t\r]*\n(.*?)(?:\1|\Z)", re.DOTALL)
CALL_TAG = re.compile(
    r"<\|?(tool_call|function_call|function=|invoke |python_tag)|<[｜|]\s*(DSML|tool)|\[TOOL_CALLS]"
    r"|<\|channel\|>\w+ to=|\bto=functions\.|```tool_code|\bdefault_api\.\w+\(|<tool_use"
)
_MOST_FENCES = 50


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


def is_quoted(before: str) -> bool:
    """Whether what follows this text stands inside a fenced block."""
    opened = ""
    for fence in _OTHER_FENCE.findall(before):
        opened = ("" if fence.startswith(opened) else opened) if opened else fence
    return bool(opened)


def has_open_fence(text: str) -> bool:
    """Whether a fenced block has begun and not ended. A model may begin one within a line."""
    return is_quoted("\n".join(re.findall(r"`{3,}|~{3,}", text)))


def plan_block(text: str) -> str | None:
    """What the reply's `plan` block holds. Raises ValueError if it has several."""
    opening = next((m for m in PLAN_FENCE.finditer(text) if not is_quoted(text[: m.start()])), None)
    if not opening:
        return None
    rest = text[opening.end() :]
    fences = list(re.finditer(rf"{opening[1]}[ \t\r]*$", rest, re.MULTILINE))[:_MOST_FENCES]
    # A string in the code may hold a fence of its own.
    closing = next((m for m in fences if parses(rest[: m.start()])), next(iter(fences), None))
    if closing and PLAN_FENCE.search(rest, closing.end()):
        raise ValueError("it has more than one plan block: send exactly one")
    return rest[: closing.start()] if closing else rest


def json_reply(text: str) -> dict[str, Any] | None:
    """A reply that is nothing but JSON steps, `ask` or `unmet`. Raises ValueError if broken."""
    text = re.sub(r"^```(?:json)?\s*|\s*```$", "", text.strip())
    if not text.startswith(("{", "[")):
        return None
    try:
        value = _decoder.decode(text)
    except ValueError as error:
        if _STEP.search(text) or _STEPS.search(text):
            raise ValueError(f"its JSON is broken: {error}") from None
        return None
    if isinstance(value, dict) and value.keys() == {"plan"}:
        value = value["plan"]
    loose = {"steps": value if isinstance(value, list) else [value]}
    if has_steps(loose) and _STEP.search(text):
        return loose
    if value == {} or (isinstance(value, dict) and value.keys() & {"steps", "ask", "unmet"}):
        return dict(value)
    return None  # JSON that the user asked for


def is_plan(text: str) -> bool:
    """Whether the text is meant as a plan, valid or not."""
    return bool(
        PLAN_FENCE.search(text) or (text.startswith(("{", "[", "`")) and _STEP.search(text))
    )


def looks_like_calls(text: str, functions: Collection[str]) -> bool:
    """Whether the text may be a try at calling these, in a form that does not run."""
    if CALL_TAG.search(text) or (_STEPS.search(text) and _STEP.search(text)):
        return True
    named = re.findall(
        r"""["'](?:name|tool|function|action)["']\s*:\s*["']([^"']+)|^Action: *([\w.-]+)""",
        text,
        re.MULTILINE,
    )
    if any(name in functions for pair in named for name in pair):
        return True
    blocks = [code for _, code in _BLOCK.findall(text)]
    for code in blocks or [text.strip("`")]:
        called = set(re.findall(r"(?<![\w.])(?<!def )(\w+)\(", code))
        defined = set(re.findall(r"\bdef (\w+)", code))
        if any(name in functions for name in called - defined) and (blocks or parses(code)):
            return True
    return False
