"""What a run waits for, as text: a plan to review, calls to approve or in doubt, a question."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from planloom.cli.board import MARKS, call_text, source_lines
from planloom.cli.terminal import console, counted, one_line, safe

Request = Mapping[str, Any]

_KINDS = ("plan", "approval", "in_doubt", "question")
# How the built-in tools open a diff, a preview or a command, which replaces the arguments.
_SAYS_IT_ALL = {
    **dict.fromkeys(("write_file", "edit_file"), ("--- ",)),
    **dict.fromkeys(("write_table", "plot"), ("Create ", "Replace ")),
    "run_command": ("$ ",),
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_FINISHED_SHOWN = 5


def json_text(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


def request_of(value: Any) -> Request:
    """An interrupt's value in one shape. One from inside a tool can be anything."""
    fields = value if isinstance(value, Mapping) else {}
    if fields.get("kind") in _KINDS and {"action_requests", "review_configs"} <= fields.keys():
        return fields
    if fields.get("kind") == "question" and "question" in fields:
        kind, text = "question", str(fields["question"])
    else:
        kind, text = "tool", value if isinstance(value, str) else json_text(value, 2)
    return {"kind": kind, "action_requests": [{"description": text}]}


def source_of_plan(plan: Mapping[str, Any]) -> str | None:
    """Its Python, unless it has JSON steps."""
    from planloom.plan.python.compiler import source_of
    from planloom.plan.schema import Step

    if not all("code" in step for step in plan["steps"]):
        return None
    return source_of(map(Step.read, plan["steps"]))


def _statement(step: Mapping[str, Any], status: str) -> Text:
    text = Text(f"  # {one_line(step['title'])}\n" if step.get("title") else "")
    text.stylize("dim")
    mark, colour = MARKS[status]
    return text.append(mark, colour).append(" " + "\n  ".join(source_lines(step)) + "\n")


def _plan(plan: Mapping[str, Any], steps: Sequence[Mapping[str, Any]]) -> Text:
    text = Text().append("Run this plan?\n", "bold")
    finished = [step for step in steps if "code" in step and step["status"] == "done"]
    for step in finished[-_FINISHED_SHOWN:]:
        text.append(*MARKS["done"]).append(f" {one_line(step['code'], 76)}\n", "dim")
    for at, step in enumerate(plan["steps"], 1):
        if "code" in step:
            text.append(_statement(step, "pending"))
            continue
        rest = dict(step)
        text.append(f"{at:>3}. ").append(one_line(rest.pop("id")), "bold")
        text.append(f"  {one_line(rest.pop('title', ''))}\n")
        if "tool" in rest:
            args = rest.pop("args", {}) | rest.pop("literal", {})
            text.append(f"     {call_text(rest.pop('tool'), args)}\n", "cyan")
        for name, value in rest.items():
            shown = safe(value if isinstance(value, str) else json_text(value))
            text.append(f"     {name}: " + shown.replace("\n", "\n       ") + "\n", "dim")
    for name in ("todo", "criteria"):
        if plan.get(name):
            text.append(f"     {name}: {one_line('; '.join(plan[name]))}\n", "dim")
    return text


def _diff(lines: list[str], room: int | None) -> Text:
    body = lines[2:]
    added, removed = (sum(line.startswith(sign) for line in body) for sign in "+-")
    text = Text("  ").append(f"+{added:,}", "green").append(" ").append(f"-{removed:,}\n", "red")
    kept = lines if room is None or len(lines) <= room + 1 else lines[:room]
    for line in kept:
        text.append(f"     {line}\n", _DIFF_COLOURS.get(line[:1], ""))
    if left_out := len(lines) - len(kept):
        text.append(f"     … {counted(left_out, 'more line')}: `view` shows all\n", "yellow")
    return text


def _calls(request: Request, height: int | None) -> Text:
    """Only a diff is ever shortened: an approval must not cover a call that was not shown."""
    calls, text = request["action_requests"], Text()
    notes: dict[str, None] = {}
    state = "in doubt" if request["kind"] == "in_doubt" else "to approve"
    text.append(f"{counted(len(calls), 'call')} {state}:\n", "bold")
    room = None
    if height and sum(call["description"].count("\n") + 2 for call in calls) > height:
        room = max(height // len(calls) - 2, 2)
    for at, call in enumerate(calls, 1):
        about = call["description"]
        text.append(f"{at:>3}. ")
        if not about.startswith(_SAYS_IT_ALL.get(call["name"], ())):
            text.append(f"{call_text(call['name'], call['args'])}\n")
            notes[about.removesuffix(f":\n{json_text(call['args'], 2)}")] = None
            continue
        text.append(one_line(call["name"]), "bold")
        lines = safe(about).rstrip("\n").split("\n")
        if about.startswith("-"):
            text.append(_diff(lines, room))
        else:
            text.append("".join(f"\n     {line}" for line in lines) + "\n")
    for note in notes:
        text.append(f"{safe(note)}\n", "dim")
    return text


def request_text(
    request: Request, steps: Sequence[Mapping[str, Any]] = (), height: int | None = None
) -> Text:
    """With a `height`, long diffs are cut so that the rest stays on the screen."""
    first = request["action_requests"][0]
    if request["kind"] in ("question", "tool"):
        return Text(f"{safe(first['description'])}\n", "bold")
    return _plan(first["args"], steps) if request["kind"] == "plan" else _calls(request, height)


def show_request(
    request: Request,
    steps: Sequence[Mapping[str, Any]] = (),
    *,
    height: int | None = None,
    stderr: bool = True,
) -> None:
    out = console(stderr=stderr)
    out.print(*request_text(request, steps, height).split(), sep="\n", soft_wrap=True)


def choices(request: Request, *, at_prompt: bool = False, always: bool = True) -> list[str]:
    calls, kind = request["action_requests"], request["kind"]
    several = len(calls) > 1
    if kind in ("question", "tool"):
        return ["your answer" + ", as text or as JSON such as false" * (kind == "tool")]
    if kind == "in_doubt":
        each = "each (one by one)" if at_prompt else 'a list such as \'["again", "skip"]\''
        return ["again", "happened", "skip", each if several else "happened RESULT", "stop"]
    words = ["yes", "no", *["yes except 2,4-6"] * several]
    if kind == "approval" and always:
        command = any(call["name"] == "run_command" for call in calls)
        words.append("always [here]" + " [PREFIX]" * command)
    words += ["edit N" if several else "edit", "view"] if at_prompt else []
    return [*words, "stop", "say what to change"]
