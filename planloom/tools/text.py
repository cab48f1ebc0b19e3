"""Bytes to text and back, and the text of PDF and Word files."""

import codecs
import io
import re
import zipfile
from dataclasses import dataclass

from langchain_core.tools import ToolException

MB = 1_000_000
MAX_UNPACKED = 500 * MB
MAX_PDF_PAGES = 5_000

# Among all known code pages, a short file is too easily taken for one that nobody saves in.
_ENCODINGS = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5hkscs", "cp932", "cp949"),
    *("cp1252", "cp1250", "cp1251"),
)
_TELLING_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][0-9\x40-\xff]*")
_BINARY = re.compile("[\0-\x06\x0e-\x19]")


class NotText(ToolException):
    """The bytes are no text in any usual encoding."""


@dataclass(frozen=True)
class Decoded:
    raw: str
    """The text with its own line ends."""
    encoding: str = "utf-8"
    bom: str = ""

    @property
    def text(self) -> str:
        return with_newline(self.raw, "\n")

    @property
    def newline(self) -> str:
        """The line end that the text uses most."""
        crlf = self.raw.count("\r\n")
        counts = {
            "\n": self.raw.count("\n") - crlf,
            "\r\n": crlf,
            "\r": self.raw.count("\r") - crlf,
        }
        return max(counts, key=counts.__getitem__)

    def encode(self, raw: str) -> bytes:
        return (self.bom + raw).encode(self.encoding)


def with_newline(text: str, newline: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n", newline)


def decode(data: bytes, name: str) -> Decoded:
    try:
        encoding, text = "utf-8", data.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        encoding = _detect(data)
        try:
            text = data.decode(encoding) if encoding else "\0"
        except UnicodeDecodeError as error:
            raise ToolException(
                f"{name} reads as {encoding} up to byte {error.start}, where it is damaged or "
                "changes encoding. Save it again as UTF-8."
            ) from None
        if _BINARY.search(text):
            raise NotText(f"{name} is not a text file: it holds binary bytes, such as NUL.")
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    return Decoded(text.removeprefix(bom), encoding, bom)


def _detect(data: bytes) -> str:
    import chardet

    # ASCII says nothing about a code page, and drowns the few words that do.
    words = (word[0] for word, _ in zip(_TELLING_WORD.finditer(data), range(5000), strict=False))
    # Latin words go between spaces. Chinese ones would then be taken for Korean, which has spaces.
    spaced = (word + (b"\n" if len(word) > 1 and min(word) > 127 else b" ") for word in words)
    sample = data if b"\0" in data else b"".join(spaced).rstrip()
    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if found in ("utf-16", "utf-32"):  # named with its byte order, so that a write keeps it
        return found + ("-le" if data.startswith(codecs.BOM_LE) else "-be")
    return found or ""


def document_text(data: bytes, name: str) -> str:
    """The text of a PDF, a docx or a text file, with "\\n" for every line end."""
    lower = name.lower()
    if lower.endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")):
        raise ToolException(f"{name} is a spreadsheet: use read_table.")
    if lower.endswith(".doc"):
        raise ToolException(f"{name} is in Word's old format: save it as docx.")
    is_pdf = data.startswith(b"%PDF-") or lower.endswith(".pdf")
    if not is_pdf and not lower.endswith(".docx"):
        return decode(data, name).text
    try:
        return with_newline(_pdf_text(data, name) if is_pdf else _docx_text(data, name), "\n")
    except ToolException:
        raise
    except Exception as error:  # the parsers raise many kinds on a damaged file
        raise ToolException(f"{name} is damaged or needs a password ({error}).") from error


def check_unpacked_size(data: bytes, name: str) -> None:
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
                raise ToolException(f"{name} unpacks to over {MAX_UNPACKED // MB} MB: split it.")


def _pdf_text(data: bytes, name: str) -> str:
    import pypdf

    pages = pypdf.PdfReader(io.BytesIO(data)).pages
    if len(pages) > MAX_PDF_PAGES:
        raise ToolException(f"{name} has over {MAX_PDF_PAGES:,} pages: split it.")
    texts = [page.extract_text().strip() for page in pages]
    if not any(texts):
        raise ToolException(f"{name} holds no text. If it is a scan, run OCR on it first.")
    return "\n".join(
        f"[page {number}]\n{text or '[no text on this page]'}\n"
        for number, text in enumerate(texts, 1)
    )


def _docx_text(data: bytes, name: str) -> str:
    import lxml.html  # type: ignore[import-untyped]
    import mammoth  # type: ignore[import-untyped]

    check_unpacked_size(data, name)
    # By way of HTML, since mammoth's raw text loses footnotes and the rows of tables.
    html = mammoth.convert_to_html(io.BytesIO(data), convert_image=lambda image: []).value
    body = lxml.html.fragment_fromstring(html, create_parent=True)
    for block in body.iter("p", "li", "br", "h1", "h2", "h3", "h4", "h5", "h6"):
        block.tail = "\n" + (block.tail or "")
    for nested in body.xpath("//li/ul | //li/ol"):
        nested.text = "\n"
    for row in reversed(list(body.iter("tr"))):
        cells = [" ".join(cell.text_content().split()) for cell in row]
        row.clear()
        row.text = " | ".join(cells) + "\n"
    return str(body.text_content())
