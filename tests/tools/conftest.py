import pytest

from planloom.tools.files import file_tools


class Toolbox:
    """Calls tools, and their `ask` hints, by name."""

    def __init__(self, tools):
        self.tools = {tool.name: tool for tool in tools}

    def __getattr__(self, name):
        return lambda **args: self.tools[name].invoke(args)

    def ask(self, name, seen=None, **args):
        return self.tools[name].metadata["ask"](args, seen)


@pytest.fixture(scope="session")
def toolbox():
    return Toolbox


@pytest.fixture
def root(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def files(root):
    return Toolbox(file_tools(root))


@pytest.fixture
def put(root):
    def put(name, content="text\n"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return root / name

    return put


@pytest.fixture(scope="session")
def pdf():
    def pdf(*pages):
        from io import BytesIO

        from pypdf import PdfWriter
        from pypdf.generic import DictionaryObject, NameObject, StreamObject

        def entries(**values):
            return DictionaryObject({NameObject(f"/{k}"): v for k, v in values.items()})

        writer, saved = PdfWriter(), BytesIO()
        font = entries(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
        for text in pages:
            page, stream = writer.add_blank_page(300, 300), StreamObject()
            stream.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
            page.update(entries(Resources=entries(Font=entries(F=font))))
            page.replace_contents(stream)
        writer.write(saved)
        return saved.getvalue()

    return pdf
