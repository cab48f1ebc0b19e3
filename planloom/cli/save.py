"""`planloom save`."""

import contextlib
import re
from typing import Annotated

import typer

from planloom.cli.arguments import PLANS, read_pairs
from planloom.cli.runs import Db, RunName, Runs
from planloom.cli.terminal import counted, one_line, say
from planloom.errors import UsageError

Name = Annotated[str, typer.Argument(metavar="NAME", help="It is saved as plans/NAME.py.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=VALUE",
        help="Turn a value that the run used into an input. Can be repeated.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace a saved plan of this name.")]


def save(
    run: RunName, name: Name, inputs: Inputs = None, force: Force = False, db: Db = None
) -> None:
    """Save a run that ended done as a plan, to run again with new inputs and no planner."""
    from planloom.saving import saved_plan
    from planloom.saving.files import require_new

    name = re.sub(r"\.(py|json)$", "", name)
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise UsageError(f"{name!r} cannot name a plan: use up to 80 letters, digits, - and _.")
    values, runs = read_pairs(inputs, "--input"), Runs(db)
    python, json = PLANS / f"{name}.py", PLANS / f"{name}.json"
    for file in () if force else (python, json):
        require_new(file)
    found = runs.find(run)
    # The run's own agent has the tools' signatures for the replay, and a model if one is needed.
    agent = runs.agent(found.options) if found.options else contextlib.nullcontext(runs.graph())
    with agent as graph:
        saved = saved_plan(*graph.read(found.config), values, graph)
    path, other = (python, json) if saved.source else (json, python)
    saved.write(path, force=force)
    other.unlink(missing_ok=True)  # with --force: the name must mean the new plan
    print(f"Saved {counted(len(saved.plan['steps']) - len(saved.required), 'step')} to {path}")
    for key, places in saved.places.items():
        print(f"  {key} is used in {one_line(', '.join(places), 600)}")
    for note in saved.notes:
        say(f"Note: {one_line(note)}")
    names = [*saved.required, *saved.plan["inputs"]]
    options = [word for key in names for word in ("--input", f"{key}=VALUE")]
    if had := found.options:
        options += [word for tools in had.tools for word in ("--tools", tools)]
        options += ["--mcp", had.mcp] if had.mcp else []
        options += [word for tool in had.ask for word in ("--ask", tool)]
    say(f"Run it with: {runs.command('run', '--plan', name, *options)}")
