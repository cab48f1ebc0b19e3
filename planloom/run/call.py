"""A tool call that a plan asks for, and where in the plan it stands."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from langgraph.prebuilt import ToolRuntime

from planloom.adapter.tool import Tool
from planloom.plan.values import call_text, fingerprint, jsonable
from planloom.run.ledger import Intent
from planloom.run.run import Run
from planloom.run.targets import Target
from planloom.storage.records import Origin, Question, QuestionKind, Write
from planloom.storage.turn_journal import Position


class WaitingError(Exception):
    """A person must answer these before the step can go on."""

    def __init__(self, *questions: Question) -> None:
        self.questions = questions


@dataclass(frozen=True)
class CallSite:
    label: str
    """The step's id, after those of the agent steps around it."""
    origin: Origin
    position: Position
    again: bool = False
    """The plan says that repeating an earlier write is meant."""
    behind_waiting: bool = False
    """An earlier item waits, so this one may put its question but not run."""
    after_rejection: bool = False
    """A person has rejected an earlier write, so this one needs an approval of its own."""


@dataclass(frozen=True)
class Call:
    site: CallSite
    tool: Tool
    args: dict[str, Any]
    fingerprint: str
    """Of the tool and its arguments."""
    planned: str
    """The same, before a person edited them."""
    planned_args: dict[str, Any]

    @classmethod
    def of(cls, site: CallSite, tool: Tool, args: dict[str, Any]) -> "Call":
        planned = tool.fingerprint(args)
        return cls(site, tool, args, planned, planned, args)

    def edited(self, args: dict[str, Any]) -> "Call":
        return dataclasses.replace(self, args=args, fingerprint=self.tool.fingerprint(args))

    def changed(self, tool: Tool, args: dict[str, Any]) -> "Call":
        """The call as middleware leaves it, which needs a decision of its own."""
        site = dataclasses.replace(self.site, after_rejection=False)
        return Call(site, tool, args, tool.fingerprint(args), self._as_changed, self.args)

    def as_sent(self, run: Run, write: Write) -> "Call":
        """The call as an earlier try of its write reached the tool."""
        if (write.sent or write.fingerprint) == self.fingerprint:
            return self
        return self.changed(run.root.scope.tools.get(write.tool, self.tool), write.args)

    @property
    def _as_changed(self) -> str:
        return f"changed/{self.fingerprint}"

    @property
    def changed_id(self) -> str:
        """The `id` of whatever `changed` gives."""
        return dataclasses.replace(self, planned=self._as_changed).id

    @property
    def text(self) -> str:
        return call_text(self.tool.python_name, self.args)

    @property
    def planned_text(self) -> str:
        return call_text(self.tool.name, self.planned_args)

    def intent(self, run: Run) -> Intent:
        return Intent(
            self.tool.name,
            self.fingerprint,
            self.site.origin,
            Target.of(self.args, self.tool.parameters),
            again=self.site.again,
            always_runs=self.tool.rerun,
            branch=run.branch,
            continued=run.continued,
        )

    @property
    def key(self) -> str:
        return self.site.position.call_key(self.fingerprint)

    @property
    def id(self) -> str:
        """What a decision is about. A fork, which runs steps anew, keeps it."""
        sites = [part for site in self.site.origin for part in (site.plan, site.step, site.item)]
        return fingerprint(sites, self.planned)

    def question(
        self, id: str, kind: QuestionKind, description: str, allowed: list[str]
    ) -> Question:
        return Question(
            id,
            kind,
            self.site.label,
            self.tool.name,
            jsonable(self.args),
            description,
            allowed,
            self.fingerprint,
            edited=self.fingerprint != self.planned,
        )


def tool_runtime(run: Run, call_id: str, config: Any) -> ToolRuntime[Any, Any]:
    runtime = run.user_runtime
    return ToolRuntime(
        state=run.services.shared.state,
        context=runtime.context,
        config=config,
        stream_writer=runtime.stream_writer,
        tool_call_id=call_id,
        store=runtime.store,
        tools=[tool.original for tool in run.scope.tools.values()],
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )
