"""The installed command in a real pseudo-terminal."""

import os
import re
import select
import subprocess
import sys
import time

import pytest

pty = pytest.importorskip("pty")
COMMAND = [sys.executable, "-m", "planloom.cli"]
_STYLE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Terminal:
    def __init__(self, *words, **variables):
        self._fd, tty = pty.openpty()
        env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"} | variables
        self.process = subprocess.Popen(
            [*COMMAND, *words], stdin=tty, stdout=tty, stderr=tty, env=env, start_new_session=True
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
        return _STYLE.sub("", self.raw).replace("\r", "")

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

    def type(self, line, after="\n> "):
        self.wait_for(after)
        os.write(self._fd, f"{line}\n".encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait()
