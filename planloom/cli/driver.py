"""Taking one run as far as it can go, asking on the way, and telling how it ended."""

import contextlib
import sys
import time
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt

from planloom.cli.asking import Asker
from planloom.cli.endings import INTERRUPTED, how_to_resume, tell
from planloom.cli.runs import Runs, StoredRun
from planloom.cli.terminal import say, someone_is_there
from planloom.cli.views import LiveView, View, view_for
from planloom.concurrency import wait_for
from planloom.errors import ModelError, UsageError
from planloom.graphs.compiled import PlanGraph

_WATCHED = ["usage", "turn", "drafts"]


def answering(pause: Interrupt, reply: Any) -> Command[Any]:
    # By id: if the run has moved on meanwhile, this must not answer its next question.
    return Command(resume={pause.id: reply})


@dataclass
class Driver:
    runs: Runs
    graph: PlanGraph
    config: RunnableConfig
    as_json: bool = False

    @property
    def thread(self) -> str:
        return str(self.config["configurable"]["thread_id"])

    def start(self, given: Any) -> int:
        """Start a turn, or with None or a Command go on with one. Returns the exit status."""
        return self._drive(given, None)

    def ask_first(self, run: StoredRun) -> int:
        return self._drive(None, run)

    def _drive(self, given: Any, run: StoredRun | None) -> int:
        view, asker, seconds = view_for(self.thread), Asker(), 0.0
        try:
            while run is None or (run.pause and someone_is_there()):
                if run and run.pause:
                    try:
                        given = answering(run.pause, asker.ask(run.pause.value))
                    except (EOFError, KeyboardInterrupt):
                        say("")
                        return tell(self.runs, run, self.as_json, asked=True)
                started = time.monotonic()
                self._watch(given, view)
                seconds += time.monotonic() - started
                run = self.runs.find(self.thread)
        except KeyboardInterrupt:
            saved = self.runs.get(self.thread)
            say(
                f"Interrupted. {how_to_resume(self.runs, self.thread)}" if saved else "Interrupted."
            )
            return INTERRUPTED
        except ModelError as error:
            raise ModelError(f"{error} {how_to_resume(self.runs, self.thread)}") from None
        return tell(self.runs, run, self.as_json, seconds=seconds)

    def _watch(self, given: Any, view: View) -> None:
        modes = ["custom", "values", "updates", *["messages"] * isinstance(view, LiveView)]
        chunks = self.graph.stream(given, self.config, stream_mode=modes, output_keys=_WATCHED)
        # A tool that prints must not spoil the answer or the JSON.
        with contextlib.redirect_stdout(sys.stderr), view.watching(), contextlib.closing(chunks):
            for mode, chunk in chunks:
                view.take(mode, chunk)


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
