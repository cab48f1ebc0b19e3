"""Turning values that a plan has written out into references to its inputs."""

import ast
import contextlib
import json
import keyword
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import regex

from planloom.errors import UsageError
from planloom.plan.python.syntax import parse_python
from planloom.plan.schema import Plan, Step
from planloom.plan.templates import bare, holes
from planloom.plan.values import as_text

# Chinese has no spaces, so there any place may be the edge of a word.
LETTER = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_OPENING = re.compile(r"\{\{+|\{\Z")
_RESERVED = {"item", "result", "true", "false", "null", "str"}


def tree_of(source: str) -> ast.Module:
    return parse_python(_flush_left(source))


def _flush_left(source: str) -> str:
    return (textwrap.dedent(source) if source[:1].isspace() else source).strip()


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


def as_number(value: Any) -> float | None:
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


def mentions(text: str, value: Any) -> int:
    """How often the text has the value as a word of its own, in any case."""
    text, word = text.casefold(), as_text(value).casefold()
    return len(regex.findall(_whole(word), text, regex.V1)) if word and word in text else 0


def names_in(plan: Plan) -> set[str]:
    """Every name that the plan binds or reads."""
    taken = {step.id for step in plan.steps if not step.code}
    sources = [hole.source for hole in holes(plan.answer)]
    for step in plan.steps:
        sources += [step.code] if step.code else []
        sources += [e.source for body in step.bodies for e in body.expressions()]
        sources += [e.source for e in step.list_expressions]
        sources += [bare(text).source for text in (step.when, step.check) if text]
    for node in (node for source in sources for node in ast.walk(tree_of(source))):
        match node:
            case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.alias(name):
                taken.add(name)
    return taken


def check_names(names: Collection[str], taken: Collection[str]) -> None:
    """Refuse a name that the plan already has a use for, where it would mean two things."""
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED:
            raise UsageError(f"{name!r} cannot name an input: use a Python name, such as city.")
        if name in taken:
            raise UsageError(f"The plan already uses the name {name!r}: give the input another.")


def _is_negative(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant)


class Substitution(ast.NodeTransformer):
    """Puts inputs in the place of their values, and keeps a list of where it did."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.places: dict[str, list[str]] = {name: [] for name in values}
        """By input: where each value stood that it has replaced."""
        self.numbers: dict[str, float] = {}
        """The inputs that stand where the plan had a number."""
        self._values, self._where, self._count = values, "", 0
        self._edits: list[tuple[ast.expr, str]] = []
        self._in_literal = False
        self._by_text: dict[str, str] = {}
        self._by_number: dict[float, str] = {}
        for name, value in values.items():
            if (other := self._by_text.setdefault(as_text(value), name)) != name:
                raise UsageError(
                    f"The inputs {other} and {name} have the same value, so their uses cannot be "
                    "told apart: save a run in which they differ."
                )
            if (number := as_number(value)) is not None:
                self._by_number[number] = name
        texts = sorted(self._by_text, key=len, reverse=True)
        self._words = regex.compile(f"({'|'.join(map(_whole, texts)) or '(?!)'})", regex.V1)

    def _use(self, name: str) -> str:
        self._count += 1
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

    def plan(self, plan: Plan) -> Plan:
        changes = {
            "steps": [Step.read(self._step(step.dump(), step.id)) for step in plan.steps],
            "todo": [self.prose(text) for text in plan.todo],
            "criteria": [self.prose(text) for text in plan.criteria],
            "answer": plan.answer and self.value(plan.answer, "answer"),
        }
        return plan.model_copy(update=changes)

    def _step(self, step: dict[str, Any], where: str) -> dict[str, Any]:
        new = dict(step)
        for field, value in step.items():
            at = f"{where}.{field}"
            if field == "args":
                new[field] = {k: self.value(each, f"{at}.{k}") for k, each in value.items()}
            elif field == "code":
                self._where = where
                new[field] = self._code(value)
            elif field in ("python", "when", "check", "for_each") and isinstance(value, str):
                self._where, source = at, value if field == "python" else bare(value).source
                new[field] = changed if (changed := self._code(source)) != source else value
            elif field in ("think", "agent", "for_each"):
                new[field] = self.value(value, at)
            elif field in ("title", "done_when"):
                new[field] = self.prose(value)
            elif field == "fallback":
                new[field] = self._step(value, at)
        for name, value in step.get("literal", {}).items():
            count, template = self._count, self.value(escape(value), f"{where}.literal.{name}")
            if self._count > count:  # a literal has no holes, so it becomes an argument
                new["args"] = new.get("args", {}) | {name: template}
                new["literal"] = {k: each for k, each in new["literal"].items() if k != name}
        return new

    def prose(self, text: str) -> str:
        """For words that are never filled in, such as a title: they name the input instead."""
        return self._words.sub(lambda found: f"<{self._by_text[found[0]]}>", text)

    def value(self, value: Any, where: str) -> Any:
        self._where = where
        if isinstance(value, str):
            name = self._by_text.get(value)
            if name and as_number(value) is not None and where != "goal":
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
        """Only the literals are rewritten, so the code keeps its layout and its comments."""
        self._edits = []
        self.visit(tree_of(source))
        lines = _flush_left(source).encode().split(b"\n")
        self._edits.sort(key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True)
        for node, text in self._edits:
            first, last = node.lineno - 1, node.end_lineno or node.lineno
            before, after = lines[first][: node.col_offset], lines[last - 1][node.end_col_offset :]
            lines[first:last] = [before + text.encode() + after]
        return b"\n".join(lines).decode() if self._edits else source

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):  # there a name would capture, and not compare
            return node
        whole = self._for_container(node)
        is_literal = isinstance(node, ast.Constant | ast.JoinedStr) or _is_negative(node)
        if self._in_literal or not (whole or is_literal):
            return whole or super().visit(node)
        count, self._in_literal = self._count, True
        new = whole or super().visit(node)
        self._in_literal = False
        if whole or self._count > count:
            assert isinstance(node, ast.expr)
            self._edits.append((node, ast.unparse(new)))
        return node

    def _for_container(self, node: ast.AST) -> ast.Name | None:
        if isinstance(node, ast.List | ast.Dict):
            with contextlib.suppress(ValueError, TypeError):
                if name := self._by_text.get(as_text(ast.literal_eval(node))):
                    return ast.Name(self._use(name))
        return None

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str):
            return ast.Name(name) if (name := self._for_number(node.value)) else node
        if (name := self._by_text.get(node.value)) and as_number(node.value) is None:
            return ast.Name(self._use(name))
        count, joined = self._count, self.visit_JoinedStr(ast.JoinedStr([node]))
        return joined if self._count > count else node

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
