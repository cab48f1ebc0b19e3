"""Telling state, the journal and the stream how a step stands."""

from dataclasses import dataclass
from typing import Any

from planloom.execution.jobs import Job
from planloom.execution.results import step_key
from planloom.execution.run import Run
from planloom.state import FINISHED

_REPORT_SECONDS = 0.1
_SHOWN = ("status", "preview", "items", "error", "failure")


@dataclass
class Reporter:
    run: Run
    silent: bool
    """Change the step's entry and nothing else."""

    def tick(self, job: Job) -> None:
        if not self.silent and (now := self.run.books.clock()) - job.reported > _REPORT_SECONDS:
            job.reported = now
            counts = {"done": len(job.arrived), "total": len(job.items)}
            self.run.emit("step", id=job.step.id, status="running", **counts)

    def report(self, job: Job, fields: dict[str, Any], items: list[Any] | None = None) -> None:
        for name in _SHOWN:
            job.entry.pop(name, None)
        job.entry.update(fields)
        if self.silent:
            return
        run, key = self.run, step_key(job.entry)
        record: dict[str, Any] = (run.journal.get(key) or {}) | {"progress": fields}
        event: dict[str, Any] = {
            name: fields[name] for name in ("status", "preview", "error") if name in fields
        }
        if job.start is not None:
            record.setdefault("start", job.start)
        if items is not None:
            if items != record.get("items") or "end" not in record:  # a replay keeps its times
                record |= {"items": items, "many": job.many, "end": run.books.clock()}
            event["seconds"] = round(record["end"] - record["start"], 3)
        if job.many:
            done = sum(item.status in FINISHED for item in job.items)
            event |= {"done": done, "total": len(job.items)}
        run.journal.note(key, record)
        run.emit("step", id=job.step.id, **event)
