"""Asking a person in a terminal, and reading what they answer."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from planloom.approvals.replies import UnclearError, read_reply
from planloom.cli.arguments import parse_plan
from planloom.cli.board import call_text
from planloom.cli.keyboard import read_answer
from planloom.cli.questions import (
    Request,
    choices,
    json_text,
    request_text,
    show_request,
    source_of_plan,
)
from planloom.cli.terminal import console, one_line, say
from planloom.errors import UsageError

if TYPE_CHECKING:
    from planloom.cli.always import Approvals

_EDIT = re.compile(r"e(?:dit)?\s*(\d{1,9})?", re.IGNORECASE)
_HAPPENED = re.compile(r"happened:?\s+(.+)", re.IGNORECASE | re.DOTALL)
_PROMPT_LINES = 5


def reply_from(words: str, request: Request) -> Any:
    if request["kind"] == "in_doubt" and (found := _HAPPENED.fullmatch(words.strip())):
        return {"type": "respond", "result": found[1]}
    if request["kind"] == "tool":
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(words), bool | list | dict):
                return value
    return words


def take_always(words: str, request: Request, approvals: "Approvals") -> str:
    """The reply, or "yes" for an "always", whose rules then hold."""
    from planloom.cli.always import describe, read_always

    if not (always := read_always(words, request)):
        return words
    approvals.add(always)
    where = "this folder (see `planloom approvals`)" if always.remember else "this run"
    for rule in always.rules:
        say(f"Approved for {where}: {describe(rule)}")
    return "yes"


class Asker:
    """It keeps an edit that was turned down, so that the next `edit` goes on from there."""

    def __init__(self, approvals: "Approvals") -> None:
        self._approvals = approvals
        self._draft: str | None = None

    def ask(self, request: Request, steps: Sequence[Mapping[str, Any]], typed: str) -> Any:
        """The person's reply, which begins with `typed`. Raises EOFError if they leave."""
        if "error" in request:
            say(request["error"])
        else:
            self._draft = None
            height = max(console(stderr=True).height - _PROMPT_LINES, _PROMPT_LINES)
            show_request(request, steps, height=height)
        edits: dict[int, Any] = {}
        decides = request["kind"] in ("plan", "approval")
        while True:
            words, typed = _read(" / ".join(choices(request, at_prompt=True)), typed), ""
            try:
                if request["kind"] == "in_doubt" and words.casefold() == "each":
                    return _one_by_one(request)
                if decides and words.casefold() in ("v", "view"):
                    _page(request_text(request, steps))
                elif not (decides and (edit := _EDIT.fullmatch(words))):
                    return _with_edits(take_always(words, request, self._approvals), request, edits)
                elif request["kind"] == "approval":
                    _edit_call(request, edit[1], edits)
                elif plan := self._edit_plan(request["action_requests"][0]["args"]):
                    return {"plan": plan}
            except (UsageError, UnclearError) as error:
                say(one_line(error))

    def _edit_plan(self, plan: Mapping[str, Any]) -> dict[str, Any] | str | None:
        source = source_of_plan(plan)
        shown = source or json_text(plan, 2)
        self._draft = _edited(self._draft or shown, "plan.py" if source else "plan.json")
        if self._draft == shown.strip():
            say("The plan is unchanged.")
            return None
        return parse_plan(self._draft, "The edited plan", python=bool(source))


def _read(hint: str, typed: str = "") -> str:
    console(stderr=True).print(Text(hint, "yellow"))
    while not (words := read_answer(typed).strip()):
        typed = ""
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
        args = json.loads(_edited(json_text(edits.get(at - 1, call["args"]), 2), "call.json"))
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


def _launch(program: str, variable: str, *words: str, text: str | None = None) -> None:
    try:
        command = [*shlex.split(program, posix=os.name != "nt"), *words]
        subprocess.run(command, input=text, text=True, check=True, stdout=sys.__stderr__)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise UsageError(f"The {variable.lower()} failed ({error}): check {variable}.") from None


def _page(text: Text) -> None:
    pager = os.environ.get("PAGER") or ("more.com" if os.name == "nt" else "")
    if pager:
        _launch(pager, "PAGER", text=text.plain)
        return
    with (out := console(stderr=True)).capture() as coloured:
        out.print(text, soft_wrap=True, end="")
    _launch("less -R", "PAGER", text=coloured.get())


def _edited(text: str, name: str) -> str:
    from planloom.environment import read_text

    usual = "notepad" if os.name == "nt" else "vi"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_text(text + "\n", encoding="utf-8")
        _launch(os.environ.get("VISUAL") or os.environ.get("EDITOR") or usual, "EDITOR", str(path))
        return read_text(path).strip()
