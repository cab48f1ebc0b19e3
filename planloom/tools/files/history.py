"""What each turn's file tools replaced, so that the turn can be listed and undone."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from langchain_core.tools import ToolException

from planloom.errors import StorageError
from planloom.remarks import current_turn, remark
from planloom.tools.files.saving import Target, digest, locked, replace_file
from planloom.tools.files.text import MB
from planloom.tools.files.workspace import StrPath, Workspace, os_errors

MAX_TURNS = 50
MAX_BYTES = 200 * MB

_FILE = ".planloom/undo.db"
# A row is stored before its write, so the file is ours if it has either the `previous` or the
# `written` digest. `original` comes last so that reading the other columns does not load it.
_SCHEMA = """
create table if not exists turns (id integer primary key autoincrement, turn text unique);
create table if not exists files (
    turn text, path text, created integer, interrupted integer, previous text, written text,
    original blob, primary key (turn, path)
);
"""


@dataclass(frozen=True)
class ChangedFile:
    path: str
    created: bool


@dataclass(frozen=True)
class Undone:
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """Files that the turn had created."""
    left: dict[str, str] = field(default_factory=dict)
    """By path, why a file is not as it was before the turn."""


def changed_files(folder: StrPath, turn: str) -> list[ChangedFile]:
    """The files that a turn's file tools wrote, and that have not been restored since."""
    space = Workspace(folder)
    if not (space.root / _FILE).is_file():
        return []
    with _database(space) as db:
        query = "select path, created from files where turn = ? and written != '' order by path"
        return [ChangedFile(path, bool(created)) for path, created in db.execute(query, [turn])]


def undo(folder: StrPath, turn: str) -> Undone:
    """Put back the files that a turn wrote. A file that was changed afterwards is left alone."""
    space, result = Workspace(folder), Undone()
    for changed in changed_files(folder, turn):
        try:
            with locked(space, changed.path) as target, _database(space) as db:
                _restore(db, turn, changed.path, target, result)
        except ToolException as error:
            result.left[changed.path] = str(error)
    return result


def _restore(db: sqlite3.Connection, turn: str, path: str, target: Target, result: Undone) -> None:
    query = "select created, interrupted, previous, written, original from files"
    if not (row := db.execute(f"{query} where turn = ? and path = ?", [turn, path]).fetchone()):
        return
    created, interrupted, previous, written, original = row
    if target.name != path or digest(target.stored) not in (previous, written):
        raise ToolException("It was changed after the turn wrote it.")
    if original is None and (interrupted or not created):
        raise ToolException(f"No copy was kept, as the turn replaced over {MAX_BYTES // MB} MB.")
    with os_errors(path):
        if original is None:
            target.path.unlink(missing_ok=True)
        else:
            replace_file(target, original)
    db.execute("delete from files where turn = ? and path = ?", [turn, path])
    if interrupted:
        result.left[path] = "Something else changed it mid-turn: only later edits are undone."
    else:
        (result.removed if created else result.restored).append(path)


@contextmanager
def recorded(space: Workspace, target: Target, data: bytes) -> Iterator[None]:
    """Keep what the current turn needs to undo the write that is made inside the block."""
    turn = current_turn.get(None)
    if turn is None or data == target.stored:
        yield
        return
    key, before = [turn, target.name], digest(target.stored)
    try:
        with _database(space) as db:
            first = _keep(db, turn, target, digest(data))
    except StorageError as error:
        raise ToolException(f"{target.name} was not written. {error}") from error
    try:
        yield
    except OSError:
        _settle(space, key, "" if first else before)
        raise
    _settle(space, key, digest(data))


def _keep(db: sqlite3.Connection, turn: str, target: Target, written: str) -> bool:
    """Whether this is the turn's first write to the file."""
    key, before = [turn, target.name], digest(target.stored)
    db.execute("insert or ignore into turns (turn) values (?)", [turn])
    query = "select created, previous, written from files where turn = ? and path = ?"
    row = db.execute(query + " and written != ''", key).fetchone()
    if row and before in row[1:]:
        query = "update files set previous = ?, written = ? where turn = ? and path = ?"
        db.execute(query, [before, written, *key])
        return False
    # If something else changed the file since the turn's last write, undo goes back only to that.
    original = target.stored
    if not _make_room(db, turn, len(original or b"")) and original:
        original = None
        remark(f"The write to {target.name} cannot be undone: the turn has replaced too much.")
    created = row[0] if row else target.stored is None
    interrupted = bool(row) and target.stored is not None
    values = [*key, created or target.stored is None, interrupted, before, written, original]
    db.execute("insert or replace into files values (?, ?, ?, ?, ?, ?, ?)", values)
    return not row


def _settle(space: Workspace, key: list[str], written: str) -> None:
    """Once the write has ended, only one content is the turn's own."""
    try:
        with _database(space) as db:
            query = "update files set previous = ?, written = ? where turn = ? and path = ?"
            db.execute(query, [written, written, *key])
    except StorageError as error:  # the row that was stored first still serves
        remark(str(error))


def _make_room(db: sqlite3.Connection, turn: str, needed: int) -> bool:
    """Drop the oldest other turns until the limits hold. False if that is not enough."""
    others = [row[0] for row in db.execute("select turn from turns order by id") if row[0] != turn]
    size = (
        "select (page_count - freelist_count) * page_size"
        " from pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    while len(others) >= MAX_TURNS or db.execute(size).fetchone()[0] + needed > MAX_BYTES:
        if not others:
            return False
        oldest = [others.pop(0)]
        db.execute("delete from files where turn = ?", oldest)
        db.execute("delete from turns where turn = ?", oldest)
    return True


@contextmanager
def _database(space: Workspace) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    path = space.root / _FILE
    try:
        if path.resolve() != path:
            raise OSError("it is behind a symbolic link")
        if is_new := not path.exists():
            path.parent.mkdir(exist_ok=True)
            if not os.path.lexists(ignore := path.with_name(".gitignore")):
                ignore.write_text("*\n")
        with closing(sqlite3.connect(path, timeout=60)) as db:
            if is_new:
                path.chmod(0o600)  # it holds copies of files that may be private
            db.executescript(_SCHEMA)
            with db:
                db.execute("begin immediate")
                yield db
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"Cannot use {path} ({error}): fix or delete it.") from error
