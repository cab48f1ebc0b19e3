"""Calls that wait for a person, and what the person has decided about them."""

import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, TypedDict

from langchain_core.messages import ToolCall
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolRuntime

from planloom.calls.adapter import Tool
from planloom.calls.tool_errors import describe
from planloom.concurrency import in_thread
from planloom.execution.failures import StepError
from planloom.execution.ledger import Action, Owner
from planloom.execution.run import Run
from planloom.llm.prompting import sections
from planloom.plan.values import brief, compact, fingerprint, plain
from planloom.settings import Settings
from planloom.storage.journal import Record


class Question(TypedDict):
    id: str
    kind: Literal["approval", "in_doubt"]
    step: str
    name: str
    args: dict[str, Any]
    mark: str
    basis: Any
    edited: bool
    description: str
    allowed: list[str]


class WaitingError(Exception):
    def __init__(self, *questions: Question) -> None:
        self.questions = questions


@dataclass(frozen=True)
class Slot:
    """One item of one run of a step."""

    step: str
    owner: Owner
    key: str
    again: bool = False
    held: bool = False
    """An earlier item waits, so this one may put its question but not run."""
    wary: bool = False
    """A person has rejected an earlier write, so this one runs only with a yes of its own."""


@dataclass(frozen=True)
class Call:
    slot: Slot
    tool: Tool
    args: dict[str, Any]
    mark: str
    """The fingerprint of the tool and its arguments."""
    planned: str
    """The same, before a person edited them."""

    @classmethod
    def of(cls, slot: Slot, tool: Tool, args: dict[str, Any]) -> "Call":
        mark = tool.mark(args)
        return cls(slot, tool, args, mark, mark)

    def edited(self, args: dict[str, Any]) -> "Call":
        return Call(self.slot, self.tool, args, self.tool.mark(args), self.planned)

    @property
    def key(self) -> str:
        return f"call/{self.slot.key}/{self.mark}"

    @property
    def id(self) -> str:
        """What a decision is about. A fork, which renews the runs of steps, keeps it."""
        return fingerprint(
            [part for at, part in enumerate(self.slot.owner) if at % 4 != 2], self.planned
        )

    def waiting(
        self, id: str, kind: Any, description: str, allowed: list[str], basis: Any = None
    ) -> WaitingError:
        about = {"step": self.slot.step, "name": self.tool.name, "args": self.args}
        question: Any = {
            "id": id,
            "kind": kind,
            "mark": self.mark,
            "basis": basis,
            "edited": self.mark != self.planned,
            **about,
        }
        return WaitingError(question | {"description": description, "allowed": allowed})


class Decisions:
    """Those of this branch of the thread. State names their records, so a fork decides afresh."""

    _known: ClassVar["weakref.WeakKeyDictionary[Run, Decisions]"] = weakref.WeakKeyDictionary()

    def __init__(self, run: Run) -> None:
        self.by_id: dict[str, Record] = {}
        for key in run.turn["decisions"]:
            self.by_id |= run.journal[key]
        self.refused = {
            each["mark"]: each
            for each in self.by_id.values()
            if each["kind"] == "approval" and each["type"] in ("reject", "edit")
        }

    @classmethod
    def of(cls, run: Run) -> "Decisions":
        if run.root not in cls._known:
            cls._known[run.root] = cls(run.root)
        return cls._known[run.root]

    def about(self, call: Call) -> Record | None:
        return self.by_id.get(call.id) if self.by_id else None


def rejection(decision: Record) -> StepError:
    verb = "replaced" if decision["type"] == "edit" else "rejected"
    said = f": {decision['message']}" if decision.get("message") else ""
    return StepError("rejected", f"the user {verb} this call{said}")


def tool_runtime(run: Run, call_id: str) -> ToolRuntime[Any, Any]:
    runtime = run.place.runtime
    return ToolRuntime(
        state=run.root.state,
        # Under our own schema LangGraph has dropped the keys that are meant for tools.
        context=run.session.context if isinstance(runtime.context, Settings) else runtime.context,
        config=run.quiet_config,
        stream_writer=runtime.stream_writer,
        tool_call_id=call_id,
        store=runtime.store,
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )


