"""The run so far, written out for a judge or for the model that answers."""

from planloom.execution.condensing import fit
from planloom.execution.results import has_value, items_of
from planloom.execution.run import Run
from planloom.llm.prompting import data, sections
from planloom.llm.tokens import allowance, clip, estimate
from planloom.plan.schema import Step
from planloom.plan.templates import bare
from planloom.plan.values import as_text, compact
from planloom.state import Entry

_GLIMPSE = 300
_MOST_STEPS = 200


def digested(run: Run) -> set[str]:
    """Results that later steps have worked through. What those made of them matters more."""
    names: set[str] = set()
    for step in (Step.read(entry) for entry in run.steps if has_value(entry)):
        names |= {step.source} if step.source else set()
        names |= set() if step.tool else step.item_names
    return names


def _head(run: Run, entry: Entry, step: Step) -> str:
    """What a step did, with the arguments that its calls really had."""
    calls = [run.journal[item.result] for item in items_of(run.journal, entry) if item.result]
    calls = [call for call in calls if "tool" in call]
    head = f"{step.id}: {step.action}"
    if step.for_each is not None:
        head += f" for each of {clip(as_text(step.for_each), _GLIMPSE)}"
        if calls and isinstance(step.for_each, str) and not bare(step.for_each).path:
            head += f", called with {data(clip(compact([c['args'] for c in calls]), 2 * _GLIMPSE))}"
    elif calls and (step.item_names or step.fallback or calls[0]["args"] != step.args):
        head = f"{step.id}: {calls[0]['tool']} {data(compact(calls[0]['args']))}"
    if entry["status"] != "done":
        head += f" [{entry['status']}]"
    return head + (f" {data(entry['error'])}" if "error" in entry else "")


async def account(run: Run, room: int, whole: bool) -> str:
    """Each step with its result. With `whole`, what is too long is read in parts, and not cut."""
    values = run.values()
    steps = [(entry, Step.read(entry)) for entry in run.steps]
    heads = [_head(run, entry, step) for entry, step in steps]
    texts = [as_text(values[step.id]) if has_value(entry) else "" for entry, step in steps]
    used = frozenset().union(*(step.names for _, step in steps))
    for name, value in run.outside_values(used - values.keys()).items():
        heads.append(f"{name}: given")
        texts.append(clip(as_text(value), _GLIMPSE))
    spare = room - sum(estimate(head) + 6 for head in heads)
    if sum(map(estimate, texts)) > spare:
        lesser = digested(run)
        for at, (_, step) in enumerate(steps):
            texts[at] = clip(texts[at], _GLIMPSE) if step.id in lesser else texts[at]
    if len(steps) <= _MOST_STEPS and spare > 100 * len(texts):
        most = allowance(texts, spare)
        texts = (
            await fit(run, run.turn["goal"], texts, spare)
            if whole
            else [clip(t, most) for t in texts]
        )
    lines = "\n".join(
        f"{head}\n{data(text)}" if text else head for head, text in zip(heads, texts, strict=True)
    )
    if estimate(lines) > room:
        lines = (
            data((await fit(run, run.turn["goal"], [lines], room))[0])
            if whole
            else clip(lines, room)
        )
    failures = [f"{revision['evidence']} {revision['change']}" for revision in run.revisions]
    earlier = (
        f"Earlier plans were given up: {data(clip(' | '.join(failures), 600))}"
        if failures
        else None
    )
    return sections(lines, earlier)
