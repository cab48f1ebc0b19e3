"""The commands that run something: `run`, `resume` and `chat`."""

import contextlib
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planloom.cli import arguments as given
from planloom.cli.changes import undo_last_changes
from planloom.cli.keyboard import ChatPrompt
from planloom.cli.runs import Db, RunName, Runs, StoredRun, new_id
from planloom.cli.terminal import one_line, say, someone_is_there
from planloom.errors import ModelError, UsageError

if TYPE_CHECKING:
    from planloom.cli.driver import Driver
    from planloom.environment import Options

Goal = Annotated[
    list[str] | None,
    typer.Argument(metavar="[GOAL]", help="What you want, or - to read it from standard input."),
]
Answer = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ANSWER]", help="Such as yes, no, always, or what to change."),
]
EditedPlan = Annotated[
    str | None, typer.Option("--plan", metavar="FILE", help="Answer a review with this plan.")
]

_CHAT_HELP = (
    "Type a goal; Alt-Enter adds a line. /resume goes on with a run that stopped, /undo puts back "
    "the last turn's files, and /exit or Ctrl-D leaves."
)
_AGENT_FLAGS = (
    *("model", "tools", "mcp", "allow_private", "approve", "ask", "set_"),
    *("review_plan", "plan_only", "read_only", "mode"),
)


def _own_options(run: StoredRun) -> "Options":
    if run.options is None:
        raise UsageError(
            f"Run {run.id} comes from another program, whose tools and approvals are not known "
            "here: go on with it in that program."
        )
    return run.options


def _thread(runs: Runs, name: str | None, context: typer.Context) -> tuple[str, "Options"]:
    """The thread's id and its options: the command's, over those that a follow-up inherits."""
    if name is not None and (not name or not name.isprintable() or name.startswith("-")):
        raise UsageError(f"{name!r} cannot name a run: use letters and digits.")
    earlier = runs.find(name) if name == "last" else runs.get(name) if name else None
    if inherited := _own_options(earlier) if earlier else None:
        inherited.settings.pop("plan_only", None)
    flags: dict[str, Any] = {flag: context.params.get(flag) for flag in _AGENT_FLAGS}
    return earlier.id if earlier else name or new_id(), given.read_options(inherited, **flags)


def run(
    context: typer.Context,
    goal: Goal = None,
    plan: given.PlanName = None,
    input_: given.Inputs = None,
    thread: given.Thread = None,
    as_json: given.AsJson = False,
    db: Db = None,
    model: given.Model = None,
    tools: given.Tools = None,
    mcp: given.Mcp = None,
    allow_private: given.AllowPrivate = None,
    review_plan: given.Review = False,
    plan_only: given.PlanOnly = False,
    read_only: given.ReadOnly = False,
    approve: given.Approve = None,
    ask: given.Ask = None,
    mode: given.Mode = None,
    set_: given.Set = None,
) -> None:
    """Work on a goal, or run a plan, in the current folder.

    Exit status: 0 done, 1 failed, 2 wrong usage, 3 partial, 4 waiting for an answer.
    """
    words = given.read_goal(goal)
    if not words and plan is None:
        raise UsageError('The goal is empty: write planloom run "what you want", or give --plan.')
    turn: dict[str, Any] = {"messages": [("user", words)] if words else []}
    if plan is not None:
        turn["plan"] = given.read_plan(plan)
    turn["inputs"] = given.read_inputs(input_, turn.get("plan"))
    runs = Runs(db)
    id, options = _thread(runs, thread, context)
    from planloom.cli.driver import driving, require_model

    with driving(runs, id, options, as_json) as driver:
        if plan is None:
            require_model(driver.graph)
        status = driver.start(turn)
    raise typer.Exit(status)


