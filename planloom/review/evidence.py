"""The run so far, written out for a judge or for a separate model that writes the answer."""

from typing import Any

from planloom.calls.condensing import condense
from planloom.llm.prompting import data, sections
from planloom.llm.tokens import allowance, clip, estimate
from planloom.plan.schema import Step
from planloom.plan.templates import bare
from planloom.plan.values import as_text, compact
from planloom.plan.values.display import show
from planloom.plan.values.media import media_in
from planloom.planning.feedback import fitted, is_table, list_writes, used_names
from planloom.run import steps
from planloom.run.results import names_of, value_of
from planloom.run.run import Run
from planloom.state import StepState

_GLIMPSE = 300
_MOST_STEPS = 200


def _head(run: Run, state: StepState, step: Step) -> str:
    """What a step did, with the arguments that its calls really had."""
    results = (item.result for item in run.journal.step(state["key"]).items)
    calls = [call for call in map(run.journal.find_call, results) if call and call.tool]
    head = clip(step.code, 2 * _GLIMPSE) if step.code else f"{step.id}: {step.action}"
    if step.for_each is not None:
        head += f" for each of {clip(as_text(step.for_each), _GLIMPSE)}"
        if calls and isinstance(step.for_each, str) and not bare(step.for_each).path:
            head += f", called with {data(clip(compact([c.args for c in calls]), 2 * _GLIMPSE))}"
    elif step.tool and calls and (step.item_names or step.fallback or calls[0].args != step.args):
        head = f"{step.id}: {calls[0].tool} {data(compact(calls[0].args))}"
    if state["status"] != "done":
        head += f" [{state['status']}]"
    return head + (f" {data(state['error'])}" if "error" in state else "")


def _result(run: Run, state: StepState) -> Any:
    value = value_of(run.journal, state) if steps.has_value(state) else ""
    return (
        run.journal.step(state["key"]).output.printed
        if "code" in state and value is None
        else value
    )


def result_media(run: Run) -> list[dict[str, Any]]:
    return media_in([_result(run, state) for state in run.steps])


async def run_summary(run: Run, limit: int, whole: bool) -> str:
    """Each step with its result. With `whole`, the last plan's are read in parts if too long."""
    pairs = [(state, Step.read(state)) for state in run.steps]
    heads = [_head(run, state, step) for state, step in pairs]
    values = [_result(run, state) for state in run.steps]
    needed = frozenset().union(*(step.names for _, step in pairs))
    for name, value in run.outside_values(needed - {step.id for _, step in pairs}).items():
        heads.append(f"{name}: given")
        values.append(fitted(value, _GLIMPSE)[0])
    spare = limit - sum(estimate(head) + 6 for head in heads)
    views = [fitted(value, max(spare, _GLIMPSE)) for value in values]
    texts = [text for text, _ in views]
    if sum(map(estimate, texts)) > spare or not all(complete for _, complete in views):
        used, last = used_names(run.steps), run.steps[-1]["plan"] if run.steps else ""
        for at, state in enumerate(run.steps):
            looked_at = state["plan"] != last and is_table(values[at])
            if looked_at or used.issuperset(names_of(state)):
                texts[at] = fitted(values[at], _GLIMPSE)[0]
            elif whole and state["plan"] == last:
                texts[at] = show(values[at])
            else:
                texts[at] = fitted(values[at], max(spare // len(run.steps), _GLIMPSE))[0]
    if len(pairs) <= _MOST_STEPS and spare > 100 * len(texts):
        most = allowance(texts, spare)
        goal = run.turn["goal"]
        texts = await condense(run, goal, texts, spare) if whole else [clip(t, most) for t in texts]
    lines = "\n".join(
        f"{head}\n{data(text)}" if text else head for head, text in zip(heads, texts, strict=True)
    )
    if estimate(lines) > limit and whole:
        lines = data((await condense(run, run.turn["goal"], [lines], limit))[0])
    given_up = [f"{each['evidence']} {each['change']}" for each in run.state["revisions"]]
    has_code = any(step.code for _, step in pairs)
    return sections(
        clip(lines, limit),
        list_writes("Writes made:", run.ledger.under(run.scope.origin)) if has_code else None,
        f"Earlier plans were given up: {data(clip(' | '.join(given_up), 600))}"
        if given_up
        else None,
    )
