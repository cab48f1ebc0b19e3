"""Which calls wait for a person, and what a person's decision covers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall
from langgraph.prebuilt.tool_node import ToolCallRequest

from planloom.adapter.middleware import Rule
from planloom.adapter.tool import Tool
from planloom.adapter.tool_errors import classify
from planloom.concurrency import in_thread
from planloom.failures import StepError
from planloom.llm.prompting import sections
from planloom.plan.values import compact, fingerprint, plain
from planloom.run.call import Call, WaitingError, tool_runtime
from planloom.run.ledger import relation
from planloom.run.run import Run
from planloom.run.targets import Target
from planloom.run.turns import GIVEN
from planloom.storage.records import ApprovalScope, Decision, Write

_DECISIONS = ("approve", "edit", "reject")


def _rejection(decision: Decision) -> StepError:
    verb = "replaced" if decision.type == "edit" else "rejected"
    said = f": {decision.message}" if decision.message else ""
    return StepError("rejected", f"the user {verb} this call{said}")


def rules_for(run: Run, tool: Tool) -> list[Rule]:
    """Those of `interrupt_on` and of middleware. Neither turns the other off."""
    return [*filter(None, [tool.review]), *run.agent.middleware.approval_rules(tool.name)]


async def require_approval(
    run: Run,
    call: Call,
    decision: Decision | None,
    rules: Sequence[Rule],
    sent: dict[str, Any],
    why: str | None = None,
) -> None:
    """Return if the call may be made now. Raises WaitingError if a person must say.

    `sent` is the call's arguments with any context that middleware added, for `when` alone.
    `why` opens the description of a call that is asked about a second time.
    """
    tool = call.tool
    if decision and decision.type == "reject":
        raise _rejection(decision)
    if not decision and call.fingerprint in run.rejections:
        raise _rejection(run.rejections[call.fingerprint])
    shown, allowed = await _question(run, call, rules, sent)
    warning = None
    if not (tool.safe or tool.rerun):
        if doubt := _doubt_in_other_words(run, call):
            allowed = list(dict.fromkeys([*allowed, "respond"]))
            warning = (
                f"{doubt.call_text} may already have taken effect. Make this call as well? "
                f"If it did, answer `happened` (respond).{_hint(tool)}"
            )
        warning = warning or _unresolved_write_warning(run, call)
    if not (description := sections(warning, shown)):
        if call.site.after_rejection and tool.writes and not decision:
            raise StepError("blocked", "the user rejected an earlier write")
        return
    # An approval covers one try of the call as it was shown.
    basis: ApprovalScope = {
        "shown": fingerprint(shown) if tool.ask else None,
        "try": str(call.site.position.attempt) if warning else None,
    }
    if decision and decision.type == "edit" and decision.basis:
        basis["shown"] = decision.basis["shown"]  # the person wrote these arguments
    if not (decision and decision.basis == basis):
        question = call.question(call.id, "approval", sections(why, description), allowed)
        raise WaitingError(replace(question, basis=basis))


async def _question(
    run: Run, call: Call, rules: Sequence[Rule], sent: dict[str, Any]
) -> tuple[str | None, list[str]]:
    """The description if anything asks about the call, and the decisions that are allowed."""
    tool, root = call.tool, run.root
    if not (rules or tool.ask):
        return None, _allowed(rules)
    try:
        args = plain(tool.arguments.as_received(call.args))
        if tool.ask and (text := await in_thread(partial(tool.ask, args, _Seen(root)))):
            return text, _allowed(rules)
        if not rules:
            return None, _allowed(rules)
        asked = ToolCall(name=tool.name, args=args, id=call.key)
        judged: ToolCall = {**asked, "args": plain(tool.arguments.as_received(sent))}
        runtime = tool_runtime(run, call.key, run.quiet_config)
        request = ToolCallRequest(judged, tool.original, runtime.state, runtime)
        if not (asking := [each for each in rules if "when" not in each or each["when"](request)]):
            return None, _allowed(rules)
        described = (each["description"] for each in asking if each.get("description"))
        given = next(described, f"Step {call.site.label} wants to call {tool.name}.")
        text = str(given(asked, runtime.state, run.user_runtime) if callable(given) else given)
        return text, _allowed(asking)
    except Exception as error:
        failure = classify(error, tool)
        raise StepError("error", failure.message, internal=not failure.public) from error


def _allowed(rules: Sequence[Rule]) -> list[str]:
    """The decisions that every one of these rules allows."""
    first, *others = [each.get("allowed_decisions") or _DECISIONS for each in rules] or [_DECISIONS]
    return [each for each in first if all(each in other for other in others)] or ["reject"]


def _doubt_in_other_words(run: Run, call: Call) -> Write | None:
    """An earlier write for the same target that may or may not have taken effect."""
    target = Target.of(call.args, call.tool.parameters)
    doubts = (w for w in run.ledger.unresolved(call.site.origin) if w.status != "made")
    same = (w for w in doubts if w.tool == call.tool.name and Target(w.args).key == target.key)
    return next(same, None)


def confirm_matching_doubt(run: Run, call: Call) -> Write | None:
    """A person says that the call has happened, and so has the write that it rewords."""
    if write := _doubt_in_other_words(run, call):
        run.ledger.confirm(write, call.key, call.site.origin)
    return write


def _unresolved_write_warning(run: Run, call: Call) -> str | None:
    """A warning, if the call could take the place of a write that is in doubt or proved wrong."""
    origin, names = call.site.origin, {*Target.of(call.args, call.tool.parameters).key}
    for earlier in run.ledger.unresolved(origin):
        if getattr(run.agent.tools.get(earlier.tool), "rerun", False):
            continue
        same_plan = relation(origin, earlier.origin)[0] != "other_plan"
        # A call in a later plan could take its place if it is about the same thing.
        theirs = Target(earlier.args).key
        alike = not names.isdisjoint(theirs)
        alike |= earlier.tool == call.tool.name and not (earlier.carried and theirs)
        if earlier.status != "made":
            about = "may already have taken effect"
        elif same_plan or not call.site.again:
            about = f"was already made, but {earlier.failed_check or earlier.wrong_input}"
        else:
            continue
        if same_plan or alike:
            return f"{earlier.call_text} {about}. Make this call as well?{_hint(call.tool)}"
    return None


def require_decision_on_doubt(run: Run, call: Call, write: Write) -> Decision:
    """What a person has said of this try of the write. Raises WaitingError if nobody has."""
    question = fingerprint(write.key, write.tries)
    if decision := run.decisions.get(question):
        return decision
    text = (
        f"This call to {call.tool.name} may or may not have taken effect "
        f"({write.error or 'the run was cut off'}). Run it again? Answer `again` (approve), "
        f"`happened` (respond, with its result if you have it) or `skip` (reject)."
    )
    allowed = ["approve", "respond", "reject"]
    sent = call.as_sent(run, write)
    raise WaitingError(sent.question(question, "in_doubt", text + _hint(call.tool), allowed))


def _hint(tool: Tool) -> str:
    if not tool.undeclared:
        return ""
    return (
        f" You are asked because {tool.name} declares no hint (readOnlyHint or idempotentHint): "
        f"if it is safe to repeat, pass read_only({tool.name}) or idempotent({tool.name})."
    )


class _Seen:
    """`hints.Seen` for a run."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def called(self, *tools: str) -> bool:
        # The error of a read that failed may quote what it read.
        tried = {record.tool for _, record in self._run.journal.calls()}
        return not (self._run.called_tools | tried).isdisjoint(tools)

    def user_texts(self) -> list[str]:
        run = self._run
        texts = [each.text for each in run.state.get("messages", ()) if each.type == "human"]
        given = run.journal.plan(GIVEN)
        return [*texts, run.turn["goal"], compact(run.scope.inputs), given.text if given else ""]

    def results(self, *tools: str) -> list[Any]:
        return [
            record.data
            for journal in {self._run.journal, *self._run.earlier_journals.values()}
            for _, record in journal.calls()
            if record.tool in tools and not (record.failure or record.same)
        ]
