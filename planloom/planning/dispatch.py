"""Turning tool search's `call_tool("refund", {…})` into `refund(…)`.

Order, approval and the ledger all go by the tool that a statement names.
"""

import ast
import keyword
import textwrap
from collections.abc import Mapping

from planloom.adapter.tool import Tool
from planloom.errors import PlanError
from planloom.plan.python.syntax import called_name
from planloom.run.run import Run

_DISPATCH = "call_tool"


def with_direct_calls(run: Run, source: str) -> str:
    """A call of a tool that is not known stays, so that the middleware says what is wrong."""
    if not run.agent.middleware.dispatches or _DISPATCH not in source:
        return source
    source = textwrap.dedent(source) if source[0].isspace() else source
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return source  # the compiler reports it
    lines = source.encode().splitlines(keepends=True)  # columns count bytes
    for statement in reversed(statements):
        calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
        if not [call for call in calls if _make_direct(call, run.scope.tools)]:
            continue
        decorators = getattr(statement, "decorator_list", ())
        first = min(node.lineno for node in (statement, *decorators)) - 1
        last = statement.end_lineno or statement.lineno
        before = lines[first][: statement.col_offset]
        text = before + ast.unparse(statement).encode()
        text += lines[last - 1][statement.end_col_offset :]
        # Errors name lines of the planner's own text, so later statements keep theirs.
        lines[first:last] = [text, *[b"\n"] * (last - first - text.count(b"\n"))]
    return b"".join(lines).decode()


def _make_direct(call: ast.Call, tools: Mapping[str, Tool]) -> bool:
    if called_name(call) != _DISPATCH:
        return False
    given: dict[str | None, ast.expr] = dict(zip(("name", "arguments"), call.args, strict=False))
    given |= {each.arg: each.value for each in call.keywords}
    name = given.get("name")
    if None in given or (name and not isinstance(name, ast.Constant)):
        raise PlanError(f"{_DISPATCH} needs the tool's name as a literal: or call the tool itself")
    tool = tools.get(str(name.value)) if isinstance(name, ast.Constant) else None
    if not tool or len(call.args) + len(call.keywords) > 1 + ("arguments" in given):
        return False
    call.func, call.args = ast.Name(tool.python_name), []
    call.keywords = _keywords(given.get("arguments"))
    return True


def _keywords(arguments: ast.expr | None) -> list[ast.keyword]:
    """Spelt out where they can be, so that they are checked before the plan runs."""
    if arguments is None or (isinstance(arguments, ast.Constant) and arguments.value is None):
        return []
    if isinstance(arguments, ast.Dict):
        names = [str(key.value) if isinstance(key, ast.Constant) else "" for key in arguments.keys]
        if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
            return list(map(ast.keyword, names, arguments.values))
    return [ast.keyword(None, arguments)]
