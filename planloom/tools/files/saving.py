"""Replacing a file in one step, under a lock that other processes respect."""

import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from langchain_core.tools import ToolException

from planloom.tools.files.workspace import Workspace, os_errors, read_bytes


@dataclass(frozen=True)
class Target:
    """A file that is about to be written."""

    path: Path
    name: str
    stored: bytes | None
    """What it holds now, or None if it does not exist."""

    @classmethod
    def of(cls, workspace: Workspace, given: str) -> "Target":
        path = workspace.resolve_for_writing(given)
        name = workspace.name(path)
        if not os.path.lexists(path):
            return cls(path, name, None)
        stored = read_bytes(path, name)
        if not os.access(path, os.W_OK):
            raise ToolException(f"{name} is read-only.")
        return cls(path, name, stored)


@dataclass(frozen=True)
class Change:
    build: Callable[[], bytes]
    """The new content. A large workbook takes seconds, which asking about it should not."""
    describe: Callable[[], str]
    """The text for the person who approves it."""
    saved: Callable[[], None] = lambda: None
    """Called once the file holds the data."""


def digest(data: bytes | None) -> str:
    return "" if data is None else sha256(data).hexdigest()


@contextmanager
def locked(workspace: Workspace, given: str) -> Iterator[Target]:
    from filelock import FileLock

    # Outside the workspace, and from a fixed set for each user, so that locks never pile up.
    user = zlib.crc32(os.fsencode(Path.home()))
    slot = zlib.crc32(os.fsencode(workspace.resolve(given)).lower()) % 64
    with (
        os_errors(given),
        FileLock(Path(tempfile.gettempdir(), f"planloom-{user}", f"{slot}.lock")),
    ):
        yield Target.of(workspace, given)


def replace_file(target: Target, data: bytes) -> None:
    target.path.parent.mkdir(parents=True, exist_ok=True)
    draft = target.path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.stored is not None:
                _copy_access(target.path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target.path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def _copy_access(original: Path, draft: Path) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # or root would take over a user's file
        status = original.stat()
        os.chown(draft, status.st_uid, status.st_gid)
    shutil.copymode(original, draft)
