"""`planloom demo`."""

import contextlib
import textwrap
from typing import Any

import typer

from planloom.cli.terminal import counted, print_answer, safe, say


def demo() -> None:
    """Watch a run without a key: stored model replies, with the real graph and tools."""
    from planloom import demo as job
    from planloom.cli.endings import EXIT
    from planloom.cli.views import view_for

    say("This is a replay: the model's replies come from a file, and no model is called.")
    say("The plan's steps, the file tools and the check of the answer all really run.")
    say(f"\n{textwrap.fill(f'Goal: {job.GOAL}', 80)}\n")
    view = view_for("demo")
    state: dict[str, Any] = {}
    chunks = job.build(job.replayed_models()).stream(
        {"messages": [("user", job.GOAL)]}, stream_mode=["custom", "values"]
    )
    with view.watching(), contextlib.closing(chunks):
        for mode, chunk in chunks:
            view.take(mode, chunk)
            state = chunk if mode == "values" else state
    for at, draft in enumerate(state["drafts"], 1):
        if draft["critique"]:
            quoted = safe(draft["text"]).replace("\n", "\n  | ")
            say(f"Draft {at}:\n  | {quoted}\n\nDraft {at} failed its check: {draft['critique']}\n")
        else:
            say(f"Draft {at} passed its check:\n")
    print_answer(state["messages"][-1].text)
    usage, status = state["usage"], state["outcome"]["status"]
    calls = f"{counted(usage['calls'], 'model call')}, {counted(usage['tool_calls'], 'tool call')}"
    say(f"Replay {status}: {calls}.")
    say('For a goal of your own, set PLANLOOM_MODEL and its key, then: planloom run "your goal"')
    raise typer.Exit(EXIT[status])
