"""`planloom save`."""

import re
from typing import Annotated

import typer

from planloom.cli.arguments import PLANS, read_pairs
from planloom.cli.runs import Db, RunName, Runs
from planloom.cli.terminal import counted, one_line, say
from planloom.errors import UsageError

Name = Annotated[str, typer.Argument(metavar="NAME", help="It is saved as plans/NAME.json.")]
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
    from planloom.saving import save_plan

    name = name.removesuffix(".json")
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise UsageError(f"{name!r} cannot name a plan: use up to 80 letters, digits, - and _.")
    values = read_pairs(inputs, "--input")
    runs, path = Runs(db), PLANS / f"{name}.json"
    found = runs.find(run)
    saved = save_plan(runs.graph(), found.config, path, values, force=force)
    print(f"Saved {counted(len(saved.plan['steps']), 'step')} to {path}")
    for key, places in saved.places.items():
        print(f"  {key} is used in {one_line(', '.join(places), 600)}")
    for note in saved.notes:
        say(f"Note: {one_line(note)}")
    options = [word for key in saved.plan["inputs"] for word in ("--input", f"{key}=VALUE")]
    if had := found.options:
        options += [word for tools in had.tools for word in ("--tools", tools)]
        options += ["--mcp", had.mcp] if had.mcp else []
        options += [word for tool in had.ask for word in ("--ask", tool)]
    say(f"Run it with: {runs.command('run', '--plan', name, *options)}")
