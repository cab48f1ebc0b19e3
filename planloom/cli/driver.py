"""Taking one run as far as it can go, asking on the way, and telling how it ended."""

import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command

from planloom.cli.always import Approvals
from planloom.cli.asking import Asker, reply_from, take_always
from planloom.cli.changes import tell_changes
from planloom.cli.endings import INTERRUPTED, how_to_resume, tell
from planloom.cli.keyboard import Steering
from planloom.cli.runs import Runs, StoredRun, config_of
from planloom.cli.terminal import say, someone_is_there
from planloom.cli.views import LiveView, View, view_for
from planloom.concurrency import wait_for
from planloom.environment import Options
from planloom.errors import ModelError, UsageError
from planloom.graphs.compiled import PlanGraph

_WATCHED = ["usage", "turn", "drafts"]


def message(text: str) -> dict[str, Any]:
    return {"messages": [("user", text)]}


def _answering(run: StoredRun, reply: Any) -> Command[Any]:
    assert run.pause
    # By id: if the run has moved on meanwhile, this must not answer its next question.
    return Command(resume={run.pause.id: reply})


@dataclass
class Driver:
    """Each method that runs something returns the exit status."""

    runs: Runs
    graph: PlanGraph
    thread: str
    options: Options
    approvals: Approvals
    as_json: bool
    steering: Steering = field(default_factory=Steering)

    def start(self, given: Any) -> int:
        """Start a turn, or with None go on with one."""
        return self._drive(given, None)

    def answer(self, run: StoredRun, reply: Any) -> int:
        assert run.request
        if isinstance(reply, str):
            reply = reply_from(take_always(reply, run.request, self.approvals), run.request)
        return self._drive(_answering(run, reply), None)

    def ask_first(self, run: StoredRun) -> int:
        return self._drive(None, run)

    def take_unsent(self) -> str:
        """What was typed during the run and did not reach it."""
        return "\n".join(filter(None, [self.steering.take_lines(), self.steering.take_typed()]))

    def _drive(self, given: Any, run: StoredRun | None) -> int:
        view, asker, seconds = view_for(self.thread, self.steering), Asker(self.approvals), 0.0
        try:
            while True:
                # Words that were typed too late for a step may well bear on what is asked next.
                open_to_words = run and (run.request or {}).get("kind") in (
                    None,
                    "approval",
                    "plan",
                )
                if run and open_to_words and (words := self.steering.take_lines()):
                    given = message(words)
                    if not run.pause and not self.as_json:
                        tell(self.runs, run, False, seconds=seconds)
                        view, seconds = view_for(self.thread, self.steering), 0
                elif run and run.request and someone_is_there():
                    steps, typed = self._reviewed_steps(run), self.steering.take_typed()
                    try:
                        given = _answering(run, asker.ask(run.request, steps, typed))
                    except (EOFError, KeyboardInterrupt):
                        return tell(self.runs, run, self.as_json, asked=True)
                elif run:
                    return tell(self.runs, run, self.as_json, seconds=seconds)
                started = time.monotonic()
                self._watch(given, view)
                seconds += time.monotonic() - started
                run = self.runs.find(self.thread)
        except KeyboardInterrupt:
            if saved := self.runs.get(self.thread):
                tell_changes(self.runs, saved)
            say(
                f"Interrupted. {how_to_resume(self.runs, self.thread)}" if saved else "Interrupted."
            )
            return INTERRUPTED
        except ModelError as error:
            raise ModelError(f"{error} {how_to_resume(self.runs, self.thread)}") from None

    def _reviewed_steps(self, run: StoredRun) -> list[Any]:
        is_review = run.request and run.request["kind"] == "plan"
        return self.runs.values(run)["plan"]["steps"] if is_review else []

    def _watch(self, given: Any, view: View) -> None:
        modes = ["custom", "values", "updates", *["messages"] * isinstance(view, LiveView)]
        config = config_of(self.thread, self.options)
        with contextlib.ExitStack() as stack:
            if self.graph.agent.models.has("planner") and not self.graph.agent.settings.plan_only:
                config["configurable"]["inbox"] = self.steering.inbox
                stack.enter_context(self.steering.listening())
            # A tool that prints must not spoil the answer or the JSON.
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            stack.enter_context(view.watching())
            chunks = self.graph.stream(given, config, stream_mode=modes, output_keys=_WATCHED)
            for mode, chunk in stack.enter_context(contextlib.closing(chunks)):
                view.take(mode, chunk)


@contextlib.contextmanager
def driving(runs: Runs, thread: str, options: Options, as_json: bool = False) -> Iterator[Driver]:
    approvals = Approvals(options)
    with runs.agent(options, approvals.cover) as graph:
        driver = Driver(runs, graph, thread, options, approvals, as_json)
        try:
            yield driver
        finally:
            if unsent := driver.take_unsent():
                say(f"Not sent: {unsent}")


def require_model(graph: PlanGraph) -> None:
    """Refuse a goal before a run is stored for it."""
    if not graph.agent.models.has("planner"):
        raise UsageError(
            "There is no model: set PLANLOOM_MODEL and its key, such as OPENAI_API_KEY, here or "
            "in .env. `planloom demo` needs neither."
        )
    try:
        wait_for(graph.agent.models.get("planner"))
    except ModelError as error:
        raise UsageError(str(error)) from None
