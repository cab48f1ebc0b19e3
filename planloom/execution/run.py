"""One node's view of a run: the state that it may change, and the means to work on it."""

import copy
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import Runtime

from planloom.calls.adapter import Tool
from planloom.execution.books import Books
from planloom.execution.failures import BudgetError, HaltedError
from planloom.execution.ledger import ByOwner, Owner
from planloom.execution.results import has_value, value_of
from planloom.execution.session import Session
from planloom.llm.client import PromptTooLongError
from planloom.llm.structured import Format
from planloom.plan.validation import Rules
from planloom.state import Entry, Node, Reason, State, Update
from planloom.storage.journal import Journal


@dataclass(frozen=True)
class SubGoal:
    """What an agent step hands to the nodes that run its sub-goal."""

    parent: "Run"
    key: str
    label: str
    owner: Owner
    tools: Mapping[str, Tool]
    inputs: dict[str, Any]
    response_format: Format | None


@dataclass
class Place:
    """Where nodes run: in the graph itself, or inside an agent step."""

    session: Session
    config: RunnableConfig
    runtime: Runtime[Any]
    sub: SubGoal | None = None

    async def advance(self, node: str, state: State, epoch: str) -> Update:
        """Run one node. `epoch` names this run of it, and is the same when it is resumed."""
        books = await self.session.books_of(state["turn"])
        findings = {
            found["id"]: ((await self.session.books(found["turn"])).journal, found)
            for found in state.get("memory", {}).get("findings", ())
        }
        while True:
            run = Run(self, state, epoch, books, findings)
            try:
                following = await self.session.agent.nodes[node](run)
            except PromptTooLongError as error:
                # Finished work is in the journal, so only the prompt that failed is made again.
                await self.session.shrink(error.role, error.tokens)
                continue
            except BudgetError as spent:
                run.turn["stop"], following = str(spent), "respond"
            await books.journal.flush()
            return run.changes(following)


