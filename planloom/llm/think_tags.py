"""Keeping a model's `<think>` text out of its reply, while the reply streams."""

import re
from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"
# A tag with a quote on each side is being talked about. A code fence before it is no quote.
_CLOSING = re.compile(rf"""(?:(?<![`"'“「])|(?<=```)){_CLOSE}|{_CLOSE}(?=[^`"'”」])""")


class Listener:
    """Hears a reply as it streams, without the model's reasoning."""

    def hear(self, text: str) -> None:
        """Take the next piece."""

    def restart(self) -> bool:
        """Forget what was heard: it was reasoning, or the request is about to be made again.

        False forbids a new request.
        """
        return True


class ThinkFilter:
    """Passes text on, except reasoning at its start.

    Some chat templates put the opening tag in the prompt, so only a bare closing tag shows that
    the text before it was reasoning. With `expects_bare_tag`, text is held back until then.
    """

    def __init__(
        self,
        listener: Listener,
        *,
        expects_bare_tag: bool = False,
        reasoning_is_removed: bool = False,
    ) -> None:
        self._listener, self._holding = listener, expects_bare_tag
        self._state: Literal["start", "reasoning", "unsure", "answer"]
        self._state = "answer" if reasoning_is_removed else "start"
        self._pieces: list[str] = []
        self._tail = ""
        self._past_reasoning = False
        self.saw_bare_tag = False

    @property
    def in_reasoning(self) -> bool:
        return self._state == "reasoning"

    def feed(self, text: str) -> None:
        if self._state == "start":
            text, self._tail = (self._tail + text).lstrip(), ""
            if text.startswith(_OPEN):
                self._state = "reasoning"
            elif _OPEN.startswith(text):
                self._tail = text
                return
            else:
                self._state = "answer" if self._past_reasoning else "unsure"
        if self._state != "answer" and (rest := self._after_tag(text)) is not None:
            self.feed(rest)
        elif self._state != "reasoning":
            self._pieces.append(text)
            if not self._holding:
                self._listener.hear(text)

    def finish(self, *, whole: bool) -> str:
        """The text without the reasoning. `whole` is False if the reply ended early."""
        if self._state == "start":
            self._pieces, self._holding = [self._tail], True
        elif self._state != "answer":
            self._after_tag(" ")  # a tag at the very end is waiting for its next character
        text = "".join(self._pieces) if whole or not self._holding else ""
        if self._holding and text:
            self._listener.hear(text)
        return text

    def _after_tag(self, text: str) -> str | None:
        """What follows the end of the reasoning, if that is in this piece."""
        start = max(len(self._tail) - len(_CLOSE), 0)
        text = self._tail + text
        self._tail = text[-len(_CLOSE) - 3 :]
        if "think>" not in text:
            return None
        closing = _CLOSING.search(text, start)
        if self._state == "unsure":
            if not self._holding and _OPEN in text[: closing.start() if closing else None]:
                self._state = "answer"  # a pair of tags in the middle of a reply is its content
                return None
            if closing:
                self.saw_bare_tag = True
                if not self._holding:
                    self._listener.restart()
        if not closing:
            return None
        self._state, self._pieces, self._tail = "start", [], ""
        self._past_reasoning, self._holding = True, False
        return text[closing.end() :]
