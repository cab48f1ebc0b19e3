"""The installed command in a real pseudo-terminal."""

import os
import re
import select
import subprocess
import sys
import time

import pytest

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")
COMMAND = [sys.executable, "-m", "planloom.cli"]
# It takes the terminal as its own, so that Ctrl-C is a signal, even where that is ignored.
_LOGIN = """
import os, signal, sys
os.login_tty(0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""
_STYLE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_PROMPT_ENDS = "\x1b[?2004l"  # bracketed paste is turned off


def _plain(raw):
    return _STYLE.sub("", raw).replace("\r", "")


class Terminal:
    def __init__(self, *words, **variables):
        self._fd, tty = pty.openpty()
        termios.tcsetwinsize(tty, (30, 100))
        env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"} | variables
        env["PROMPT_TOOLKIT_NO_CPR"] = "1"  # nothing here says where the cursor is
        self.process = subprocess.Popen(
            [sys.executable, "-c", _LOGIN, *COMMAND, *words], stdin=tty, env=env
        )
        os.close(tty)
        self._bytes, self._seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._fd)

    @property
    def raw(self):
        return self._bytes.decode(errors="replace")

    @property
    def text(self):
        return _plain(self.raw)

    def _read(self):
        try:
            if not select.select([self._fd], [], [], 0.1)[0]:
                return True
            data = os.read(self._fd, 65536)
        except OSError:
            return False
        self._bytes += data
        return bool(data)

    def wait_for(self, words):
        deadline = time.monotonic() + 60
        while (at := self.text.find(words, self._seen)) < 0:
            assert self._read() and time.monotonic() < deadline, self.text[-3000:]
        self._seen = at + len(words)

    def press(self, keys):
        os.write(self._fd, keys.encode())

    def type(self, line, after="\n>"):
        """Answer the next prompt, and wait until the answer has been taken."""
        self.wait_for(after)
        self.press(f"{line}\r")
        taken = self.raw.count(_PROMPT_ENDS) + 1
        while self.raw.count(_PROMPT_ENDS) < taken and self._read():
            pass
        self._seen = len(_plain(_PROMPT_ENDS.join(self.raw.split(_PROMPT_ENDS)[:taken])))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._fd)[3] & termios.ECHO)

    def finish(self):
        while self._read():
            pass
        return self.process.wait()
