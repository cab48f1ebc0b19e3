"""Keeping the line of an error, which the sandbox forgets at a `try` or `with` that it passes."""

import ast
import zlib

from planloom.plan.python.syntax import parse_python
from planloom.plan.sandbox.language import RESERVED_PREFIX

_CANNOT_FAIL = (ast.Global, ast.Nonlocal, ast.Pass, ast.Break, ast.Continue)


def keep_lines(tree: ast.Module, source: str) -> None:
    """Make each statement note the errors that leave it, and the whole report the first note."""
    # A function that an earlier step defined counts its lines from that step.
    step = zlib.crc32(source.encode(errors="replace"))
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.ClassDef | ast.expr):
            continue
        for field in ("body", "orelse", "finalbody"):
            body = getattr(node, field, [])
            if field == "orelse" and [type(each) for each in body] == [ast.If]:
                continue  # a long chain of `elif` would nest too deeply
            for at, each in enumerate(body):
                if not isinstance(each, _CANNOT_FAIL):
                    body[at] = _on_error([each], "note_line", step, each.lineno)
    tree.body = [_on_error(tree.body, "report_line", step)]


def _on_error(body: list[ast.stmt], function: str, *arguments: int) -> ast.stmt:
    error = f"{RESERVED_PREFIX}_error"
    call = f"_plan.{function}({error}, {', '.join(map(str, arguments))})"
    guard = parse_python(f"try: pass\nexcept _plan.AnyError as {error}: {call}; raise").body[0]
    assert isinstance(guard, ast.Try)
    for node in ast.walk(guard):
        ast.copy_location(node, body[0])
    guard.body = body
    return guard
