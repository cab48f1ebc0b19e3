"""Ask the model for a plan, an answer or a question."""

from planloom.calls.hooks import with_model_hooks
from planloom.failures import BudgetError, StepError
from planloom.llm.client import Listener
from planloom.plan.order import may_write
from planloom.plan.schema import Step
from planloom.planning.conversation import summarise_if_needed
from planloom.planning.early import EarlyStart
from planloom.planning.feedback import is_table
from planloom.planning.prompt import Conversation, conversation
from planloom.planning.proposals import adopt, propose
from planloom.planning.reading import Proposal
from planloom.planning.stalling import require_progress
from planloom.review.judges import checks_beside_planner, start_course_check
from planloom.review.streamer import AnswerStreamer
from planloom.review.unapplied import unapplied_writes
from planloom.run import steps
from planloom.run.results import named_values
from planloom.run.run import Run
from planloom.run.updates import ask_user
from planloom.state import FINISHED, Update


class _Listeners(Listener):
    def __init__(self, *listeners: Listener) -> None:
        self._listeners = listeners

    def hear(self, text: str) -> None:
        for listener in self._listeners:
            listener.hear(text)

    def restart(self) -> bool:
        return all([listener.restart() for listener in self._listeners])  # noqa: C419


async def planner(run: Run) -> Update:
    """Returns `plan` for `executor`, a pause for `approval`, or an answer to check or send."""
    if run.turn["rounds"] >= run.settings.max_rounds:
        raise BudgetError("max_rounds", run.settings.max_rounds)
    require_progress(run)
    run = await with_model_hooks(run)
    checked = run.agent.checks.plan or run.agent.middleware.is_active
    vetted_whole = run.under_review or run.settings.critique_plan or checked
    early = Listener() if vetted_whole or run.settings.plan_only else EarlyStart(run)
    tools = len(run.scope.tools)
    note = run.last_note
    awaits_check = bool(note and note["reason"] == "round") and checks_beside_planner(run)
    may_stream = not (awaits_check or _needs_verifying(run))
    streamer = AnswerStreamer(run, may_stream=may_stream, may_repeat=True)
    try:
        update: Update = {"memory": await summarise_if_needed(run)}
        run = run.after(update)
        so_far = await conversation(run)
        proposal = await propose(run, so_far, _Listeners(early, streamer))
        if awaits_check and await (await start_course_check(run)):
            return update | run.goto("goal_check")
    except StepError as error:
        if error.code == "budget":
            raise
        unmet = [*run.turn["unmet"], *([note["text"]] if note and note["text"] else []), str(error)]
        return run.goto("respond", unmet=unmet) | {"plan": steps.without(run.plan, "answer")}
    finally:
        early.restart()
        streamer.close()

    if len(run.scope.tools) > tools:  # middleware has added some, which the sandbox must know
        await run.services.release(run.scope.key)
    verify = _needs_verifying(run)
    update |= adopt(run, proposal)
    run = run.after(update)
    if proposal.plan:
        return update | run.goto(
            "approval" if run.under_review and run.services.can_ask else "executor"
        )
    if proposal.question:
        return update | ask_user(run, proposal.question)
    answer = None if _missed_text(run, so_far, proposal) else proposal.answer
    return (
        update
        | {"plan": steps.without(run.plan, "open", "todo")}
        | run.goto(
            "goal_check" if verify and not proposal.unmet else "respond",
            answer=answer,
            streamed=streamer.finish(answer or ""),
            unmet=[*run.turn["unmet"], *proposal.unmet],
        )
    )


def _needs_verifying(run: Run) -> bool:
    """Whether an answer in the planner's own words must first pass the goal check."""
    if not run.steps or run.turn["judged"] == run.plan_id:
        return False
    note = run.last_note
    unfinished = (Step.read(step) for step in run.steps if step["status"] not in FINISHED)
    drops_writes = (
        note
        and note["reason"] == "message"
        and any(may_write(s, run.scope.tools) for s in unfinished)
    )
    left_open = note and note["reason"] == "message" and run.plan.get("open")
    unsure = drops_writes or left_open or unapplied_writes(run).to_judge
    return bool(run.turn["replans"] or run.plan.get("criteria") or unsure)


def _missed_text(run: Run, so_far: Conversation, proposal: Proposal) -> bool:
    """Whether a JSON step fetched more text than the planner could see. `respond` reads it all."""
    cut = [step for step in run.steps if step["id"] in so_far.cut and "code" not in step]
    values = named_values(run.journal, cut).values()
    return not proposal.unmet and not all(map(is_table, values))
