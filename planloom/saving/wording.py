"""The words and numbers that a step has written out, as against those it gets from results."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import regex

from planloom.plan.schema import Step
from planloom.plan.templates import bare
from planloom.plan.values import as_text
from planloom.saving.inputs import LETTER, pieces, tree_of

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]+"
_WORD = regex.compile(rf"{_UNSPACED}|{LETTER}+(?:[\-_./@:]{LETTER}+)*", regex.V1)


@dataclass
class Wording:
    plain: list[str] = field(default_factory=list)
    """What reaches a tool or a model as it stands."""
    constants: list[str] = field(default_factory=list)
    """What its expressions compare and compute with. Field names are not among them."""

    @classmethod
    def of(cls, *steps: Step) -> "Wording":
        """A `check` is left out: if its values go stale it fails, and says so."""
        found = cls()
        for step in steps:
            for body in step.bodies:
                found._value([*body.args.values(), body.think or "", body.agent or ""])
                found.plain += map(as_text, body.literal.values())
                found._code(body.python)
            if isinstance(step.for_each, str):
                found._code(bare(step.for_each).source)
            else:
                found._value(step.for_each or [])
            found._code(step.when and bare(step.when).source)
            found.plain += [step.done_when] if step.done_when else []
        return found

    @property
    def all(self) -> list[str]:
        return self.plain + self.constants

    def _value(self, value: Any) -> None:
        if isinstance(value, dict | list):
            for each in [*value, *value.values()] if isinstance(value, dict) else value:
                self._value(each)
        elif isinstance(value, str):
            for text, source in pieces(value):
                self.plain += [text] if text else []
                self._code(source)
        else:
            self.plain.append(as_text(value))

    def _code(self, source: str | None) -> None:
        if source:
            self.constants += _constants(tree_of(source))


def _constants(node: ast.AST) -> Iterator[str]:
    parts: list[ast.AST] = list(ast.iter_child_nodes(node))
    match node:
        case ast.Constant(bool() | None):
            return
        case ast.Constant(value):
            yield str(value)
        case ast.Subscript(whole, ast.Constant(str())) | ast.FormattedValue(whole):
            parts = [whole]
        case ast.Call(ast.Attribute(whole, "get"), [ast.Constant(str()), *rest]):
            parts = [whole, *rest]
        case ast.Dict(_, values):
            parts = [*values]
        case ast.Compare(left, _, [ast.Constant(0)]):  # "is there any?"
            parts = [left]
    for part in parts:
        yield from _constants(part)


class Vocabulary:
    def __init__(self, texts: Iterable[str]) -> None:
        self._text = "\n".join(texts).casefold()
        self._words = set(_WORD.findall(self._text))

    def stranger(self, texts: Iterable[str]) -> str | None:
        """The first word of these texts that is not in the vocabulary."""
        for word in (word for text in texts for word in _WORD.findall(text)):
            inside = regex.match(_UNSPACED, word) and word in self._text
            if not inside and word.casefold() not in self._words:
                return str(word)
        return None
