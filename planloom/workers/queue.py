"""Handing goals, plans and answers to workers, and seeing how each job ends."""

import time
import uuid
from collections.abc import Mapping
from typing import Any, Self

from langgraph.checkpoint.serde.base import SerializerProtocol
from procrastinate import App, SyncPsycopgConnector

from planloom.errors import UsageError
from planloom.plan.python.compiler import read_plan
from planloom.plan.schema import Plan
from planloom.plan.values import dumps, loads, plain
from planloom.settings import Settings, read
from planloom.storage import postgres
from planloom.storage.database import MARK_FORMAT
from planloom.storage.encryption import decrypt, encrypt, encrypting
from planloom.storage.journal import Record
from planloom.workers.jobs import DELETED, QUEUE, TASK, Job, Request, errors, set_up

_INSERT = f"""
    WITH marked AS ({MARK_FORMAT}) INSERT INTO planloom_journal VALUES (%s, %s, 'request', 0, %s)
"""
_SELECT = """
    SELECT status, args->>'thread' AS thread, (
        SELECT value FROM planloom_journal
        WHERE thread_id = args->>'thread' AND scope = args->>'scope' AND key = %s
    ) FROM procrastinate_jobs WHERE id = %s AND task_name = %s
"""


class Queue:
    """The submitting side. Its methods block, and any number of threads may share it.

    If the workers' checkpointer encrypts, pass its serializer as `serde`.
    """

    def __init__(
        self, url: str, name: str = QUEUE, *, serde: SerializerProtocol | None = None
    ) -> None:
        set_up(url)
        self._serde = encrypting(serde)
        self._name, self._pool = name, postgres.open_pool(url)
        self._app = App(connector=SyncPsycopgConnector()).open(self._pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def submit(
        self,
        goal: str | None = None,
        *,
        plan: Plan | Mapping[str, Any] | str | None = None,
        inputs: Mapping[str, Any] | None = None,
        thread: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Job:
        """Queue a turn, on a new thread unless one is named. `context` is the run's context."""
        if not (isinstance(goal, str) and goal.strip()) and (goal or plan is None):
            raise UsageError("A job needs a goal, as text, or a plan: give one.")
        given: dict[str, Any] = {"messages": [("user", goal)] if goal else [], "inputs": inputs}
        if plan is not None:
            given["plan"] = (plan if isinstance(plan, Plan) else read_plan(plan)).dump()
        context = None if context is None else dict(context)
        read({k: v for k, v in (context or {}).items() if k in Settings.model_fields})
        request = Request(queue=self._name, mark=uuid.uuid4().hex, input=given, context=context)
        return self._defer(uuid.uuid4().hex if thread is None else str(thread), request)

    def answer(self, job: int, reply: Any) -> Job:
        """Queue a reply to the question on which this job ended. It answers no other."""
        _, thread, end = self._record(job, "end")
        if not (end and "pause" in end):
            status = self.get(job).status
            raise UsageError(f"Job {job} is not waiting for an answer: its status is {status}.")
        request = self._request(job)
        request.update({"mark": uuid.uuid4().hex, "input": reply, "pause": end["pause"]})
        return self._defer(thread, request)

    def retry(self, job: int) -> Job:
        """Queue a job that ended in an error again. It goes on from where it was."""
        if (found := self.get(job)).status != "error":
            raise UsageError(f"Job {job} needs no retry: its status is {found.status}.")
        return self._defer(found.thread, self._request(job))

    def get(self, job: int) -> Job:
        status, thread, end = self._record(job, "end")
        if end:
            return Job(job, thread, **{name: end[name] for name in end.keys() - {"pause"}})
        if status in ("todo", "doing"):
            return Job(job, thread, "queued" if status == "todo" else "running")
        said = DELETED if status == "succeeded" else f"The queue has marked it {status}."
        return Job(job, thread, "error", error=said)

    def wait(self, job: int, timeout: float | None = None) -> Job:
        """The job once it has ended, or as it stands when the time is up."""
        start = time.monotonic()
        while not (found := self.get(job)).ended:
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                break
            time.sleep(min(0.01 + waited / 10, 1))
        return found

    def _defer(self, thread: str, request: Request) -> Job:
        if not thread or not thread.isprintable() or len(thread) > 200:
            raise UsageError("A thread's id must be 1 to 200 printable characters: choose another.")
        try:
            record = dumps(plain(request))
        except ValueError as error:
            raise UsageError(f"The job cannot be stored: {error}.") from None
        scope = f"job/{uuid.uuid4().hex}"
        with errors(), self._pool.connection() as db, db.transaction():
            db.execute(_INSERT, (thread, scope, encrypt(self._serde, record)))
            task = self._app.configure_task(
                TASK, queue=request["queue"], lock=f"planloom/{thread}", connection=db
            )
            return Job(task.defer(thread=thread, scope=scope), thread, "queued")

    def _record(self, job: int, key: str) -> tuple[str, str, Record | None]:
        """procrastinate's status of the job, its thread, and one of its records."""
        with errors(), self._pool.connection() as db:
            row = db.execute(_SELECT, (key, job, TASK)).fetchone()
        if row is None:
            raise UsageError(f"There is no job {job}: check its number and the database.")
        thread, stored = row["thread"], row["value"]
        return row["status"], thread, stored and loads(decrypt(self._serde, stored, thread))

    def _request(self, job: int) -> Request:
        request: Any = self._record(job, "request")[2]
        if request is None:
            raise UsageError(f"The thread of job {job} has been deleted: submit its goal anew.")
        found: Request = request
        return found
