"""A tool that runs a shell command in the workspace, once a person has approved it."""

import asyncio
import locale
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from typing_extensions import TypedDict

from planloom.hints import Seen, declare
from planloom.tools.files.workspace import StrPath, Workspace

MAX_SECONDS = 3600
HEAD_BYTES = 20_000
TAIL_BYTES = 40_000  # a test run ends with its verdict
STOPPED = 124  # the exit code of timeout(1)

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTH|COOKIE|WEBHOOK)S?(_|\d|$)"
    r"|(^|_)(PASS|PAT|DSN|JWT|HEADERS)(_|$)|_PWD$|^PLANLOOM_"
    r"|^GIT_CONFIG_(COUNT|VALUE_)",  # git refuses to run with these and no GIT_CONFIG_KEY_n
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"://[^/\s:]*:[^/\s]+@|^sk-|PRIVATE KEY-----|(?i:password=)")
_NOT_A_TERMINAL = {"NO_COLOR": "1", "TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat"}
_ESCAPE_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|[ -/]*[0-~])")

# One word of sh, in the forms that can start nothing else: plain characters, an escaped one, single
# quotes, and double quotes with no expansion inside. All other syntax is left out on purpose.
_WORD = re.compile(r"""(?:[^\s|&;<>()$`\\"'#!{}]|\\.|'[^']*'|"(?:[^"$`\\]|\\.)*")++""")
_SIMPLE_COMMAND = re.compile(rf"(?: *+{_WORD.pattern})++ *")
_CMD_SYNTAX = re.compile(r"[&|<>^%!()]")  # cmd.exe has its own ideas of what is quoted


class CommandResult(TypedDict):
    exit_code: int
    output: str


def command_tools(workspace: StrPath = ".") -> list[BaseTool]:
    """`run_command`, which starts in the workspace but is not confined to it."""
    space = Workspace(workspace)

    async def run_async(command: str, timeout: float = 120) -> CommandResult:
        _check(command, timeout)
        return await _run(command, await asyncio.to_thread(lambda: space.root), timeout)

    def run_command(command: str, timeout: float = 120) -> CommandResult:
        """Run a shell command in the workspace, for at most `timeout` seconds. A non-zero
        exit_code is a result, not an error; output has stdout and stderr."""
        return asyncio.run(run_async(command, timeout))

    def ask(args: dict[str, Any], seen: Seen) -> str:
        return f"$ {args.get('command')}\n(in {space.root})"

    tool = StructuredTool.from_function(run_command, run_async, metadata={"rerun": True})
    return [declare(tool, readOnlyHint=False, document=True, ask=ask, timeout=MAX_SECONDS + 30)]


def simple_command(command: str) -> list[str] | None:
    """Its words as written, if it runs one program with no redirection or substitution."""
    command = command.strip(" \n")
    if not command.isprintable() or (os.name == "nt" and _CMD_SYNTAX.search(command)):
        return None
    return _WORD.findall(command) if _SIMPLE_COMMAND.fullmatch(command) else None


def _check(command: str, timeout: float) -> None:
    if not command.strip() or "\0" in command:
        raise ToolException("The command is empty or holds a NUL character.")
    if not 0 < timeout <= MAX_SECONDS:
        raise ToolException(f"A command may be given more than 0 and up to {MAX_SECONDS} seconds.")


class _Output(asyncio.SubprocessProtocol):
    """Keeps the two ends of the output, in constant memory."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.closed = asyncio.Event()
        self._kept = bytearray()
        self._dropped = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        excess = max(0, len(self._kept) - HEAD_BYTES - TAIL_BYTES)
        del self._kept[HEAD_BYTES : HEAD_BYTES + excess]
        self._dropped += excess

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()

    def text(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        kept = self._kept[:HEAD_BYTES] + gap + self._kept[HEAD_BYTES:]
        text = _ESCAPE_CODE.sub("", kept.decode(locale.getpreferredencoding(False), "replace"))
        return re.sub(r"\r\n?", "\n", text)


async def _run(command: str, folder: StrPath, seconds: float) -> CommandResult:
    output = _Output()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not _SECRET_NAME.search(name) and not _SECRET_VALUE.search(value)
    }
    starting = asyncio.ensure_future(
        asyncio.get_running_loop().subprocess_shell(
            lambda: output,
            command,
            cwd=folder,
            env=environment | _NOT_A_TERMINAL,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    )
    try:
        await asyncio.shield(starting)  # cancelled half-way, it would leave the group running
        finished = await _within(seconds, output.exited)
    except OSError as error:
        raise ToolException(f"The command could not be started: {error}.") from error
    finally:
        with suppress(OSError):
            process, _ = await starting
            try:
                _end_group(process.get_pid())
                await _within(5, output.exited)
                await _within(1, output.closed)  # a daemon that left the group may hold it open
            finally:
                process.close()
    code = process.get_returncode()
    if not finished or code is None:
        note = f"\n[stopped at the time limit of {seconds:g} s]"
        return CommandResult(exit_code=STOPPED, output=output.text() + note)
    return CommandResult(exit_code=code, output=output.text())


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _end_group(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
