"""From the planner's reply to a plan that may run, with the history of what it replaces."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from planloom.errors import PlanError
from planloom.execution.agent import objection
from planloom.execution.asking import ask_until, judge
from planloom.execution.failures import OWN_FAULTS
from planloom.execution.questions import Decisions
from planloom.execution.results import has_value
from planloom.execution.run import Run
from planloom.execution.turns import kept_steps, plan_state
from planloom.llm import small
from planloom.llm.tokens import clip
from planloom.plan.order import may_write
from planloom.plan.replies import has_steps, read_planner, tools_named
from planloom.plan.schema import Plan, Step
from planloom.plan.templates import holes
from planloom.plan.validation import name_steps, plan_faults
from planloom.plan.values import as_text, compact, fingerprint, preview
from planloom.reasoning.briefing import brief
from planloom.reasoning.early import EarlyStart
from planloom.state import FINISHED, Entry, Revision

_MOST_THINKING = 12
_MOST_ALIKE = 100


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
                and (fault := await _critique(run, text))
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
    unmet = data.get("unmet") or []
    answer = as_text(data["answer"]) if data.get("answer") not in (None, "") else None
    if answer and "{{" in answer:  # a template over results that are already there
        run.plan["answer"], answer = answer, None
    if not (answer or unmet or run.steps):
        raise PlanError("it has no steps: give some, or answer in plain text")
    listed = unmet if isinstance(unmet, list) else [unmet]
    return Proposal(text, answer=answer, unmet=[as_text(each) for each in listed])


def _is_structured_answer(run: Run, text: str, data: dict[str, Any]) -> bool:
    """The user's own format may have a field named steps."""
    return bool(
        run.response_format
        and "steps" in data
        and not has_steps(data)
        and run.response_format.fits(text)
    )


def _body(step: Step) -> str:
    return fingerprint(step.model_dump(exclude={"id", "title"}, exclude_defaults=True))


def _new_steps(run: Run, plan: Plan, finished: dict[str, Entry]) -> Iterator[Step]:
    """Without those that only restate a finished step. After a write, a call is meant anew."""
    listed = {step.id for step in plan.steps}
    old = [Step.read(entry) for entry in finished.values()] if listed & finished.keys() else []
    restated: dict[str, str] = {}
    for step in old:
        if may_write(step, run.tools) and step.id not in listed:
            restated = {id: body for id, body in restated.items() if "tool" not in finished[id]}
        restated[step.id] = _body(step)
    wrote = False
    for step in plan.steps:
        if (
            step.again
            or (wrote and step.tool)
            or step.id not in restated
            or restated[step.id] != _body(step)
        ):
            wrote |= may_write(step, run.tools)
            yield step


async def vet(run: Run, plan: Plan) -> None:
    """Raise a PlanError with every fault. Steps that restate finished ones are dropped."""
    kept = kept_steps(run.steps)
    finished = {entry["id"]: entry for entry in kept if entry["status"] in FINISHED}
    plan.steps = [*_new_steps(run, plan, finished)]
    ids = {step.id for step in plan.steps}
    name_steps(plan.steps, ids | {entry["id"] for entry in kept}, len(kept) + 1)
    rules = run.rules({*finished, *(entry["id"] for entry in kept if entry["id"] not in ids)})
    faults = plan_faults(plan, rules) or [*_refusals(run, plan)]
    if (
        not faults
        and run.agent.checks.plan
        and (fault := await objection(run.agent.checks.plan, plan.dump()))
    ):
        faults = [f"the plan was refused: {fault}"]
    if faults:
        raise PlanError(*faults[:30])


def _known_calls(run: Run, plan: Plan) -> Iterator[tuple[Step, str]]:
    """The steps whose arguments are written out, each with the fingerprint of its call."""
    for step in plan.steps:
        if step.tool and step.for_each is None and not any(holes(step.args)):
            tool = run.tools[step.tool]
            yield step, tool.mark(tool.fit(step.args | step.literal))


def _refusals(run: Run, plan: Plan) -> Iterator[str]:
    if plan.open and run.settings.mode == "plan_once":
        yield "`open` is not allowed: plan the whole job"
    if not plan.steps and (plan.open or not run.steps):
        yield "every step has already run: use the results, or give new steps new ids"
    bodies = set(map(_body, plan.steps))
    for old in (*(r["steps"] for r in run.revisions if r["reason"] != "message"), run.steps):
        unfinished = [entry for entry in old if entry["status"] not in FINISHED]
        # An outage may be over by now. The limit of two failures for a call bounds that.
        failed = {entry.get("failure") for entry in unfinished} & {*OWN_FAULTS} - {"outage"}
        if failed and not _asked_for(run) and bodies == {_body(Step.read(e)) for e in unfinished}:
            yield "it repeats a plan that has failed: try another way, or reply with `unmet`"
            return
    for step, mark in _known_calls(run, plan):
        if mark in Decisions.of(run).refused:
            yield f"{step.id}: the user has turned this call down: leave it out"
        elif step is plan.steps[0] and run.books.failures[mark] >= 2:
            yield f"{step.id}: this call has already failed twice: try another way"


def _asked_for(run: Run) -> bool:
    note = run.turn["history"][-1]["note"] if run.turn["history"] else None
    return bool(note and note["reason"] in ("feedback", "message"))


def doubts(run: Run, plan: Plan) -> Iterator[str]:
    for step, mark in _known_calls(run, plan):
        made = run.ledger.made(mark) if not step.again else None
        if made and set(made.owner[::4]) <= run.plans:
            yield f"{step.id}: step {made.step} has made this write: leave it out, or add `again`"
    thinking = [step for step in plan.steps if step.think and step.for_each is None]
    bare = [step for step in thinking if not (step.check or step.done_when or step.returns)]
    if len(bare) == len(plan.steps) > 2 and not (run.inputs or run.steps):
        yield "this needs no plan: answer in plain text"
    elif len(thinking) > _MOST_THINKING:
        yield f"{len(thinking)} think steps are too fine: merge them, or use for_each"
    loose = [step.tool for step in plan.steps if step.tool and not step.names]
    if len(loose) > _MOST_ALIKE * len(set(loose)):
        yield f"{len(loose)} like steps are too fine: use for_each"


async def _critique(run: Run, text: str) -> str | None:
    room = await run.session.room("critic")
    return await judge(
        run,
        "critic",
        f"{run.epoch}/critique",
        "Would this plan meet the goal, with nothing missing and nothing beyond what was asked?",
        f"Goal: {run.turn['goal']}",
        "Tools:\n" + clip("\n".join(tool.listing for tool in run.tools.values()), room // 3),
        f"Plan: {clip(text, room // 2)}",
    )


def record(run: Run, proposal: Proposal) -> None:
    """Add the proposal to the turn's history, and put its plan in place."""
    history, plan = run.turn["history"], proposal.plan
    note = history[-1]["note"] if history else None
    unfinished = [e for e in run.steps if e["status"] not in FINISHED and not e.get("kept")]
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
