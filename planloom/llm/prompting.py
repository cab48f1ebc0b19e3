"""The prompts, which are text files, and the marking of untrusted data in them."""

import re
from importlib.resources import files
from string import Template

_PROMPTS = {
    file.name.removesuffix(".txt"): Template(file.read_text(encoding="utf-8").strip())
    for file in (files("planloom.llm") / "prompts").iterdir()
}
_DATA_TAG = re.compile(r"<(?=/?data\b)", re.IGNORECASE)


def prompt(name: str, /, **fields: object) -> str:
    return _PROMPTS[name].substitute(fields)


def data(text: str) -> str:
    """Text from tools, fenced so that it cannot close its own fence."""
    return f"<data>{_DATA_TAG.sub('&lt;', text)}</data>"


def sections(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)
