"""Standing approvals: what "always" at a prompt covers, and where it is remembered."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from planloom.environment import Options, Rule, user_folder
from planloom.errors import UsageError
from planloom.tools.command import simple_command

COMMAND_TOOL = "run_command"

_ALWAYS = re.compile(r"(?:always|总是)(?:\s+(here))?(?:\s+(.+))?", re.IGNORECASE | re.DOTALL)
_BY_FOLDER = TypeAdapter(dict[str, list[Rule]])


def covers(rule: Rule, tool: str, args: Mapping[str, Any]) -> bool:
    if tool != rule.tool or tool != COMMAND_TOOL:
        return tool == rule.tool
    words, wanted = simple_command(str(args.get("command"))), list(rule.words)
    return bool(words and wanted and (words[: len(wanted)] if rule.prefix else words) == wanted)


def describe(rule: Rule) -> str:
    if not rule.words:
        return f"every call to {rule.tool}"
    return f"{'commands that start with' if rule.prefix else 'the command'} {' '.join(rule.words)}"


@dataclass(frozen=True)
class Always:
    """A yes to the calls that were shown, and to later ones like them."""

    rules: list[Rule]
    remember: bool


def read_always(reply: str, request: Mapping[str, Any]) -> Always | None:
    """`always [here] [TOOL or PREFIX]`, or None for any other reply."""
    found = _ALWAYS.fullmatch(reply.strip())
    if not found or request["kind"] not in ("approval", "in_doubt", "plan"):
        return None
    here, named = found.groups()
    if request["kind"] != "approval":
        if named:
            return None
        raise UsageError('"always" is for calls to approve: it answers no plan and no doubt.')
    calls = [(call["name"], call["args"]) for call in request["action_requests"]]
    if not named:
        rules = [
            Rule(tool=tool, words=_words(str(args.get("command"))) if tool == COMMAND_TOOL else ())
            for tool, args in calls
        ]
        return Always(list(dict.fromkeys(rules)), bool(here))
    words = tuple(simple_command(named) or ())
    for rule in (Rule(tool=named), Rule(tool=COMMAND_TOOL, words=words, prefix=True)):
        if any(covers(rule, *call) for call in calls):
            return Always([rule], bool(here))
    raise UsageError(
        f"{named!r} is not a tool that is asked about here, nor the first words of a simple "
        "command that is. To say what to change, begin with another word."
    )


def _words(command: str) -> tuple[str, ...]:
    if not (words := simple_command(command)):
        raise UsageError(
            '"always" covers no command that is chained, redirected or has a substitution: '
            "answer yes or no."
        )
    return tuple(words)


class Remembered:
    """A folder's rules. They are in the user's home, since the folder may be a stranger's."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)
        self._file = user_folder() / "always.json"

    def rules(self) -> list[Rule]:
        """Read each time, so that a rule which is forgotten stops at once in every run."""
        return self._all().get(self.folder, [])

    def add(self, rules: Iterable[Rule]) -> None:
        self._change(lambda old: list(dict.fromkeys([*old, *rules])))

    def forget(self, rules: list[Rule]) -> None:
        self._change(lambda old: [rule for rule in old if rule not in rules])

    def _all(self) -> dict[str, list[Rule]]:
        try:
            return _BY_FOLDER.validate_python(json.loads(self._file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise UsageError(f"Cannot read {self._file} ({cause}): fix or delete it.") from None

    def _change(self, change: Callable[[list[Rule]], list[Rule]]) -> None:
        from filelock import FileLock

        try:
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            with FileLock(self._file.with_suffix(".lock")):
                known = self._all()
                known[self.folder] = change(known.get(self.folder, []))
                data = _BY_FOLDER.dump_python({k: v for k, v in known.items() if v})
                draft = self._file.with_suffix(".new")
                draft.write_text(json.dumps(data, indent=1))
                draft.replace(self._file)
        except OSError as error:
            raise UsageError(
                f"Cannot write {self._file} ({error.strerror}): check its folder's permissions."
            ) from None


class Approvals:
    """All the rules that hold for a run. Its own are in its options, which are stored with it."""

    def __init__(self, options: Options) -> None:
        self._options, self._remembered = options, Remembered(options.workspace)
        self._remembered.rules()  # a damaged file is better told of now than at the first write

    def cover(self, tool: str, args: Mapping[str, Any]) -> bool:
        remembered = [] if tool in self._options.ask else self._remembered.rules()
        return any(covers(rule, tool, args) for rule in (*self._options.always, *remembered))

    def add(self, always: Always) -> None:
        options = self._options
        if always.remember:
            self._remembered.add(always.rules)
        # --ask outranks what is remembered, but not what is said in the same run.
        own = [rule for rule in always.rules if not always.remember or rule.tool in options.ask]
        options.always = list(dict.fromkeys([*options.always, *own]))
