"""The `planloom` command. Its modules import LangChain only inside the commands that need it."""

import atexit
import gc
import io
import signal
import sys


def main() -> None:
    # Imports make many objects and no garbage: collecting among them is a sixth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

    from planloom.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows has a legacy code page
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    # As with Ctrl-C, writes under way get their moment to be recorded, and commands are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="planloom")
