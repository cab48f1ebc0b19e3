"""Values as the page shows them: as text, and no longer than there is room for."""

import json
import re
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup
from rich.cells import cell_len, set_cell_size

from planloom.plan.values import as_text, preview

# Controls, the marks that reverse the direction of text, and halves of surrogate pairs.
_HIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ONE_LINE = 100
_pretty = json.JSONEncoder(ensure_ascii=False, indent=2).iterencode
# An answer quotes results, so it gets no HTML, no link and no image.
_markdown = MarkdownIt("js-default", {"breaks": True}).disable(
    ["link", "image", "autolink", "reference"]
)


def visible(value: Any) -> Any:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], value)


def excerpt(value: Any, room: int) -> str:
    """The start of a value, with a last line that says how much of it is left out."""
    whole = as_text(value)
    if not isinstance(value, str) and len(whole) <= _ONE_LINE:
        return json.dumps(value, ensure_ascii=False)
    text = value if isinstance(value, str) else ""
    for part in () if text else _pretty(value):
        if len(text := text + part) > room:
            break
    if len(text) <= room:
        return text
    return f"{text[:room]}\n… the rest is left out: {len(whole):,} characters in all"


def line(value: Any, cells: int) -> str:
    """One line that fits a width, in which a Chinese character counts twice."""
    text = " ".join(preview(value, 2 * cells).split())
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1).rstrip() + "…"


def markdown(text: str) -> Markup:
    tokens = _markdown.parse(visible(text))
    for token in tokens:
        token.attrs.pop("style", None)  # a column's alignment, which the page's policy forbids
    return Markup(_markdown.renderer.render(tokens, _markdown.options, {}))


def number(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def seconds(time: float) -> str:
    if time < 0.9995:
        return f"{time * 1000:.0f} ms" if time >= 0.001 else "<1 ms"
    return f"{time:.3g} s" if time < 120 else f"{time // 60:.0f} min {int(time % 60)} s"
