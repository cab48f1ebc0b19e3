"""JSON records under keys, in one scope of a thread.

A turn is a scope, whose keys `turn_journal.py` lists. So is a worker's job, with the keys
`request`, `tries` and `end`.
"""

import asyncio
import hmac
import secrets
from collections.abc import Iterator
from typing import Any

from planloom.errors import StorageError
from planloom.plan.values import dumps, loads
from planloom.storage.database import RUNS_THAT_WROTE, Database, Row, busy, damaged
from planloom.storage.encryption import decrypt, encrypt, is_encrypted, wrong_key

Record = dict[str, Any]
_NOTE_DELAY = 0.1
_SECRET = "#secret"
"""The row of an encrypted scope that holds the secret with which its keys are hashed."""


def _section(key: str) -> str:
    return key.partition("/")[0]


class Journal:
    """Reads come from memory, and a record is decoded when it is first read."""

    def __init__(self, database: Database | None, thread: str, scope: str) -> None:
        self._database, self._thread, self.scope = database, thread, scope
        self._serde = database.serde if database else None
        self._secret = b""
        self._sections: dict[str, dict[str, str | tuple[str, Record]]] = {}
        """By a key's first segment, then its row's name: the stored text, or key and record."""
        self._unsaved: dict[str, Record] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._last: asyncio.Future[Any] | None = None
        self._broken: BaseException | None = None

    async def load(self) -> None:
        if not (database := self._database):
            return
        rows = await database.load(self._thread, self.scope)
        if self._serde and not rows:
            rows[_SECRET] = encrypt(self._serde, secrets.token_hex())
            first = (self._thread, self.scope, _SECRET, 1, rows[_SECRET])
            if await asyncio.wrap_future(database.write([first])):  # another run was first
                rows = await database.load(self._thread, self.scope)
        if _SECRET in rows:
            self._secret = decrypt(self._serde, rows.pop(_SECRET), self._thread).encode()
        elif not self._serde and any(map(is_encrypted, rows.values())):
            raise wrong_key(self._thread)
        self._sections = {}
        for name, stored in rows.items():
            self._sections.setdefault(_section(name), {})[name] = stored

    def get(self, key: str) -> Record | None:
        name = self._name(key)
        return self._read(name)[1] if name in self._sections.get(_section(key), ()) else None

    def __getitem__(self, key: str) -> Record:
        if (record := self.get(key)) is None:
            raise KeyError(key)
        return record

    def under(self, prefix: str) -> Iterator[tuple[str, Record]]:
        """The records whose keys start with the prefix, in no particular order."""
        first, slash, _ = prefix.partition("/")
        sections = [first] if slash else [each for each in self._sections if each.startswith(first)]
        names = [
            name
            for section in sections
            for name in self._sections.get(section, ())
            if self._secret or name.startswith(prefix)
        ]
        return ((key, record) for key, record in map(self._read, names) if key.startswith(prefix))

    def note(self, key: str, record: Record) -> None:
        """Record something that nothing need wait for. It is saved with the next `put`, or soon."""
        self._keep(key, record)
        if self._database:
            self._timer = self._timer or asyncio.get_running_loop().call_later(
                _NOTE_DELAY, self._send
            )

    async def put(self, key: str, record: Record, claim: int = 0) -> None:
        """Return once the record is durable. Each claim on a key is granted to one run only."""
        self._keep(key, record)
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

    def _name(self, key: str) -> str:
        """The key as it is stored. An unkeyed hash of a call would give away small arguments."""
        if not (self._secret and "/" in key):
            return key
        return f"{_section(key)}/{hmac.digest(self._secret, key.encode(), 'sha256')[:16].hex()}"

    def _keep(self, key: str, record: Record) -> None:
        self._sections.setdefault(_section(key), {})[self._name(key)] = (key, record)
        if self._database:
            self._unsaved[key] = record

    def _read(self, name: str) -> tuple[str, Record]:
        section = self._sections[_section(name)]
        if isinstance(found := section[name], str):
            try:
                found = section[name] = self._decode(name, found)
            except StorageError as error:
                self._broken = error  # so that no write starts, even if the reader goes on
                raise
        return found

    def _decode(self, name: str, stored: str) -> tuple[str, Record]:
        text = decrypt(self._serde, stored, self._thread)
        try:
            key, record = loads(text) if self._secret else (name, loads(text))
        except ValueError:
            raise damaged(self._thread, "its journal cannot be read") from None
        return key, record

    def _row(self, key: str, record: Record, claim: int) -> Row:
        text = dumps([key, record] if self._secret else record)
        return (self._thread, self.scope, self._name(key), claim, encrypt(self._serde, text))

    def _send(self, claimed: str = "", claim: int = 0) -> None:
        if self._timer:
            self._timer.cancel()
        unsaved, self._unsaved, self._timer = self._unsaved, {}, None
        if (database := self._database) and unsaved and not self._broken:
            try:
                rows = [self._row(k, each, claim * (k == claimed)) for k, each in unsaved.items()]
            except Exception as error:  # a cipher may depend on a key service
                self._broken = error
                return
            if claim and database.run_id:
                rows.append((self._thread, RUNS_THAT_WROTE, database.run_id, 0, "{}"))
            self._last = asyncio.wrap_future(database.write(rows))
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
