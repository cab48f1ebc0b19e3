import os
import random
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import ToolException

from planloom.tools.files import file_tools

SIZES = [(1, 14), (1, 3), (0, 3)]  # of a text, and of what is replaced in it by what


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("", "gbk"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
    ],
)
def test_writes_keep_encoding_line_ends_and_mode(files, put, bom, encoding):
    path = put("a.py", f"{bom}# 登录接口\r\nx = 1\r\ny = 2\r\n".encode(encoding))
    path.chmod(0o750)
    files.edit_file(path="a.py", old="x = 1\ny", new="x = '\\1'\n# 密码\ny")
    assert path.read_bytes() == f"{bom}# 登录接口\r\nx = '\\1'\r\n# 密码\r\ny = 2\r\n".encode(
        encoding
    )
    files.write_file(path="a.py", content="退出\n")
    assert path.read_bytes() == f"{bom}退出\r\n".encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o750


def test_an_edit_leaves_other_lines_their_own_ends(files, put):
    path = put("a.txt", "a\r\nb\nc\r\n")
    files.edit_file(path="a.txt", old="c", new="d")
    assert path.read_bytes() == b"a\r\nb\nd\r\n"


def test_a_write_makes_folders_and_goes_through_links(files, root):
    assert files.write_file(path="out/a.md", content="é") == {
        "ok": True,
        "path": "out/a.md",
        "bytes": 2,
    }
    (root / "link").symlink_to("out/a.md")
    files.write_file(path="link", content="new")
    assert (root / "out/a.md").read_text() == "new"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"old": "é", "new": "e"}, "2 times"),
        ({"old": "é", "new": "e", "replace_all": "false"}, "2 times"),
        ({"old": "tea", "new": ""}, "is not in"),
        ({"old": "", "new": "x"}, "empty"),
        ({"old": "caf"}, "Give either"),
        ({"edits": [{"old": "caf", "new": "x"}, {"old": "tea", "new": ""}]}, "edit 2 is not in"),
        ({"old": "café", "new": "咖啡"}, "has no '咖'"),
        ({"path": "b.txt", "old": "a", "new": "b"}, "does not exist"),
        ({"path": "sub/.git/hooks/pre-commit", "old": "a", "new": "b"}, "inside .git"),
        ({"path": "a.docx", "old": "a", "new": "b"}, "Only text files"),
    ],
)
def test_a_bad_edit_fails_before_asking_and_changes_nothing(files, put, args, cause):
    path = put("a.txt", "café thé".encode("cp1252"))
    with pytest.raises(ToolException, match=cause):
        files.ask("edit_file", **{"path": "a.txt", **args})
    with pytest.raises(ToolException, match=cause):
        files.edit_file(**{"path": "a.txt", **args})
    assert path.read_text("cp1252") == "café thé"


def test_a_full_disk_leaves_the_old_file(files, put, root, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = put("a.txt", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolException, match="No space left"):
        files.write_file(path="a.txt", content="new")
    assert list(root.iterdir()) == [path]
    assert path.read_text() == "old"


def test_edits_side_by_side_all_land(files, put):
    path = put("a.txt", "".join(f"<{n}>" for n in range(16)))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: files.edit_file(path="a.txt", old=f"<{n}>", new="x"), range(16)))
    assert path.read_text() == "x" * 16


def test_approval_shows_a_diff_and_writes_nothing(files, put, root):
    put("a.txt", "".join(f"{n}\r\n" for n in range(1, 21)))
    assert (
        files.ask("edit_file", path="a.txt", old="10", new="ten")
        == "--- a.txt\n+++ a.txt\n@@\n-10\n+ten\n"
    )
    assert files.ask("write_file", path="new/b.txt", content="hi\n").endswith("\n+hi\n")
    assert os.listdir(root) == ["a.txt"]
    assert files.tools["write_file"].metadata["idempotentHint"]
    assert "idempotentHint" not in files.tools["edit_file"].metadata


def test_several_edits_are_made_in_order(files, put):
    path = put("a.txt", "a b b\n")
    edits = [{"old": "a", "new": "b"}, {"old": "b", "new": "c", "replace_all": True}]
    files.edit_file(path="a.txt", edits=edits)
    assert path.read_text() == "c c c\n"
    assert all(files.tools[name].metadata["rerun"] for name in ("edit_file", "write_file"))


def test_what_an_edit_shows_changes_only_if_someone_else_changes_its_lines(
    toolbox, files, put, root
):
    path = put("a.py", "import a\nimport b, c\n")
    first, second, third = ({"path": "a.py", "old": x, "new": f"{x}\nimport z"} for x in "abc")
    shown = [files.ask("edit_file", **edit) for edit in (second, third)]
    files.edit_file(**first)
    assert toolbox(file_tools(root)).ask("edit_file", **second) == shown[0]
    files.edit_file(**second)
    assert files.ask("edit_file", **third) == shown[1]
    path.write_text("import c  # keep\n")
    assert "-import c  # keep\n" in files.ask("edit_file", **third)


def test_an_edit_shows_every_line_that_it_changes(files, put):
    rng = random.Random(3)
    for _ in range(300):
        text, old, new = ("".join(rng.choices("ab\n", k=rng.randint(n, m))) for n, m in SIZES)
        if old in text:
            put("a.txt", text)
            diff = files.ask("edit_file", path="a.txt", old=old, new=new, replace_all=True)
            lines = Counter(text.splitlines())
            for line in diff.splitlines()[2:]:
                lines[line[1:]] += {"+": 1, "-": -1}.get(line[0], 0)
            assert lines == Counter(text.replace(old, new).splitlines()), (text, old, new)


def test_the_diff_shown_is_the_change_made(files, put, root):
    rng = random.Random(1)
    for size in [0, 1, 2, 5000, *range(3, 40)]:
        old = [f"{rng.randrange(3)}\n" for _ in range(size)]
        new = [line if rng.random() < 0.9 else rng.choice(["", "x\ny\n"]) for line in old]
        new.insert(rng.randint(0, size), "added\n")
        content = "".join(new)[: rng.choice([-1, None])]
        path = put("a.txt", "".join(old))
        diff = files.ask("write_file", path="a.txt", content=content)
        command = ["git", "apply", "-p0", "--unidiff-zero"]
        subprocess.run(command, input=diff, text=True, cwd=root, check=True)
        assert path.read_text() == content
