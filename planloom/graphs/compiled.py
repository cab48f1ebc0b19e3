"""The compiled graph. Around each run it holds the thread's lock and opens its journal."""

import contextlib
import uuid
from collections.abc import AsyncGenerator, Mapping
from queue import Queue, SimpleQueue
from typing import Any, Literal, Self, overload

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, GraphOutput
from pydantic import TypeAdapter

from planloom import compat
from planloom.calls.streaming import without_raw_replies
from planloom.concurrency import iterate, wait_for
from planloom.errors import UsageError
from planloom.graphs import contexts
from planloom.graphs.cut_off import cut_off_nodes
from planloom.graphs.live_values import LiveValues, wants_values
from planloom.graphs.nesting import BOOKMARK, BOOKMARK_JOURNAL, Bookmark
from planloom.graphs.requests import Incoming, accept, with_open_turn
from planloom.graphs.schemas import Schemas
from planloom.graphs.threads import Threads
from planloom.run.agent import Agent
from planloom.run.results import current_steps
from planloom.run.run import SCOPE, SERVICES
from planloom.run.services import Services
from planloom.run.turns import is_unfinished
from planloom.settings import Settings, chosen_for_run, for_run
from planloom.state import Output, Result, State, StepState
from planloom.storage.journal import Journal
from planloom.storage.migrations import upgrade_state
from planloom.storage.turn_journal import TurnJournal


