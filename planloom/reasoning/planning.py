"""From the planner's reply to a plan that may run, with the history of what it replaces."""

from dataclasses import dataclass, field
from typing import Any

from planloom.errors import PlanError
from planloom.execution.asking import ask_until
from planloom.execution.failures import OWN_FAULTS
from planloom.execution.results import has_value, is_open
from planloom.execution.run import Run
from planloom.execution.turns import kept_steps, plan_state
from planloom.llm import small
from planloom.plan.replies import has_steps, read_planner, texts_of, tools_named
from planloom.plan.schema import Plan, Step
from planloom.plan.values import as_text, compact, preview
from planloom.reasoning.briefing import brief
from planloom.reasoning.early import EarlyStart
from planloom.reasoning.vetting import critique, doubts, vet
from planloom.state import Entry, Revision


@dataclass
class Proposal:
    text: str
    plan: Plan | None = None
    question: str | None = None
    answer: str | None = None
    unmet: list[str] = field(default_factory=list)


async def propose(run: Run) -> Proposal:
    briefing = await brief(run)
    settings = run.settings
    replies: list[str] = []

    async def read(text: str) -> Proposal:
        replies.append(text)
        proposal = _read(run, text)
        if proposal.plan:
            await vet(run, proposal.plan)
            # These are matters of judgement, so the planner hears them once and has the last word.
            if len(replies) == 1 and (raised := [*doubts(run, proposal.plan)]):
                raise PlanError(*raised[:10])
            if (
                len(replies) == 1
                and settings.critique_plan
                and (fault := await critique(run, text))
            ):
                raise PlanError(f"the critic objects: {fault}")
        return proposal

    vetted_whole = run.under_review or settings.critique_plan or run.agent.checks.plan
    early = None if vetted_whole or settings.plan_only else EarlyStart(run)
    schema = small.reply_schema(run.tools) if settings.small_model else None
    try:
        key = f"{run.epoch}/plan"
        proposal: Proposal = await ask_until(
            run, "planner", key, briefing.messages, read, early, schema
        )
    finally:
        if early:
            early.restart()
    if not (proposal.plan or proposal.question or proposal.unmet):
        proposal.unmet = [
            f"{name} was needed, and never called" for name in _given_up(run, replies[:-1])
        ]
    if briefing.clipped and not proposal.unmet:
        proposal.answer = None  # it has not seen everything, and `respond` will
    return proposal


def _given_up(run: Run, refused: list[str]) -> list[str]:
    """Tools that a refused plan wanted. Words in its place do not do their work."""
    wanted = {name for text in refused for name in tools_named(text) if name in run.tools}
    wanted -= {entry.get("tool") for entry in run.steps if has_value(entry)}
    return sorted(name for name in wanted if run.tools[name].writes or not run.steps)


def _read(run: Run, text: str) -> Proposal:
    try:
        data = read_planner(text)
    except ValueError as error:
        raise PlanError(f"its JSON is broken: {error}") from None
    if data is None or _is_structured_answer(run, text, data):
        return Proposal(text, answer=small.answer_in(text) if run.settings.small_model else text)
    if data.get("steps"):
        plan = Plan.read(data)
        plan.open |= run.settings.mode == "react"
        return Proposal(compact(plan.dump()), plan)
    if data.get("ask"):
        if run.sub:
            raise PlanError("nobody can answer a question here: plan, or reply with `unmet`")
        return Proposal(text, question=as_text(data["ask"]))
    unmet = texts_of(data.get("unmet"))
    answer = as_text(data["answer"]) if data.get("answer") not in (None, "") else None
    if answer and "{{" in answer:  # a template over results that are already there
        run.plan["answer"], answer = answer, None
    if not (answer or unmet or run.steps):
        raise PlanError("it has no steps: give some, or answer in plain text")
    return Proposal(text, answer=answer, unmet=unmet)


def _is_structured_answer(run: Run, text: str, data: dict[str, Any]) -> bool:
    """The user's own format may have a field named steps."""
    return bool(
        run.response_format
        and "steps" in data
        and not has_steps(data)
        and run.response_format.fits(text)
    )


def record(run: Run, proposal: Proposal) -> None:
    """Add the proposal to the turn's history, and put its plan in place."""
    history, plan = run.turn["history"], proposal.plan
    note = history[-1]["note"] if history else None
    unfinished = list(filter(is_open, run.steps))
    if note and run.steps and (plan or note["reason"] == "message"):
        if note["reason"] != "round" or unfinished:
            _revise(run, plan or Plan(steps=[]), unfinished)
        if not plan:
            run.plan = {"steps": kept_steps(run.steps)}
    if plan:
        run.plan = plan_state(plan, run.epoch, run.tools, run.plan)
    run.journal.note(f"plan/{run.epoch}", {"text": proposal.text, "open": bool(plan and plan.open)})
    history.append({"plan": run.epoch, "note": None})
    run.turn["rounds"] += 1


def _revise(run: Run, plan: Plan, unfinished: list[Entry]) -> None:
    note: Any = run.turn["history"][-1]["note"]
    failed = [entry for entry in unfinished if entry.get("failure") in OWN_FAULTS]
    actions = [Step.read(entry).action for entry in failed[:3]]
    evidence = [note["text"], *(f"{entry['id']}: {entry['error']}" for entry in failed[:5])]
    dropped = [entry["id"] for entry in unfinished if not has_value(entry)]
    assumed = f"{' and '.join(actions)} would work" if failed else "the plan would meet the goal"
    last = next((entry["plan"] for entry in reversed(run.steps)), "")
    revision = Revision(
        reason=note["reason"],
        assumption=plan.assumption or assumed,
        evidence=preview("\n".join(filter(None, evidence)), 2000),
        change=preview(
            f"Dropped: {', '.join(dropped) or 'nothing'}. "
            f"Added: {'; '.join(step.action for step in plan.steps[:10]) or 'nothing'}.",
            1000,
        ),
        lesson=plan.lesson,
        steps=[dict(e) for e in run.steps if e["plan"] == last or not has_value(e)],
        at=note["at"],
    )
    run.revisions.append(revision)
    run.emit("revision", revision=revision)
