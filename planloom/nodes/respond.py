"""Write the answer, and say truly how the run ended."""

from langchain_core.messages import AnyMessage

from planloom.calls.offloading import with_long_messages_offloaded
from planloom.calls.streaming import TextStream
from planloom.failures import StepError
from planloom.llm.prompting import sections
from planloom.planning.conversation import summarise_if_needed
from planloom.planning.memory import keep_for_user, updated_memory
from planloom.review import citations, claims
from planloom.review.answers import MissingError, compose, has_writer
from planloom.review.messages import (
    RejectedError,
    answer_format,
    answer_message,
    as_schema_call,
    outcome_footer,
    reviewed_by_hooks,
)
from planloom.review.outcomes import outcome_of
from planloom.review.streamer import AnswerStreamer
from planloom.run import steps
from planloom.run.run import Run
from planloom.run.turns import ends_in_an_aside
from planloom.run.updates import back_to_planner, take_user_messages
from planloom.state import ANSWER_MESSAGE, Node, PlanState, Turn, Update

_REVISIONS_FOR_A_CHECK = 2


async def respond(run: Run) -> Update:
    """Returns the answer and `outcome`, or else a draft for `critic` or a note for `planner`."""
    settings, drafts = run.settings, run.state["drafts"]
    checked = run.agent.checks.answer is not None
    if run.is_steered and not (run.turn["stop"] or drafts):
        return take_user_messages(run)
    if drafts:
        last, allowed = drafts[-1], max(settings.refine, _REVISIONS_FOR_A_CHECK * checked)
        if not last["critique"] or len(drafts) > allowed or not has_writer(run):
            refused = (
                [f"the answer was not accepted: {last['critique']}"] if last["critique"] else []
            )
            return await _deliver(_with_unmet(run, refused), last["text"], None)

    run = await _with_summary(await with_long_messages_offloaded(run))
    streamer, (outcome, _) = AnswerStreamer(run, may_stream=True), outcome_of(run)
    try:
        answer = await compose(run, outcome, streamer)
    except MissingError as missing:
        return back_to_planner(run, "evidence", str(missing))
    finally:
        streamer.close()
    text, streamed = answer.text, streamer.finish(answer.text) or run.turn["streamed"]
    run = _with_unmet(run, answer.unmet, answer.stop)

    claim = None if outcome["unmet"] or answer.unmet else await claims.false_claim(run, text)
    if claim == claims.DECLINED:
        run = _with_unmet(run, [], claims.NOT_TAKEN)
    elif claim:
        notes_so_far = (each["note"] for each in run.turn["history"])
        if run.can_replan and not any(n and n["reason"] == "claim" for n in notes_so_far):
            return back_to_planner(run, "claim", claim)
        run = _with_unmet(run, ["the model reported an action that no call has made"])
        text, streamed = "", None
    if not (run.response_format or streamed):
        # A user's check says what the answer must look like, so code adds no list to it.
        text = text if run.scope.parent else citations.verify(run, text)
        text = sections(text, None if run.scope.parent or checked else citations.listing(run, text))
    if (settings.refine or checked) and text and not (run.scope.parent or run.turn["stop"]):
        return run.goto("critic") | {"drafts": [*drafts, {"text": text, "critique": None}]}
    return await _deliver(run, text, streamed)


async def _with_summary(run: Run) -> Run:
    """A turn with a given plan has had no planner to summarise a long conversation."""
    if not has_writer(run) or run.turn["answer"]:
        return run
    try:
        return run.after({"memory": await summarise_if_needed(run)})
    except StepError:
        return run


def _with_unmet(run: Run, unmet: list[str], stop: str | None = None) -> Run:
    changes: Turn = {"unmet": [*run.turn["unmet"], *unmet], "stop": run.turn["stop"] or stop}
    return run.after({"turn": {**run.turn, **changes}})


async def _deliver(run: Run, text: str, streamed: str | None) -> Update:
    update: Update = {}
    try:
        text = await reviewed_by_hooks(run, text)
    except RejectedError as rejected:
        if rejected.feedback is not None and run.can_replan and run.turn["history"]:
            note = sections(str(rejected), rejected.feedback)
            return back_to_planner(run, "goal_check", note) | {"drafts": []}
        run, text, update["drafts"] = _with_unmet(run, [str(rejected)]), "", []
    if form := answer_format(run, text):
        fits = form.fits(text)
        update["structured_response"] = form.build(form.read(text)) if fits else None
        if not fits and not outcome_of(run)[0]["unmet"]:
            run = _with_unmet(run, ["the answer does not fit response_format"])
    outcome, shortfalls = outcome_of(run)
    plan: PlanState = {**run.plan, "steps": list(map(steps.left_undone, run.steps))}
    update |= {"outcome": outcome, "plan": plan}
    if run.scope.parent:
        return update | run.goto("__end__", answer=text)

    # A question, or a guard's refusal, says by itself that nothing has been done.
    speaks_for_itself = run.turn["stop"] and run.turn["answer"] and not run.steps
    admitted = text and outcome["unmet"] == [claims.NOT_TAKEN]
    added = "" if speaks_for_itself or admitted else outcome_footer(run, outcome, shortfalls)
    if streamed and added:
        rest = TextStream(streamed, run.config, sent=text)
        rest.add(f"\n\n{added}")
        rest.end()
    message_id = streamed or f"planloom-{run.turn['id'][:8]}-{run.node_run_id}{ANSWER_MESSAGE}"
    message = answer_message(run, text, added, message_id)
    is_done = outcome["status"] == "done"
    messages: list[AnyMessage] = as_schema_call(run, message) if is_done else [message]
    aside = ends_in_an_aside(run.state)
    memory = updated_memory(run)
    memory["carries_writes"] = bool(run.ledger.still_open(is_done and not aside))
    memory["ended_in_aside"] = aside
    await keep_for_user(run)
    run.emit("outcome", outcome=outcome)
    update |= {"messages": messages, "memory": memory}
    following: Node = "after_agent" if run.agent.middleware.having("after_agent") else "__end__"
    return update | run.goto(following, answer=None, streamed=None)
