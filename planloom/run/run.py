"""What a node is given: the state, which it only reads, and the means to work on it."""

import dataclasses
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, Unpack

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import Runtime

from planloom.adapter.tool import Tool
from planloom.failures import HaltedError
from planloom.llm.structured import Format
from planloom.run.agent import Agent
from planloom.run.budget import Budget, Meter
from planloom.run.ledger import Ledger
from planloom.run.results import value_of
from planloom.run.services import Services
from planloom.settings import Settings
from planloom.state import Node, PlanState, ReplanReason, State, StepState, Turn, Update
from planloom.storage.records import CallRecord, Decision, Origin
from planloom.storage.turn_journal import TurnJournal

SERVICES, SCOPE = "__planloom_services", "__planloom_scope"
"""The keys under which a config's `configurable` carries them to the nodes."""
_NOT_CHAT = {"emit-messages": False}


@dataclass(frozen=True)
class Scope:
    """What a goal may use: all that the agent has, or a sub-goal's part of it."""

    tools: Mapping[str, Tool]
    inputs: Mapping[str, Any]
    response_format: Format | None
    parent: "Run | None" = None
    key: str = ""
    label: str = ""
    origin: Origin = ()


@dataclass
class Halt:
    """Set by an error of the run, such as a dead endpoint: calls under way end, and none starts."""

    is_set: bool = False
    error: Exception | None = None

    async def guard(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            if self.error is None or isinstance(self.error, HaltedError):
                self.error = error
            self.is_set = True


@dataclass(frozen=True, eq=False)
class Run:
    """One run of a node. The node reads `state`, works through the rest, and returns an update."""

    state: State
    services: Services
    scope: Scope
    journal: TurnJournal
    ledger: Ledger
    meter: Meter
    earlier_journals: Mapping[str, TurnJournal]
    """By turn: those that hold the thread's findings."""
    node_run_id: str
    """The same on a resume, and new on a fork. Also the id of a plan that this run makes."""
    config: RunnableConfig
    runtime: Runtime[Any]
    subgoal_graph: Callable[[], Runnable[Any, Any]]
    """The same nodes and edges, for sub-goals."""
    halt: Halt = field(default_factory=Halt)

    @property
    def agent(self) -> Agent:
        return self.services.agent

    @property
    def settings(self) -> Settings:
        return self.services.settings

    @property
    def response_format(self) -> Format | None:
        return self.scope.response_format if self.scope.parent else self.services.response_format

    @property
    def turn(self) -> Turn:
        return self.state["turn"]

    @property
    def plan(self) -> PlanState:
        return self.state["plan"]

    @property
    def steps(self) -> list[StepState]:
        return self.plan["steps"]

    @property
    def plan_id(self) -> str:
        return self.turn["history"][-1]["plan"] if self.turn["history"] else ""

    @property
    def last_note(self) -> ReplanReason | None:
        """Why the planner is asked again after its last reply, if it is."""
        return self.turn["history"][-1]["note"] if self.turn["history"] else None

    @property
    def root(self) -> "Run":
        return self.scope.parent.root if self.scope.parent else self

    @cached_property
    def budget(self) -> Budget:
        parent = self.scope.parent
        return Budget(
            self.meter, self.settings, self.turn, self.scope.key, parent.budget if parent else None
        )

    @cached_property
    def branch(self) -> set[str]:
        """The plans of this branch of the thread."""
        own = {each["plan"] for each in self.turn["history"]}
        return own | self.scope.parent.branch if self.scope.parent else own

    @cached_property
    def continued(self) -> set[str]:
        """The plans since the last one that failed or was overruled."""
        plans = set(self.scope.parent.continued) if self.scope.parent else set()
        given_up = {revision["at"] for revision in self.state["revisions"]}
        for each in reversed(self.turn["history"]):
            if each["note"] and (
                each["note"]["at"] in given_up or self.has_failed_write(each["plan"])
            ):
                break
            plans.add(each["plan"])
        return plans

    def has_failed_write(self, plan_id: str) -> bool:
        """Whether a write of this plan failed, even if the plan caught the error."""
        own = (step["key"] for step in self.steps if step["plan"] == plan_id)
        return any(c.write and c.failure for key in own for _, c in self.journal.calls_of(key))

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        """Those of this branch of the thread. State names their records, so a fork decides anew."""
        parent = self.scope.parent
        return parent.decisions if parent else self.journal.decisions(self.turn["decisions"])

    @cached_property
    def rejections(self) -> dict[str, Decision]:
        """By fingerprint: the calls that a person has rejected or replaced."""
        approvals = (each for each in self.decisions.values() if each.kind == "approval")
        return {each.fingerprint: each for each in approvals if each.type in ("reject", "edit")}

    @cached_property
    def quiet_config(self) -> RunnableConfig:
        """For calls whose messages are not the answer."""
        return merge_configs(self.config, {"tags": [TAG_NOSTREAM], "metadata": _NOT_CHAT})

    @cached_property
    def user_runtime(self) -> Runtime[Any]:
        """For tools and middleware. Our own schema has dropped the context that is for them."""
        runtime = self.root.runtime
        own = isinstance(runtime.context, Settings)
        return runtime.override(context=self.services.context) if own else runtime

    @property
    def under_review(self) -> bool:
        return self.settings.review_plan and not self.scope.parent

    @property
    def has_planner(self) -> bool:
        return bool(self.turn["goal"]) and self.agent.models.has("planner")

    @property
    def is_steered(self) -> bool:
        """Whether the user has said something that the planner must hear before the next step."""
        return not (self.services.inbox.empty() or self.scope.parent) and self.has_planner

    @property
    def can_replan(self) -> bool:
        allowed = 0 if self.settings.mode == "plan_once" else self.settings.max_replans
        return self.has_planner and not self.turn["stop"] and self.turn["replans"] < allowed

    @property
    def called_tools(self) -> set[str]:
        """The tools that the thread has called with success."""
        return {*self.meter.results, *self.root.state.get("memory", {}).get("called", ())}

    def outside_names(self) -> set[str]:
        """The inputs, and the findings of earlier turns."""
        findings = self.state.get("memory", {}).get("findings", ())
        return {*self.scope.inputs, *(finding["id"] for finding in findings)}

    def outside_values(self, names: frozenset[str] | set[str]) -> dict[str, Any]:
        found = {
            finding["id"]: value_of(self.earlier_journals[finding["turn"]], finding)
            for finding in self.state.get("memory", {}).get("findings", ())
            if finding["id"] in names
        }
        return found | {name: self.scope.inputs[name] for name in names & self.scope.inputs.keys()}

    async def record(self, key: str, record: CallRecord) -> None:
        """Return once a call's result is durable, and counted."""
        record.end = self.meter.clock()
        record.start = record.start or record.end
        self.meter.count_call(record)
        if record.tool and (record.tries or record.call_id):
            self.services.calls.ended.append((key, record))
        await self.journal.put_call(key, record)

    def emit(self, kind: str, **fields: Any) -> None:
        """Stream one of `planloom.events`."""
        self.root.runtime.stream_writer({"type": kind, "parent": self.scope.label, **fields})

    def after(self, update: Update) -> Self:
        """The run as it will be once the update is applied."""
        return dataclasses.replace(self, state=self.state | update)

    def restarted(self) -> Self:
        """For running the same node again."""
        return dataclasses.replace(self, halt=Halt())

    def goto(self, node: Node, **changes: Unpack[Turn]) -> Update:
        """The update that leads to this node, with these changes to the turn."""
        return {"turn": {**self.turn, **changes, "next": node}}
