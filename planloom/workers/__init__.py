"""Runs on many machines: a queue in PostgreSQL, and its workers. Needs the `workers` extra."""

from importlib.util import find_spec

from planloom.errors import UsageError

if not find_spec("procrastinate"):
    raise UsageError("Workers need an extra: install planloom[workers].")

from planloom.workers.jobs import Job
from planloom.workers.queue import Queue
from planloom.workers.worker import awork, work

__all__ = ["Job", "Queue", "awork", "work"]
