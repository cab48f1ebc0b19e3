"""Write the answer, and say truly how the run ended."""

from langchain_core.messages import AIMessage

from planloom.execution import citations
from planloom.execution.run import Run
from planloom.llm.prompting import sections
from planloom.reasoning.answers import MissingError, Speaker, compose, has_writer, is_heard, notes
from planloom.reasoning.claims import false_claim, told_once
from planloom.reasoning.memory import keep_findings, keep_lessons
from planloom.reasoning.outcomes import outcome_of
from planloom.state import Node

_REVISIONS_FOR_A_CHECK = 2


async def respond(run: Run) -> Node:
    settings, checked = run.settings, run.agent.checks.answer is not None
    reviewed = (settings.refine or checked) and not run.sub and not run.turn["stop"]
    if run.drafts:
        last = run.drafts[-1]
        allowed = max(settings.refine, _REVISIONS_FOR_A_CHECK * checked)
        if not last["critique"] or len(run.drafts) > allowed or not has_writer(run):
            if last["critique"]:
                run.turn["unmet"].append(f"the answer was not accepted: {last['critique']}")
            return await _deliver(run, last["text"], None)
    elif claim := await false_claim(run):
        if run.can_replan and not told_once(run):
            return run.send_back("claim", claim)
        run.turn["answer"] = None
        run.turn["unmet"].append("the model reported an action that no call has made")

    final = not (reviewed or run.sub or run.response_format or citations.expected(run))
    speaker = Speaker(_message_id(run)) if final and is_heard(run) else None
    try:
        text = await compose(run, outcome_of(run), speaker)
    except MissingError as missing:
        return run.send_back("evidence", str(missing))
    if not (run.response_format or (speaker and speaker.spoken)):
        # A user's check says what the answer must look like, so code adds no list to it.
        text = citations.verify(run, text)
        text = sections(text, None if run.sub or checked else citations.listing(run, text))
    if reviewed and text and not run.turn["stop"]:
        run.drafts.append({"text": text, "critique": None})
        return "critic"
    return await _deliver(run, text, speaker)


def _message_id(run: Run) -> str:
    return f"planloom-{run.turn['id'][:8]}-{run.epoch}"


async def _deliver(run: Run, text: str, speaker: Speaker | None) -> Node:
    if form := run.response_format:
        fits = form.fits(text)
        run.output["structured_response"] = form.read(text) if fits else None
        if not fits and not outcome_of(run)["unmet"]:
            run.turn["unmet"].append("the answer does not fit response_format")
    outcome = run.output["outcome"] = outcome_of(run)
    for entry in run.steps:
        if entry["status"] in ("pending", "running", "waiting"):
            entry["status"] = "blocked"
    if run.sub:
        run.turn["answer"] = text
        return "__end__"
    run.turn["answer"] = None
    answer = sections(text, shortfalls := notes(run, outcome))
    if speaker:
        speaker.add(shortfalls)
    run.output["messages"] = [AIMessage(answer, id=_message_id(run), name=run.agent.name)]
    keep_findings(run)
    await keep_lessons(run)
    run.emit("outcome", outcome=outcome)
    return "__end__"
