"""LangGraph's and LangChain's private and beta names, other than methods that we override.

tests/test_compat.py holds each one.
"""

import contextvars
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, Final, cast, get_args

from langchain_core.language_models._compat_bridge import message_to_events
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.tracers._streaming import _V2StreamingCallbackHandler
from langchain_core.tracers.event_stream import _AstreamEventsCallbackHandler
from langgraph._internal import _constants as keys
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT, ensure_config
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import add_messages
from langgraph.graph.message import push_message
from langgraph.pregel._messages import StreamMessagesHandler

__all__ = ["CHECKPOINTER", "ensure_config", "message_to_events"]

CHECKPOINTER = keys.CONFIG_KEY_CHECKPOINTER
DELTA_COUNTERS: Final = "counters_since_delta_snapshot"
"""In a checkpoint's metadata: how far each delta channel is from its last whole value."""


def unwrapped_saver(saver: Any) -> Any:
    """LangGraph's server wraps a custom checkpointer."""
    return getattr(saver, "_inner", saver)


def _add_all(messages: Any, writes: Sequence[Any]) -> Any:
    return reduce(add_messages, writes, messages)


def message_channel() -> Any:
    return DeltaChannel(_add_all, snapshot_frequency=20)


def changes_channel(apply: Callable[[Any, Any], Any]) -> Any:
    """A channel for a mapping, which stores only what each write changed."""
    return DeltaChannel(lambda value, writes: reduce(apply, writes, value), dict)


def checkpointer_of(graph: Any, config: RunnableConfig) -> Any:
    return graph._resolve_checkpointer(config)


def has_checkpointer(config: RunnableConfig) -> bool:
    """Inside a node."""
    return bool(config["configurable"].get(CHECKPOINTER))


def is_nested(config: RunnableConfig) -> bool:
    """Whether the config is that of a node of another graph."""
    return keys.CONFIG_KEY_READ in config["configurable"]


def recursion_limit_of(node: RunnableConfig) -> int:
    """A node's config leaves LangGraph's default out, and LangChain would fill in 25."""
    return node.get("recursion_limit", DEFAULT_RECURSION_LIMIT)


def parent_runtime(config: RunnableConfig) -> Any:
    return config["configurable"].get(keys.CONFIG_KEY_RUNTIME)


def node_path(config: RunnableConfig) -> str:
    """The names of the nodes around a nested graph, without the ids of their tasks."""
    return re.sub(r":[^|]*", "", config["configurable"].get("checkpoint_ns", ""))


def is_omitted(hint: Any, side: str) -> bool:
    """Whether a state key is marked to be left out of the `input` or the `output`."""
    # By name, since importing LangChain's agents takes a good part of a second.
    marks = (each for each in get_args(hint)[1:] if type(each).__name__ == "OmitFromSchema")
    return any(getattr(mark, side) for mark in marks)


def _handlers(config: RunnableConfig, kind: type) -> list[Any]:
    handlers = getattr(config.get("callbacks"), "handlers", ())
    return [each for each in handlers if isinstance(each, kind)]


def event_handlers(config: RunnableConfig) -> list[Any]:
    """Those of `astream_events`."""
    return _handlers(config, _AstreamEventsCallbackHandler)


def protocol_handlers(config: RunnableConfig) -> list[Any]:
    """Those of LangGraph's event protocol."""
    return _handlers(config, _V2StreamingCallbackHandler)


def streams_messages(config: RunnableConfig) -> bool:
    return bool(_handlers(config, StreamMessagesHandler))


def stream_message(message: BaseMessage, node: RunnableConfig) -> None:
    """Put a message in the `messages` stream, and not in state."""
    if streams_messages(node):
        context = contextvars.copy_context()
        context.run(var_child_runnable_config.set, node)
        context.run(push_message, message, state_key=None)


def trace_policy_of(middleware: Any) -> Any:
    """What a trace may record of its hooks, by its own policy or that of the process."""
    # Here, since importing LangChain's agents takes a good part of a second.
    from langchain.agents.middleware._trace_policy import _node_trace_policy

    return _node_trace_policy(middleware.trace_policy)


def searchable_tools(search: Any, request: Any) -> list[BaseTool]:
    """The catalogue that a `ToolSearchMiddleware` has for this request."""
    supplied = search._supplied(request.state, request.runtime)
    return list(search._catalog(request.tools, supplied).values())


async def asearchable_tools(search: Any, request: Any) -> list[BaseTool]:
    supplied = await search._asupplied(request.state, request.runtime)
    return list(search._catalog(request.tools, supplied).values())


def decision_type(allowed: Sequence[str], tool: BaseTool) -> Any:
    """The type of the replies that `HumanInTheLoopMiddleware` takes for one call of this tool."""
    from langchain.agents.middleware.human_in_the_loop import _decision_schema

    return _decision_schema(cast(Any, allowed), tool.name, tool)


def detached(config: RunnableConfig) -> RunnableConfig:
    """For a graph that runs inside a node and keeps no checkpoints of its own."""
    known = config["configurable"] | {keys.CONFIG_KEY_DURABILITY: "async"}
    return {**config, "configurable": known}


class ToolScope:
    """A tool call's own checkpoint namespace and interrupts.

    LangGraph numbers the graphs and interrupts inside a node by their order, which replay changes.
    """

    def __init__(self, name: str, answers: Sequence[Any], nested: Mapping[str, Any]) -> None:
        """`answers` are for the tool's own interrupts, and `nested` for those of graphs in it."""
        self._name, self._nested, self._answered = name, nested, len(answers)
        self._interrupts = itertools.count()
        self._scratchpad = PregelScratchpad(
            step=0,
            stop=1,
            call_counter=itertools.count().__next__,
            interrupt_counter=self._interrupts.__next__,
            get_null_resume=lambda consume: None,
            resume=list(answers),
            subgraph_counter=itertools.count().__next__,
        )

    def config(
        self,
        node: RunnableConfig,
        read: Callable[[], Mapping[str, Any]],
        write: Callable[[Sequence[tuple[str, Any]]], None],
    ) -> RunnableConfig:
        """`read` and `write` serve tools that reach the state directly, as deepagents' do."""

        def select(names: str | Sequence[str], fresh: bool = False) -> Any:
            state = read()
            return state.get(names) if isinstance(names, str) else {n: state.get(n) for n in names}

        known = {
            keys.CONFIG_KEY_CHECKPOINT_NS: f"tool:{self._name}",
            keys.CONFIG_KEY_SCRATCHPAD: self._scratchpad,
            keys.CONFIG_KEY_RESUMING: True,
            keys.CONFIG_KEY_RESUME_MAP: dict(self._nested),
            keys.CONFIG_KEY_REPLAY_STATE: None,
            keys.CONFIG_KEY_DURABILITY: "async",
            keys.CONFIG_KEY_SEND: write,
            keys.CONFIG_KEY_READ: select,
        }
        return {**node, "configurable": node["configurable"] | known}

    def interrupted_itself(self) -> bool:
        """After an interrupt: whether the tool raised it, and not a graph inside the tool."""
        return next(self._interrupts) > self._answered
