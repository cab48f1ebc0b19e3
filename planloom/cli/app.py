"""The commands, and how a fault ends one."""

import functools
from collections.abc import Callable
from typing import Any

import typer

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
