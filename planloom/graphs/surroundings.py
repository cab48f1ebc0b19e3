"""What the standard agent is told about where it works: the system, the folder and its guidance."""

import json
import os
import platform
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import yaml
from langchain_core.tools import ToolException

from planloom.environment import read_text
from planloom.errors import UsageError
from planloom.tools.files.workspace import Workspace

MAX_GUIDANCE = 32_000
SKILL_FOLDERS = (".agents/skills", ".claude/skills", "skills")
_MAX_NAMES = 40
_MAX_SKILLS = 50
_MAX_DESCRIPTION = 300


def describe_surroundings(workspace: Workspace, missing_tools: Collection[str]) -> str:
    shell = "cmd.exe" if os.name == "nt" else "sh"
    parts = [
        f"System: {platform.system()}, commands run in {shell}. Workspace: {workspace.root}",
        f"Its top level at the start: {_listed(list(_top_level(workspace)))}",
        _git_state(workspace.root),
    ]
    if missing_tools:
        parts += ["If the job needs one of these, tell the user:", *missing_tools]
    if skills := list(_skills(workspace)):
        parts += ["Skills. Before a job that one fits, read its file:", *skills[:_MAX_SKILLS]]
        if len(skills) > _MAX_SKILLS:
            parts.append('list_files(glob="SKILL.md") finds the rest.')
    return "\n".join(filter(None, [*parts, _guidance(workspace)]))


def _listed(names: list[str]) -> str:
    """As JSON, so that a file's name cannot pass for an instruction."""
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return json.dumps(names[:_MAX_NAMES], ensure_ascii=False) + more


def _top_level(workspace: Workspace) -> Iterator[str]:
    with suppress(OSError):
        for path in sorted(workspace.root.iterdir()):
            name = workspace.name(path)
            if not name.startswith(".") and not workspace.is_protected(name):
                yield name + "/" * os.path.isdir(path)


def _git_state(folder: Path) -> str | None:
    if not (program := shutil.which("git")):
        return None

    def git(*words: str, settings: Collection[str] = ()) -> str:
        environment = os.environ | {
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_CONFIG_COUNT": str(len(settings)),
        }
        for at, key in enumerate(settings):
            environment |= {f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": ""}
        command = [program, "--no-optional-locks", "-c", "core.quotePath=false", *words]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, timeout=5, check=True
        )
        return done.stdout.decode(errors="replace")

    try:
        # The folder may be a stranger's, whose settings name programs for `git status` to run.
        keys = git("config", "--list", "--name-only", "-z").split("\0")
        programs = ["core.fsmonitor", *(key for key in keys if key.startswith("filter."))]
        options = ["--porcelain", "--branch", "--no-renames", "--ignore-submodules=all"]
        status = git("status", *options, "--", ".", settings=programs)
    except (OSError, subprocess.SubprocessError):
        return None
    branch, *changes = status.splitlines() or [""]
    state = _listed(changes) if changes else "no changes"
    return f"Git at the start: {branch.removeprefix('## ')}; {state}"


def _skills(workspace: Workspace) -> Iterator[str]:
    seen = set()
    for folder in SKILL_FOLDERS:
        for file in sorted((workspace.root / folder).glob("*/SKILL.md")):
            with suppress(ToolException, UsageError):  # read_file would refuse it too
                path = workspace.resolve(name := workspace.name(file))
                if path not in seen and path.is_file():
                    seen.add(path)
                    yield f"- {name}: {_description(read_text(path))}"


def _description(text: str) -> str:
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        fields = yaml.safe_load(text.split("\n---", 1)[0]) if text.startswith("---") else None
        if isinstance(fields, dict) and isinstance(description := fields.get("description"), str):
            return " ".join(description.split())[:_MAX_DESCRIPTION]
    return "(no description)"


def _guidance(workspace: Workspace) -> str | None:
    if not (workspace.root / "AGENTS.md").is_file():
        return None
    try:  # a link to a secret, or out of the folder, must not reach the model
        path = workspace.resolve("AGENTS.md")
    except ToolException as error:
        raise UsageError(f"Cannot use AGENTS.md: {error}") from None
    if len(text := read_text(path).strip()) > MAX_GUIDANCE:
        raise UsageError(f"AGENTS.md is over {MAX_GUIDANCE:,} characters: shorten it.")
    return f"The workspace's AGENTS.md says:\n{text}" if text else None
