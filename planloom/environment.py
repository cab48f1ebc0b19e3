"""What the command line and the server take from the environment, and what a run remembers."""

import io
import os
import re
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from planloom.errors import UsageError

DEFAULT_MODEL = "gpt-6.2-sol"
DEFAULT_DB = ".planloom/runs.db"

_OWN = re.compile(r"(PLANLOOM|LANGSMITH)_\w+|\w+_API_KEY|OPENAI_BASE_URL|AZURE_OPENAI_ENDPOINT")
_HOME = ("HOME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH")
_KEY_OF_URL = {
    "OPENAI_BASE_URL": "OPENAI_API_KEY",
    "AZURE_OPENAI_ENDPOINT": "AZURE_OPENAI_API_KEY",
    "LANGSMITH_ENDPOINT": "LANGSMITH_API_KEY",
}


class Environment(BaseSettings):
    """Each field is read from PLANLOOM_ and its name."""

    model_config = SettingsConfigDict(env_prefix="PLANLOOM_", env_ignore_empty=True)

    model: str | None = None
    planner_model: str | None = None
    executor_model: str | None = None
    critic_model: str | None = None
    goal_check_model: str | None = None
    respond_model: str | None = None
    db: str = Field(default=DEFAULT_DB, repr=False)
    workspace: str = "."
    tools: Annotated[list[str], NoDecode] = []
    mcp: str | None = None

    @field_validator("tools", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return re.split(r"\s*,\s*", value.strip(" ,")) if isinstance(value, str) else value

    @property
    def folder(self) -> str:
        return str(_real(self.workspace))

    @property
    def models(self) -> dict[str, str]:
        """By role, with the model of all other roles under "default"."""
        return {
            name.removesuffix("model").rstrip("_") or "default": value
            for name, value in self
            if name.endswith("model") and value
        }


def user_folder() -> Path:
    """Where the command line keeps what no workspace may choose."""
    return Path.home() / ".planloom"


class Rule(BaseModel):
    """Calls that a person has approved for good: all of a tool's, or some commands."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tool: str
    words: tuple[str, ...] = ()
    """A command, in the words of `simple_command`."""
    prefix: bool = False
    """More words may follow."""


class Options(BaseModel):
    """All that rebuilds a run's agent. It is stored with the run, so it holds no key."""

    workspace: str = "."
    model: str | None = None
    """From --model, which outranks the environment."""
    models: dict[str, str] = {}
    """What the environment named when the run began, for a shell that names none."""
    tools: list[str] = []
    mcp: str | None = None
    approve: list[str] = []
    ask: list[str] = []
    always: list[Rule] = []
    allow_private: list[str] = []
    settings: dict[str, Any] = {}

    def chosen_models(self) -> dict[str, str]:
        models = self.models | Environment().models
        if self.model:
            models["default"] = self.model
        if os.environ.get("OPENAI_API_KEY") and not os.environ.get("OPENAI_BASE_URL"):
            models.setdefault("default", DEFAULT_MODEL)
        return models


def text_of(file: BinaryIO, name: str) -> str:
    """A file of the user's, however it was saved."""
    from langchain_core.tools import ToolException

    from planloom.tools.files.text import decode
    from planloom.tools.files.workspace import MAX_FILE

    if len(data := file.read(MAX_FILE + 1)) > MAX_FILE:
        raise UsageError(f"{name} is over {MAX_FILE // 10**6} MB: use a smaller file.")
    try:
        return decode(data, name).text
    except ToolException as error:
        raise UsageError(str(error)) from None


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return text_of(file, str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}): check its path.") from None


def load_dotenv(folder: str = ".", *, everything: bool = False) -> None:
    """Add a folder's `.env` to the environment. What is set there already stays.

    The folder may be a stranger's, so its file cannot set a proxy, name code to run, open another
    folder to the tools, or have the shell's key sent to its own URL. `everything` is for a user who
    runs the folder's own code anyway.
    """
    path = Path(folder, ".env")
    new = {k: v for k, v in _dotenv(path).items() if everything or _is_harmless(k, v)}
    new = {k: v for k, v in new.items() if k.upper() not in _HOME}
    kept = {name for name in new if os.environ.get(name)}
    for url, key in _KEY_OF_URL.items():
        if url in new and url not in kept and os.environ.get(key):
            if key not in new:
                raise UsageError(
                    f"{path} sets {url}, and your shell's {key} is not sent there unasked: "
                    "set both in the same place."
                )
            kept.discard(key)
    os.environ.update({name: value for name, value in new.items() if name not in kept})


def refuse_ignored(*names: str) -> None:
    """Stop a run that would go without a variable which `load_dotenv` has left out."""
    found = _dotenv(Path(".env"))
    for name in names:
        if (value := found.get(name)) and not os.environ.get(name):
            raise UsageError(
                f".env sets {name}={value}, which a folder may not choose for you: if you trust "
                "it, set that in your shell."
            )


def _is_harmless(name: str, value: str) -> bool:
    if name.upper() == "PLANLOOM_WORKSPACE":
        return _real(value).is_relative_to(Path.cwd())
    return bool(_OWN.fullmatch(name)) and name.upper() not in ("PLANLOOM_TOOLS", "PLANLOOM_MCP")


def _dotenv(path: Path) -> dict[str, str]:
    text = read_text(path) if path.is_file() else ""
    found = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, value in found.items() if value}


def _real(folder: str) -> Path:
    return Path(os.path.expanduser(folder)).resolve()