async def require_approval(run: Run, call: Call, decision: Record | None) -> None:
    """Return if the call may be made now."""
    refused, tool = Decisions.of(run).refused, call.tool
    if decision and decision["type"] == "reject":
        raise rejection(decision)
    if not decision and call.mark in refused:
        raise rejection(refused[call.mark])
    shown = await _description(run, call) if tool.review or tool.ask else None
    warning = _proved_wrong(run, call)
    if not (description := sections(warning, shown)):
        if call.slot.wary and tool.writes:
            raise StepError("blocked", "the user rejected an earlier write")
        return
    # A yes covers what was shown, once: a changed diff or a further try is put again.
    basis = {"shown": fingerprint(shown) if tool.ask else None}
    basis["try"] = call.slot.key.rpartition("/")[2] if warning else None
    if decision and decision["type"] == "edit":
        basis["shown"] = decision["basis"]["shown"]  # the person wrote these arguments
    if not (decision and decision["basis"] == basis):
        allowed = (tool.review or {}).get("allowed_decisions") or ["approve", "edit", "reject"]
        raise call.waiting(call.id, "approval", description, allowed, basis)


async def _description(run: Run, call: Call) -> str | None:
    tool, review = call.tool, call.tool.review
    try:
        if tool.ask and (text := await in_thread(partial(tool.ask, plain(call.args), _Seen(run)))):
            return text
        if not review:
            return None
        asked = ToolCall(name=tool.name, args=plain(call.args), id=call.key)
        request = ToolCallRequest(asked, tool.original, run.root.state, tool_runtime(run, call.key))
        if "when" in review and not review["when"](request):
            return None
        given = review.get("description") or f"Step {call.slot.step} wants to call {tool.name}."
        return str(given(asked, run.root.state, run.place.runtime) if callable(given) else given)
    except Exception as error:
        raise StepError("error", describe(error)) from error


def _proved_wrong(run: Run, call: Call) -> str | None:
    """The write that this one stands in for, if that is in doubt or proved wrong."""
    if call.tool.safe:
        return None
    owner, values = list(call.slot.owner), list(brief(call.args).values())
    for earlier in run.suspect_writes.replaced_by(owner):
        same_plan = list(earlier.owner[::4]) == owner[::4]
        # Another tool in a later plan is taken for a stand-in if it is about the same thing.
        alike = earlier.tool == call.tool.name or any(v in values for v in earlier.args.values())
        if earlier.status in ("started", "dropped"):
            about = "may already have taken effect"
        elif (why := earlier.flaw or earlier.stale) and (same_plan or not call.slot.again):
            about = f"was already made, but {why}"
        else:
            continue
        if same_plan or alike:
            return f"{earlier.call} {about}. Make this call as well?{_hint(call.tool)}"
    return None


def resolve_doubt(run: Run, call: Call, action: Action) -> Record:
    id = fingerprint(action.key, action.tries)
    if decision := Decisions.of(run).by_id.get(id):
        return decision
    text = (
        f"This call to {call.tool.name} may or may not have taken effect "
        f"({action.error or 'the run was cut off'}). Run it again? Answer `again` (approve), "
        f"`happened` (respond, with its result if you have it) or `skip` (reject)."
    )
    raise call.waiting(id, "in_doubt", text + _hint(call.tool), ["approve", "respond", "reject"])


def _hint(tool: Tool) -> str:
    if not tool.undeclared:
        return ""
    return (
        f" You are asked because {tool.name} declares no hint (readOnlyHint or idempotentHint): "
        f"if it is safe to repeat, pass read_only({tool.name}) or idempotent({tool.name})."
    )


class _Seen:
    def __init__(self, run: Run) -> None:
        self._run = run.root

    def called(self, *tools: str) -> bool:
        return not self._run.called.isdisjoint(tools)

    def user_texts(self) -> list[str]:
        run = self._run
        texts = [
            message.text for message in run.state.get("messages", ()) if message.type == "human"
        ]
        given = run.journal.get("plan/given") or {}
        return [*texts, run.turn["goal"], compact(run.inputs), given.get("text", "")]

    def results(self, *tools: str) -> list[Any]:
        journals = {self._run.journal, *(journal for journal, _ in self._run.findings.values())}
        return [
            record["value"]
            for journal in journals
            for _, record in journal.under("call/")
            if record.get("tool") in tools and "value" in record and "error" not in record
        ]
