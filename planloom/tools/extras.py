"""Importing a library that only one of the package's extras installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from planloom.errors import UsageError


@contextmanager
def from_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs {error.name}, which is not installed: "
            f"run pip install 'planloom[{extra}]'."
        ) from None
