"""Code means in the sandbox what it means in CPython, or fails."""

import ast
import builtins
import importlib
import sys
import warnings
from pathlib import Path

import pytest

from planloom.plan.sandbox.interpreter import (
    BUILTINS,
    IMPORTABLE,
    MODULES,
    CodeError,
    Interpreter,
    bridge,
    unsupported,
)
from planloom.plan.sandbox.language import module_names

NOW = "2027-01-04T09:30:00+08:00"
SETUP = """
from collections import Counter, defaultdict, deque, namedtuple
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal, ROUND_HALF_UP
import base64, collections, csv, functools, itertools, json, math, re, statistics
rows = [
    {"id": "A-10", "who": "Zoë", "total": 12.5, "tags": ["x"]},
    {"id": "A-9", "who": "adam", "total": 7, "tags": []},
    {"id": "B-2", "who": "李雷", "total": 12.5, "tags": ["x", "y"]},
]
"""


def samples(name):
    """One sample on each line of the file, with ⏎ for a line break."""
    lines = (Path(__file__).parent / name).read_text("utf-8").splitlines()
    return [line.replace(" ⏎ ", "\n") for line in lines if line and not line.startswith("#")]


def in_cpython(code):
    """The value or the type of the error, and the calls that were made."""
    calls = []
    names = {"tool": lambda value: calls.append(value) or value}
    *statements, last = ast.parse(SETUP + code).body
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(compile(ast.Module(statements, []), "", "exec"), names)
            return repr(eval(ast.unparse(last), names)), calls
    except Exception as error:
        return type(error).__name__, calls


async def run(code, **functions):
    interpreter = Interpreter(NOW, "seed")
    try:
        return await interpreter.run(ast.unparse(bridge(ast.parse(code))), functions=functions)
    finally:
        await interpreter.close()


async def in_sandbox(code):
    calls = []

    async def tool(value):
        calls.append(value)
        return value

    try:
        return repr(await run(SETUP + code, tool=tool)), calls
    except CodeError as error:
        return error.kind, calls


@pytest.mark.parametrize("code", samples("same_as_cpython.txt"))
async def test_code_gives_cpythons_value_and_makes_its_calls(code):
    assert unsupported(ast.parse(code)) == []
    assert await in_sandbox(code) == in_cpython(code)


@pytest.mark.parametrize("code", samples("unsupported.txt"))
async def test_what_is_called_unsupported_does_not_work(code):
    [(line, cause), *_] = unsupported(ast.parse(code))
    assert 1 <= line <= code.count("\n") + 1 and "not supported" in cause
    assert await in_sandbox(code) != in_cpython(code)


async def exists(code):
    try:
        await run(f"{code}\nNone")
    except CodeError:
        return False
    return True


async def test_the_listed_builtins_are_those_that_exist():
    names = {name for name in vars(builtins) if not name.startswith("_")}
    withheld = {"eval", "exec", "locals", "object", "open", "property", "True", "False", "None"}
    assert {name for name in names if await exists(name)} - withheld == BUILTINS


async def test_the_listed_modules_are_those_that_exist():
    names = {name for name in sys.stdlib_module_names if not name.startswith("_")} | IMPORTABLE
    assert {name for name in names if await exists(f"import {name}")} - {"asyncio"} == IMPORTABLE
    assert {name for name in IMPORTABLE if await exists(name)} == MODULES


HAS = """
def has(name):
    try:
        return hasattr(m, name)
    except TypeError:  # it exists and is computed, as `os.environ` is
        return True
"""


@pytest.mark.parametrize("module", sorted(IMPORTABLE))
async def test_the_listed_names_of_a_module_are_those_that_exist(module):
    listed = module_names()[module]
    names = [n for n in {*dir(importlib.import_module(module)), *listed} if not n.startswith("_")]
    found = await run(f"import {module} as m\n{HAS}\n[n for n in {names} if has(n)]")
    assert {*found, *(n for n in names if f"{module}.{n}" in IMPORTABLE)} == listed


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("map(str, [1])", ["1"]),
        ("{'k': [range(2), {1: 2}.items()]}", {"k": [[0, 1], [(1, 2)]]}),
        ("(n * 2 for n in [1, 2])", [2, 4]),
        ("itertools.chain('a', iter('b'))", ["a", "b"]),
        ("zip('a', reversed([1]))", [("a", 1)]),
        ("json.loads({'a': 1}), json.loads([2]), json.loads('3')", ({"a": 1}, [2], 3)),
    ],
)
async def test_iterators_leave_as_lists_and_parsed_json_stays(code, expected):
    got = []

    async def tool(*args, **kwargs):
        got.extend([*args, *kwargs.values()])

    assert await run(code) == expected
    await run(f"tool(({code}), key=({code}))", tool=tool)
    assert got == [expected, expected]


@pytest.mark.parametrize(
    "value",
    [
        "lambda: 1",
        "[len]",
        "{'m': re.match('a', 'a')}",
        "re.compile('a')",
        "math",
        "int",
        "'a'.upper",
        "ValueError('x')",
        "f\"{re.match('a', 'a')}\"",
        "str(map(str, [1]))",
        "(lambda x: x.append(x) or x)([])",
    ],
)
async def test_what_is_not_data_never_leaves_as_text(value):
    async def tool(value):
        pytest.fail(f"the tool got {value!r}")

    for code in (value, f"tool({value})"):
        with pytest.raises(CodeError, match=r"not data|not text|contains itself"):
            await run(code, tool=tool)


async def test_a_call_that_the_sandbox_cannot_make_is_not_taken_for_its_failure():
    code = "try:\n list(itertools.groupby('a', lambda s: re.match(s, s)))\nexcept Exception:\n 0"
    with pytest.raises(CodeError, match="in a list first"):
        await run(code)


async def test_an_early_return_leaves_as_data_too():
    assert await run("if True:\n    return map(str, [1])\n0") == ["1"]


async def test_a_deleted_name_cannot_be_passed_on():
    with pytest.raises(CodeError, match="deleted"):
        await run("x = 1\ndel x\nx")


async def test_a_pattern_that_backtracks_forever_is_stopped():
    with pytest.raises(CodeError) as caught:
        await run("try:\n re.match('(a+)+$', 'a' * 60 + 'b')\nexcept Exception:\n pass")
    assert (caught.value.kind, caught.value.fatal) == ("TimeoutError", True)
    assert await run("re.findall('a+', 'baab')") == ["aa"]


def test_the_bridge_keeps_line_numbers():
    tree = bridge(ast.parse("x = 1\n\ndel d[0], e[1:]\ny = any(\n  k.lower for k in d)"))
    lines = [{node.lineno for node in ast.walk(s) if hasattr(node, "lineno")} for s in tree.body]
    assert lines == [{1}, {3}, {3}, {4, 5}]
