"""The files that a turn changed, and `planloom undo`."""

from typing import TYPE_CHECKING

import typer

from planloom.cli.runs import Db, RunName, Runs, StoredRun
from planloom.cli.terminal import counted, one_line, say
from planloom.errors import UsageError

if TYPE_CHECKING:
    from planloom.tools.files.history import ChangedFile

_FILES_TOLD = 20


def changes_of(run: StoredRun, turn: str | None = None) -> list["ChangedFile"]:
    from planloom.tools.files import changed_files

    if not run.folder.is_dir():
        return []
    return changed_files(run.folder, turn or run.state["turn"]["id"])


def tell_changes(runs: Runs, run: StoredRun) -> None:
    if not (files := changes_of(run)):
        return
    say(f"Changed {counted(len(files), 'file')}. To undo: {runs.command('undo', run.id)}")
    for file in files[:_FILES_TOLD]:
        say(f"  {one_line(file.path)}{' (new)' * file.created}")
    if len(files) > _FILES_TOLD:
        say(f"  … and {len(files) - _FILES_TOLD:,} more, which --json lists")


def undo_last_changes(runs: Runs, run: StoredRun) -> bool:
    """Undo the run's latest turn that has changes left. False if a file could not be put back."""
    from planloom.tools.files import undo as undo_turn

    if run.status == "running":
        raise UsageError(f"Run {run.id} is running: stop it first.")
    if not (turn := next((each for each in runs.turns(run.id) if changes_of(run, each)), None)):
        raise UsageError(
            f"Run {run.id} has no change by a file tool left to undo: name another from "
            "`planloom runs`. What a command changed cannot be undone here."
        )
    undone = undo_turn(run.folder, turn)
    for verb, paths in (("Restored", undone.restored), ("Removed", undone.removed)):
        for path in paths:
            print(f"{verb} {one_line(path)}")
    for path, why in undone.left.items():
        say(one_line(f"Not restored: {path}. {why}"))
    return not undone.left


def undo(name: RunName = "last", db: Db = None) -> None:
    """Put back the files that a run's last turn wrote, unless they have changed since."""
    runs = Runs(db)
    raise typer.Exit(0 if undo_last_changes(runs, runs.find(name)) else 3)
