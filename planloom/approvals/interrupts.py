"""`interrupt()` inside a tool: the call is parked, and made again with the person's answer."""

from dataclasses import replace

from planloom.plan.values import fingerprint, preview
from planloom.run.call import Call, WaitingError
from planloom.run.run import Run
from planloom.storage.records import Interrupts


def _question_id(call: Call, interrupt: str) -> str:
    return fingerprint(call.key, interrupt)


def raise_unanswered(run: Run, call: Call) -> None:
    """Return if the tool has no question left that waits."""
    asked = run.journal.interrupts(call.key)
    questions = [
        replace(
            call.question(id, "interrupt", preview(value, 2000), ["respond"]),
            value=value,
            response_schema=asked.schemas.get(interrupt),
        )
        for interrupt, value in asked.pending.items()
        if (id := _question_id(call, interrupt)) not in run.decisions
    ]
    if questions:
        raise WaitingError(*questions)


def with_answers(run: Run, call: Call) -> Interrupts:
    """What the tool has asked so far, with every answer that has come."""
    asked = run.journal.interrupts(call.key)
    new = {each: run.decisions[_question_id(call, each)].result for each in asked.pending}
    if asked.nested:
        return Interrupts(asked.answers, asked.nested_answers | new)
    return Interrupts([*asked.answers, *new.values()], asked.nested_answers)


def asked_again(asked: Interrupts) -> Interrupts:
    """The same questions under new ids, since the old ones have their answers."""
    pending = {f"{id}+": value for id, value in asked.pending.items()}
    return replace(asked, pending=pending, schemas={f"{id}+": s for id, s in asked.schemas.items()})


async def ask_about_interrupts(run: Run, call: Call, interrupts: Interrupts) -> None:
    run.journal.stage_interrupts(call.key, interrupts)
    await run.journal.flush()
    raise_unanswered(run, call)
