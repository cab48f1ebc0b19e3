"""The agent of the command line and the server: the built-in tools over a folder, and yours."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore

from planloom.environment import Options, user_folder
from planloom.errors import UsageError
from planloom.extras import Extra, missing_extra
from planloom.graphs.compiled import PlanGraph
from planloom.graphs.factory import create_plan_agent
from planloom.graphs.surroundings import describe_surroundings
from planloom.hints import Seen, as_tool, declare
from planloom.run.agent import Checks
from planloom.settings import read
from planloom.storage.savers import Saver
from planloom.tools.command import command_tools
from planloom.tools.files import file_tools
from planloom.tools.files.workspace import Workspace
from planloom.tools.mcp import mcp_tools
from planloom.tools.web import web_tools

_EXTRA_OF_TOOL: dict[str, Extra] = {"web_search": "web", "fetch_page": "web", "plot": "documents"}

Approved = Callable[[str, dict[str, Any]], bool]
"""Whether a person has already approved a call to this tool with these arguments."""


@contextlib.contextmanager
def standard_agent(
    options: Options,
    saver: Saver | None = None,
    store: BaseStore | None = None,
    approved: Approved | None = None,
) -> Iterator[PlanGraph]:
    """The graph works until the block ends, which closes its MCP servers."""
    read(options.settings)  # before any server is started for nothing
    if options.mcp and (message := missing_extra("mcp", "Using MCP servers")):
        raise UsageError(message)
    approved = approved or (lambda tool, args: False)
    deny = [*filter(None, [options.mcp]), str(user_folder() / "always.json")]
    workspace = Workspace(options.workspace, deny)
    folder = workspace.root
    loaded = [each for name in options.tools for each in load(name, folder)]
    checks = [each for each in loaded if isinstance(each, Checks)]
    if len(checks) > 1:
        raise UsageError("The tools bring more than one Checks: merge them.")
    own = [_tool(each) for each in loaded if not isinstance(each, Checks)]
    private = options.allow_private
    built_in = file_tools(folder, deny=deny) + command_tools(folder)
    if not missing_extra("web", "The web"):
        built_in += web_tools(allow_private="*" in private or private)
    replaced = {tool.name for tool in own}
    missing = {
        name: message
        for name, extra in _EXTRA_OF_TOOL.items()
        if name not in replaced and (message := missing_extra(extra, f"The tool {name}"))
    }
    tools = [tool for tool in built_in if tool.name not in {*replaced, *missing}] + own
    with contextlib.ExitStack() as stack:
        if options.mcp:
            tools += stack.enter_context(mcp_tools(options.mcp, taken=[t.name for t in tools]))
        names = [tool.name for tool in tools]
        if stray := {*options.approve, *options.ask}.difference(names):
            known = f"There is no tool {min(stray)!r}: use one of {', '.join(names)}."
            raise UsageError(missing.get(min(stray)) or known)
        models = options.chosen_models()
        review = {
            "allowed_decisions": ["approve", "edit", "reject", "respond"],
            "when": lambda call: not approved(call.tool_call["name"], call.tool_call["args"]),
        }
        yield create_plan_agent(
            models.pop("default", models.get("planner")),
            [_unless_approved(tool, approved) for tool in tools],
            models=models,
            checkpointer=saver,
            store=store,
            interrupt_on=dict.fromkeys(options.approve, False) | dict.fromkeys(options.ask, review),
            checks=next(iter(checks), None),
            system_prompt=describe_surroundings(workspace, missing.values()),
            plans=plans if (plans := folder / "plans").is_dir() else None,
            **options.settings,
        )


def _unless_approved(tool: BaseTool, approved: Approved) -> BaseTool:
    """A call with nothing to ask makes no pause. Doubts do not come through this hint."""
    if not (ask := (tool.metadata or {}).get("ask")):
        return tool

    def ask_unless_approved(args: dict[str, Any], seen: Seen) -> str | None:
        return None if approved(tool.name, args) else ask(args, seen)

    return declare(tool, ask=ask_unless_approved)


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
