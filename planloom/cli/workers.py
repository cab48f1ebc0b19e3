"""`planloom worker` and `planloom submit`."""

import contextlib
import dataclasses
import logging
import os
import pkgutil
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planloom.cli import arguments as given
from planloom.cli.endings import EXIT
from planloom.cli.questions import choices, request_of, show_request
from planloom.cli.runs import Db, Runs, config_of, new_id
from planloom.cli.terminal import one_line, print_answer, print_json, say
from planloom.errors import PlanloomError, UsageError

if TYPE_CHECKING:
    from planloom.workers import Job

QueueName = Annotated[str, typer.Option("--queue", metavar="NAME", help="The queue's name.")]


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def worker(
    db: Db = None,
    queue: QueueName = "planloom",
    agent: Annotated[
        str | None,
        typer.Option(metavar="MODULE:GRAPH", help="Your own agent, in place of the standard one."),
    ] = None,
    concurrency: Annotated[int, typer.Option(help="Jobs at once.")] = 8,
    grace: Annotated[float, typer.Option(help="Seconds that jobs get to end on a stop.")] = 20,
    dead_after: Annotated[
        float, typer.Option(help="Seconds of silence after which a worker's jobs are taken over.")
    ] = 30,
    model: given.Model = None,
    tools: given.Tools = None,
    mcp: given.Mcp = None,
    allow_private: given.AllowPrivate = None,
    approve: given.Approve = None,
    ask: given.Ask = None,
    review: given.Review = False,
    read_only: given.ReadOnly = False,
    mode: given.Mode = None,
    set_: given.Set = None,
) -> None:
    """Run submitted jobs until stopped. Needs PostgreSQL."""
    from planloom.environment import load_dotenv
    from planloom.workers import work

    runs = _runs(db)
    chosen: dict[str, Any] = {"model": model, "tools": tools, "mcp": mcp, "set_": set_}
    chosen |= {"allow_private": allow_private, "approve": approve, "ask": ask}
    chosen |= {"review_plan": review, "read_only": read_only, "mode": mode}
    log, remarks = logging.getLogger("planloom.workers"), _Remarks()
    remarks.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    with contextlib.ExitStack() as stack:
        if agent and any(chosen.values()):
            raise UsageError("--agent brings its own model, tools and settings: drop the others.")
        if agent:
            load_dotenv(everything=True)
            graph, metadata = _load(agent), None
        else:
            options = given.read_options(**chosen)
            graph = stack.enter_context(runs.agent(options))
            metadata = config_of("", options)["metadata"]
        log.setLevel(logging.INFO)
        log.addHandler(remarks)
        stack.callback(log.removeHandler, remarks)
        limits = {"concurrency": concurrency, "grace": grace, "dead_after": dead_after}
        work(graph, runs.location, queue=queue, metadata=metadata, **limits)


def submit(
    goal: Annotated[str | None, typer.Argument(help="What you want done.")] = None,
    plan: given.PlanName = None,
    inputs: given.Inputs = None,
    thread: given.Thread = None,
    job: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="An earlier job, to show, answer or retry.")
    ] = None,
    answer: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The reply to that job's question.")
    ] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Go on after that job's error.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the job's end.")] = False,
    as_json: given.AsJson = False,
    db: Db = None,
    queue: QueueName = "planloom",
) -> None:
    """Hand a goal, a plan or an answer to the workers, or see how a job has ended."""
    from planloom.cli.asking import reply_from
    from planloom.plan.python.compiler import read_plan
    from planloom.workers import Queue

    if job is None and (answer is not None or retry):
        raise UsageError("--answer and --retry are about an earlier job: add --job NUMBER.")
    if job is not None and (goal or plan or inputs or thread or (retry and answer is not None)):
        raise UsageError("--job goes with --answer, with --retry or alone: drop the rest.")
    runs, steps = _runs(db), given.read_plan(plan) if plan else None
    with Queue(runs.location, queue) as jobs:
        if job is None:
            values = given.read_inputs(inputs, steps)
            compiled = read_plan(steps) if steps else None
            found = jobs.submit(goal, plan=compiled, inputs=values, thread=thread or new_id())
        elif answer is not None:
            asked = jobs.get(job).request
            found = jobs.answer(job, reply_from(answer, request_of(asked)))
        else:
            found = jobs.retry(job) if retry else jobs.get(job)
        if wait and not found.ended:
            say(f"Waiting for job {found.id} of run {found.thread}.")
            found = jobs.wait(found.id)
    if as_json:
        print_json(dataclasses.asdict(found))
    elif found.answer:
        print_answer(found.answer)
    elif not found.ended:
        print(found.id)
    _explain(found, runs)
    raise typer.Exit(EXIT.get(found.status, 0))


def _load(name: str) -> Any:
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"Cannot load the agent {name!r} ({cause}): give module:graph.") from error


def _runs(db: str | None) -> Runs:
    runs = Runs(db)
    if not runs.is_url:
        raise UsageError("Workers need PostgreSQL: set PLANLOOM_DB or --db to a postgresql:// URL.")
    return runs


def _explain(job: "Job", runs: Runs) -> None:
    name, about = f"Job {job.id} of run {job.thread}", ("submit", "--job", str(job.id))
    if job.error:
        raise PlanloomError(f"{name}: {job.error} To try again: {runs.command(*about, '--retry')}")
    if job.status == "waiting":
        if "error" in (request := request_of(job.request)):
            say(request["error"])
        show_request(request)
        say(f"{name} is waiting. To answer: {runs.command(*about, '--answer', 'REPLY')}")
        say(f"In place of REPLY: {' / '.join(choices(request, always=False))}")
    elif job.outcome:
        say(f"{name} ended {job.status}: {one_line(job.outcome['reason'])}")
    else:
        say(f"{name} is {job.status}. To see its end: {runs.command(*about, '--wait')}")
