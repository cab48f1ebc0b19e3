"""The agent of the command line and the server: the built-in tools over a folder, and yours."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore

from planloom.environment import Options, read_text
from planloom.errors import UsageError
from planloom.run.agent import Checks
from planloom.graphs.compiled import PlanGraph
from planloom.graphs.factory import create_plan_agent
from planloom.hints import as_tool
from planloom.settings import read
from planloom.storage.savers import Saver
from planloom.tools.command import command_tools
from planloom.tools.files import file_tools
from planloom.tools.mcp import mcp_tools
from planloom.tools.web import web_tools
from planloom.tools.workspace import Workspace

MAX_GUIDANCE = 32_000


@contextlib.contextmanager
def standard_agent(
    options: Options, saver: Saver | None = None, store: BaseStore | None = None
) -> Iterator[PlanGraph]:
    """The graph works until the block ends, which closes its MCP servers."""
    read(options.settings)  # before any server is started for nothing
    folder = Workspace(options.workspace).root
    loaded = [each for name in options.tools for each in load(name, folder)]
    checks = [each for each in loaded if isinstance(each, Checks)]
    if len(checks) > 1:
        raise UsageError("The tools bring more than one Checks: merge them.")
    own = [_tool(each) for each in loaded if not isinstance(each, Checks)]
    private = options.allow_private
    built_in = [
        *file_tools(folder, deny=[options.mcp] if options.mcp else []),
        *command_tools(folder),
        *web_tools(allow_private="*" in private or private),
    ]
    replaced = {tool.name for tool in own}
    tools = [tool for tool in built_in if tool.name not in replaced] + own
    with contextlib.ExitStack() as stack:
        if options.mcp:
            tools += stack.enter_context(mcp_tools(options.mcp, taken=[t.name for t in tools]))
        names = [tool.name for tool in tools]
        if stray := {*options.approve, *options.ask}.difference(names):
            raise UsageError(f"There is no tool {min(stray)!r}: use one of {', '.join(names)}.")
        models = options.chosen_models()
        yield create_plan_agent(
            models.pop("default", models.get("planner")),
            tools,
            models=models,
            checkpointer=saver,
            store=store,
            interrupt_on=dict.fromkeys(options.approve, False) | dict.fromkeys(options.ask, True),
            checks=next(iter(checks), None),
            system_prompt=_guidance(folder),
            **options.settings,
        )


def _guidance(folder: Path) -> str | None:
    if not (folder / "AGENTS.md").is_file():
        return None
    try:  # a link to a secret, or out of the folder, must not reach the model
        path = Workspace(folder).resolve("AGENTS.md")
    except Exception as error:
        raise UsageError(f"Cannot use AGENTS.md: {error}") from None
    if len(text := read_text(path).strip()) > MAX_GUIDANCE:
        raise UsageError(f"AGENTS.md is over {MAX_GUIDANCE:,} characters: shorten it.")
    return f"The workspace's AGENTS.md says:\n{text}" if text else None


def load(name: str, folder: Path) -> list[Any]:
    """What `module:name` or `file.py:name` refers to."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute.isidentifier():
        raise UsageError(f"Cannot load the tools {name!r}: write module:name or file.py:name.")
    if module.endswith(".py"):
        file = folder / module
        if not file.is_file():
            raise UsageError(f"Cannot load the tools {name!r}: there is no file {file}.")
        folder, module = file.parent, file.stem
    sys.path.insert(0, str(folder))
    try:
        found = getattr(import_module(module), attribute)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"Cannot load the tools {name!r} ({cause}): check that module.") from error
    finally:
        # Last from now on, so that no file of the folder stands in for a library we import later.
        sys.path.append(sys.path.pop(sys.path.index(str(folder))))
    return list(found) if isinstance(found, list | tuple) else [found]


def _tool(given: Any) -> BaseTool:
    try:
        return as_tool(given)
    except UsageError:
        raise
    except Exception as error:
        name = getattr(given, "__name__", given)
        raise UsageError(f"Cannot make a tool of {name} ({error}): check its signature.") from error
