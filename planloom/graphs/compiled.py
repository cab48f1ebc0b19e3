"""The compiled graph. Around each run it holds the thread's lock and opens its journal."""

import contextlib
import uuid
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RUNTIME,
)
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from pydantic import TypeAdapter

from planloom.concurrency import iterate, wait_for
from planloom.errors import UsageError
from planloom.execution.agent import Agent
from planloom.execution.results import progress
from planloom.execution.session import Session
from planloom.graphs.nesting import SCOPE, Bookmark
from planloom.graphs.threads import Threads
from planloom.graphs.wiring import BOOKMARK, SESSION
from planloom.reasoning.intake import begin, is_unfinished, repeats_given_plan
from planloom.settings import Settings, chosen_for_run
from planloom.state import Entry, Input, Output, State
from planloom.storage.database import Database
from planloom.storage.journal import Journal
from planloom.storage.savers import Saver


class PlanGraph(CompiledStateGraph[State, Any, Any, Output]):
    agent: Agent

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        twin = super().copy(update)
        twin.agent = self.agent
        return twin

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return TypeAdapter(Input).json_schema()

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        yield from iterate(self.astream(input, config, **options), self._loop(config))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncGenerator[Any, None]:
        merged = ensure_config(self.config, config)
        saver = self._saver(merged)
        # Inside another graph, that graph owns the thread and decides whether this is a resume.
        nested = CONFIG_KEY_READ in merged["configurable"]
        own: dict[str, Any] = dict((config or {}).get("configurable", {}))
        if isinstance(input, Command) and input.resume is None and _starts_a_turn(input.update):
            input = input.update
        is_new = input is not None and not isinstance(input, Command)
        async with self._open(merged, lock=not nested) as (database, thread):
            before = await self._before(saver, merged, own) if saver and not nested else {}
            if not (is_new or before or nested):
                raise UsageError(f"Thread {thread} has no run to resume: start one with a goal.")
            context = options.get("context")
            chosen = self._chosen_settings(context, merged)
            if "turn" in before and (not is_new or is_unfinished(before)):
                chosen = before["turn"]["settings"] | chosen
            settings = self.agent.settings.model_copy(update=chosen)
            session = Session(self.agent, settings, context, database, thread)
            own |= {SESSION: session, BOOKMARK: None}
            try:
                turn = _turn_id(merged["configurable"], nested)
                if saver and nested:
                    bookmark = Bookmark(
                        (await session.books(SCOPE)).journal, merged["configurable"]
                    )
                    own |= {CONFIG_KEY_CHECKPOINTER: saver, BOOKMARK: bookmark}
                    turn = bookmark.unfinished_turn() or turn
                if is_new and await repeats_given_plan(session, input, before):
                    input = None
                elif is_new:
                    input = await begin(session, input, before, turn)
                    input["turn"]["settings"] = chosen
                if saver:
                    # A side effect must never be ahead of the checkpoint that leads to it.
                    options["durability"] = "sync"
                config = {**(config or {}), "configurable": own}
                chunks: Any = super().astream(input, config, **options)
                async with contextlib.aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
            finally:
                await session.close()

    def _chosen_settings(self, context: Any, config: RunnableConfig) -> dict[str, Any]:
        inherited = getattr(config["configurable"].get(CONFIG_KEY_RUNTIME), "context", None)
        has_form = context is not None and issubclass(self.context_schema or object, Settings)
        return chosen_for_run(context or inherited, config, has_form)

    def invoke(self, *args: Any, **options: Any) -> Any:
        config = args[1] if len(args) > 1 else options.get("config")
        return wait_for(self.ainvoke(*args, **options), self._loop(config))

    async def ainvoke(self, *args: Any, **options: Any) -> Any:
        result = await super().ainvoke(*args, **options)
        state = getattr(result, "value", result)
        if isinstance(state, dict) and state.get("structured_response") is not None:
            assert self.agent.response_format
            state["structured_response"] = self.agent.response_format.build(
                state["structured_response"]
            )
        return result

    def progress(self, config: RunnableConfig) -> list[Entry]:
        """Each step of the thread's plan as it stands now, even while it runs or after a crash."""
        return wait_for(self.aprogress(config), self._loop(config))

    async def aprogress(self, config: RunnableConfig) -> list[Entry]:
        state, journal = await self.aread(config)
        return progress(journal, state["plan"]["steps"])

    def read(self, config: RunnableConfig) -> tuple[State, Journal]:
        return wait_for(self.aread(config), self._loop(config))

    async def aread(self, config: RunnableConfig) -> tuple[State, Journal]:
        """The thread's stored state and the journal of its turn. It takes no lock."""
        merged = ensure_config(self.config, config)
        async with self._open(merged, lock=False) as (database, thread):
            saver = self._saver(merged)
            state = await self._before(saver, merged, {}) if saver else {}
            if "turn" not in state:
                raise UsageError(f"Thread {thread} has no run: check its id and the checkpointer.")
            # A checkpoint holds no messages of its own: LangGraph gathers them from earlier ones.
            state["messages"] = (await self.aget_state(config)).values.get("messages", [])
            journal = Journal(database, thread, state["turn"]["id"])
            await journal.load()
            return state, journal

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread with its journal, unless it is running."""
        wait_for(self.adelete_thread(thread_id), self._loop(None))

    async def adelete_thread(self, thread_id: str) -> None:
        await Threads(self, self.agent.journal).delete(thread_id)

    def _saver(self, config: RunnableConfig) -> Saver | None:
        return Threads(self, self.agent.journal).saver(config)

    def _loop(self, config: RunnableConfig | None) -> Any:
        return Threads(self, self.agent.journal).loop(config)

    def _open(
        self, config: RunnableConfig, lock: bool
    ) -> contextlib.AbstractAsyncContextManager[tuple[Database | None, str]]:
        return Threads(self, self.agent.journal).open(config, lock)

    async def _before(self, saver: Saver, config: RunnableConfig, own: dict[str, Any]) -> State:
        before: State = await Threads(self, self.agent.journal).before(saver, config, own)
        return before


def _starts_a_turn(update: Any) -> bool:
    return isinstance(update, Mapping) and bool(update.get("messages"))


def _turn_id(known: Mapping[str, Any], nested: bool) -> str:
    # LangGraph's server may start a run over after a crash, which must find the same journal.
    served = not nested and known.get("assistant_id") and known.get("run_id")
    return uuid.UUID(str(served)).hex if served else uuid.uuid4().hex
