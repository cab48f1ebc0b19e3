"""What a person types: an answer, a chat message, or words for a run that is under way."""

import contextlib
import os
import select
import sys
import threading
from collections.abc import Iterator
from functools import cached_property
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from planloom.cli.terminal import someone_is_there

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import Input
    from prompt_toolkit.key_binding import KeyPress


def _session(**options: Any) -> "PromptSession[str]":
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    return PromptSession(output=create_output(sys.stderr), **options)


def read_answer(typed: str = "") -> str:
    """A line. One that was entered before the question appeared is no answer to it."""
    from prompt_toolkit.input.typeahead import clear_typeahead

    session = _session()
    clear_typeahead(session.input)
    if sys.platform != "win32":
        import termios

        with contextlib.suppress(termios.error, OSError):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return session.prompt("> ", default=typed)


class ChatPrompt:
    """Messages with history. Enter sends one, and Alt-Enter or a last ` \\` adds a line."""

    def read(self, typed: str = "") -> str:
        if not someone_is_there():
            return input()
        print(file=sys.stderr)
        return self._session.prompt("you> ", default=typed)

    @cached_property
    def _session(self) -> "PromptSession[str]":
        from prompt_toolkit.history import FileHistory
        from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

        from planloom.environment import user_folder

        keys = KeyBindings()

        @keys.add("enter")
        def send(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            if buffer.document.text_before_cursor.endswith(" \\"):
                buffer.delete_before_cursor(2)
                buffer.insert_text("\n")
            else:
                buffer.validate_and_handle()

        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        history, path = None, user_folder() / "history"
        with contextlib.suppress(OSError):  # with a read-only home, it lasts for this chat
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o600)
            history = FileHistory(path)
        return _session(
            history=history, key_bindings=keys, multiline=True, prompt_continuation="   … "
        )


class Steering:
    """Takes the keys that are pressed during a run. Each line goes into the run's inbox."""

    def __init__(self) -> None:
        self.inbox: SimpleQueue[str] = SimpleQueue()
        self.typed = ""
        """The line so far."""
        self.sent: list[str] = []
        """The lines that the view has yet to print."""
        self.last_line = ""
        self.is_listening = False

    def take_lines(self) -> str:
        """What the run has not taken."""
        return "\n".join([self.inbox.get() for _ in range(self.inbox.qsize())])

    def take_typed(self) -> str:
        typed, self.typed = self.typed, ""
        return typed

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        if sys.platform == "win32" or not someone_is_there() or not _in_foreground():
            yield
            return
        import termios
        import tty

        stop, stopper = os.pipe()
        reader = threading.Thread(target=self._read, args=(stop,), daemon=True)
        before = termios.tcgetattr(sys.stdin)
        try:
            tty.setcbreak(sys.stdin, termios.TCSANOW)  # no echo, but Ctrl-C is still a signal
            self.is_listening = True
            reader.start()
            yield
        finally:
            self.is_listening = False
            os.close(stopper)
            if reader.is_alive():
                reader.join()
            os.close(stop)
            if _in_foreground():
                with contextlib.suppress(termios.error):
                    termios.tcsetattr(sys.stdin, termios.TCSANOW, before)

    @cached_property
    def _input(self) -> "Input":
        from prompt_toolkit.input import create_input

        return create_input()

    def _read(self, stop: int) -> None:
        while stop not in select.select([sys.stdin, stop], [], [])[0]:
            if not _in_foreground() or self._input.closed:
                return
            keys = self._input.read_keys()
            # A line end with more keys behind it was pasted, and belongs to the same message.
            for at, key in enumerate(keys, 1):
                self._press(key, last=at == len(keys))

    def _press(self, press: "KeyPress", last: bool) -> None:
        from prompt_toolkit.keys import Keys

        if press.key in (Keys.Enter, Keys.ControlJ):
            if not last:
                self.typed += "\n"
            elif line := self.take_typed().strip():
                self.last_line = line
                self.inbox.put(line)
                self.sent.append(line)
        elif press.key == Keys.Backspace:
            self.typed = self.typed[:-1]
        elif press.key == Keys.ControlU:
            self.typed = ""
        elif press.key in (Keys.BracketedPaste, Keys.Tab) or not isinstance(press.key, Keys):
            self.typed += press.data


def _in_foreground() -> bool:
    """A background job that touches its terminal is stopped."""
    try:
        return sys.platform == "win32" or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # it is not the controlling terminal, so there is no job control
        return True
