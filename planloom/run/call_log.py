"""What one invocation knows of its calls until they are among the thread's messages."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from langchain_core.messages import AIMessage, AnyMessage

from planloom.storage.records import CallRecord
from planloom.storage.turn_journal import TurnJournal

KeyedCall = tuple[str, CallRecord]


class Counted(NamedTuple):
    """Where the journal has the calls that the thread only counts."""

    turn: str
    step: str
    tool: str


@dataclass
class History:
    """The thread with every call written out, kept so that a reader pays only for what is new."""

    thread: list[AnyMessage]
    ended: list[KeyedCall]
    messages: list[AnyMessage] = field(default_factory=list)
    positions: dict[str | None, int] = field(default_factory=dict)
    taken: int = 0
    """How many of `ended` it has."""


@dataclass
class CallLog:
    shown: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many calls have started, by step and tool."""
    started: dict[str, CallRecord] = field(default_factory=dict)
    """By key: the reads whose start was shown."""
    under_way: dict[str, AIMessage] = field(default_factory=dict)
    """By key: those that have reached `wrap_tool_call`, or a tool that reads the state."""
    ended: list[KeyedCall] = field(default_factory=list)
    """Those that the thread does not have yet. It only grows, or is replaced."""
    unrecorded: dict[str, KeyedCall] = field(default_factory=dict)
    """By call id: those that were refused or ended the run, and have no record."""
    has_begun: bool = False
    """A node of this invocation has run."""
    counted: dict[Counted, tuple[TurnJournal, list[KeyedCall]]] = field(default_factory=dict)
    history: History | None = None
    written_out: dict[tuple[str, str], list[AnyMessage]] = field(default_factory=dict)
    """The messages of a call in `history`, by turn and key."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Sync hooks and tools read `history` from threads of their own."""
