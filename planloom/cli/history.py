"""The commands about what is stored: `runs`, `show`, `delete` and `lessons`."""

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from planloom.cli.arguments import AsJson
from planloom.cli.runs import LOCAL_USER, Db, RunName, Runs, StoredRun
from planloom.cli.terminal import (
    console,
    counted,
    one_line,
    print_answer,
    print_json,
    safe,
    say,
)
from planloom.errors import UsageError

if TYPE_CHECKING:
    from langgraph.store.base import BaseStore, Item

Status = Literal["done", "partial", "failed", "waiting", "running", "stopped"]
_WRITES_SHOWN = 10


def runs(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to list.")] = 20,
    status: Annotated[Status | None, typer.Option(help="Only runs with this status.")] = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List the runs, newest first."""
    from rich.text import Text

    stored = Runs(db)
    found = (run for run in map(stored.get, stored.ids()) if run and status in (None, run.status))
    rows = [
        {"run": run.id, "status": run.status, "updated": run.updated.isoformat(), "goal": run.goal}
        for run in islice(found, limit + 1)
    ]
    rows, more = rows[:limit], len(rows) > limit
    if as_json:
        print_json(rows)
    elif rows:
        width = max(len(one_line(row["run"])) for row in rows)
        for row in rows:
            when = row["updated"][:16].replace("T", " ")
            head = f"{one_line(row['run']):{width}}  {row['status']:7}  {when}  "
            goal = Text(one_line(row["goal"] or "(a given plan)", 1000))
            goal.truncate(max(console().width - len(head), 40), overflow="ellipsis")
            print(head + goal.plain)
    else:
        say(f"There are no {status + ' ' if status else ''}runs here.")
    if more:
        say("There are more: raise --limit.")


def show(
    name: RunName = "last",
    step: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print only this variable's or step's value.")
    ] = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Show a run's steps, writes and answer, even while it runs."""
    from planloom.cli.endings import as_data
    from planloom.run.results import current_steps, named_values, value_of
    from planloom.run.steps import has_value

    stored = Runs(db)
    run = stored.find(name)
    state, journal = stored.graph().read(run.config)
    steps: list[Any] = current_steps(journal, state["plan"]["steps"])
    if step is not None:
        named = [each for each in steps if step in each.get("variables", ())]
        named = [*filter(has_value, named)] or named or [s for s in steps if s["id"] == step]
        if not (entry := named[-1] if named else None):
            raise UsageError(f"Run {run.id} has no step {step!r}: leave out --step to list them.")
        if not has_value(entry):
            raise UsageError(f"Step {step} is {entry['status']}, and has no result.")
        variables = named_values(journal, [entry])
        value = variables[step] if step in variables else value_of(journal, entry)
        print(safe(value)) if isinstance(value, str) and not as_json else print_json(value)
    elif as_json:
        print_json(as_data(stored, run) | {"plan": state["plan"] | {"steps": steps}})
    else:
        for at, entry in enumerate(steps):
            if (record := journal.step(entry["key"])).end is not None:
                steps[at] = entry | {"seconds": record.end - (record.start or 0)}
        _show(stored, run, steps)


def _show(stored: Runs, run: StoredRun, steps: list[dict[str, Any]]) -> None:
    from planloom.cli.board import Board, call_text
    from planloom.cli.changes import tell_changes
    from planloom.cli.endings import answer_of, how_to_resume, tell_waiting, totals
    from planloom.cli.questions import show_request

    print(f"Run {one_line(run.id)}: {run.status}, {run.updated:%Y-%m-%d %H:%M}, {totals(run)}")
    print(f"Goal: {safe(run.goal)}\n" if run.goal else "")
    board = Board()
    board.set_plan("", steps)
    console().print(board.listing())
    for entry in steps:
        if entry.get("failure") not in (None, "blocked"):
            print(f"\n{one_line(entry['id'])} is {entry['status']}: {safe(entry['error'])}")
    for at, revision in enumerate(run.state["revisions"], 1):
        print(f"\nRevision {at}")
        for part in ("assumption", "evidence", "change"):
            print(f"  {part}: {one_line(revision[part], 500)}")
    if writes := (run.state["outcome"] or {}).get("writes"):
        print(f"\n{counted(len(writes), 'write')}")
        for write in writes[:_WRITES_SHOWN]:
            call = one_line(call_text(write["tool"], write["args"]), 120)
            print(f"  {write['status'].replace('_', ' ')}: {call}")
        if len(writes) > _WRITES_SHOWN:
            print("  … --json lists them all")
    print(flush=True)
    tell_changes(stored, run)
    if run.request:
        show_request(run.request, stderr=False)
        tell_waiting(stored, run)
    elif (answer := answer_of(stored, run)) is not None:
        print_answer(answer)
    elif run.status == "stopped":
        say(how_to_resume(stored, run.id))


def delete(
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help="Ids, or their starts.")],
    db: Db = None,
) -> None:
    """Delete runs, with all their results. What their tools did stays done."""
    stored = Runs(db)
    ids = dict.fromkeys(stored.find(name).id for name in names)
    graph = stored.graph()
    for id in ids:
        graph.delete_thread(id)
        say(f"Deleted run {id}.")


@contextlib.contextmanager
def _shelf(db: str | None) -> Iterator[tuple["BaseStore", list["Item"]]]:
    from langgraph.store.memory import InMemoryStore

    from planloom.planning.memory import MAX_LESSONS, namespace

    stored = Runs(db)
    with stored.store() if stored.exists else contextlib.nullcontext(InMemoryStore()) as store:
        items = store.search(namespace(LOCAL_USER), limit=2 * MAX_LESSONS)
        yield store, sorted(items, key=lambda item: -item.value["at"])


def list_lessons(as_json: AsJson = False, db: Db = None) -> None:
    """List the lessons, newest first."""
    with _shelf(db) as (_, items):
        rows = [{"id": i.key, "lesson": i.value["lesson"], "goal": i.value["goal"]} for i in items]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        print(f"{row['id']}  {one_line(row['lesson'])}\n{'':10}from: {one_line(row['goal'], 100)}")
    if not rows:
        say("There are no lessons here.")


def lessons(context: typer.Context, as_json: AsJson = False, db: Db = None) -> None:
    """List or delete the advice that failed attempts have left for similar goals."""
    if context.invoked_subcommand is None:
        list_lessons(as_json, db)
    elif db:
        raise UsageError(f"Put --db after `{context.invoked_subcommand}`.")


def delete_lessons(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every lesson.")] = False,
    db: Db = None,
) -> None:
    """Delete lessons by id."""
    if bool(ids) == everything:
        raise UsageError("Say which lessons to delete: give their ids, or else --all.")
    with _shelf(db) as (store, items):
        if stray := set(ids or ()).difference(item.key for item in items):
            raise UsageError(f"There is no lesson {min(stray)!r}: see `planloom lessons`.")
        chosen = [item for item in items if everything or item.key in (ids or ())]
        for item in chosen:
            store.delete(item.namespace, item.key)
    say(f"Deleted {counted(len(chosen), 'lesson')}.")
