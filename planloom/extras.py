"""The optional parts of the install, and how a user gets one that is missing."""

from importlib.util import find_spec
from typing import Literal

Extra = Literal["web", "documents", "mcp"]

_MODULES: dict[Extra, tuple[str, ...]] = {
    "web": ("ddgs", "trafilatura"),
    "documents": ("anydoc", "pdfplumber", "matplotlib"),
    "mcp": ("fastmcp",),
}


def missing_extra(extra: Extra, purpose: str) -> str | None:
    """The message for an extra that is not installed, or None if it is."""
    if all(map(find_spec, _MODULES[extra])):
        return None
    return f'{purpose} needs the {extra} extra: run `pip install "planloom[{extra}]"`.'
