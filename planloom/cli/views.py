"""Watching a run on standard error: a live tree in a terminal, plain lines anywhere else."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessageChunk
from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from planloom.cli.board import Board, Row, usage_text
from planloom.cli.keyboard import Steering
from planloom.cli.terminal import console, counted, one_line, safe, say

_DOING = {
    "planner": "Planning",
    "executor": "Running",
    "critic": "Checking",
    "goal_check": "Checking the goal",
    "respond": "Answering",
}
_RETRIES_TOLD = 3
_PROGRESS_SECONDS = 5
_KEPT_LINES = 20
_DRAFT_CHARACTERS = 4000


class View:
    """Plain lines, for a log or a pipe."""

    def __init__(self, run: str) -> None:
        self.run = one_line(run)
        self.board = Board()
        self.usage: Mapping[str, Any] | None = None
        self.doing = "Starting"
        self._told: set[str] = set()
        self._last_progress = time.monotonic()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        yield

    def take(self, mode: str, chunk: Any) -> None:
        """Take a chunk of the stream. A user's tool may write events of its own."""
        if mode == "custom" and isinstance(chunk, dict) and chunk.keys() >= {"type", "parent"}:
            self._event(chunk)
        elif mode == "values" and "usage" in chunk:
            self.usage = chunk["usage"]
            self.doing = _DOING.get(chunk.get("turn", {}).get("next"), self.doing)
        elif mode == "updates":
            drafts = (chunk.get("critic") or {}).get("drafts")
            if drafts and drafts[-1]["critique"]:
                self.remark(f"Draft {len(drafts)} failed its check: {drafts[-1]['critique']}")

    def _event(self, event: Mapping[str, Any]) -> None:
        kind, row = event["type"], self.board.take(event)
        name = f"{event['parent']}.{event.get('id')}".lstrip(".")
        if kind == "usage":
            self.usage = event["usage"]
        elif kind == "revision":
            self.remark(f"New plan, since: {event['revision']['evidence']}")
        elif kind == "plan" and event["steps"] and not event["parent"]:
            if (plan := event["steps"][-1]["plan"]) not in self._told:
                self._told.add(plan)
                self._planned(event["steps"])
        elif kind == "retry" and row:
            self._retried(name, row, event["remedy"])
        elif row:
            self._stepped(name, row)

    def remark(self, text: str) -> None:
        say(one_line(text, 500))

    def _planned(self, steps: list[Any]) -> None:
        say(f"Run {self.run}: a plan of {counted(len(steps), 'step')}")

    def _retried(self, name: str, row: Row, remedy: str) -> None:
        if row.retries <= _RETRIES_TOLD:
            say(one_line(f"{name}: {remedy} after: {row.note}", 300))

    def _stepped(self, name: str, row: Row) -> None:
        if row.status in ("running", "pending"):
            if time.monotonic() - self._last_progress < _PROGRESS_SECONDS or not row.total:
                return
            self._last_progress = time.monotonic()
        figures = f" ({row.figures().replace('  ', ', ')})" if row.figures() else ""
        why = f": {row.note}" if row.status in ("failed", "partial") else ""
        say(one_line(f"{name}: {row.status}{figures} {row.label}{why}", 500))


class LiveView(View):
    def __init__(self, run: str, steering: Steering) -> None:
        super().__init__(run)
        self._steering = steering
        self._console = console(stderr=True)
        self._spinner = Spinner("dots", style="cyan")
        self._lock = threading.Lock()  # rich draws from a thread of its own
        self._remarks: list[str] = []
        self._draft = ""
        self._draft_id: str | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._draft = ""
        live = Live(
            console=self._console, get_renderable=self._frame, transient=True, refresh_per_second=8
        )
        try:
            with live:
                yield
        finally:
            self._print_remarks()
            if (news := self.board.news(_KEPT_LINES)).row_count:
                self._console.print(news, "")

    def take(self, mode: str, chunk: Any) -> None:
        with self._lock:
            if mode == "messages":
                self._hear(chunk[0])
            super().take(mode, chunk)
        self._print_remarks()  # outside the lock, since printing draws a frame

    def _hear(self, message: Any) -> None:
        """The answer comes in chunks. Tool calls, their results and the user's words do not."""
        if isinstance(message, AIMessageChunk) and not message.tool_call_chunks:
            before = self._draft if message.id == self._draft_id else ""
            self._draft, self._draft_id = (before + message.text)[-_DRAFT_CHARACTERS:], message.id

    def _print_remarks(self) -> None:
        while self._steering.sent:
            self._console.print(Text(f"you> {safe(self._steering.sent.pop(0))}", "bold"))
        while self._remarks:
            self._console.print(Text(self._remarks.pop(0), "yellow"))

    def _frame(self) -> Group:
        with self._lock:
            height = self._console.height - 3
            status = f"{self.doing}  ·  run {self.run}  ·  {usage_text(self.usage)}"
            self._spinner.update(text=Text(status, "dim", no_wrap=True))
            todo = [f"then: {one_line('; '.join(self.board.todo))}"] if self.board.todo else []
            above = [Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in todo]
            above += self._last_lines(self._draft, height // 2)
            below = self._typing()
            tree = self.board.tree(height - len(above) - len(below))
            return Group(tree, *above, self._spinner, *below)

    def _typing(self) -> list[Text]:
        steering = self._steering
        if not steering.is_listening:
            return []
        lines = []
        if not steering.inbox.empty():
            line = f"Before the next step: {one_line(steering.last_line, 500)}"
            lines.append(Text(line, "yellow", no_wrap=True, overflow="ellipsis"))
        if steering.typed:
            return lines + self._last_lines(f"you> {steering.typed[-_DRAFT_CHARACTERS:]}▏", 3)
        return lines or [Text("Type to steer it. Ctrl-C stops it.", "dim", no_wrap=True)]

    def _last_lines(self, text: str, most: int) -> list[Text]:
        wrapped = Text(safe(text)).wrap(self._console, self._console.width)
        return list(wrapped)[-max(most, 1) :] if text else []

    def remark(self, text: str) -> None:
        self._remarks.append(one_line(text, 500))

    def _planned(self, steps: list[Any]) -> None:
        """The tree shows it. What was streamed before it turned out to be no answer."""
        self._draft = ""

    def _retried(self, name: str, row: Row, remedy: str) -> None:
        if remedy in ("repair", "redo"):
            self.remark(f"{name}: {remedy} after: {row.note}")

    def _stepped(self, name: str, row: Row) -> None:
        """The tree shows it."""


def view_for(run: str, steering: Steering | None = None) -> View:
    live = sys.stderr.isatty() and not console(stderr=True).is_dumb_terminal
    return LiveView(run, steering or Steering()) if live else View(run)
