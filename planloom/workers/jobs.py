"""What submitters and workers agree on.

procrastinate is told only a job's thread and scope. What the job is to do (`request`) and how it
ended (`end`) are records in that scope of the thread's journal, so they are deleted with the
thread and never reach a log.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import psycopg
from procrastinate.exceptions import ConnectorException
from procrastinate.schema import SchemaManager

from planloom.errors import UsageError
from planloom.state import Outcome, Usage
from planloom.storage import postgres
from planloom.storage.postgres_journal import PostgresBackend
from planloom.storage.savers import is_url

TASK = "planloom.run"
QUEUE = "planloom"
DELETED = "Its thread has been deleted."


@dataclass(frozen=True)
class Job:
    """One stretch of a run: from a goal, a plan or an answer, to the run's end or next question."""

    id: int
    thread: str
    status: Literal["queued", "running", "waiting", "done", "partial", "failed", "error"]
    """After `done`, `partial` and `failed` there is an outcome. After `error`, retry the job."""
    answer: str | None = None
    structured_response: Any = None
    outcome: Outcome | None = None
    usage: Usage | None = None
    request: dict[str, Any] | None = None
    """What a waiting run asks: the value of its interrupt."""
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


class Pause(TypedDict):
    checkpoint: str
    interrupt: str


class Request(TypedDict):
    queue: str
    mark: str
    """Goes into each checkpoint that the job writes, which shows that its input has been taken."""
    input: Any
    context: dict[str, Any] | None
    pause: NotRequired[Pause]
    """The one question that `input` answers."""


@contextlib.contextmanager
def errors() -> Iterator[None]:
    """Like `postgres.errors`, for the driver's errors that procrastinate has wrapped too."""
    with postgres.errors():
        try:
            yield
        except ConnectorException as error:
            raise psycopg.OperationalError(str(error.__cause__ or error)) from None


def set_up(url: str) -> None:
    if not is_url(url):
        raise UsageError("Workers need PostgreSQL: give the database as a postgresql:// URL.")
    with contextlib.closing(PostgresBackend(url)) as journal, postgres.errors():
        journal.load([("", "")])  # creates its tables, and checks their format
    with postgres.setting_up(url), psycopg.connect(url) as db:
        if db.execute("SELECT to_regclass('procrastinate_jobs') IS NULL").fetchall()[0][0]:
            db.execute(SchemaManager.get_schema())
