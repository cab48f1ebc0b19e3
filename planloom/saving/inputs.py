"""Turning values that a plan has written out into references to its inputs."""

import ast
import json
import keyword
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import regex

from planloom.errors import UsageError
from planloom.plan.schema import Step
from planloom.plan.templates import bare, holes
from planloom.plan.values import as_text

# Chinese has no spaces, so there any place may be the edge of a word.
LETTER = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_OPENING = re.compile(r"\{\{+|\{\Z")
_RESERVED = {"item", "result", "true", "false", "null", "str"}


def tree_of(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as '\d' outside a raw string
        return ast.parse(textwrap.dedent(source).strip())


def pieces(template: str) -> Iterator[tuple[str, str | None]]:
    """Each stretch of plain text, with the source of the hole that follows it."""
    for hole in holes(template):
        text, _, template = template.partition("{{" + hole.source + "}}")
        yield text, hole.source
    yield template, None


def escape(value: Any) -> Any:
    """A template that gives this very value, even with a hole put right after it."""
    if isinstance(value, dict):
        return {escape(key): escape(each) for key, each in value.items()}
    if isinstance(value, list):
        return [escape(each) for each in value]
    return _OPENING.sub(r"{{'\g<0>'}}", value) if isinstance(value, str) else value


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        return json.loads(value) if _NUMBER.fullmatch(value) else None
    return value if type(value) in (int, float) else None


def _whole(text: str) -> str:
    before = f"(?<!{LETTER})" if regex.match(LETTER, text, regex.V1) else ""
    after = f"(?!{LETTER})" if regex.match(LETTER, text[-1], regex.V1) else ""
    # 5 is no word of its own in 5.5, 1,500 or 2024-5-1.
    before += r"(?<!\d[.,:/\-])" if text[0].isdigit() or text[0] == "-" else ""
    after += r"(?![.,:/\-]\d)" if text[-1].isdigit() else ""
    return before + regex.escape(text) + after


def check_names(values: Mapping[str, Any], steps: list[Step], answer: str | None) -> None:
    """Refuse a name that the plan already has a use for, where it would mean two things."""
    taken = {step.id for step in steps}
    sources = [hole.source for hole in holes(answer)]
    for step in steps:
        sources += [e.source for body in step.bodies for e in body.expressions()]
        sources += [e.source for e in step.list_expressions]
        sources += [bare(text).source for text in (step.when, step.check) if text]
    for node in (node for source in sources for node in ast.walk(tree_of(source))):
        match node:
            case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.alias(name):
                taken.add(name)
    for name in values:
        if not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED:
            raise UsageError(f"{name!r} cannot name an input: use a Python name, such as city.")
        if name in taken:
            raise UsageError(f"The plan already uses the name {name!r}: give the input another.")


class Substitution(ast.NodeTransformer):
    """Puts inputs in the place of their values, and keeps a list of where it did."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.places: dict[str, list[str]] = {name: [] for name in values}
        self.numbers: dict[str, float] = {}
        """The inputs that stand where the plan had a number."""
        self._values, self._where, self._count = values, "", 0
        self._by_text: dict[str, str] = {}
        self._by_number: dict[float, str] = {}
        for name, value in values.items():
            if (other := self._by_text.setdefault(as_text(value), name)) != name:
                raise UsageError(
                    f"The inputs {other} and {name} have the same value, so their uses cannot be "
                    "told apart: save a run in which they differ."
                )
            if (number := _number(value)) is not None:
                self._by_number[number] = name
        texts = sorted(self._by_text, key=len, reverse=True)
        self._words = regex.compile(f"({'|'.join(map(_whole, texts)) or '(?!)'})", regex.V1)

    def _use(self, name: str) -> str:
        self._count += 1
        if self.places[name][-1:] != [self._where]:
            self.places[name].append(self._where)
        return name

    def _split(self, text: str) -> Iterator[tuple[str, str | None]]:
        """Each stretch of text, with the input whose value follows it."""
        parts = self._words.split(text)
        for before, value in zip(parts[::2], parts[1::2], strict=False):
            yield before, self._use(self._by_text[value])
        yield parts[-1], None

    def _for_number(self, value: Any) -> str | None:
        if type(value) not in (int, float) or value not in self._by_number:
            return None
        name = self._by_number[value]
        self.numbers.setdefault(name, value)
        return self._use(name)

    def step(self, step: dict[str, Any], where: str) -> dict[str, Any]:
        new = dict(step)
        for field, value in step.items():
            at = f"{where}.{field}"
            if field == "args":
                new[field] = {k: self.value(each, f"{at}.{k}") for k, each in value.items()}
            elif field in ("python", "when", "check", "for_each") and isinstance(value, str):
                self._where, source = at, value if field == "python" else bare(value).source
                new[field] = changed if (changed := self._code(source)) != source else value
            elif field in ("think", "agent", "for_each"):
                new[field] = self.value(value, at)
            elif field in ("title", "done_when"):
                new[field] = self.prose(value, at)
            elif field == "fallback":
                new[field] = self.step(value, at)
        for name, value in step.get("literal", {}).items():
            count, template = self._count, self.value(escape(value), f"{where}.literal.{name}")
            if self._count > count:  # a literal has no holes, so it becomes an argument
                new["args"] = new.get("args", {}) | {name: template}
                new["literal"] = {k: each for k, each in new["literal"].items() if k != name}
        return new

    def prose(self, text: str, where: str) -> str:
        """For words that are never filled in, such as a title: they name the input instead."""
        self._where = where
        return "".join(text + (f"<{name}>" if name else "") for text, name in self._split(text))

    def value(self, value: Any, where: str) -> Any:
        self._where = where
        if isinstance(value, str):
            name = self._by_text.get(value)
            if name and _number(value) is not None and where != "goal":
                return f"{{{{str({self._use(name)})}}}}"  # a hole alone would keep a number's type
            return "".join(self._template(value))
        if isinstance(value, list | dict):
            if name := next((k for k, each in self._values.items() if each == value), None):
                return f"{{{{{self._use(name)}}}}}"
            if isinstance(value, list):
                return [self.value(each, where) for each in value]
            return {self.value(k, where): self.value(each, where) for k, each in value.items()}
        return f"{{{{{name}}}}}" if (name := self._for_number(value)) else value

    def _template(self, template: str) -> Iterator[str]:
        for plain, source in pieces(template):
            for text, name in self._split(plain):
                yield f"{escape(text)}{{{{{name}}}}}" if name else text
            if source is not None:
                yield "{{" + self._code(source) + "}}"

    def _code(self, source: str) -> str:
        count, tree = self._count, self.visit(tree_of(source))
        return ast.unparse(tree) if self._count > count else source

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str):
            return ast.Name(name) if (name := self._for_number(node.value)) else node
        if (name := self._by_text.get(node.value)) and _number(node.value) is None:
            return ast.Name(self._use(name))
        parts: list[ast.expr] = []
        for text, name in self._split(node.value):
            parts += [ast.Constant(text)] if text else []
            parts += [ast.Call(ast.Name("str"), [ast.Name(name)], [])] if name else []
        joined = parts[0] if parts else node
        for part in parts[1:]:
            joined = ast.BinOp(joined, ast.Add(), part)
        return joined

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts: list[ast.expr] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):  # its format, such as .2f, stays
                part.value = self.visit(part.value)
                parts.append(part)
                continue
            assert isinstance(part, ast.Constant)
            for text, name in self._split(str(part.value)):
                parts.append(ast.Constant(text))
                parts += [ast.FormattedValue(ast.Name(name), -1, None)] if name else []
        return ast.JoinedStr(parts)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
                return ast.Name(name) if (name := self._for_number(-value)) else node
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node.slice:
            case ast.Constant(int()) | ast.UnaryOp():  # a position is not the user's number
                node.value = self.visit(node.value)
                return node
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("round"), [value, ast.Constant()]):  # nor is a precision
                node.args[0] = self.visit(value)
                return node
        return self.generic_visit(node)
