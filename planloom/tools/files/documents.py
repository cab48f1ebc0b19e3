"""The text of a PDF, a word processor's document or a presentation."""

import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from langchain_core.tools import ToolException

from planloom.extras import missing_extra
from planloom.remarks import remark
from planloom.tools.files.archives import attribute, open_archive, parser_errors
from planloom.tools.files.text import decode, with_newline

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DOCUMENTS = (".pdf", ".doc", ".docx", ".docm", ".odt", ".epub", ".ppt", ".pptx", ".pptm", ".odp")

_COMMENTS = re.compile(r"word/comments\.xml|ppt/comments/[^/]+\.xml")
_MARGINS = re.compile(r"word/(header|footer)\d*\.xml")


def is_document(data: bytes, name: str) -> bool:
    return data.startswith((b"%PDF-", b"{\\rtf")) or name.lower().endswith(DOCUMENTS)


def document_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text of a document or a text file, with "\\n" for every line end."""
    if name.lower().endswith(SPREADSHEETS):
        raise ToolException(f"{name} is a spreadsheet: use read_table.")
    # An encoding says that the file is plain text, whatever it looks like.
    if encoding or not is_document(data, name):
        return decode(data, name, encoding).text
    if message := missing_extra("documents", f"Reading {name}"):
        raise ToolException(message)
    with parser_errors(name):
        if data.startswith(b"%PDF-") or name.lower().endswith(".pdf"):
            from planloom.tools.files.pdf import pdf_text

            return with_newline(pdf_text(data, name), "\n")
        return with_newline(_office_text(data, name), "\n")


def _office_text(data: bytes, name: str) -> str:
    import anydoc

    archive = open_archive(data, name)
    kind = anydoc.format_from_bytes(data) or anydoc.format_from_path(name)
    text = anydoc.to_markdown_bytes(data, kind, ocr="reject")  # "hosted" would upload the file
    if archive is None:
        return text
    if any(re.search(r"(^|/)(media|Pictures)/.", part) for part in archive.namelist()):
        remark(f"The pictures in {name} were not read.")
    additions = "".join(f"{line}\n" for line in dict.fromkeys(_left_out(archive)))
    return f"{text}\n{additions}" if additions else text


def _left_out(archive: zipfile.ZipFile) -> Iterator[str]:
    """What anydoc does not convert: comments, page headers and Word's older form fields."""
    parts = archive.namelist()
    anchors: dict[str | None, str] = {}
    body = archive.read("word/document.xml") if "word/document.xml" in parts else b""
    if b"ffData" in body or b"commentReference" in body:
        for paragraph in ElementTree.fromstring(body).iterfind(".//{*}p"):
            text = _text(paragraph)[:80]
            for mark in paragraph.iterfind(".//{*}commentReference"):
                anchors[attribute(mark, "id")] = f' on "{text}"'
            for field in paragraph.iterfind(".//{*}ffData"):
                if value := _choice(field):
                    label = attribute(field.find("{*}name"), "val")
                    yield f'[field {label} in "{text}": {value}]'
    for part in parts:
        if _COMMENTS.fullmatch(part):
            for comment in ElementTree.fromstring(archive.read(part)):
                author = attribute(comment, "author")
                place = anchors.get(attribute(comment, "id"), "")
                yield f"[comment{f' by {author}' if author else ''}{place}: {_text(comment)}]"
        elif (margin := _MARGINS.fullmatch(part)) and (
            text := _text(ElementTree.fromstring(archive.read(part)))
        ):
            yield f"[page {margin[1]}: {text}]"


def _choice(field: Element) -> str | None:
    if (box := field.find("{*}checkBox")) is not None:
        state = next(iter(box.findall("{*}checked") or box.findall("{*}default")), None)
        is_off = state is None or attribute(state, "val") in ("0", "false", "off")
        return "not checked" if is_off else "checked"
    if entries := field.findall("{*}ddList/{*}listEntry"):
        chosen = attribute(field.find("{*}ddList/{*}result"), "val")
        default = attribute(field.find("{*}ddList/{*}default"), "val")
        return attribute(entries[int(chosen or default or 0)], "val")
    return None


def _text(element: Element) -> str:
    paragraphs = element.findall(".//{*}p") or [element]
    runs = ("".join(run.text or "" for run in each.iterfind(".//{*}t")) for each in paragraphs)
    return " ".join(filter(None, runs)) or element.findtext("{*}text", "")
