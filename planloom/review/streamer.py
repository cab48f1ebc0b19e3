"""Streaming an answer as it is written, without ever streaming a plan."""

import asyncio
import re

from planloom.calls.streaming import TextStream, has_stream_listener
from planloom.llm.client import Listener
from planloom.plan.replies import has_open_fence
from planloom.planning.reading import is_garbled_call
from planloom.review import citations, claims
from planloom.run.run import Run

STREAMED = "planloom-spoken-"
"""How the id of a message that was streamed as it was written begins."""
_FIRST_WORDS = 60
"""So many characters are held back, to see whether they lead up to a plan or were reasoning."""
_NO_ANSWER = re.compile(
    r"""^[{\[`]|(```|~~~) ?plan|\{\s*["'](steps|tool|name)["']|</think>|<[｜|]"""
    r"|<(tool_call|function)"
)
_UNDECIDED = re.compile(r"[`~{<][^\n]{0,12}\Z")
_CHECK_AFTER_SECONDS = 0.05


def can_stream_answer(run: Run) -> bool:
    """Whether the answer goes out as a model writes it."""
    reviewed = (
        run.settings.refine or run.agent.checks.answer or run.agent.middleware.may_edit_answer
    )
    return not (reviewed or run.scope.parent or run.response_format or citations.expected(run))


class AnswerStreamer(Listener):
    """Hears a reply that may be the answer. While it comes, the check of its claims begins."""

    def __init__(self, run: Run, may_stream: bool, may_repeat: bool = False) -> None:
        self._run, self._may_repeat = run, may_repeat
        self._streams = may_stream and can_stream_answer(run) and has_stream_listener(run.config)
        self._message = TextStream(f"{STREAMED}{run.turn['id'][:8]}-{run.node_run_id}", run.config)
        self.streamed = self._held = ""
        self._muted = False
        self._timer: asyncio.TimerHandle | None = None

    def hear(self, text: str) -> None:
        if self._muted or (self._timer and not self._streams):
            return
        self._held += text
        if self._is_no_answer() or claims.is_suspect(self._run):
            self._muted = True
            self.close()
        elif self.streamed or len(self._held) >= _FIRST_WORDS // (1 if self._held.isascii() else 3):
            loop = asyncio.get_running_loop()
            self._timer = self._timer or loop.call_later(
                _CHECK_AFTER_SECONDS, claims.begin, self._run
            )
            undecided = _UNDECIDED.search(self._held)
            end = undecided.start() if undecided else len(self._held.rstrip())
            # Only a whole block shows whether it is an example or a try at a plan.
            if has_open_fence(self._held) or has_open_fence(self._held[:end]):
                return
            self._say(self._held[:end])
            self._held = self._held[end:]

    def _is_no_answer(self) -> bool:
        if _NO_ANSWER.search(f"{self.streamed[:1]}{self._held}"):
            return True
        has_block = "```" in self._held or "~~~" in self._held
        return (
            has_block and not has_open_fence(self._held) and is_garbled_call(self._run, self._held)
        )

    def _say(self, text: str) -> None:
        if text and self._streams:
            self.streamed += text
            self._message.add(text)

    def restart(self) -> bool:
        """What was streamed cannot be taken back, so another try is another message."""
        self.close()
        streamed, self.streamed, self._held, self._muted, self._timer = (
            self.streamed,
            "",
            "",
            False,
            None,
        )
        if streamed:
            self._message.end()
            self._message = TextStream(f"{self._message.id}+", self._run.config)
        return self._may_repeat or not streamed

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        # Not at once, since `finish` may follow with the last words.
        asyncio.get_running_loop().call_soon(self._message.end)

    def finish(self, answer: str) -> str | None:
        """Stream the rest of the answer, and give the id of its message if it was streamed."""
        self.close()
        if not (self.streamed and answer.startswith(self.streamed)):
            return None
        self._say(answer[len(self.streamed) :])
        self._message.end()
        return self._message.id
