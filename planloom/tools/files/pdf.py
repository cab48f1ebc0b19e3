"""The pages of a PDF as text, laid out so that a table keeps its rows and columns."""

import io
from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter
from statistics import median
from typing import Any

import pdfplumber
from langchain_core.tools import ToolException
from pdfminer.pdftypes import resolve1
from pdfminer.psparser import PSLiteral
from pdfminer.utils import decode_text
from pdfplumber.page import Page
from pdfplumber.utils.clustering import cluster_objects

from planloom.remarks import remark

MAX_PDF_PAGES = 5_000

Word = dict[str, Any]


def pdf_text(data: bytes, name: str) -> str:
    texts = []
    with pdfplumber.open(io.BytesIO(data)) as pdf:
        if len(pdf.pages) > MAX_PDF_PAGES:
            raise ToolException(f"{name} has over {MAX_PDF_PAGES:,} pages: split it.")
        for page in pdf.pages:
            with closing(page):  # or every page's characters stay in memory
                texts.append(_page_text(page))
    if not any(texts):
        raise ToolException(f"{name} holds no text. If it is a scan, run OCR on it first.")
    if empty := [number for number, text in enumerate(texts, 1) if not text]:
        remark(f"{len(empty)} of the pages of {name}, from page {empty[0]}, hold no text: scans?")
    if any("(cid:" in text for text in texts):
        remark(f"Each (cid:N) in {name} is a character that its font does not name.")
    return "\n".join(
        f"[page {number}]\n{text or '[no text on this page]'}\n"
        for number, text in enumerate(texts, 1)
    )


def _page_text(page: Page) -> str:
    words = page.extract_words(x_tolerance_ratio=0.15)
    notes = []
    for text, box in _annotations(page):
        if box:
            words.append({"text": text, **box})
        else:
            notes.append(text)
    return "\n".join([*_lines(words), *notes])


def _lines(words: list[Word]) -> Iterator[str]:
    """Prose gets single spaces, and text after a wider gap goes to the column where it was drawn.

    pdfplumber's own layout has one fixed scale, at which a long cell pushes the next one under the
    wrong heading.
    """
    if not words:
        return
    left = min(word["x0"] for word in words)
    height = max(1, median(word["bottom"] - word["top"] for word in words))
    rows = cluster_objects(words, lambda word: (word["top"] + word["bottom"]) / 2, height * 0.4)
    for row in rows:
        line, end = "", None
        for word in sorted(row, key=itemgetter("x0")):
            column = min(round((word["x0"] - left) / (height * 0.4)), 500)
            if end is None:
                line = " " * column
            elif word["x0"] - end > height * 0.8:
                line = (line + "  ").ljust(column)
            else:
                line += " "
            line, end = line + word["text"], word["x1"]
        yield line


def _annotations(page: Page) -> Iterator[tuple[str, Word | None]]:
    """Form values, each with its place on the page if it has one, and comments."""
    for reference in resolve1(page.page_obj.annots) or ():
        if not isinstance(annotation := resolve1(reference), dict):
            continue
        kind = _text(annotation.get("Subtype"))
        if kind == "Widget":
            field = (resolve1(annotation.get("Parent")) or {}) | annotation
            is_button = _text(field.get("FT")) == "Btn"
            # Each button of a group has the group's value, and a state of its own.
            if value := _text(field.get("AS" if is_button and "AS" in field else "V")):
                yield f"[{_text(field.get('T'))}: {value}]", _box(page, annotation)
        elif kind not in ("Link", "Popup") and (comment := _text(annotation.get("Contents"))):
            author = _text(annotation.get("T"))
            yield f"[comment{f' by {author}' if author else ''}: {comment}]", None


def _box(page: Page, annotation: dict[str, Any]) -> Word | None:
    if page.rotation or "Rect" not in annotation:
        return None
    x0, y0, x1, y1 = map(resolve1, resolve1(annotation["Rect"]))
    top, bottom = page.height - max(y0, y1), page.height - min(y0, y1)
    return {"x0": min(x0, x1), "x1": max(x0, x1), "top": top, "bottom": bottom}


def _text(value: Any) -> str:
    value = resolve1(value)
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, PSLiteral):
        value = value.name
    if isinstance(value, bytes):
        value = decode_text(value)
    return "" if value is None else " ".join(str(value).split())
