"""The `planloom` command. Its modules import LangChain only inside the commands that need it."""

import io
import signal
import sys


def main() -> None:
    from planloom.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows has a legacy code page
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    # As with Ctrl-C, writes under way get their moment to be recorded, and commands are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="planloom")
