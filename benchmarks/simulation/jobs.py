"""A job: a goal, the tools it needs, and the calls that a flawless model would make."""

import hashlib
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from benchmarks.endpoint import BYTES_PER_TOKEN, Call

_WORDS = "port cable heat price fast slow small solid plug watt loose fine"


def number(*seed: Any) -> int:
    return int(hashlib.sha256(repr(seed).encode()).hexdigest()[:8], 16)


@lru_cache(maxsize=4096)  # so that the tools take no processor time from what is measured
def prose(seed: Any, size: int) -> str:
    words = _WORDS.split()
    return " ".join(words[number(seed, i) % len(words)] for i in range(size // 4))[:size].strip()


@dataclass
class Tool:
    """`run` is pure, so a job's calls can be worked out ahead. Its docstring is the description."""

    run: Callable[..., Any]
    seconds: float = 0.5
    long_tail: bool = False
    """One call in five takes five times as long."""
    flaky: bool = False
    """One call in four fails the first time."""
    writes: bool = False
    serial: bool = False
    """Each call must wait for the one before, so a tool-calling loop spends a turn on each."""
    beside: Callable[..., Any] | None = None
    """Another tool, whose turn this one's calls can share."""

    def latency(self, args: dict[str, Any]) -> float:
        return self.seconds * (5 if self.long_tail and self._luck(args) % 5 == 0 else 1)

    def fails_once(self, args: dict[str, Any]) -> bool:
        return self.flaky and self._luck(args) % 4 == 0

    def _luck(self, args: dict[str, Any]) -> int:
        return number(self.run.__name__, sorted(args.items()))


@dataclass
class Solution:
    """What a job's plans do when CPython runs them."""

    waves: list[list[Call]] = field(default_factory=list)
    names: dict[str, Any] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)
    """Those given to `think`."""


@dataclass
class Job:
    name: str
    goal: str
    tools: list[Tool]
    rounds: list[str] = field(default_factory=list)
    """Python that a model can write in one go. Between two rounds it has to read results."""
    answer_tokens: int = 60
    reports: str = ""
    """An expression, where the answer only quotes results and needs no reading."""
    script: str = ""
    """The best JavaScript for the code-mode peer, where a script beats plain calls."""
    thought: Callable[[str], str] = str
    """What a model writes about a text. A peer's model writes it straight into its call."""

    @property
    def wording(self) -> str:
        return prose(self.name, self.answer_tokens * BYTES_PER_TOKEN)

    @property
    def facts(self) -> list[str]:
        """The values that a right answer has to quote."""
        value = eval(self.reports or "[]", dict(self.solution.names))
        return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]

    @property
    def answer(self) -> str:
        return " ".join([self.wording, *self.facts])

    @property
    def waves(self) -> list[list[Call]]:
        """The calls, grouped so that each is made in the earliest turn possible."""
        return self.solution.waves

    def plans(self, answers: bool = True) -> list[str]:
        """Each round's source. The last one gives or prints what the job reports."""
        sources = [textwrap.dedent(source).strip() for source in self.rounds]
        if self.reports and answers:
            sources[-1] += f'\nanswer(f"{self.wording} {{{self.reports}}}")'
        elif self.reports:
            sources[-1] += f"\nprint({self.reports})"
        return sources

    @cached_property
    def solution(self) -> Solution:
        found = Solution()
        turns: dict[object, list[Call]] = {}

        def stand_in(tool: Tool) -> Callable[..., Any]:
            signature = inspect.signature(tool.run)

            def call(*args: Any, **named: Any) -> Any:
                bound = dict(signature.bind(*args, **named).arguments)
                turn = object() if tool.serial else tool.beside or tool.run
                turns.setdefault(turn, []).append((tool.run.__name__, bound))
                return tool.run(**bound)

            return call

        def think(prompt: str) -> str:
            found.prompts.append(prompt)
            return self.thought(prompt)

        found.names = {tool.run.__name__: stand_in(tool) for tool in self.tools}
        found.names |= dict.fromkeys(("print", "answer"), lambda *values: None)
        found.names["think"] = think
        found.names["think_each"] = lambda prompt, items: list(map(self.thought, items))
        for source in self.plans():
            exec(source, found.names)
            found.waves += turns.values()
            turns.clear()
        return found
