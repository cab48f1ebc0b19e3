"""Putting a run's question to a person: a plan to review, calls to approve, a call in doubt."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from planloom.cli.arguments import parse_plan
from planloom.cli.board import call_text
from planloom.cli.terminal import console, counted, one_line, read_line, safe, say
from planloom.effects.replies import UnclearError, read_reply
from planloom.errors import UsageError

Request = Mapping[str, Any]

# How the built-in tools open a diff or a command, which takes the place of the arguments.
_SAYS_IT_ALL = {"write_file": "--- ", "edit_file": "--- ", "run_command": "$ "}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_EDIT = re.compile(r"e(?:dit)?\s*(\d{1,9})?", re.IGNORECASE)
_HAPPENED = re.compile(r"happened:?\s+(.+)", re.IGNORECASE | re.DOTALL)


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _plan(plan: Mapping[str, Any]) -> Text:
    text = Text().append("Run this plan?\n", "bold")
    for at, step in enumerate(plan["steps"], 1):
        rest = dict(step)
        text.append(f"{at:>3}. ").append(one_line(rest.pop("id")), "bold")
        text.append(f"  {one_line(rest.pop('title', ''))}\n")
        if "tool" in rest:
            args = rest.pop("args", {}) | rest.pop("literal", {})
            text.append(f"     {call_text(rest.pop('tool'), args)}\n", "cyan")
        for name, value in rest.items():
            shown = safe(value if isinstance(value, str) else _json(value))
            text.append(f"     {name}: " + shown.replace("\n", "\n       ") + "\n", "dim")
    for name in ("todo", "criteria"):
        if plan.get(name):
            text.append(f"     {name}: {one_line('; '.join(plan[name]))}\n", "dim")
    return text


def _calls(request: Request) -> Text:
    """Every call in full: a yes must never cover something that was not shown."""
    calls, text = request["action_requests"], Text()
    notes: dict[str, None] = {}
    state = "in doubt" if request["kind"] == "in_doubt" else "to approve"
    text.append(f"{counted(len(calls), 'call')} {state}:\n", "bold")
    for at, call in enumerate(calls, 1):
        about = call["description"]
        text.append(f"{at:>3}. ")
        if about.startswith(_SAYS_IT_ALL.get(call["name"], ())):
            text.append(f"{one_line(call['name'])}\n", "bold")
            for line in safe(about).rstrip("\n").split("\n"):
                colour = _DIFF_COLOURS.get(line[:1], "") if about[0] == "-" else ""
                text.append(f"     {line}\n", colour)
        else:
            text.append(f"{call_text(call['name'], call['args'])}\n")
            notes[about.removesuffix(f":\n{_json(call['args'], 2)}")] = None
    for note in notes:
        text.append(f"{safe(note)}\n", "dim")
    return text


def show_request(request: Request, *, stderr: bool = True) -> None:
    first = request["action_requests"][0]
    if request["kind"] == "question":
        text = Text(f"{safe(first['description'])}\n", "bold")
    else:
        text = _plan(first["args"]) if request["kind"] == "plan" else _calls(request)
    out = console(stderr=stderr)
    for line in text.split():
        out.print(line, soft_wrap=True)


def choices(request: Request, *, at_prompt: bool = False) -> list[str]:
    several = len(request["action_requests"]) > 1
    if request["kind"] == "question":
        return ["your answer"]
    if request["kind"] == "in_doubt":
        each = "each (one by one)" if at_prompt else 'a list such as \'["again", "skip"]\''
        return ["again", "happened", "skip", each if several else "happened RESULT", "stop"]
    edit = ["edit N" if several else "edit"] if at_prompt else []
    return ["yes", "no", *["yes except 2,4-6"] * several, *edit, "stop", "say what to change"]


def reply_from(words: str, request: Request) -> Any:
    if request["kind"] == "in_doubt" and (found := _HAPPENED.fullmatch(words.strip())):
        return {"type": "respond", "result": found[1]}
    return words


class Asker:
    """It keeps an edit that was turned down, so that the next `edit` goes on from there."""

    def __init__(self) -> None:
        self._draft: str | None = None

    def ask(self, request: Request) -> Any:
        """The person's reply. Raises EOFError if they leave."""
        if "error" in request:
            say(request["error"])
        else:
            self._draft = None
            show_request(request)
        edits: dict[int, Any] = {}
        while True:
            words = _read(" / ".join(choices(request, at_prompt=True)))
            edit = _EDIT.fullmatch(words) if request["kind"] in ("plan", "approval") else None
            try:
                if request["kind"] == "in_doubt" and words.casefold() == "each":
                    return _one_by_one(request)
                if not edit:
                    return _with_edits(words, request, edits)
                if request["kind"] == "plan":
                    plan = request["action_requests"][0]["args"]
                    self._draft = _edited(self._draft or _json(plan, 2))
                    if (new := parse_plan(self._draft, "The edited plan")) != plan:
                        return new
                    say("The plan is unchanged.")
                else:
                    _edit_call(request, edit[1], edits)
            except (UsageError, UnclearError) as error:
                say(one_line(error))


def _read(hint: str) -> str:
    if sys.platform != "win32":
        import termios

        # What was typed before the question appeared is no answer to it.
        with contextlib.suppress(termios.error, OSError):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
    console(stderr=True).print(Text(hint, "yellow"))
    while not (words := read_line("> ").strip()):
        pass
    return words


def _one_by_one(request: Request) -> list[Any]:
    return [
        reply_from(
            _read(f"{call_text(call['name'], call['args'])}: again / happened [RESULT] / skip"),
            request,
        )
        for call in request["action_requests"]
    ]


def _edit_call(request: Request, number: str | None, edits: dict[int, Any]) -> None:
    calls = request["action_requests"]
    if not 1 <= (at := int(number or len(calls) == 1)) <= len(calls):
        raise UsageError(f"Say which call: edit 1 to edit {len(calls)}.")
    call = calls[at - 1]
    try:
        args = json.loads(_edited(_json(edits.get(at - 1, call["args"]), 2)))
    except ValueError as error:
        raise UsageError(f"The edit is not JSON ({error}), so it was dropped.") from None
    if not isinstance(args, dict):
        raise UsageError("The edit is not a JSON object, so it was dropped.")
    edits[at - 1] = args
    say(f"{at:>3}. is now {call_text(call['name'], args)}")


def _with_edits(words: str, request: Request, edits: dict[int, Any]) -> Any:
    decisions = edits and read_reply(words, len(request["action_requests"])).decisions
    if not decisions:
        return reply_from(words, request)
    return [
        {"type": "edit", "args": edits[at]}
        if at in edits and each.type == "approve"
        else each.dump()
        for at, each in enumerate(decisions)
    ]


def _edited(text: str) -> str:
    from planloom.environment import read_text

    usual = "notepad" if os.name == "nt" else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or usual
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edit.json")
        path.write_text(text + "\n", encoding="utf-8")
        try:
            command = [*shlex.split(editor, posix=os.name != "nt"), str(path)]
            subprocess.run(command, check=True, stdout=sys.__stderr__)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            raise UsageError(f"The editor failed ({error}): check EDITOR.") from None
        return read_text(path).strip()