class PlanGraph(CompiledStateGraph[State, Any, Any, Output]):
    agent: Agent
    schemas: Schemas

    @property
    def _threads(self) -> Threads:
        return Threads(self, self.agent.journal)

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        twin = super().copy(update)
        twin.agent, twin.schemas = self.agent, self.schemas
        return twin

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return TypeAdapter(self.schemas.input).json_schema()

    @overload  # type: ignore[override]
    def invoke(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        version: Literal["v2"],
        **options: Any,
    ) -> GraphOutput[Result]: ...

    @overload
    def invoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Result: ...

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        options["is_sync"] = True
        return wait_for(self.ainvoke(input, config, **options), self._threads.loop(config))

    @overload  # type: ignore[override]
    async def ainvoke(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        version: Literal["v2"],
        **options: Any,
    ) -> GraphOutput[Result]: ...

    @overload
    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Result: ...

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        return await super().ainvoke(input, config, only_the_end=True, **options)

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        options["is_sync"] = True
        yield from iterate(self.astream(input, config, **options), self._threads.loop(config))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncGenerator[Any, None]:
        watched = not options.pop("only_the_end", False) and wants_values(options)
        live = LiveValues(options) if watched else None
        async with contextlib.aclosing(
            self._run(input, config, live.options if live else options)
        ) as run:
            async for chunk in live.chunks(run) if live else run:
                yield chunk

    def astream_events(self, *args: Any, **options: Any) -> Any:
        events: Any = super().astream_events(*args, **options)
        return events if options.get("version") == "v3" else without_raw_replies(events)

    async def _run(
        self, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        merged, threads = compat.ensure_config(self.config, config), self._threads
        saver = threads.saver(merged)
        # Inside another graph, that graph owns the thread and decides whether this is a resume.
        nested = compat.is_nested(merged)
        served = not nested and bool(merged["configurable"].get("assistant_id"))
        own: dict[str, Any] = dict((config or {}).get("configurable", {}))
        if isinstance(input, Command) and input.resume is None and _starts_a_turn(input.update):
            input = input.update
        incoming = None
        if input is not None and not isinstance(input, Command):
            incoming = Incoming(input, may_give_plan=self.agent.accept_plans or not served)

        async with threads.open(merged, not nested, served) as (database, thread):
            before: Any = await threads.before(saver, merged, own) if saver and not nested else {}
            if not (incoming or before or nested):
                raise UsageError(f"Thread {thread} has no run to resume: start one with a goal.")
            if incoming and await self._is_duplicate_request(incoming, before, config):
                incoming = input = None
            context = options.get("context")
            if context is None:
                context = getattr(compat.parent_runtime(merged), "context", None)
            chosen = self._chosen_settings(options.get("context"), context, merged)
            if "turn" in before and (not incoming or is_unfinished(before)):
                chosen = upgrade_state(before)["turn"]["settings"] | chosen
            if not incoming and _has_next_node(before):
                now = contexts.hashes_of(context, thread)
                contexts.require_same(before["turn"].get("context", {}), now)

            settings = for_run(self.agent.settings, chosen)
            inbox = None if served else merged["configurable"].get("inbox")
            inbox = inbox if isinstance(inbox, SimpleQueue | Queue) else None
            services = Services(self.agent, settings, context, database, thread, served, inbox)
            services.is_sync = options.pop("is_sync", False)
            own |= {SERVICES: services, BOOKMARK: None, SCOPE: None}
            try:
                turn = _turn_id(merged["configurable"], served)
                if saver and nested:
                    bookmark = Bookmark(await services.journal(BOOKMARK_JOURNAL), merged)
                    own |= {compat.CHECKPOINTER: saver, BOOKMARK: bookmark}
                    turn, before = bookmark.unfinished_turn() or turn, bookmark.last_ending()
                if incoming:
                    request = with_open_turn(await accept(services, incoming, turn), before)
                    request |= {"settings": chosen, "context": contexts.hashes_of(context, thread)}
                    keys = input.keys() & self.schemas.input_keys
                    if saver and not nested and _has_next_node(before):
                        own_keys = self.schemas.own_keys
                        request["cut_off"] = await cut_off_nodes(saver, merged, own_keys, keys)
                    input = {key: input[key] for key in keys}
                    input |= {"messages": incoming.messages, "request": request}
                if saver:
                    # A side effect must never be ahead of the checkpoint that leads to it.
                    options["durability"] = "sync"
                chunks: Any = super().astream(
                    input, {**(config or {}), "configurable": own}, **options
                )
                async with contextlib.aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
            finally:
                await services.close()

    async def _is_duplicate_request(self, incoming: Incoming, before: State, config: Any) -> bool:
        """Whether the thread already has this request. Sending it again is then a resume."""
        if "turn" not in before:
            return False
        same_plan = incoming.plan and before["turn"].get("received") == incoming.fingerprint
        if same_plan and (is_unfinished(before) or before["turn"].get("next") == "after_agent"):
            return True
        if not incoming.named or incoming.named[-1] is not incoming.messages[-1]:
            return False
        last = incoming.named[-1]
        known = (await self.aget_state(config)).values.get("messages", [])
        return any(each.id == last.id and each.content == last.content for each in known)

    def _chosen_settings(self, own: Any, context: Any, config: RunnableConfig) -> dict[str, Any]:
        has_form = own is not None and issubclass(self.context_schema or object, Settings)
        return chosen_for_run(context, config, has_form)

    def progress(self, config: RunnableConfig) -> list[StepState]:
        """Each step of the thread's plan as it stands now, even while it runs or after a crash."""
        return wait_for(self.aprogress(config), self._threads.loop(config))

    async def aprogress(self, config: RunnableConfig) -> list[StepState]:
        state, journal = await self.aread(config)
        return current_steps(journal, state["plan"]["steps"])

    def read(self, config: RunnableConfig) -> tuple[State, TurnJournal]:
        return wait_for(self.aread(config), self._threads.loop(config))

    async def aread(self, config: RunnableConfig) -> tuple[State, TurnJournal]:
        """The thread's stored state and the journal of its turn. It takes no lock."""
        merged, threads = compat.ensure_config(self.config, config), self._threads
        async with threads.open(merged, lock=False) as (database, thread):
            saver = threads.saver(merged)
            if not saver or "turn" not in await threads.before(saver, merged, {}):
                raise UsageError(f"Thread {thread} has no run: check its id and the checkpointer.")
            # A checkpoint holds only changes, which LangGraph puts together.
            state = upgrade_state({"messages": [], **(await self.aget_state(config)).values})
            rows = Journal(database, thread, state["turn"]["id"])
            await rows.load()
            return state, TurnJournal(rows)

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread with its journal, unless it is running."""
        wait_for(self.adelete_thread(thread_id), self._threads.loop(None))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._threads.delete(thread_id)


def _has_next_node(state: State) -> bool:
    return state.get("turn", {}).get("next", "__end__") != "__end__"


def _starts_a_turn(update: Any) -> bool:
    return isinstance(update, Mapping) and bool(update.get("messages"))


def _turn_id(known: Mapping[str, Any], served: bool) -> str:
    # LangGraph's server may start a run over after a crash, which must find the same journal.
    run_id = known.get("run_id") if served else None
    return uuid.UUID(str(run_id)).hex if run_id else uuid.uuid4().hex
