"""The functions that a Python plan has beside its tools."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any

from planloom.execution.results import run_and_record
from planloom.execution.subgoals import Assignment, run_subgoal
from planloom.execution.thinking import ThinkRequest, think, think_each
from planloom.failures import StepError
from planloom.llm.structured import schema_error
from planloom.plan.replies import texts_of
from planloom.plan.values import as_text, fingerprint, for_people, is_chinese, opaque_in
from planloom.plan.values.display import show_within
from planloom.run.call import CallSite
from planloom.run.run import Run
from planloom.storage.records import StatementOutput

MAX_PRINTED = 400_000


def record_output(run: Run, output: StatementOutput, name: str, values: list[Any]) -> None:
    """Raises TypeError if the function cannot take these values."""
    if name == "print":
        spare = MAX_PRINTED - len(output.printed)
        if spare > 0:
            separator, end, *shown = values
            texts = (show_within(each, max(spare, 200))[0] for each in shown)
            output.printed += str(" " if separator is None else separator).join(texts)[
                : spare + 200
            ]
            more = len(output.printed) >= MAX_PRINTED
            output.printed += "\n[… and more]\n" if more else str("\n" if end is None else end)
    elif name in ("unmet", "todo", "criteria"):
        getattr(output, name).extend(text for value in values for text in texts_of(value))
    elif len(values) != 1 or values[0] in (None, "") or opaque_in(values):
        raise TypeError("it takes one text")
    elif name == "answer" and not run.response_format:
        output.answer = for_people(values[0], is_chinese(run.turn["goal"])).strip()
    else:
        setattr(output, "question" if name == "ask" else name, as_text(values[0]))


def _think(prompt: str, *data: Any, returns: Any = None) -> None: ...
def _think_each(prompt: str, items: Any, returns: Any = None) -> None: ...
def _agent(goal: str, tools: Any = None, returns: Any = None) -> None: ...


SIGNATURES = {
    "think": inspect.signature(_think),
    "think_each": inspect.signature(_think_each),
    "agent": inspect.signature(_agent),
}


async def call_built_in(
    run: Run,
    site: CallSite,
    name: str,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    tools: Collection[str],
) -> str:
    """The key of the result of `think`, `think_each` or `agent`, which may use these `tools`."""
    given = SIGNATURES[name].bind(*args, **keywords).arguments
    text = next(iter(given.values()))
    returns: Any = given.get("returns")
    if not isinstance(text, str):
        raise TypeError("its first argument must be text")
    if isinstance(returns, list | tuple) and returns:  # choices that were not written out
        returns = {"enum": list(returns)}
    if returns is not None and schema_error(returns):
        raise TypeError("`returns` must be a type such as list[str], or a JSON Schema")
    same = fingerprint(name, given)
    for attempt in range(site.position.attempt):  # asked again, a model would answer in other words
        earlier = site.position._replace(attempt=attempt).call_key(same)
        if (record := run.journal.find_call(earlier)) and not record.failure:
            return earlier
    key = site.position.call_key(same)
    work: Callable[[], Awaitable[Any]]
    if name == "think":
        work = partial(think, run, ThinkRequest.of(text, given.get("data", ()), returns), key)
    elif name == "think_each":
        if not isinstance(given["items"], list | tuple | set):
            raise TypeError("its second argument must be a list")
        work = partial(think_each, run, text, list(given["items"]), returns, key)
    else:
        chosen = _chosen_tools(run, given.get("tools"), tools)
        work = partial(run_subgoal, run, site, Assignment(text, chosen, returns, siblings=4))
    await run_and_record(run, "agent" if name == "agent" else "think", key, work)
    if error := run.journal.call(key).as_error(key):
        raise StepError(error.code, f"{name}(): {error}", key, error.internal)
    return key


def _chosen_tools(run: Run, given: Any, allowed: Collection[str]) -> list[str]:
    if given is None:
        return [name for name in allowed if not run.scope.tools[name].writes]
    known = {tool.python_name: name for name, tool in run.scope.tools.items()}
    names = [known.get(name, name) for name in texts_of(given)]
    if stray := [name for name in names if name not in allowed]:
        raise TypeError(f"{stray[0]!r} is no tool, or is not named in the call itself")
    return names
