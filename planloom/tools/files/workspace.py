"""The folder that file tools are confined to, and what they refuse inside it."""

import asyncio
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PureWindowsPath

from langchain_core.tools import ToolException

from planloom.errors import UsageError
from planloom.tools.files.text import MB

StrPath = str | os.PathLike[str]

MAX_FILE = 50 * MB

_SECRET = re.compile(
    r"""(^|/)(
        \.planloom | \.langgraph_api | \.ssh | \.gnupg | \.aws | \.azure | \.kube
      | \.env[^/]* | [^/]*\.env | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.htpasswd
      | \.git-credentials | \.git/config | \.docker/config\.json | \.?mcp\.json
      | \.?credentials(\.json)? (?=$) | \.?secrets\.(json|toml|ya?ml) | client_secret[^/]*\.json
      | id_(rsa|dsa|ecdsa|ed25519)(_sk)?
      | [^/]*\.(key|p12|pfx|ppk|jks|keystore|kdbx|tfstate|tfstate\.backup)
    )(?<!example)(?<!sample)(?<!template)(?<!\.dist)(/|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*(?:[A-Za-z0-9+/]{40}|Proc-Type:|Version:|Comment:)"
)
_NOT_WALKED = frozenset(
    {".git", ".hg", ".svn", "node_modules", "__pycache__", ".venv", ".tox", ".hypothesis"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_SQLITE_SIDECARS = ("-wal", "-shm")


class Refused(ToolException):
    """The file is outside the workspace, or is one that tools may not touch."""


@contextmanager
def os_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolException(f"{name} does not exist: list_files shows what does.") from None
    except OSError as error:
        raise ToolException(f"{name}: {error.strerror or error}.") from error


def glob_matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Match relative paths. A pattern with no slash matches a name at any depth."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.IGNORECASE
    return glob.compile(patterns, flags=flags).match


class Workspace:
    def __init__(self, folder: StrPath, deny: StrPath | Iterable[StrPath] = ()) -> None:
        self._folder = folder
        entries = [deny] if isinstance(deny, str | os.PathLike) else deny
        self._deny = [os.fspath(entry) for entry in entries]
        try:
            asyncio.get_running_loop()  # where the disk must not be touched: the first call will
        except RuntimeError:
            _ = self.root, self._denied

    @cached_property
    def root(self) -> Path:
        root = Path(os.path.expanduser(self._folder)).resolve()
        if not root.is_dir():
            raise UsageError(f"The workspace {root} is not a folder: name one that exists.")
        return root

    @cached_property
    def _denied(self) -> Callable[[str], bool]:
        if not self._deny:
            return lambda relative: False
        from wcmatch.glob import escape

        patterns = []
        for entry in self._deny:
            patterns.append(entry.removeprefix(f"{self.root}/").rstrip("/"))
            for base in (self.root, Path.cwd()):
                path = (base / os.path.expanduser(entry)).resolve()
                if path.is_relative_to(self.root):
                    literal = escape(path.relative_to(self.root).as_posix())
                    patterns += [literal + end for end in ("", "-journal", *_SQLITE_SIDECARS)]
        return glob_matcher(patterns)

    def name(self, path: StrPath) -> str:
        """How tools spell a path inside the workspace: relative, with forward slashes."""
        relative = os.fspath(path)[len(str(self.root)) :].replace(os.sep, "/").lstrip("/")
        return os.fsencode(relative).decode(errors="backslashreplace") or "."

    def resolve(self, given: str) -> Path:
        """The real place of a path that tools may use. It need not exist."""
        try:
            spelled = self._spelled(given)
            real = Path(os.path.realpath(spelled))
        except ValueError:
            raise ToolException(f"{given!r} is not a valid path.") from None
        # realpath gives up at a link that loops, and leaves the links after it unresolved.
        if not real.is_relative_to(self.root) or os.path.realpath(real) != str(real):
            raise Refused(f"{given} is outside the workspace: use a path relative to it.")
        for path in {real, Path(os.path.normpath(spelled))}:
            if path.is_relative_to(self.root):
                relative = path.relative_to(self.root)
                if any(
                    self.is_protected(part.as_posix()) for part in (relative, *relative.parents)
                ):
                    raise Refused(f"{given} is protected, since it may hold secrets or run data.")
        if _is_open_database(str(real), os.path.isfile):
            raise Refused(f"{given} is protected: file tools leave SQLite databases alone.")
        return real

    def resolve_for_writing(self, given: str) -> Path:
        path = self.resolve(given)
        if ".git" in self.name(path).lower().split("/"):
            raise Refused(f"{given} is inside .git, which only git should change.")
        return path

    def _spelled(self, given: str) -> Path:
        if os.name == "nt" or os.path.lexists(self.root / given):
            return self.root / os.path.expanduser(given)
        # A name that is not UTF-8 is listed with its bytes escaped.
        unescaped = re.sub(r"\\x([89a-f][0-9a-f])", lambda m: chr(0xDC00 + int(m[1], 16)), given)
        if os.path.lexists(self.root / unescaped):
            return self.root / unescaped
        if PureWindowsPath(given).is_absolute():
            raise Refused(f"{given} is outside the workspace: use a path relative to it.")
        return self.root / re.sub("^~(?=/|$)", lambda _: str(Path.home()), given.replace("\\", "/"))

    def is_protected(self, relative: str) -> bool:
        return bool(_SECRET.search(relative)) or self._denied(relative)

    def walk(self, start: Path) -> Iterator[tuple[str, str]]:
        """The name and real place of each usable file under a resolved path."""
        if not stat.S_ISDIR(start.stat().st_mode):
            yield self.name(start), str(start)
            return
        folders = [str(start)]
        while folders:
            folder = folders.pop()
            try:
                entries = {entry.path: entry for entry in os.scandir(folder)}
            except OSError:
                if folder == str(start):
                    raise
                continue
            if folder != str(start) and os.path.join(folder, "pyvenv.cfg") in entries:
                continue
            for place, entry in entries.items():
                name = self.name(place)
                if self.is_protected(name) or _is_open_database(place, entries.__contains__):
                    continue
                if entry.is_symlink():  # to a folder it is not followed, which rules out loops
                    try:
                        real = self.resolve(place)
                    except Refused:
                        continue
                    if os.path.isfile(real):
                        yield name, str(real)
                elif entry.is_file():
                    yield name, place
                elif entry.is_dir() and entry.name not in _NOT_WALKED:
                    folders.append(place)


def _is_open_database(path: str, exists: Callable[[str], bool]) -> bool:
    # Told by name alone: to open and close such a file drops this process's SQLite locks on it.
    if path.endswith(_SQLITE_SIDECARS):
        return exists(path[:-4])
    return exists(path + "-wal")


def read_bytes(path: StrPath, name: str) -> bytes:
    with os_errors(name):
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise ToolException(f"{name} is a folder: list_files shows what it holds.")
        if not stat.S_ISREG(status.st_mode):
            raise ToolException(f"{name} is not a regular file.")
        if status.st_size > MAX_FILE:
            raise ToolException(f"{name} is over the limit of {MAX_FILE // MB} MB: split it.")
        with open(path, "rb", buffering=0) as file:
            data = file.readall()
    if data.startswith(b"SQLite format 3\0"):
        raise Refused(f"{name} is protected: file tools leave SQLite databases alone.")
    return data


def refuse_keys(text: str, name: str) -> str:
    if _PRIVATE_KEY.search(text):
        raise Refused(f"{name} is protected, since it holds a private key.")
    return text
