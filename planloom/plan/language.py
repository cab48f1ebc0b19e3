"""What the sandbox has of Python: its modules, its built-in names and its syntax."""

import ast
from importlib import resources
from typing import Any

MODULES = frozenset({"collections", "datetime", "itertools", "json", "math", "re", "statistics"})
"""Modules that code may use without importing them."""

IMPORTABLE = MODULES | frozenset(
    """base64 binascii bisect colorsys copy csv dataclasses decimal fnmatch functools hashlib
    keyword os os.path pathlib posixpath random stat sys time tomllib typing unicodedata
    calendar difflib heapq html io operator string textwrap urllib urllib.parse""".split()
)

REPLACED_MODULES = frozenset({"json", "re"})
"""Monty has these, but code gets the prelude's, whose names start with an underscore."""

REPLACED_BUILTINS = frozenset(
    "IOError all any callable enumerate filter map max min reversed sorted zip".split()
)

_READ_ALL = frozenset(
    """Counter deque dict difference extend fmean fromkeys frozenset fsum intersection join list max
    mean median min prod set sorted stdev sum tuple union update writerows""".split()
)

BUILTINS = REPLACED_BUILTINS | frozenset(
    """abs all any bin bool bytes chr complex dict divmod enumerate filter float format frozenset
    getattr hasattr hash hex id int isinstance issubclass iter len list map max min next object oct
    ord pow print range repr reversed round set setattr slice sorted str sum tuple type zip
    Ellipsis NotImplemented ArithmeticError AssertionError AttributeError BaseException Exception
    FileExistsError FileNotFoundError ImportError IndexError IsADirectoryError KeyError
    KeyboardInterrupt LookupError MemoryError ModuleNotFoundError NameError NotADirectoryError
    NotImplementedError OSError OverflowError PermissionError RecursionError RuntimeError
    StopIteration SyntaxError SystemExit TimeoutError TypeError UnboundLocalError
    UnicodeDecodeError UnicodeEncodeError ValueError ZeroDivisionError""".split()
)


def reads_all(call: ast.Call) -> bool:
    """Whether it calls a built-in that reads an iterator to its end."""
    return getattr(call.func, "id", getattr(call.func, "attr", None)) in _READ_ALL


def unsupported(tree: ast.AST) -> list[tuple[int, str]]:
    """The line and the cause of each piece of syntax that the sandbox cannot run."""
    return sorted({(getattr(n, "lineno", 1), why) for n in ast.walk(tree) if (why := _cause(n))})


def _cause(node: ast.AST) -> str | None:
    match node:
        case ast.Yield() | ast.YieldFrom():
            return "`yield` is not supported: build a list and return it"
        case ast.TryStar():
            return "`except*` is not supported: use `except`"
        case ast.AsyncFunctionDef() | ast.Await() | ast.AsyncFor() | ast.AsyncWith():
            return "`async` and `await` are not supported: call functions directly"
    return None


def read_prelude(*, name: str, args: tuple[Any, ...], **_: Any) -> str:
    """Monty's handler for the operating system. The only files are the prelude's modules."""
    if name != "Path.read_text" or args[0].suffix != ".py":
        raise PermissionError("code has no files and no environment: use a tool")
    module = str(args[0]).removeprefix("/").removesuffix(".py").replace("/", ".")
    for file in (resources.files("planloom.plan") / "prelude").iterdir():
        if file.name == f"{module}.monty":
            return file.read_text("utf-8")
    raise FileNotFoundError(str(args[0]))
