"""Charts as PNG or SVG images."""

import datetime
import io
import math
import threading
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from langchain_core.tools import ToolException

from planloom.extras import missing_extra
from planloom.tools.files.export import Rows, series_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Kind = Literal["bar", "barh", "line", "scatter", "pie", "hist"]

MAX_CATEGORIES = 500
_MAX_TICKS = 30
_FONT = "DejaVu Sans"  # it comes with matplotlib, and has no Chinese, Japanese or Korean
_PREFERRED = ("cjksc", "sanssc", "msyh", "pingfang", "hiragino sans gb", "simhei", "wqy", "cjk")
_drawing = threading.Lock()  # matplotlib's settings belong to the whole process


def draw(
    rows: Rows, kind: Kind, x: str, y: str | list[str] | None, title: str, format: str
) -> bytes:
    if message := missing_extra("documents", "Drawing a chart"):
        raise ToolException(message)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if y is None and kind != "hist":
        raise ToolException(f"A {kind} chart needs `y`, the column or columns of values.")
    series = series_of(rows, x, x if y is None else y)
    labels = [row.get(x) for row in rows]
    with _drawing:
        letters = set("".join([title, x, *series, *map(str, labels)]))
        settings: Any = {
            "font.family": _fonts(letters, required=format == "png"),
            "text.parse_math": False,  # or "$5 to $9" is typeset as a formula
            "svg.fonttype": "none",
            "svg.hashsalt": "planloom",
            "axes.formatter.limits": (-5, 12),
            "axes.formatter.useoffset": False,
        }
        with rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG uses its viewer's fonts
            figure = Figure(figsize=(9, 5.5), dpi=120, layout="constrained")
            axes = figure.subplots()
            _plot(axes, kind, x, labels, series)
            axes.set_title(title)
            image = io.BytesIO()
            figure.savefig(image, format=format, metadata={"Date": None})
    return image.getvalue()


def _plot(
    axes: "Axes", kind: Kind, x: str, labels: list[Any], series: dict[str, list[float]]
) -> None:
    names = list(series)
    if kind in ("bar", "barh", "pie") and len(labels) > MAX_CATEGORIES:
        raise ToolException(f"A {kind} chart takes up to {MAX_CATEGORIES} rows: group them first.")
    if kind == "pie":
        values = series[names[0]]
        if len(names) > 1 or not all(0 <= value < math.inf for value in values) or not any(values):
            raise ToolException("A pie chart needs one column, with no negative or missing value.")
        axes.pie(values, labels=list(map(str, labels)), autopct="%1.1f%%")
        return
    drawn: list[Any]
    titles = [x, names[0] if len(names) == 1 else ""]
    if kind == "hist":
        finite = [list(filter(math.isfinite, values)) for values in series.values()]
        bars: Any = axes.hist(finite, bins=min(50, math.isqrt(len(labels)) + 1))[2]
        drawn, titles = list(bars), [titles[1], "count"]
    elif kind in ("bar", "barh"):
        width, bar = 0.8 / len(names), axes.bar if kind == "bar" else axes.barh
        drawn = [
            bar([at - 0.4 + width * (n + 0.5) for at in range(len(labels))], values, width)
            for n, values in enumerate(series.values())
        ]
        _name_ticks(axes, labels, vertical=kind == "barh")
    else:
        places = _on_a_scale(labels)
        if places is None:
            _name_ticks(axes, labels, vertical=False)
            places = list(range(len(labels)))
        elif all(isinstance(label, int) for label in labels):
            axes.locator_params(axis="x", integer=True)
        elif isinstance(places[0], datetime.datetime):
            axes.tick_params(axis="x", labelrotation=30)
        order = sorted(range(len(places)), key=places.__getitem__)
        style = "o" if kind == "scatter" else "o-" if len(labels) <= _MAX_TICKS else "-"
        drawn = [
            axes.plot([places[i] for i in order], [values[i] for i in order], style, ms=4)[0]
            for values in series.values()
        ]
    if kind == "barh":
        axes.invert_yaxis()
        titles.reverse()
    axes.set(xlabel=titles[0], ylabel=titles[1])
    if len(names) > 1:
        axes.legend(drawn, names, loc="upper left", bbox_to_anchor=(1, 1))


def _on_a_scale(labels: list[Any]) -> list[Any] | None:
    """The labels as numbers or dates, if they all are."""
    if all(isinstance(label, int | float | Decimal) for label in labels):
        return list(map(float, labels))
    with suppress(ValueError):
        moments = [datetime.datetime.fromisoformat(str(label)) for label in labels]
        if len({moment.tzinfo is None for moment in moments}) == 1:
            return moments
    return None


def _name_ticks(axes: "Axes", labels: list[Any], vertical: bool) -> None:
    ticks = range(0, len(labels), math.ceil(len(labels) / _MAX_TICKS))
    texts = [str(labels[at]) for at in ticks]
    texts = [text if len(text) <= 40 else text[:39] + "…" for text in texts]
    if vertical:
        axes.set_yticks(ticks, texts)
    elif max(len(text.encode(errors="replace")) for text in texts) * len(texts) > 90:
        axes.set_xticks(ticks, texts, rotation=45, ha="right")
    else:
        axes.set_xticks(ticks, texts)


def _fonts(letters: set[str], required: bool) -> list[str]:
    """Installed fonts that have all these letters between them."""
    from matplotlib import font_manager
    from matplotlib.ft2font import FT2Font

    def rank(path: str) -> tuple[int, bool, str]:
        found = (at for at, name in enumerate(_PREFERRED) if name in path.lower())
        return next(found, len(_PREFERRED)), "regular" not in path.lower(), path

    def lacking(font: FT2Font, wanted: set[str]) -> set[str]:
        return {letter for letter in wanted if not font.get_char_index(ord(letter))}

    families = [_FONT]
    missing = lacking(FT2Font(font_manager.findfont(_FONT)), set(filter(str.isprintable, letters)))
    # Not matplotlib's own list of fonts, which misses any that was installed after it was made.
    for path in sorted(font_manager.findSystemFonts(), key=rank) if missing else ():
        with suppress(RuntimeError, OSError, NotImplementedError):
            if (rest := lacking(font := FT2Font(path), missing)) != missing:
                if font.family_name not in font_manager.fontManager.get_font_names():
                    font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                if not (missing := rest):
                    break
    if missing and required:
        raise ToolException(
            f"No installed font has {min(missing)!r}: write an .svg, use write_table's chart, or "
            "install a font, such as Debian's fonts-noto-cjk."
        )
    return [*families, "sans-serif"]
