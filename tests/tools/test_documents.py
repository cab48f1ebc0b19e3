import io
import zipfile

from pypdf import PdfWriter
from pypdf.annotations import Text
from pypdf.generic import DictionaryObject, NameObject, RectangleObject, TextStringObject

from planloom.remarks import collecting

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006"
NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:p="http://schemas.openxmlformats.org/presentationml/2006/main" '
    'xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main" '
    f'xmlns:m="{OFFICE}/math" xmlns:r="{OFFICE}/relationships" '
    'xmlns="http://schemas.openxmlformats.org/package/2006/relationships"'
)


def package(parts):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name, (root, content) in parts.items():
            archive.writestr(name, f"<{root} {NAMESPACES}>{content}</{root}>")
    return saved.getvalue()


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def test_a_pdf_is_read_and_searched_by_page(files, put, pdf):
    put("a.pdf", pdf("Battery is poor", "", "Sound is good"))
    assert [match["line"] for match in files.search_files(pattern="is good")["matches"]] == [8]
    with collecting() as remarks:
        assert files.read_file(path="a.pdf") == (
            "[page 1]\nBattery is poor\n\n[page 2]\n[no text on this page]\n\n"
            "[page 3]\nSound is good\n"
        )
    assert "page 2" in remarks[0]
    put("a.pdf", pdf("Revised"))
    assert "Revised" in files.read_file(path="a.pdf")


def test_a_pdf_table_keeps_its_columns_however_it_was_drawn(files, put, pdf):
    moves = [(0, -20, "a long list of little items"), (0, -20, "tea"), (150, 40, "in")]
    moves += [(0, -20, "7"), (50, 20, "out"), (0, -40, "9")]
    put("a.pdf", pdf("item" + "".join(f") Tj {x} {y} Td ({text}" for x, y, text in moves)))
    _, head, first, second = files.read_file(path="a.pdf").splitlines()
    assert first.startswith("a long list of little items  ")
    assert (first.index("7"), second.index("9")) == (head.index("in"), head.index("out"))


def test_a_pdf_shows_form_values_in_place_and_comments(files, root, pdf):
    writer = PdfWriter(io.BytesIO(pdf("City:")))
    field = {
        "/Subtype": NameObject("/Widget"),
        "/T": TextStringObject("f1"),
        "/V": TextStringObject("杭州"),
        "/Rect": RectangleObject((50, 196, 120, 210)),
    }
    writer.add_annotation(0, DictionaryObject({NameObject(k): v for k, v in field.items()}))
    writer.add_annotation(0, Text(rect=(0, 0, 9, 9), text="Moved in May"))
    writer.write(root / "a.pdf")
    assert files.read_file(path="a.pdf") == "[page 1]\nCity: [f1: 杭州]\n[comment: Moved in May]\n"


def test_a_word_file_shows_tables_equations_fields_and_comments(files, put):
    box = '<w:ffData><w:name w:val="ok"/><w:checkBox><w:checked/></w:checkBox></w:ffData>'
    cells = "".join(f"<w:tc><w:p>{run(text)}</w:p></w:tc>" for text in ("电池", "", "9 h"))
    body = (
        f'<w:p>{run("Price")}<w:r><w:commentReference w:id="1"/></w:r></w:p>'
        f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>"
        "<w:p><m:oMath><m:f><m:num><m:r><m:t>a</m:t></m:r></m:num>"
        "<m:den><m:r><m:t>b</m:t></m:r></m:den></m:f></m:oMath></w:p>"
        f'<w:p>{run("Agreed")}<w:r><w:fldChar w:fldCharType="begin">{box}</w:fldChar></w:r>'
        '<w:r><w:fldChar w:fldCharType="end"/></w:r></w:p>'
    )
    comment = f'<w:comment w:id="1" w:author="Legal"><w:p>{run("Too high")}</w:p></w:comment>'
    parts = {
        "word/document.xml": ("w:document", f"<w:body>{body}</w:body>"),
        "word/comments.xml": ("w:comments", comment),
        "word/header1.xml": ("w:hdr", f"<w:p>{run('Draft')}</w:p>"),
    }
    put("a.docx", package(parts))
    assert set(files.read_file(path="a.docx").splitlines()) >= {
        "| 电池 |  | 9 h |",
        r"$\frac{a}{b}$",
        '[field ok in "Agreed": checked]',
        '[comment by Legal on "Price": Too high]',
        "[page header: Draft]",
    }


def test_a_presentation_shows_slides_and_comments(files, put):
    shape = "<p:sp><p:txBody><a:p><a:r><a:t>Sales rose</a:t></a:r></a:p></p:txBody></p:sp>"
    link = f'<Relationship Id="r1" Type="{OFFICE}/relationships/slide" Target="slides/s.xml"/>'
    parts = {
        "ppt/presentation.xml": ("p:presentation", '<p:sldIdLst><p:sldId r:id="r1"/></p:sldIdLst>'),
        "ppt/_rels/presentation.xml.rels": ("Relationships", link),
        "ppt/slides/s.xml": ("p:sld", f"<p:cSld><p:spTree>{shape}</p:spTree></p:cSld>"),
        "ppt/comments/c.xml": ("p:cmLst", "<p:cm><p:text>By how much?</p:text></p:cm>"),
    }
    put("a.pptx", package(parts))
    assert files.read_file(path="a.pptx") == "Sales rose\n\n[comment: By how much?]\n"
