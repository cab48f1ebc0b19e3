"""The journal in PostgreSQL. Needs the `postgres` extra."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import psycopg

from planloom.storage.database import (
    DELETE,
    FORMAT,
    MARK_FORMAT,
    TABLES,
    UPSERT,
    Backend,
    Row,
    check_format,
)
from planloom.storage.postgres import connect, errors, setting_up

# A trigger, so that the journal goes with its thread whichever saver object deletes it.
_TRIGGER = """
    CREATE OR REPLACE FUNCTION planloom_delete() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF to_regclass('planloom_journal') IS NOT NULL THEN
            DELETE FROM planloom_journal j WHERE j.thread_id IN (SELECT thread_id::text FROM gone)
            AND NOT EXISTS (SELECT 1 FROM checkpoints c WHERE c.thread_id::text = j.thread_id);
        END IF;
        RETURN NULL;
    END $$;
    CREATE OR REPLACE TRIGGER planloom_delete AFTER DELETE ON checkpoints
    REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION planloom_delete();
"""
_FOUND = """
    SELECT (SELECT coalesce(max(version), 0) FROM planloom_format),
           'planloom_journal'::regclass,
           to_regclass('checkpoint_blobs') IS NOT NULL AND NOT EXISTS (
               SELECT 1 FROM pg_trigger
               WHERE tgname = 'planloom_delete' AND tgrelid = to_regclass('checkpoints'))
"""
_LOAD = """
    SELECT at, key, value
    FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS asked (thread_id, scope, at)
    JOIN planloom_journal USING (thread_id, scope)
"""
_WRITE = UPSERT.replace(
    "VALUES (?, ?, ?, ?, ?)",
    "SELECT * FROM unnest(%s::text[], %s::text[], %s::text[], %s::int[], %s::text[])",
)
# Seeded by the table, so that threads of one name in two schemas do not meet.
_LOCK_ID = "hashtextextended(thread, 'planloom_journal'::regclass::oid::bigint)"
_THREADS = "unnest(%s::text[]) AS thread"
_LOCKED = f"""
    SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid, {_THREADS}
    WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 1 AND granted
    AND (classid::bigint << 32) | objid::bigint = {_LOCK_ID}
"""
_SERVER_PATIENCE = "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5"


class PostgresBackend(Backend):
    """Locks and writes share a connection, so a run that has lost its lock cannot write."""

    def __init__(self, conninfo: str) -> None:
        self.location = conninfo
        self._format = 0

    @property
    def lost(self) -> bool:
        return "_db" in vars(self) and self._db.closed

    def errors(self) -> contextlib.AbstractContextManager[None]:
        return errors()

    @cached_property
    def _db(self) -> psycopg.Connection[Any]:
        def look() -> Any:
            return db.execute(f"{_FOUND}; {_SERVER_PATIENCE}").fetchall()[0]

        with contextlib.ExitStack() as on_error:
            db = on_error.enter_context(connect(self.location))
            try:
                self._format, _, no_trigger = look()
            except psycopg.errors.UndefinedTable:
                with setting_up(self.location):
                    db.execute(TABLES)
                self._format, _, no_trigger = look()
            check_format(self._format, "The PostgreSQL database")
            if no_trigger:
                with setting_up(self.location):
                    db.execute(_TRIGGER)
            on_error.pop_all()
        return db

    def _mark_format(self) -> None:
        """Before a write, so that an older release does not misread the database."""
        db = self._db
        if self._format < FORMAT:
            db.execute(MARK_FORMAT)
            self._format = FORMAT

    def load(self, scopes: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
        found: list[list[tuple[str, str]]] = [[] for _ in scopes]
        for at, key, value in self._db.execute(_LOAD, _columns(scopes)).fetchall():
            found[at - 1].append((key, value))
        return found

    def write(self, rows: list[Row]) -> list[Row]:
        self._mark_format()
        # One statement cannot change a row twice, so a second row for a key waits for the next.
        rounds: dict[int, list[Row]] = defaultdict(list)
        seen: Counter[tuple[str, ...]] = Counter()
        for row in rows:
            rounds[seen[row[:3]]].append(row)
            seen[row[:3]] += 1
        query = f"{_WRITE} RETURNING thread_id, scope, key"
        with self._db.pipeline():  # one round trip, and one transaction
            replies = [self._db.execute(query, _columns(each)) for each in rounds.values()]
        taken = zip(rounds.values(), (set(each.fetchall()) for each in replies), strict=True)
        return [row for sent, keys in taken for row in sent if row[:3] not in keys]

    def delete(self, thread: str) -> None:
        self._db.execute(DELETE.replace("?", "%s"), (thread,))

    def lock(self, thread: str) -> bool:
        return self.lock_all([thread])[0]

    def lock_all(self, threads: list[str]) -> list[bool]:
        self._mark_format()
        query = f"SELECT thread, pg_try_advisory_lock({_LOCK_ID}) FROM {_THREADS}"
        taken = dict(self._db.execute(query, (threads,)).fetchall())
        return [taken[thread] for thread in threads]

    def is_locked(self, thread: str) -> bool:
        return bool(self._db.execute(_LOCKED, ([thread],)).fetchall())

    def unlock(self, thread: str) -> None:
        self.unlock_all([thread])

    def unlock_all(self, threads: list[str]) -> None:
        with contextlib.suppress(psycopg.OperationalError):  # the locks went with the connection
            self._db.execute(f"SELECT pg_advisory_unlock({_LOCK_ID}) FROM {_THREADS}", (threads,))

    def close(self) -> None:
        if "_db" in vars(self):
            self._db.close()


def _columns(rows: Sequence[tuple[Any, ...]]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]
