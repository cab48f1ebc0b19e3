"""The runs in one database, and the agent that goes with each. A run is a LangGraph thread."""

import contextlib
import secrets
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import typer

from planloom.errors import UsageError

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.store.base import BaseStore
    from langgraph.types import Interrupt

    from planloom.environment import Options
    from planloom.graphs.compiled import PlanGraph
    from planloom.graphs.standard import Approved
    from planloom.storage.savers import Saver

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="PATH|URL",
        help="Where runs are kept: a SQLite file or a postgresql:// URL. "
        "By default PLANLOOM_DB, or else .planloom/runs.db.",
    ),
]
RunName = Annotated[
    str, typer.Argument(metavar="RUN", help='A run\'s id, the start of it, or "last".')
]

LOCAL_USER = "local"
_OPTIONS = "planloom_options"
# Checkpoint ids sort by time, and the primary key answers this without reading a checkpoint.
_NEWEST_FIRST = """
    SELECT thread_id FROM checkpoints WHERE checkpoint_ns = ''
    GROUP BY thread_id ORDER BY max(checkpoint_id) DESC
"""


def new_id() -> str:
    return secrets.token_hex(4)


def config_of(thread: str, options: "Options | None" = None) -> "RunnableConfig":
    """Given options, each checkpoint keeps them in its metadata, for `resume` to find."""
    config: RunnableConfig = {"configurable": {"thread_id": thread, "user_id": LOCAL_USER}}
    if options:
        config["metadata"] = {_OPTIONS: options.model_dump_json(exclude_defaults=True)}
    return config


@dataclass(frozen=True)
class StoredRun:
    id: str
    status: str
    """done, partial, failed, waiting, running, or stopped for one that was cut off."""
    goal: str
    updated: datetime
    options: "Options | None"
    """None for a thread that a program of the user's own has written."""
    state: dict[str, Any]
    """The last checkpoint, which is quick to read. For the plan and messages see `Runs.values`."""
    pause: "Interrupt | None"

    @property
    def request(self) -> Mapping[str, Any] | None:
        """What it is waiting for."""
        from planloom.cli.questions import request_of

        return request_of(self.pause.value) if self.pause else None

    @property
    def folder(self) -> Path:
        return Path(self.options.workspace if self.options else ".")

    @property
    def config(self) -> "RunnableConfig":
        return config_of(self.id, self.options)


class Runs:
    def __init__(self, db: str | None = None) -> None:
        from planloom.environment import Environment, load_dotenv
        from planloom.storage.savers import backend_at, is_url

        load_dotenv()
        self._given = db
        self._reader: PlanGraph | None = None
        location = Environment().db if db is None else db
        self.is_url = is_url(location)
        self._backend = backend_at(location)
        self.location = self._backend.location
        """The URL, which may hold a password, or the absolute path."""

    @property
    def exists(self) -> bool:
        return self.is_url or Path(self.location).exists()

    @cached_property
    def saver(self) -> "Saver":
        from planloom.storage.savers import open_saver

        return open_saver(self.location)

    def ids(self) -> list[str]:
        """Newest first."""
        if not self.exists:
            return []
        saver: Any = self.saver
        with self._backend.errors():
            if self.is_url:
                with saver.conn.connection() as connection:
                    return [row["thread_id"] for row in connection.execute(_NEWEST_FIRST)]
            with saver.cursor(transaction=False) as cursor:
                return [thread for (thread,) in cursor.execute(_NEWEST_FIRST)]

    def get(self, thread: str) -> StoredRun | None:
        from planloom.environment import Options

        with self._backend.errors():
            saved = self.saver.get_tuple(config_of(thread)) if self.exists else None
        if not saved:
            return None
        state = saved.checkpoint["channel_values"]
        if isinstance(starting := state.get("__start__"), dict):
            state = state | starting
        if "turn" not in state:  # another graph's thread
            return None
        pauses = [value for _, name, value in saved.pending_writes or () if name == "__interrupt__"]
        pause = pauses[-1][0] if pauses else None
        if state["turn"]["next"] == "__end__":
            status = state["outcome"]["status"]
        else:
            status = "waiting" if pause else "running" if self._held(thread) else "stopped"
        stored: Any = saved.metadata.get(_OPTIONS)
        return StoredRun(
            id=thread,
            status=status,
            goal=state["turn"]["request"],
            updated=datetime.fromisoformat(saved.checkpoint["ts"]).astimezone(),
            options=Options.model_validate_json(stored) if stored else None,
            state=state,
            pause=pause,
        )

    def find(self, name: str) -> StoredRun:
        """The run with this id, the only one whose id starts so, or for "last" the newest."""
        if name.isprintable() and (run := self.get(name)):
            return run
        ids = [each for each in self.ids() if name == "last" or (name and each.startswith(name))]
        if len(ids) > 1 and name != "last":
            some = ", ".join(ids[:4])
            raise UsageError(
                f"{len(ids):,} runs start with {name!r} ({some}): give more of the id."
            )
        if run := next(filter(None, map(self.get, ids)), None):
            return run
        what = "run yet" if name == "last" else f"run {name!r}"
        raise UsageError(
            f"There is no {what} in {self._shown(self.location)}: name one from `planloom runs`, "
            "or `last`, and check the folder or --db."
        )

    def values(self, run: StoredRun) -> dict[str, Any]:
        """The whole state, with the keys that are stored as changes put together."""
        return self.graph().get_state(run.config).values

    def turns(self, thread: str) -> Iterator[str]:
        """The ids of a run's turns, newest first."""
        config, seen = config_of(thread), set()
        with self._backend.errors():
            while saved := self.saver.get_tuple(config):
                turn = saved.checkpoint["channel_values"].get("turn")
                if turn and turn["id"] not in seen:
                    seen.add(turn["id"])
                    yield turn["id"]
                if not saved.parent_config:
                    return
                config = saved.parent_config

    def graph(self) -> "PlanGraph":
        """A graph with no model and no tools, for `aread`, `progress` and `delete_thread`."""
        from planloom.graphs.factory import create_plan_agent

        self._reader = self._reader or create_plan_agent(checkpointer=self.saver)
        return self._reader

    @contextlib.contextmanager
    def agent(
        self, options: "Options", approved: "Approved | None" = None
    ) -> Iterator["PlanGraph"]:
        """The agent that these options describe. Run it with `config_of(thread, options)`."""
        from planloom.environment import load_dotenv
        from planloom.graphs.standard import standard_agent

        load_dotenv(options.workspace, everything=bool(options.tools or options.mcp))
        with self.store() as store, standard_agent(options, self.saver, store, approved) as graph:
            yield graph

    def store(self) -> contextlib.AbstractContextManager["BaseStore"]:
        from planloom.storage.stores import open_store

        _ = self.saver  # it creates the file, with its permissions
        return open_store(self.location)

    def command(self, *words: str) -> str:
        """A command line about this database, for a person to copy."""
        db = ["--db", self._shown(self._given)] if self._given else []
        return shlex.join(["planloom", *words, *db])

    def _shown(self, location: str) -> str:
        if not self.is_url:
            return location
        url = urlsplit(location)
        user, at, host = url.netloc.rpartition("@")
        query = urlencode([pair for pair in parse_qsl(url.query) if "password" not in pair[0]])
        place = f"{user.partition(':')[0]}{at}{host}{url.path}"
        return f"{url.scheme}://{place}{'?' * bool(query)}{query}"

    def _held(self, thread: str) -> bool:
        from planloom.storage.savers import backend_at

        with contextlib.closing(backend_at(self.location)) as backend, backend.errors():
            return backend.is_locked(thread)
