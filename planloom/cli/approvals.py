"""`planloom approvals`: what "always here" has remembered for this folder."""

from typing import TYPE_CHECKING, Annotated

import typer

from planloom.cli.terminal import one_line, say
from planloom.errors import UsageError

if TYPE_CHECKING:
    from planloom.cli.always import Remembered


def _remembered() -> "Remembered":
    from planloom.cli.always import Remembered
    from planloom.environment import Environment, load_dotenv

    load_dotenv()
    return Remembered(Environment().folder)


def approvals(context: typer.Context) -> None:
    """List or forget the tools and commands that are always approved in this folder."""
    from planloom.cli.always import describe

    if context.invoked_subcommand:
        return
    remembered = _remembered()
    for number, rule in enumerate(rules := remembered.rules(), 1):
        print(f"{number:>3}. {one_line(describe(rule))}")
    if not rules:
        say(f"Nothing is always approved in {remembered.folder}.")


def forget(
    numbers: Annotated[list[int] | None, typer.Argument(metavar="[NUMBER]...")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Forget them all.")] = False,
) -> None:
    """Forget approvals by their numbers in the list."""
    from planloom.cli.always import describe

    if bool(numbers) == everything:
        raise UsageError("Say which approvals to forget: give their numbers, or else --all.")
    remembered = _remembered()
    listed = dict(enumerate(remembered.rules(), 1))
    if stray := set(numbers or ()).difference(listed):
        raise UsageError(f"There is no approval {min(stray)}: see `planloom approvals`.")
    chosen = [rule for number, rule in listed.items() if not numbers or number in numbers]
    remembered.forget(chosen)
    for rule in chosen:
        say(f"Forgot {one_line(describe(rule))}")
