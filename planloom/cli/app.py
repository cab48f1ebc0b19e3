"""The commands, and how a fault ends one."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import typer

from planloom.cli import approvals, changes, demo, history, report, running, save, workers
from planloom.cli.terminal import one_line, say
from planloom.errors import PlanloomError, UsageError

app = typer.Typer(
    help="Give it a goal: a model plans, and code checks the plan, runs it and verifies it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*args: Any, **options: Any) -> None:
        try:
            command(*args, **options)
        except PlanloomError as error:
            say(f"Error: {one_line(error)}")
            raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None

    return run


for _command in (
    demo.demo,
    running.run,
    running.chat,
    running.resume,
    history.runs,
    history.show,
    changes.undo,
    report.report,
    save.save,
    history.delete,
    workers.worker,
    workers.submit,
):
    app.command()(_reporting(_command))

_lessons = typer.Typer()
_lessons.callback(invoke_without_command=True)(_reporting(history.lessons))
_lessons.command("list")(_reporting(history.list_lessons))
_lessons.command("delete")(_reporting(history.delete_lessons))
app.add_typer(_lessons, name="lessons")

_approvals = typer.Typer()
_approvals.callback(invoke_without_command=True)(_reporting(approvals.approvals))
_approvals.command()(_reporting(approvals.forget))
app.add_typer(_approvals, name="approvals")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"planloom {version('planloom')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
