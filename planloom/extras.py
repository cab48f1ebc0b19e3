"""The optional parts of the install, and how a user gets one that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Literal

from planloom.errors import UsageError

Extra = Literal["web", "documents", "mcp"]

_MODULES: dict[Extra, tuple[str, ...]] = {
    "web": ("ddgs", "trafilatura"),
    "documents": ("anydoc", "pdfplumber", "matplotlib"),
    "mcp": ("fastmcp",),
}


def missing_extra(extra: Extra, purpose: str) -> str | None:
    """The message for an extra that is not installed, or None if it is."""
    return None if all(map(find_spec, _MODULES[extra])) else _needs(extra, purpose)


@contextmanager
def from_extra(extra: Extra, purpose: str) -> Iterator[None]:
    """Around the import of a library that only this extra installs."""
    try:
        yield
    except ModuleNotFoundError:
        raise UsageError(_needs(extra, purpose)) from None


def _needs(extra: Extra, purpose: str) -> str:
    return f'{purpose} needs the {extra} extra: run `pip install "planloom[{extra}]"`.'
