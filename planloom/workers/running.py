"""Running one job. It may be handed out any number of times, and takes its input only once."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, StateSnapshot

from planloom.errors import ModelError, PlanloomError, StorageError, ThreadBusyError
from planloom.graphs.compiled import PlanGraph
from planloom.run.turns import answer_text
from planloom.storage.database import connect
from planloom.storage.journal import Journal, Record
from planloom.storage.savers import backend_at
from planloom.workers.jobs import Pause, Request, errors

log = logging.getLogger("planloom.workers")
_MARK = "planloom_job"
_STALE = "The question that it answers is no longer open, so nothing was done."


@dataclass(frozen=True)
class Runner:
    graph: PlanGraph
    url: str
    tries: int
    metadata: Mapping[str, Any]

    async def run(self, job: int, thread: str, scope: str) -> None:
        """Return once the job's end is on record. An exception puts the job back in the queue."""
        serde = getattr(self.graph.checkpointer, "serde", None)
        # A worker that was taken for dead may be alive. Only one at a time decides how to start.
        async with connect(backend_at(self.url), serde) as db, db.holding(f"{thread}, as a job,"):
            stored = await db.load(thread, scope)
            if "request" in stored and "end" not in stored:
                records = Journal(db, thread, scope)
                await records.load()
                if db.serde:  # its submitter may have had no key
                    records.note("request", records["request"])
                end = await self._try(records, thread)
                await records.put("end", end)
                log.info("Job %s of thread %s: %s", job, thread, end.get("error") or end["status"])

    async def _try(self, records: Journal, thread: str) -> Record:
        count = (records.get("tries") or {"count": 0})["count"]
        if count >= self.tries:
            return _error(f"It was cut off in each of {count} tries: see the workers' logs.")
        await records.put("tries", {"count": count + 1})
        request: Any = records["request"]
        try:
            with errors():
                return await self._advance(thread, request)
        except (asyncio.CancelledError, ThreadBusyError):
            await records.put("tries", {"count": count})  # no fault of the job's
            raise
        except PlanloomError as error:
            if isinstance(error, ModelError | StorageError) and count + 1 < self.tries:
                raise
            return _error(str(error))
        except Exception as error:
            log.exception("Thread %s met an unexpected error", thread)
            return _error(f"It met a {type(error).__name__}: see the worker's log.")

    async def _advance(self, thread: str, request: Request) -> Record:
        graph, mark = self.graph, {_MARK: request["mark"]}
        config: RunnableConfig = {"configurable": {"thread_id": thread}}
        latest = await graph.aget_state(config)
        own = [state async for state in graph.aget_state_history(config, filter=mark, limit=1)]
        if own and _id(own[0]) != _id(latest):
            return _end(own[0], superseded=True)
        given = None if own else request["input"]
        if not own and (pause := request.get("pause")):
            if _id(latest) != pause["checkpoint"]:
                return _error(_STALE)
            given = Command(resume={pause["interrupt"]: given})
        marked: RunnableConfig = {**config, "metadata": {**self.metadata, **mark}}
        await graph.ainvoke(given, marked, context=request["context"])
        return _end(await graph.aget_state(config))


def _id(state: StateSnapshot) -> str:
    return str(state.config["configurable"].get("checkpoint_id"))


def _error(said: str) -> Record:
    return {"status": "error", "error": said}


def _end(state: StateSnapshot, superseded: bool = False) -> Record:
    values = state.values
    if outcome := not state.next and values.get("outcome"):
        return {
            "status": outcome["status"],
            "answer": answer_text(values["messages"]),
            "structured_response": values.get("structured_response"),
            "outcome": outcome,
            "usage": values["usage"],
        }
    if superseded or not state.interrupts:
        return _error("Another run has taken its thread further: see the thread.")
    asked = state.interrupts[0]
    pause = Pause(checkpoint=_id(state), interrupt=asked.id)
    return {"status": "waiting", "request": asked.value, "usage": values["usage"], "pause": pause}
