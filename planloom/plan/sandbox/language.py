"""What the sandbox has of Python: its modules, its built-in names and its syntax."""

import ast
import functools
import tomllib
from collections.abc import Iterator
from importlib import resources
from typing import Any


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MODULES = frozenset({"collections", "datetime", "itertools", "json", "math", "re", "statistics"})
"""Modules that code may use without importing them."""

IMPORTABLE = MODULES | words(
    """base64 binascii bisect colorsys copy csv dataclasses decimal fnmatch functools hashlib
    keyword os os.path pathlib posixpath random stat sys time tomllib typing unicodedata
    calendar difflib heapq html io operator string textwrap urllib urllib.parse"""
)

REPLACED_MODULES = frozenset({"datetime", "json", "re"})
"""Monty has these, but code gets the prelude's, whose names start with an underscore."""

REPLACED_BUILTINS = words(
    "IOError all any callable enumerate filter map max min reversed sorted zip"
)

RESERVED_PREFIX = "_plan"
RESERVED = words("_python _methods _boundary _call_host _call_cpython")
"""These, and names with the prefix, are what rewritten code calls."""
SIGNALS = words("KeyboardInterrupt SystemExit")
"""The runtime raises these to leave a statement."""

_SPECIAL_METHODS = words(
    "init post_init repr str eq hash iter next call getitem setitem contains enter exit add sub mul"
)
_READ_ALL = words(
    """Counter deque dict difference extend fmean fromkeys frozenset fsum intersection join list max
    mean median min prod set sorted stdev sum tuple union update writerows"""
)

BUILTINS = REPLACED_BUILTINS | words(
    """abs bin bool bytes chr complex dict divmod float format frozenset
    getattr hasattr hash hex id int isinstance issubclass iter len list next oct
    ord pow print range repr round set setattr slice str sum tuple type
    Ellipsis NotImplemented ArithmeticError AssertionError AttributeError BaseException Exception
    FileExistsError FileNotFoundError ImportError IndexError IsADirectoryError KeyError
    KeyboardInterrupt LookupError MemoryError ModuleNotFoundError NameError NotADirectoryError
    NotImplementedError OSError OverflowError PermissionError RecursionError RuntimeError
    StopIteration SyntaxError SystemExit TimeoutError TypeError UnboundLocalError
    UnicodeDecodeError UnicodeEncodeError ValueError ZeroDivisionError"""
)


@functools.cache
def module_names() -> dict[str, frozenset[str]]:
    """The public names of each module. The sandbox cannot list them, so a test checks the file."""
    listed = (resources.files("planloom.plan.sandbox") / "modules.toml").read_text("utf-8")
    return {module: words(names) for module, names in tomllib.loads(listed).items()}


def reads_all(call: ast.Call) -> bool:
    """Whether it calls a built-in that reads an iterator to its end."""
    return getattr(call.func, "id", getattr(call.func, "attr", None)) in _READ_ALL


def unsupported(tree: ast.AST) -> list[tuple[int, str]]:
    """The line and the cause of each piece of syntax that the sandbox cannot run."""
    nodes = list(ast.walk(tree))
    found = [(node, _cause(node)) for node in nodes]
    why = "reading a name that `:=` set in a generator expression is not supported: use a loop"
    found += [(node, why) for node in _leaked_names(nodes)]
    return sorted({(getattr(node, "lineno", 1), cause) for node, cause in found if cause})


def _leaked_names(nodes: list[ast.AST]) -> Iterator[ast.Name]:
    """Reads that would see a name from a lazy generator expression, which has its own here."""
    eager = {arg for n in nodes if isinstance(n, ast.Call) and reads_all(n) for arg in n.args}
    lazy = [node for node in nodes if isinstance(node, ast.GeneratorExp) and node not in eager]
    assigned: set[str] = set()
    own: set[ast.AST] = set()
    for generator in lazy:
        inside = list(ast.walk(generator))
        names = {node.target.id for node in inside if isinstance(node, ast.NamedExpr)}
        assigned |= names
        own |= {node for node in inside if getattr(node, "id", None) in names}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in assigned and node not in own:
            yield node


def _cause(node: ast.AST) -> str | None:
    match node:
        case ast.Yield() | ast.YieldFrom():
            return "`yield` is not supported: build a list and return it"
        case ast.TryStar():
            return "`except*` is not supported: use `except`"
        case ast.AsyncFunctionDef() | ast.Await() | ast.AsyncFor() | ast.AsyncWith():
            return "`async` and `await` are not supported: call functions directly"
        case ast.Attribute(ctx=ast.Del()):
            return "`del` of an attribute is not supported"
        case ast.ClassDef(bases=bases, keywords=keywords) if bases or keywords:
            return "a base class is not supported: use a built-in exception, or a dict"
        case ast.ClassDef(body=body):
            for method in (each for each in body if isinstance(each, ast.FunctionDef)):
                if method.decorator_list:
                    return "a decorator on a method is not supported"
                if method.name.endswith("__") and method.name[2:-2] not in _SPECIAL_METHODS:
                    return f"the method {method.name} is not supported"
    return "`type` statements are not supported" if type(node).__name__ == "TypeAlias" else None


def read_prelude(*, name: str, args: tuple[Any, ...], **_: Any) -> str:
    """Monty's handler for the operating system. The only files are the prelude's modules."""
    if "sleep" in name:
        raise TimeoutError("code may sleep for a second in all: wait in a tool")
    if name != "Path.read_text" or args[0].suffix != ".py":
        raise PermissionError("code has no files and no environment: use a tool")
    module = str(args[0]).removeprefix("/").removesuffix(".py").replace("/", ".")
    for file in (resources.files("planloom.plan.sandbox") / "prelude").iterdir():
        if file.name == f"{module}.monty":
            return file.read_text("utf-8")
    raise FileNotFoundError(str(args[0]))
