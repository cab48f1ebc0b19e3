"""A job: a goal, the tools it needs, and the calls that a flawless model would make."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from benchmarks.endpoint import BYTES_PER_TOKEN, Call

Step = dict[str, Any]  # in the plan format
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

    def latency(self, args: dict[str, Any]) -> float:
        return self.seconds * (5 if self.long_tail and self._luck(args) % 5 == 0 else 1)

    def fails_once(self, args: dict[str, Any]) -> bool:
        return self.flaky and self._luck(args) % 4 == 0

    def _luck(self, args: dict[str, Any]) -> int:
        return number(self.run.__name__, sorted(args.items()))


@dataclass
class Job:
    name: str
    goal: str
    tools: list[Tool]
    rounds: list[list[Step]] = field(default_factory=list)
    """What a model can write in one go. Between two rounds it has to read results."""
    answer_tokens: int = 60
    reports: str = ""
    """An expression, where the answer only quotes results and needs no reading."""
    script: str = ""
    """The best JavaScript for the code-mode peer, where a script beats plain calls."""
    thought: str = ""
    """What a think step writes. A peer's model writes it straight into its call."""

    @property
    def wording(self) -> str:
        return prose(self.name, self.answer_tokens * BYTES_PER_TOKEN)

    @property
    def facts(self) -> list[str]:
        """The values that a right answer has to quote."""
        value = eval(self.reports or "[]", dict(self._solution[1]))
        return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]

    @property
    def answer(self) -> str:
        return " ".join([self.wording, *self.facts])

    @property
    def waves(self) -> list[list[Call]]:
        """The calls, grouped so that each is made in the earliest turn possible."""
        return self._solution[0]

    @cached_property
    def _solution(self) -> tuple[list[list[Call]], dict[str, Any]]:
        tools = {tool.run.__name__: tool for tool in self.tools}
        results: dict[str, Any] = {}
        ready: dict[str, int] = {}  # the first turn that can use each result
        turns: dict[int, list[Call]] = {}
        for steps in self.rounds:
            first = len(turns)
            for step in steps:
                tool = tools.get(step.get("tool", ""))
                args = {name: _expression(value) for name, value in step.get("args", {}).items()}
                code = " ".join([*args.values(), step.get("for_each", ""), step.get("think", "")])
                needs = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", code))) & ready.keys()
                in_order = tool and tool.writes and not step.get("independent")
                turn = max([first, *(ready[name] for name in (ready if in_order else needs))])
                outputs = []
                for item in eval(step.get("for_each", "[None]"), dict(results)):
                    bound = {k: eval(each, results | {"item": item}) for k, each in args.items()}
                    if tool:
                        turns.setdefault(turn, []).append((step["tool"], bound))
                    outputs.append(tool.run(**bound) if tool else self.thought)
                results[step["id"]] = outputs if "for_each" in step else outputs[0]
                ready[step["id"]] = turn + bool(tool)
        return [turns[turn] for turn in sorted(turns)], results


def _expression(value: Any) -> str:
    """The Python expression that an argument stands for."""
    whole = isinstance(value, str) and re.fullmatch(r"\{\{(.*)\}\}", value, re.DOTALL)
    return whole[1].strip() if whole else repr(value)


def step(id: str, tool: Callable[..., Any], for_each: str = "", **args: Any) -> Step:
    fan_out = {"for_each": for_each} if for_each else {}
    return {"id": id, "tool": tool.__name__, **fan_out, "args": args}
