"""From Python source to steps: one for each top-level statement, titled by the comment above it."""

import ast
import contextlib
import json
import re
import textwrap
from collections.abc import Collection, Iterable
from typing import Any

from planloom.errors import PlanError
from planloom.plan.order import Tools
from planloom.plan.python.program import Program, Statement
from planloom.plan.python.syntax import parse_python
from planloom.plan.schema import Plan, Step

MAX_SOURCE = 2_000_000
_CONTINUES = re.compile(r"\s|$|#|[)\]}]|(else|elif|except|finally)\b")
_BLOCKS = (ast.For, ast.While, ast.If, ast.Try, ast.With, ast.FunctionDef, ast.ClassDef, ast.Match)


def parses(source: str) -> bool:
    try:
        parse_python(textwrap.dedent(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def compile_plan(source: str) -> Plan:
    """Raises PlanError with the line of a syntax error. `Linker` completes the steps."""
    if len(source) > MAX_SOURCE:
        raise PlanError(f"it is over {MAX_SOURCE:,} characters long: pass data as inputs")
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    if re.match(r"\s*\n[ \t]+\S|[ \t]+\S", source) and not re.search(r"^\S", source, re.MULTILINE):
        source = textwrap.dedent(source)
    try:
        return Plan(steps=_steps(source, parse_python(source), 0))
    except SyntaxError as error:
        line = (error.text or "").strip()[:200]
        raise PlanError(f"line {error.lineno}: {error.msg}: {line}".rstrip(": ")) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise PlanError(f"it is not valid Python: {error}") from None


def read_plan(given: Any) -> Plan:
    """A plan from Python source, or from steps as JSON text or data."""
    if not isinstance(given, str):
        return Plan.read(given)
    with contextlib.suppress(json.JSONDecodeError):
        if isinstance(data := json.loads(given), dict | list):
            return Plan.read(data)
    if re.fullmatch(r"[\w./\\:~ -]+\.(py|json)", given):
        raise PlanError(f"it is only a file's name: pass pathlib.Path({given!r})")
    return compile_plan(given.removeprefix("\ufeff"))


def _steps(source: str, tree: ast.Module, lines_before: int) -> list[Step]:
    lines, steps, end = source.encode().split(b"\n"), [], 0
    for node in tree.body:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        between = (line.decode().strip() for line in lines[end : first - 1])
        comments = [line.lstrip("# ") for line in between if line.startswith("#")]
        end = node.end_lineno or first
        own = lines[first - 1 : end]
        own[-1] = own[-1][: node.end_col_offset]
        own[0] = own[0][node.col_offset :]
        title = " ".join(filter(None, comments)) or None
        steps.append(Step(code=b"\n".join(own).decode(), title=title, line=lines_before + first))
    return steps


def source_of(steps: Iterable[Step]) -> str:
    """The Python that these steps were compiled from."""
    return "\n".join((f"# {s.title}\n" if s.title else "") + (s.code or "") for s in steps)


class StatementScanner:
    """Yields each statement of a streaming plan as soon as it is known to be whole."""

    def __init__(self) -> None:
        self._line = ""
        self._lines: list[str] = []
        self._count = 0
        self._next_try = 0

    def feed(self, text: str) -> list[Step]:
        *whole, self._line = (self._line + text).split("\n")
        steps: list[Step] = []
        for line in whole:
            if not _CONTINUES.match(line):
                steps += self._take(blocks=True)
            self._lines.append(line)
            if len(self._lines) < 50 and line.strip():
                steps += self._take(blocks=False)
        return steps

    def _take(self, blocks: bool) -> list[Step]:
        """A block is whole only once another statement begins."""
        if len(self._lines) < self._next_try:
            return []
        source = "\n".join(self._lines)
        try:
            tree = parse_python(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            # Inside a long string, trying at every line would take quadratic time.
            self._next_try = len(self._lines) * 5 // 4 if len(self._lines) > 50 else 0
            return []
        if not tree.body or (isinstance(tree.body[-1], _BLOCKS) and not blocks):
            return []
        steps = _steps(source, tree, self._count)
        end = tree.body[-1].end_lineno or 0
        self._lines, self._count, self._next_try = self._lines[end:], self._count + end, 0
        return steps


class Linker:
    """Gives each step its id, and each code step its tools, variables and dependencies."""

    def __init__(self, tools: Tools, earlier: Iterable[Step], taken: Collection[str] = ()) -> None:
        self.program = Program(tools)
        self._taken, self._count = set(taken), 0
        for step in earlier:
            self._taken.add(step.id)
            self._count += 1
            if step.code:
                self.program.add(step.id, step.code)

    def name(self, step: Step) -> None:
        self._count += 1
        if not step.id:
            variable = re.match(r"([^\W\d]\w*) *=[^=]", step.code or "")
            step.id = variable[1] if variable else f"step{self._count}"
            if step.id in self._taken and variable:
                step.id += f"_{self._count}"
            while step.id in self._taken:
                step.id += "_"
        self._taken.add(step.id)

    def link(self, step: Step) -> Statement | None:
        """Raises ExpressionError if the step's code is not valid Python."""
        self.name(step)
        if not step.code:
            return None
        statement = self.program.add(step.id, step.code)
        step.tools = sorted(statement.effects.tools) or None
        step.variables = statement.results
        step.after = sorted({*step.after, *statement.after})
        return statement
