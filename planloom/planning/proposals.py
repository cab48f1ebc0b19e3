"""From the planner's reply to a plan that may run, with the history of what it replaces."""

import re
from functools import partial

from planloom.calls.model import call_until_valid
from planloom.calls.model_wrappers import planners_reply, tools_offered
from planloom.errors import PlanError
from planloom.llm.client import Listener
from planloom.plan.order import tools_of
from planloom.plan.schema import Plan, Step
from planloom.plan.values import preview
from planloom.planning.prompt import Conversation
from planloom.planning.reading import Proposal, plan_of_native_calls, read_proposal
from planloom.planning.validation import critique_plan, granularity_warnings, validate_plan
from planloom.run import steps
from planloom.run.run import Run
from planloom.state import PlanState, ReplanReason, Revision, StepState, Turn, Update
from planloom.storage.records import PlanRecord


async def propose(run: Run, conversation: Conversation, listener: Listener) -> Proposal:
    """Ask the planner until its reply can be used. Raises StepError if it never can."""
    replies: list[str] = []

    async def read(text: str) -> Proposal:
        replies.append(text)
        reply = planners_reply(run, run.node_run_id)
        assert reply
        proposal = Proposal(text, answer=text) if reply.answer_call else read_proposal(run, text)
        if proposal.plan:
            proposal.plan = await validate_plan(run, proposal.plan)
            _require_offered(run, proposal.plan)
            if len(reply.tool_calls) == len(proposal.plan.steps):
                pairs = zip(proposal.plan.steps, reply.tool_calls, strict=True)
                proposal.call_ids = {step.id: call["id"] for step, call in pairs if call.get("id")}
            if len(replies) == 1 and (raised := [*granularity_warnings(run, proposal.plan)]):
                raise PlanError(*raised[:10])
            critiqued = len(replies) == 1 and run.settings.critique_plan
            if critiqued and (found := await critique_plan(run, text)):
                raise PlanError(f"the critic objects: {found}")
        return proposal

    proposal: Proposal = await call_until_valid(
        run,
        "planner",
        f"{run.node_run_id}/plan",
        conversation.messages,
        read,
        listener,
        read_calls=partial(plan_of_native_calls, run),
    )
    if not (proposal.plan or proposal.question or proposal.unmet):
        never_called = _given_up(run, replies[:-1])
        proposal.unmet = [f"{name} was needed, and never called" for name in never_called]
    run.journal.stage_feedback(run.node_run_id, conversation.newest)
    return proposal


def _require_offered(run: Run, plan: Plan) -> None:
    """A tool that middleware has kept from the planner cannot be called."""
    offered = tools_offered(run, run.node_run_id)
    used = {name for step in plan.steps for name in tools_of(step, run.scope.tools)}
    if offered is not None and (hidden := used - {*offered}):
        raise PlanError(f"there is no tool {min(hidden)!r} now: use only those listed")


def _given_up(run: Run, refused: list[str]) -> list[str]:
    """Tools that a refused plan wanted. Words in its place do not do their work."""
    wanted: set[str] = set()
    for text in refused:
        if fence := re.search(r"(```|~~~)plan", text):
            wanted.update(re.findall(r"(\w+)\(", text[fence.end() :]))
        elif '"steps"' in text or text.startswith(("{", "[")):
            wanted.update(re.findall(r'"tool"\s*:\s*"([^"]+)"', text))
    tools = [t for t in run.scope.tools.values() if wanted & {t.name, t.python_name}]
    unused = [tool for tool in tools if tool.name not in run.meter.results]
    return sorted(tool.name for tool in unused if tool.writes or not run.steps)


def adopt(run: Run, proposal: Proposal) -> Update:
    """The update that adds the proposal to the turn's history, and puts its plan in place."""
    history, new = run.turn["history"], proposal.plan
    note = run.last_note
    unfinished = list(filter(steps.is_open, run.steps))
    plan, revisions = steps.without(run.plan, "answer"), run.state["revisions"]
    # An answer may well do without a statement that only looked something up.
    only_code = unfinished and all("code" in step for step in unfinished)
    if note and run.steps and (new or note["reason"] == "message" or only_code):
        if note["reason"] != "round" or unfinished:
            revisions = [*revisions, _revision(run, note, new or Plan(steps=[]), unfinished)]
            run.emit("revision", revision=revisions[-1])
        if not new:
            kept: PlanState = {"steps": steps.kept_steps(run.steps)}
            plan = kept if note["reason"] == "message" else {**plan, **kept}
    if new:
        plan = steps.plan_state(new, run.node_run_id, run.scope.tools, plan)
    elif proposal.template:
        plan = {**plan, "answer": proposal.template}
    signatures = [steps.signature(step) for step in (new.steps if new else ())]
    record = PlanRecord(
        proposal.text, bool(new and new.open), signatures, call_ids=proposal.call_ids
    )
    run.journal.stage_plan(run.node_run_id, record)
    history = [*history, {"plan": run.node_run_id, "note": None}]
    turn: Turn = {**run.turn, "history": history, "rounds": run.turn["rounds"] + 1}
    return {"turn": turn, "plan": plan, "revisions": revisions}


def _revision(run: Run, note: ReplanReason, plan: Plan, unfinished: list[StepState]) -> Revision:
    failed = list(filter(steps.has_failed, unfinished))
    actions = [Step.read(step).action for step in failed[:3]]
    evidence = [note["text"], *(f"{step['id']}: {step['error']}" for step in failed[:5])]
    dropped = [step["id"] for step in unfinished if not steps.has_value(step)]
    assumed = f"{' and '.join(actions)} would work" if failed else "the plan would meet the goal"
    last = next((step["plan"] for step in reversed(run.steps)), "")
    return Revision(
        reason=note["reason"],
        assumption=plan.assumption or assumed,
        evidence=preview("\n".join(filter(None, evidence)), 2000),
        change=preview(
            f"Dropped: {', '.join(dropped) or 'nothing'}. "
            f"Added: {'; '.join(step.action for step in plan.steps[:10]) or 'nothing'}.",
            1000,
        ),
        lesson=plan.lesson,
        steps=[step for step in run.steps if step["plan"] == last or not steps.has_value(step)],
        at=note["at"],
    )
