"""A turn's journal: every result, intent and decision, as JSON records under keys.

| Key | Record |
|---|---|
| `inputs` | the turn's inputs |
| `plan/…` | a reply of the planner |
| `pass/…` | the checkpoint that a pass of the executor started from, which reveals a fork |
| `step/…` | a step's status, and the keys of its items' results |
| `call/…` | the result of a tool call, python step, think step or agent step |
| `write/…` | an action with side effects: its intent, then what became of it |
| `model/…` | a model's reply and its usage |
| `verdict/…` | what a user's check said of a result |
| `agent/…` | an agent step's own state |
| `ask/…`, `decided/…` | calls put to a person, and the decisions |

A worker's job has a scope of its own, with the keys `request`, `tries` and `end`.
"""

import asyncio
from collections.abc import Iterator
from typing import Any

from planloom.plan.values import dumps, loads
from planloom.storage.database import Database, busy, damaged

Record = dict[str, Any]
_NOTE_DELAY = 0.1


class Journal:
    """Reads come from memory. With no database, so does everything else."""

    def __init__(self, database: Database | None, thread: str, scope: str) -> None:
        self._database, self._thread, self.scope = database, thread, scope
        self._records: dict[str, Record] = {}
        self._unsaved: dict[str, Record] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._last: asyncio.Future[Any] | None = None
        self._broken: BaseException | None = None

    async def load(self) -> None:
        if database := self._database:

            def read() -> dict[str, Record]:
                rows = database.backend.load(self._thread, self.scope)
                try:
                    return {key: loads(value) for key, value in rows}
                except ValueError:
                    raise damaged(self._thread, "its journal cannot be read") from None

            self._records = await database.call(read)

    def get(self, key: str) -> Record | None:
        return self._records.get(key)

    def __getitem__(self, key: str) -> Record:
        return self._records[key]

    def under(self, prefix: str) -> Iterator[tuple[str, Record]]:
        return ((k, record) for k, record in list(self._records.items()) if k.startswith(prefix))

    def note(self, key: str, record: Record) -> None:
        """Record something that nothing need wait for. It is saved with the next `put`, or soon."""
        self._records[key] = record
        if self._database:
            self._unsaved[key] = record
            self._timer = self._timer or asyncio.get_running_loop().call_later(
                _NOTE_DELAY, self._send
            )

    async def put(self, key: str, record: Record, claim: int = 0) -> None:
        """Return once the record is durable. Each claim on a key is granted to one run only."""
        self._records[key] = self._unsaved[key] = record
        self._send(key, claim)
        await self._settle()

    async def flush(self) -> None:
        self._send()
        await self._settle()

    async def close(self) -> None:
        try:
            await self.flush()
        finally:
            self._database = None

    def _send(self, claimed: str = "", claim: int = 0) -> None:
        if self._timer:
            self._timer.cancel()
        unsaved, self._unsaved, self._timer = self._unsaved, {}, None
        if self._database and unsaved and not self._broken:
            rows = [
                (self._thread, self.scope, key, claim if key == claimed else 0, dumps(record))
                for key, record in unsaved.items()
            ]
            self._last = asyncio.wrap_future(self._database.write(rows))
            self._last.add_done_callback(self._saved)

    def _saved(self, commit: asyncio.Future[Any]) -> None:
        if not self._broken and (commit.exception() or commit.result()):
            self._broken = commit.exception() or busy(self._thread)

    async def _settle(self) -> None:
        # Once one record is lost the journal stays shut, so no later call goes unrecorded.
        if last := self._last:
            if not last.done():
                await asyncio.wait([last])
            self._saved(last)
        if self._broken:
            raise self._broken
