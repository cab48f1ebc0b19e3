import os
from contextlib import contextmanager

import pytest
from langchain_core.tools import ToolException

from planloom.remarks import current_turn
from planloom.tools.files import changed_files, history, undo


@contextmanager
def turn(name):
    token = current_turn.set(name)
    try:
        yield
    finally:
        current_turn.reset(token)


def test_a_turn_is_listed_and_undone(files, put, root):
    script, empty = put("a.sh", b"echo 1\r\n"), put("empty", "")
    script.chmod(0o750)
    with turn("t"):
        files.edit_file(path="a.sh", old="1", new="2")
        files.edit_file(path="a.sh", old="2", new="3")
        files.write_file(path="empty", content="x")
        files.write_table(path="b.xlsx", rows=[{"n": 1}])
    listed = [(each.path, each.created) for each in changed_files(root, "t")]
    assert listed == [("a.sh", False), ("b.xlsx", True), ("empty", False)]
    result = undo(root, "t")
    assert (result.restored, result.removed, result.left) == (["a.sh", "empty"], ["b.xlsx"], {})
    assert (script.read_bytes(), script.stat().st_mode & 0o777) == (b"echo 1\r\n", 0o750)
    assert (empty.read_text(), files.list_files()) == ("", ["a.sh", "empty"])
    assert changed_files(root, "t") == undo(root, "t").restored == []


def test_nothing_is_kept_outside_a_turn(files, root):
    files.write_file(path="a.txt", content="x")
    assert changed_files(root, "t") == [] and os.listdir(root) == ["a.txt"]


def test_a_later_change_is_never_overwritten(files, put, root):
    paths = [put(name, "0") for name in "abc"]
    with turn("first"):
        for name in "abcd":
            files.write_file(path=name, content="1")
    put("a", "by hand"), put("d", "by hand"), paths[2].unlink()
    with turn("second"):
        files.write_file(path="b", content="2")
    assert list(undo(root, "first").left) == list("abcd")
    assert [(root / name).read_text() for name in "abd"] == ["by hand", "2", "by hand"]
    assert undo(root, "second").restored == undo(root, "first").restored == ["b"]
    assert paths[1].read_text() == "0" and not paths[2].exists()


def test_a_change_between_two_writes_of_a_turn_survives(files, put, root):
    with turn("t"):
        files.write_file(path="a", content="1")
        path = put("a", "1 by hand")
        files.edit_file(path="a", old="1", new="2")
    assert "mid-turn" in undo(root, "t").left["a"]
    assert path.read_text() == "1 by hand"


def test_a_write_that_failed_is_not_listed_and_spoils_no_other(files, put, root, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = put("a", "0")
    with turn("t"), monkeypatch.context() as patch:
        files.write_file(path="a", content="1")
        patch.setattr(os, "fsync", full)
        for name in "ab":
            with pytest.raises(ToolException, match="No space left"):
                files.write_file(path=name, content="2")
    assert [each.path for each in changed_files(root, "t")] == ["a"]
    assert undo(root, "t").restored == ["a"] and path.read_text() == "0"


def test_the_oldest_turns_make_room(files, put, root, monkeypatch):
    monkeypatch.setattr(history, "MAX_TURNS", 3)
    monkeypatch.setattr(history, "MAX_BYTES", 500_000)
    for name in "abcd":
        with turn(name):
            files.write_file(path=name, content="x")
    assert [len(changed_files(root, name)) for name in "abcd"] == [0, 1, 1, 1]
    with turn("large"):
        for name in "ef":
            put(name, "x" * 300_000)
            files.write_file(path=name, content="y")
    assert (root / ".planloom/undo.db").stat().st_size < 500_000
    result = undo(root, "large")
    assert result.restored == ["e"] and "No copy" in result.left["f"]
