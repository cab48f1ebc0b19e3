from pathlib import Path

from tests.cli.conftest import as_json, planloom, python_file


def turn(source, *words):
    return planloom("run", "--plan", python_file(source), "--approve", "write_file", *words)


def test_a_turns_files_are_listed_and_undo_puts_them_back_from_any_folder(folder, monkeypatch):
    Path("old.txt").write_text("before")
    said = turn('write_file("old.txt", "after")\nwrite_file("new.txt", "")', "--thread", "t").stderr
    assert "Changed 2 files. To undo: planloom undo t\n  new.txt (new)\n  old.txt\n" in said
    assert as_json("show")["changed_files"] == ["new.txt", "old.txt"]
    monkeypatch.chdir(folder.parent)
    undo = ("undo", "--db", "work/.planloom/runs.db")
    assert planloom(*undo).stdout == "Restored old.txt\nRemoved new.txt\n"
    assert (folder / "old.txt").read_text() == "before" and not (folder / "new.txt").exists()
    assert "left to undo" in planloom(*undo, status=2).stderr


def test_undo_leaves_a_file_that_was_changed_since():
    turn('write_file("a.txt", "ours")\nwrite_file("b.txt", "ours")')
    Path("a.txt").write_text("theirs")
    assert "Not restored: a.txt. It was changed" in planloom("undo", status=3).stderr
    assert Path("a.txt").read_text() == "theirs" and not Path("b.txt").exists()


def test_each_undo_goes_back_one_turn_that_wrote():
    for source in ('write_file("a.txt", "one")', 'write_file("a.txt", "two")', "answer('Hi')"):
        said = turn(source, "--thread", "t").stderr
    assert "Changed" not in said
    planloom("undo")
    assert Path("a.txt").read_text() == "one"
    planloom("undo")
    assert not Path("a.txt").exists()
