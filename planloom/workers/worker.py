"""A worker: takes jobs from the queue, takes over those of dead workers, and stops gracefully."""

import asyncio
import contextlib
import signal
from collections.abc import Mapping
from typing import Any

from procrastinate import App, BaseRetryStrategy, JobContext, PsycopgConnector, RetryDecision
from procrastinate.jobs import Job

from planloom.errors import StorageError, ThreadBusyError, UsageError
from planloom.graphs.compiled import PlanGraph
from planloom.storage.database import connect
from planloom.storage.postgres import RECONNECT_SECONDS
from planloom.storage.savers import backend_at, is_postgres, is_url, open_saver
from planloom.workers.jobs import QUEUE, TASK, errors, set_up
from planloom.workers.running import Runner, log

_BEATS = 6  # that a worker must miss to be taken for dead


class _Later(BaseRetryStrategy):
    """Always tries again, since `Runner` counts the tries and records the end itself."""

    def __init__(self, beat: float) -> None:
        self._beat = beat

    def get_retry_decision(self, *, exception: BaseException, job: Job) -> RetryDecision:
        if isinstance(exception, asyncio.CancelledError):
            return RetryDecision()
        log.warning("Job %s will be tried again: %s", job.id, exception)
        beats = 1 if isinstance(exception, ThreadBusyError) else 2 ** min(job.attempts, 5)
        delay: Any = {"seconds": beats * self._beat}
        return RetryDecision(retry_in=delay)


async def awork(
    graph: PlanGraph,
    url: str,
    *,
    queue: str = QUEUE,
    concurrency: int = 8,
    grace: float = 20,
    dead_after: float = 30,
    tries: int = 6,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Run the queue's jobs with this graph until cancelled.

    Args:
        graph: From `create_plan_agent`. With no checkpointer, it keeps its threads at `url`.
        url: The PostgreSQL database of the queue.
        queue: The queue's name. All the workers of one queue must have the same agent.
        concurrency: Jobs at once.
        grace: Seconds that jobs get to end on a stop, after which they go back to the queue.
        dead_after: Seconds of silence after which a worker's jobs are taken over.
        tries: How often a job may meet a dead worker, model or database before it is given up.
        metadata: Added to each run's metadata, and so to its checkpoints and traces.
    """
    if min(concurrency, tries) < 1 or grace < 0 or dead_after <= 0:
        raise UsageError("concurrency, tries and dead_after must be over 0, and grace not under.")
    await asyncio.to_thread(set_up, url)
    runner = Runner(await asyncio.to_thread(_shared, graph, url), url, tries, metadata or {})
    pool: Any = {"min_size": 1, "max_size": 3, "reconnect_timeout": RECONNECT_SECONDS}
    app = App(connector=PsycopgConnector(conninfo=url, **pool))
    beat = dead_after / _BEATS

    @app.task(name=TASK, pass_context=True, retry=_Later(beat))
    async def run(context: JobContext, thread: str, scope: str) -> None:
        await runner.run(context.job.id or 0, thread, scope)

    this = asyncio.current_task()
    assert this
    async with app.open_async():
        log.info("Taking jobs from the queue %s", queue)
        takeover = asyncio.create_task(_take_over(app, url, queue, dead_after))
        try:
            # procrastinate's worker ends when the database goes away, and ours waits for it.
            while not this.cancelling():
                try:
                    with errors():
                        await app.run_worker_async(
                            queues=[queue],
                            concurrency=concurrency,
                            shutdown_graceful_timeout=grace,
                            update_heartbeat_interval=beat,
                            stalled_worker_timeout=dead_after,
                            fetch_job_polling_interval=min(beat, 1),
                            install_signal_handlers=False,
                        )
                except StorageError as error:
                    log.warning("%s", error)
                await asyncio.sleep(min(beat, 1))
            raise asyncio.CancelledError
        finally:
            takeover.cancel()
            await asyncio.wait([takeover])


def work(graph: PlanGraph, url: str, **options: Any) -> None:
    """`awork`, until SIGTERM or Ctrl-C. Call it from the main thread."""

    async def main() -> None:
        task, loop = asyncio.create_task(awork(graph, url, **options)), asyncio.get_running_loop()

        def stop(*_: object) -> None:
            for each in before:  # a second signal ends the process, which is as safe as a kill
                signal.signal(each, signal.SIG_DFL)
            loop.call_soon_threadsafe(log.info, "Stopping once the jobs under way have ended")
            loop.call_soon_threadsafe(task.cancel)

        for each in before:
            signal.signal(each, stop)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    before = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        asyncio.run(main())
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _shared(graph: PlanGraph, url: str) -> PlanGraph:
    """The graph, with its threads where every worker can reach them."""
    if not isinstance(graph, PlanGraph):
        raise UsageError(f"{type(graph).__name__} is no agent: pass one from create_plan_agent.")
    saver, journal = graph.checkpointer, graph.agent.journal
    if (saver and not is_postgres(saver)) or (journal and not is_url(journal)):
        raise UsageError(
            "Other workers could not take over this agent's runs: "
            "give it no checkpointer or journal, or ones in PostgreSQL."
        )
    return graph if saver else graph.copy({"checkpointer": open_saver(url)})


async def _take_over(app: App, url: str, queue: str, dead_after: float) -> None:
    jobs = app.job_manager
    while True:
        # The database may be away, or another worker at it. Either way there is a next time.
        with contextlib.suppress(StorageError, ThreadBusyError), errors():
            if await jobs.get_stalled_jobs(queue=queue, seconds_since_heartbeat=dead_after):
                async with connect(backend_at(url)) as db, db.holding("the takeover"):
                    for job in await jobs.get_stalled_jobs(
                        queue=queue, seconds_since_heartbeat=dead_after
                    ):
                        log.warning("Job %s goes back to the queue: its worker is silent", job.id)
                        await jobs.retry_job(job)
        await asyncio.sleep(dead_after / _BEATS)
