"""The zip archives that Word, PowerPoint and Excel files are."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import Element

from langchain_core.tools import ToolException

from planloom.tools.files.text import MB

MAX_UNPACKED = 500 * MB


@contextmanager
def parser_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ToolException:
        raise
    except Exception as error:  # the parsers raise many kinds on a damaged file
        raise ToolException(f"{name} is damaged or needs a password ({error}).") from error


def open_archive(data: bytes, name: str) -> zipfile.ZipFile | None:
    if not data.startswith(b"PK"):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
        raise ToolException(f"{name} unpacks to over {MAX_UNPACKED // MB} MB: split it.")
    return archive


def repacked(archive: zipfile.ZipFile) -> bytes:
    """A copy with regular headers. Some exporters write ones that stricter readers refuse."""
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as target:
        for entry in {entry.filename: entry for entry in archive.infolist()}.values():
            target.writestr(entry.filename.replace("\\", "/"), archive.read(entry))
    return copy.getvalue()


def attribute(element: Element | None, name: str) -> str | None:
    """An attribute in any namespace: the Strict and Transitional formats use different ones."""
    found = {} if element is None else element.attrib
    return next((value for key, value in found.items() if key.rpartition("}")[2] == name), None)
