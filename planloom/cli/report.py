"""`planloom report`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from planloom.cli.runs import Db, RunName, Runs
from planloom.cli.terminal import safe

Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="By default report-RUN.html."),
]


def report(run: RunName = "last", output: Output = None, db: Db = None) -> None:
    """Write a run as one HTML page: its plan, timeline, results and tokens."""
    from planloom.report import write_report

    runs = Runs(db)
    found = runs.find(run)
    # A thread's id can be any text, and must not lead out of this folder.
    name = re.sub(r"[^\w-]", "_", found.id)[:60]
    path = output or Path(f"report-{name}.html")
    write_report(runs.graph(), found.config, path)
    print(safe(path))
