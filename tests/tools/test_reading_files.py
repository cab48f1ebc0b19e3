import base64
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from langchain_core.tools import ToolException

from planloom.errors import UsageError
from planloom.remarks import collecting
from planloom.tools.files import file_tools, search

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
CHINESE = "这款耳机的音质很好，\n但是电池续航一般。\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(CHINESE, name) for name in ("utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-be")],
        ("x = 1\n" * 50_000 + CHINESE, "utf-8"),
        ("订单,客户,金额\n00123,张三,12.5\n00124,李四,30\n", "gbk"),
        ("주문,고객,금액\n00123,김철수,12.5\n", "cp949"),
        ("Καλημέρα, η παραγγελία σας στάλθηκε.\n", "cp1253"),
        ("Siparişiniz yarın kargoya verilecek, teşekkürler.\n", "cp1254"),
        ("ご注文ありがとうございます。\n", "euc-jp"),
        ("GIF89a is a format, and ~{ a brace\n", "utf-8"),
        ("São Paulo\nPeña\n", "cp1252"),
        ("imię,miasto\nŁukasz,Łódź\n", "cp1250"),
        ("имя,город\nИван,Москва\n", "cp1251"),
        ("名前,都市\n田中,東京です\n", "cp932"),
        ("姓名,城市\n張三,臺北\n李四,高雄\n", "big5"),
        ("\x1b[31mred\x1b[0m\n", "utf-8"),
        ("", "utf-8"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_text_reads_the_same_however_it_was_saved(files, put, text, encoding):
    put("a.txt", text.replace("\n", "\r\n").encode(encoding))
    assert files.read_file(path="a.txt") == text


def test_a_guessed_encoding_is_reported_and_can_be_overruled(files, put):
    path = put("a.txt", "tea,£5\n".encode("cp1252"))
    with collecting() as remarks:
        assert files.read_file(path="a.txt", encoding="cp1252") == "tea,£5\n"
        assert remarks == []
        files.read_file(path="a.txt")
        files.search_files(pattern="tea")
    assert "pass `encoding`" in remarks[0] and "such as a.txt" in remarks[1]
    files.edit_file(path="a.txt", old="£", new="¥", encoding="cp1252")
    assert path.read_text("cp1252") == "tea,¥5\n"
    for wrong, cause in (("utf-8", "does not read as"), ("rot13", "not an encoding")):
        with pytest.raises(ToolException, match=cause):
            files.read_file(path="a.txt", encoding=wrong)


def test_an_image_is_a_content_block(files, put):
    put("logo", PNG)
    block = {"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}
    assert files.read_file(path="logo") == [block]


def test_a_range_gives_those_lines(files, put):
    put("a.txt", "1\n2\x0c\n3\n4")
    assert files.read_file(path="a.txt", start_line=2, end_line=3) == "2\x0c\n3\n"
    assert files.read_file(path="a.txt", start_line=4, end_line=99) == "4"
    assert files.read_file(path="a.txt", start_line=3, line_numbers=True) == "3\t3\n4\t4"
    with pytest.raises(ToolException, match="past the end"):
        files.read_file(path="a.txt", start_line=5)


def test_what_cannot_be_read_names_the_cause(files, put, root, pdf):
    put("scan.pdf", pdf(""))
    put("cut.docx", b"PK\x03\x04cut")
    put("dir/program", b"\x7fELF\x02\x01" + bytes(50))
    put("poster.png", PNG + bytes(4_000_000))
    os.truncate(put("huge.log"), 50_000_001)
    os.mkfifo(root / "pipe")
    causes = {
        "scan.pdf": "OCR",
        "cut.docx": "damaged",
        "dir/program": "not a text file",
        "poster.png": "scale it down",
        "huge.log": "limit of 50 MB",
        "pipe": "not a regular file",
        "dir": "is a folder",
        "none.txt": "does not exist",
        "a\0b": "not a valid path",
        "x" * 5000: "too long",
    }
    for path, cause in causes.items():
        with pytest.raises(ToolException, match=cause):
            files.read_file(path=path)
    assert files.search_files(pattern="x")["unreadable"] == ["cut.docx", "huge.log", "scan.pdf"]


def test_a_path_that_one_tool_returns_works_in_the_next(files, put):
    names = [
        "a b/[id].tsx",
        "C:/x.txt",
        "评论/一.md",
        "back\\slash",
        "~$x",
        os.fsdecode(b"\xd6\xd0"),
    ]
    for name in names:
        put(name, "old\n")
    listed = files.list_files()
    assert len(listed) == len(names)
    json.dumps(listed, ensure_ascii=False).encode()
    for path in listed:
        assert files.edit_file(path=path, old="old", new="new")["path"] == path
        (match,) = files.search_files(pattern="new", path=path)["matches"]
        assert files.read_file(path=match["path"]) == "new\n"


def test_absolute_and_backslash_paths_reach_the_same_file(files, put, root):
    put("src/a.py")
    for path in (str(root / "src/a.py"), "src\\a.py", "./src/../src/a.py"):
        assert files.list_files(path=path) == ["src/a.py"]


def test_nothing_outside_the_workspace_is_reached(files, root):
    outside = root.with_name("workspace-2")
    outside.mkdir()
    (outside / "a.txt").write_text("private")
    (root / "folder").symlink_to(outside)
    (root / "file").symlink_to(outside / "a.txt")
    (root / "dangling").symlink_to(outside / "new.txt")
    (root / "loop").symlink_to(root / "loop")
    paths = ["../workspace-2/a.txt", str(outside / "a.txt"), "folder/a.txt", "file", "dangling"]
    for path in [*paths, "loop/../file", "C:\\Users\\a.txt"]:
        with pytest.raises(ToolException, match="outside the workspace"):
            files.read_file(path=path)
        with pytest.raises(ToolException, match="outside the workspace"):
            files.write_file(path=path, content="x")
    assert files.list_files() == []
    assert [path.read_text() for path in outside.iterdir()] == ["private"]


def test_secrets_are_refused_by_every_tool(files, put, root):
    names = [".env", "app/.ENV.local", "prod.env", ".ssh/config", "id_rsa", ".planloom/x"]
    names += [".langgraph_api/x", "tls.key", ".git/config"]
    for name in names:
        put(name, "hunter2")
    put("account.json", json.dumps({"hunter2": "-----BEGIN PRIVATE KEY-----\n" + "A" * 64}))
    (root / "notes.txt").symlink_to(root / ".env")
    put(".env.example", "hunter2")
    for path in [*names, "account.json", "notes.txt"]:
        for call in (files.read_file, files.read_table, files.profile_table):
            with pytest.raises(ToolException, match="protected"):
                call(path=path)
        with pytest.raises(ToolException, match="protected"):
            files.ask("write_file", path=path, content="")
    for folder, expected in ((".", [".env.example"]), (".git", [])):
        found = files.search_files(pattern="hunter2", path=folder)["matches"]
        assert [match["path"] for match in found] == expected


def test_deny_takes_paths_and_globs(toolbox, put, root):
    for name in ("a.txt", "hr/pay.txt", "src/x.log", "run[1].db", "run[1].db-journal"):
        put(name)
    files = toolbox(file_tools(root, write=False, deny=["hr/", "*.log", root / "run[1].db"]))
    assert files.list_files() == ["a.txt"]
    assert all(tool.metadata["readOnlyHint"] for tool in files.tools.values())
    with pytest.raises(ToolException, match="protected"):
        files.read_file(path="hr/pay.txt")


def test_the_journal_is_refused_and_keeps_its_lock(files, root):
    with closing(sqlite3.connect(root / "runs", isolation_level=None)) as db:
        db.executescript("pragma journal_mode=wal; create table planloom_journal(x)")
        assert files.search_files(pattern="planloom") == {"matches": [], "unreadable": []}
        for path in ("runs", "runs-wal", "runs-shm"):
            with pytest.raises(ToolException, match="protected"):
                files.read_file(path=path)
        # Another process removes the log on closing, if it finds no lock on the database.
        visit = "import sqlite3; c = sqlite3.connect('runs'); c.execute('pragma schema_version')"
        subprocess.run([sys.executable, "-c", f"{visit}; c.close()"], cwd=root, check=True)
        assert (root / "runs-wal").exists()
    with pytest.raises(ToolException, match="protected"):
        files.write_file(path="runs", content="")


def test_listing_takes_globs_and_skips_installed_code(files, put):
    for name in ("a.py", "src/b.py", "src/c.JS", "node_modules/d.js", "env/pyvenv.cfg", "env/e.py"):
        put(name)
    assert files.list_files(glob="*.{py,js}") == ["a.py", "src/b.py", "src/c.JS"]
    assert files.list_files(glob="**/*.py") == ["a.py", "src/b.py"]
    assert files.list_files(path="src", glob="src/*.py") == ["src/b.py"]
    assert files.list_files(path="node_modules") == ["node_modules/d.js"]
    with pytest.raises(ToolException, match="does not exist"):
        files.list_files(path="missing")


def test_search_gives_each_matching_line_once(files, put):
    put("a.py", "登录\r\n\r\n401 401\r\nok\r\n".encode("gbk"))
    put("min.js", "x" * 9000 + "401" + "x" * 9000)
    first, long = files.search_files(pattern="401")["matches"]
    assert first == {"path": "a.py", "line": 3, "text": "401 401"}
    assert long["text"] == "…" + "x" * 250 + "401" + "x" * 247 + "…"
    assert [m["line"] for m in files.search_files(pattern="^$|^OK$")["matches"]] == [2, 4]
    assert files.search_files(pattern="OK", ignore_case=False)["matches"] == []


def test_a_match_comes_with_the_lines_around_it(files, put):
    put("a.txt", "a\nb\nc\nd\n")
    found = files.search_files(pattern="a|c", context=1)["matches"]
    assert [match["context"] for match in found] == ["1\ta\n2\tb\n", "2\tb\n3\tc\n4\td\n"]


def test_a_search_that_cannot_finish_says_why(files, put, monkeypatch):
    put("many.txt", "b\n" * 10_001 + "a" * 60 + "!")
    with pytest.raises(ToolException, match="Over 10,000 lines"):
        files.search_files(pattern="b")
    with pytest.raises(ToolException, match="not a regular expression"):
        files.search_files(pattern="login(")
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0.1)
    with pytest.raises(ToolException, match="simplify the pattern"):
        files.search_files(pattern="(a|aa)+$")


def test_a_missing_workspace_is_a_usage_error(root):
    with pytest.raises(UsageError, match="not a folder"):
        file_tools(root / "missing")


def test_building_the_tools_imports_no_heavy_library():
    code = """
import sys
from planloom.tools import command, files, mcp, web
files.file_tools(), command.command_tools(), web.web_tools()
heavy = "anydoc ddgs fastmcp matplotlib mcp pdfplumber python_calamine trafilatura wcmatch"
print(*set(heavy.split()) & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
