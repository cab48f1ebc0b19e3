"""A process that answers calls of pure functions from CPython's library. See `cpython`.

It runs isolated, as a script, so it imports nothing of Planloom.
"""

import calendar
import datetime
import difflib
import faulthandler
import html
import pickle
import re
import signal
import string
import sys
import textwrap
import urllib.parse
from collections.abc import Callable
from typing import Any

Found = tuple[tuple[tuple[int, int], ...], int | None]


def _found(match: re.Match[Any]) -> Found:
    return match.regs, match.lastindex


def _compile(pattern: str, flags: int) -> tuple[int, int, dict[str, int]]:
    compiled = re.compile(pattern, flags)
    return int(compiled.flags), compiled.groups, dict(compiled.groupindex)


def _match(how: str, pattern: str, flags: int, *args: Any) -> Any:
    compiled = re.compile(pattern, flags)
    if how == "finditer":
        return [_found(match) for match in compiled.finditer(*args)]
    if how in ("search", "match", "fullmatch"):
        match = getattr(compiled, how)(*args)
        return match and _found(match)
    assert how in ("findall", "split", "subn")
    return getattr(compiled, how)(*args)


def _public(owner: Any, names: str) -> dict[str, Callable[..., Any]]:
    return {f"{owner.__name__}.{name}": getattr(owner, name) for name in names.split()}


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "re.compile": _compile,
    "re.match": _match,
    **_public(re, "escape"),
    **_public(calendar, "isleap leapdays monthcalendar monthrange timegm weekday"),
    **_public(difflib, "get_close_matches"),
    **_public(html, "escape unescape"),
    **_public(string, "capwords"),
    **_public(textwrap, "dedent fill indent shorten wrap"),
    **_public(urllib.parse, "parse_qs parse_qsl quote quote_plus unquote unquote_plus urlencode"),
    **_public(urllib.parse, "urljoin urlparse urlsplit urlunparse urlunsplit"),
    **_public(datetime, "timedelta"),
    **_public(datetime.date, "fromisocalendar fromisoformat isocalendar"),
    **_public(datetime.time, "fromisoformat"),
    **_public(datetime.datetime, "fromisocalendar fromisoformat strptime"),
}
_KINDS = (IndexError, KeyError, OverflowError, TypeError, AttributeError, MemoryError)


def _answer(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        value = FUNCTIONS[name](*args, **kwargs)
    except re.error as error:
        return {"exc_type": "re.PatternError", "message": str(error)}
    except Exception as error:
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), ValueError)
        return {"exc_type": kind.__name__, "message": str(error)}
    if isinstance(value, tuple):  # not its subclasses, nor an enum such as `calendar.Day`
        value = tuple(int(each) if isinstance(each, int) else each for each in value)
    return {"return_value": int(value) if name == "calendar.weekday" else value}


def _exit_in(seconds: int) -> None:
    """End the process after so long, whatever it is doing. 0 calls that off."""
    if sys.platform != "win32":
        signal.alarm(seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def main(seconds: int) -> None:
    if sys.platform != "win32":  # the host's settings for the signal are inherited
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    if sys.platform == "linux":
        import resource

        if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < 2**30:
            resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    while True:  # until the host closes the pipe, which raises EOFError
        call = pickle.load(sys.stdin.buffer)
        _exit_in(seconds)
        answer = pickle.dumps(_answer(*call))
        _exit_in(0)
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