def resume(
    name: RunName = "last",
    answer: Answer = None,
    plan: EditedPlan = None,
    as_json: given.AsJson = False,
    db: Db = None,
    model: given.Model = None,
    allow_private: given.AllowPrivate = None,
    approve: given.Approve = None,
    ask: given.Ask = None,
    set_: given.Set = None,
) -> None:
    """Go on with a run that is waiting or was cut off, with the options that it began with."""
    from planloom.cli.endings import tell

    runs = Runs(db)
    stored, words = runs.find(name), given.read_goal(answer)
    if plan and (words or not stored.request or stored.request["kind"] != "plan"):
        raise UsageError("--plan answers a plan review, and goes with no other answer.")
    reply = {"plan": given.read_plan(plan)} if plan else words
    if words and not stored.request:
        _require_open_to(words, runs, stored)
    if not reply and (stored.state["outcome"] or (stored.request and not someone_is_there())):
        raise typer.Exit(tell(runs, stored, as_json))
    options = given.read_options(
        _own_options(stored),
        model=model,
        approve=approve,
        ask=ask,
        allow_private=allow_private,
        set_=set_,
    )
    from planloom.cli.driver import driving, message, require_model

    with driving(runs, stored.id, options, as_json) as driver:
        if stored.pause:
            status = driver.answer(stored, reply) if reply else driver.ask_first(stored)
        elif words:
            require_model(driver.graph)
            status = driver.start(message(words))
        else:
            status = driver.start(None)
    raise typer.Exit(status)


def _require_open_to(words: str, runs: Runs, run: StoredRun) -> None:
    """A run that was cut off takes new instructions, but no answer to an unseen question."""
    from planloom.approvals.replies import UnclearError, read_reply

    if run.state["outcome"]:
        remedy = f"to follow up, use {runs.command('run', '--thread', run.id, 'GOAL')}"
    else:
        with contextlib.suppress(UnclearError):
            replies = (read_reply(words, 1, in_doubt) for in_doubt in (False, True))
            if all(each.feedback for each in replies) and words not in ("always", "always here"):
                return
        remedy = "resume it without one, or say what to change"
    raise UsageError(f"Run {run.id} is {run.status}, and awaits no answer: {remedy}.")


def chat(
    context: typer.Context,
    thread: given.Thread = None,
    db: Db = None,
    model: given.Model = None,
    tools: given.Tools = None,
    mcp: given.Mcp = None,
    allow_private: given.AllowPrivate = None,
    review_plan: given.Review = False,
    read_only: given.ReadOnly = False,
    approve: given.Approve = None,
    ask: given.Ask = None,
    mode: given.Mode = None,
    set_: given.Set = None,
) -> None:
    """Give goal after goal in one thread. Each sees what the earlier ones found."""
    from planloom.cli.driver import driving, require_model

    runs = Runs(db)
    id, options = _thread(runs, thread, context)
    with driving(runs, id, options) as driver:
        require_model(driver.graph)
        status = _converse(driver)
    raise typer.Exit(status)


def _converse(driver: "Driver") -> int:
    from planloom.cli.driver import message

    runs, thread, status, prompt = driver.runs, driver.thread, 0, ChatPrompt()
    say(f"Thread {thread}. {_CHAT_HELP}")
    line = "/resume" if (stored := runs.get(thread)) and stored.pause else ""
    while line not in ("/exit", "/quit", "exit", "quit"):
        try:
            if line == "/resume":
                if not (stored := runs.get(thread)) or stored.state["outcome"]:
                    raise UsageError("Nothing has stopped: give a goal.")
                status = driver.ask_first(stored) if stored.pause else driver.start(None)
            elif line == "/undo":
                if not (stored := runs.get(thread)):
                    raise UsageError("Nothing has run yet: give a goal.")
                undo_last_changes(runs, stored)
            elif re.fullmatch("/[a-z?]*", line):
                say(_CHAT_HELP)
            elif line:
                status = driver.start(message(line))
        except (ModelError, UsageError) as error:
            if not someone_is_there():
                raise
            say(f"Error: {one_line(error)}")
        # The next line of a script was written without seeing the question.
        if status in (4, 130) and not someone_is_there():
            return status
        try:
            line = prompt.read(driver.take_unsent()).strip()
        except (EOFError, KeyboardInterrupt):
            break
    if runs.get(thread):
        say(f"\nTo come back: {runs.command('chat', '--thread', thread)}")
    return 0 if someone_is_there() else status