@dataclass(eq=False)
class Run:
    place: Place
    state: State
    epoch: str
    books: Books
    findings: Mapping[str, tuple[Journal, Mapping[str, Any]]]
    output: Update = field(default_factory=dict)
    halted: bool = False
    fault: Exception | None = None

    def __post_init__(self) -> None:
        self.session, self.sub = self.place.session, self.place.sub
        self.agent, self.settings = self.session.agent, self.session.settings
        self.journal, self.ledger = self.books.journal, self.books.ledger
        self.tools = self.sub.tools if self.sub else self.agent.tools
        self.inputs = self.sub.inputs if self.sub else self.journal.get("inputs") or {}
        self.root: Run = self.sub.parent.root if self.sub else self
        self.who: list[str] = [*self.sub.parent.who, self.sub.key] if self.sub else []
        self.label = self.sub.label if self.sub else ""

        self.turn = copy.deepcopy(self.state["turn"])
        self.plan = self.state["plan"].copy()
        self.plan["steps"] = [_whole(entry, self) for entry in self.plan["steps"]]
        self.revisions = list(self.state["revisions"])
        self.drafts = [draft.copy() for draft in self.state["drafts"]]
        self.memory = self.state.get("memory", {}).copy()

    def changes(self, following: Node) -> Update:
        self.turn["next"] = following
        now = {
            "plan": self.plan,
            "revisions": self.revisions,
            "drafts": self.drafts,
            "memory": self.memory,
            "usage": self.books.usage(),
        }
        changed = {name: value for name, value in now.items() if value != self.state.get(name)}
        return changed | self.output | {"turn": self.turn}

    @property
    def steps(self) -> list[Entry]:
        return self.plan["steps"]

    @property
    def today(self) -> str:
        return f"(Today: {datetime.fromisoformat(self.turn['started']):%a %Y-%m-%d})"

    @property
    def plan_id(self) -> str:
        return self.turn["history"][-1]["plan"] if self.turn["history"] else ""

    @cached_property
    def plans(self) -> set[str]:
        """The plans of this branch of the thread."""
        own = {exchange["plan"] for exchange in self.turn["history"]}
        return own | self.sub.parent.plans if self.sub else own

    @cached_property
    def suspect_writes(self) -> ByOwner:
        """Writes that are in doubt, or that proved wrong and have not been made good since."""
        actions, suspects = self.ledger.under(()), ByOwner()
        sound = {a.mark for a in actions if a.status == "done" and not (a.flaw or a.stale)}
        for action in actions:
            if not action.safe and (action.status != "done" or action.mark not in sound):
                suspects.add(action)
        return suspects

    @property
    def response_format(self) -> Format | None:
        return self.sub.response_format if self.sub else self.agent.response_format

    @property
    def under_review(self) -> bool:
        return self.settings.review_plan and not self.sub

    @property
    def called(self) -> set[str]:
        """The tools that the thread has called with success."""
        return {*self.books.results, *self.root.memory.get("called", ())}

    def new_key(self, entry: Entry) -> str:
        """A place in the journal that holds none of the step's earlier results."""
        return f"{self.epoch}+{entry['id']}"

    def values(self) -> dict[str, Any]:
        """The results so far, by step id."""
        return {e["id"]: value_of(self.journal, e) for e in self.steps if has_value(e)}

    def outside_values(self, names: frozenset[str]) -> dict[str, Any]:
        """Those of these names that are inputs, or findings of earlier turns."""
        found = {name: value_of(*self.findings[name]) for name in names & self.findings.keys()}
        return found | {name: self.inputs[name] for name in names & self.inputs.keys()}

    def rules(self, finished: set[str]) -> Rules:
        return Rules(
            tools=self.tools,
            names={*self.inputs, *self.findings},
            finished=finished,
            max_steps=int(self.turn["share"].get("steps", self.settings.max_steps)) - len(finished),
            read_only=self.settings.read_only,
            agents=len(self.who) < self.settings.max_depth,
            model=self.agent.models.has("executor"),
            titles=self.under_review,
        )

    def left(self, budget: str) -> float:
        """What remains of `tokens` or `tool_calls` for this goal and for those above it."""
        if self.sub:
            own = self.turn["share"][budget] - self.books.spent[self.sub.key, budget]
            return min(own, self.sub.parent.left(budget))
        limit: float = getattr(self.settings, f"max_{budget}")
        return self.turn["base"].get(budget, 0) + limit - self.books.spent["", budget]

    def afford_time(self) -> None:
        if (
            self.books.clock() - self.root.turn["base"].get("seconds", 0)
            > self.settings.max_seconds
        ):
            raise BudgetError("max_seconds", self.settings.max_seconds)

    def afford(self, budget: str) -> None:
        self.afford_time()
        if self.left(budget) <= 0:
            limit = self.turn["share"].get(budget, getattr(self.settings, f"max_{budget}"))
            raise BudgetError(f"max_{budget}", limit)

    @property
    def has_planner(self) -> bool:
        return bool(self.turn["goal"]) and self.agent.models.has("planner")

    @property
    def can_replan(self) -> bool:
        allowed = 0 if self.settings.mode == "plan_once" else self.settings.max_replans
        return self.has_planner and not self.turn["stop"] and self.turn["replans"] < allowed

    def send_back(self, reason: Reason, text: str) -> Node:
        """Go to the planner with this news."""
        self.turn["history"][-1]["note"] = {
            "reason": reason,
            "text": text,
            "at": self.books.clock(),
        }
        self.turn["replans"] += reason in ("failure", "goal_check", "evidence", "claim")
        self.turn["answer"] = None
        if reason == "feedback":  # what could not be done may be possible now
            self.plan.pop("unmet", None)
        return "planner"

    async def guard(self, work: Coroutine[Any, Any, None]) -> None:
        """A fault of the run, such as a dead endpoint, lets calls under way end and starts none."""
        try:
            await work
        except Exception as error:
            if self.fault is None or isinstance(self.fault, HaltedError):
                self.fault = error
            self.halted = True

    def emit(self, kind: str, **fields: Any) -> None:
        """Stream one of `planloom.events`."""
        self.place.runtime.stream_writer({"type": kind, "parent": self.label, **fields})

    @cached_property
    def quiet_config(self) -> RunnableConfig:
        """For calls whose messages are not the answer."""
        return merge_configs(self.place.config, {"tags": [TAG_NOSTREAM]})


def _whole(entry: Entry, run: Run) -> Entry:
    """A copy to work on. A step added through `update_state` gets its progress fields here."""
    if "key" in entry:
        return dict(entry)
    return {"status": "pending", "plan": run.plan_id, "key": run.new_key(entry)} | entry
