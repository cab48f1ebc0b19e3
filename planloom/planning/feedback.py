"""What the planner is shown of a round: its results, its failures, and why it is asked again."""

from dataclasses import dataclass
from typing import Any

from planloom.llm.prompting import data, prompt, sections
from planloom.llm.tokens import allowance, clip, estimate
from planloom.plan.python.syntax import free_names, parse_code
from planloom.plan.schema import Step
from planloom.plan.values import call_text, compact, preview, shape
from planloom.plan.values.display import show_within
from planloom.plan.values.media import media_in
from planloom.run import steps
from planloom.run.ledger import relation
from planloom.run.results import named_values, names_of
from planloom.run.run import Run
from planloom.state import FROM_USER, ReplanReason, Round, StepState
from planloom.storage.records import CallRecord, Feedback, Site, Write

_GLIMPSE = 1000
"""Tokens of a result that is for code to work on."""
_USED = 4000
"""Tokens of a result that a later step has drawn on."""
_ROWS = 100
_LONG_VALUE, _PART_START = 206, 100
_LISTED_WRITES, _LISTED_STEPS, _LISTED_CALLS = 3000, 200, 40
_LEADS = {
    "round": "",
    "failure": "The plan failed.",
    "goal_check": "The goal check found:",
    "evidence": "The results do not answer the goal. Lacking:",
    "claim": "No call has changed anything. Plan the action, or use unmet(…). The check found:",
    "feedback": "The user wrote:",
    "message": "The run was interrupted, and the user wrote this. It may be a new goal:",
}


@dataclass(frozen=True)
class Shown:
    feedback: Feedback
    cut: list[str]
    """The results that were too long to show, and that no step has worked through."""


def is_table(value: Any) -> bool:
    return isinstance(value, list) and len(value) > _ROWS and isinstance(value[0], dict | list)


def fitted(value: Any, tokens: int) -> tuple[str, bool]:
    """A value within so many tokens, and whether that is all of it."""
    text, whole = show_within(value, max(tokens, 30) * 3)
    if (size := estimate(text)) > tokens * 1.1:  # Chinese takes more tokens for its length
        text, whole = show_within(value, max(int(len(text) * tokens / size), 60))
    return text, whole


def used_names(states: list[StepState]) -> set[str]:
    """Results that later steps have worked through. What those made of them matters more."""
    names: set[str] = set()
    for step in (Step.read(state) for state in states if steps.has_value(state)):
        if step.code:
            names |= {n.id for n in free_names(parse_code(step.code))} - {*step.variables}
        else:
            names |= ({step.source} if step.source else set()) | (
                set() if step.tool else step.item_names
            )
    return names


def list_writes(title: str, writes: list[Write]) -> str | None:
    calls = [
        write.call_text
        + " (in doubt)" * (write.status != "made")
        + " (perhaps for another user)" * write.other_context
        for write in writes
    ]
    return f"{title} {data(clip('; '.join(calls), _LISTED_WRITES))}" if calls else None


def earlier_writes(run: Run) -> str | None:
    """The writes that a new plan here could repeat."""
    here = (*run.scope.origin, Site("", "", "", ""))
    writes = [
        write
        for write in run.ledger
        if write.may_have_happened
        and (tool := run.scope.tools.get(write.tool))
        and not tool.rerun
        and relation(here, write.origin)[0] != "sibling"
    ]
    old = [write for write in writes if write.turn and not write.at]
    listed = sections(
        list_writes("Writes already made for an earlier request that was left unfinished:", old),
        list_writes(
            "Writes already made:", [write for write in writes if write.at or not write.turn]
        ),
    )
    return f"{listed}\n{prompt('earlier_writes')}" if listed else None


def reused_writes(run: Run, plan_id: str) -> list[Write]:
    """Those that this plan asked for, and was given an earlier plan's record of."""
    depth = len(run.scope.origin)
    writes = run.ledger.under(run.scope.origin)
    own = (w for w in writes if len(w.origin) == depth + 1)  # a sub-goal's planner is told itself
    return [w for w in own if w.replanned and not w.safe and w.origin[depth].plan == plan_id]


def _round_steps(run: Run, plan_id: str) -> list[StepState]:
    dropped = (step for revision in run.state["revisions"] for step in revision["steps"])
    return list({s["key"]: s for s in (*dropped, *run.steps) if s["plan"] == plan_id}.values())


def _call_text(run: Run, call: CallRecord) -> str:
    tool = run.scope.tools.get(call.tool)
    return call_text(tool.python_name if tool else call.tool, call.args)


def _result_label(run: Run, call: CallRecord) -> str:
    return f"{_call_text(run, call)} gave"


def _results(run: Run, states: list[StepState], printed: bool) -> dict[str, Any]:
    """By variable, or by call where no variable holds them. If the plan printed, only writes."""
    journal = run.journal
    values: dict[str, Any] = {}
    for state in states:
        calls = sorted(journal.calls_of(state["key"]), key=lambda pair: pair[1].start)
        calls = [(key, call) for key, call in calls if call.tool and not call.failure]
        is_loop = state.get("code", "").startswith(("for ", "while "))
        named = {} if printed else named_values(journal, [state])
        if "code" in state and not state.get("variables"):
            named = {} if calls else {f"{_where(state)} gave": v for v in named.values()}
        values |= named
        if "code" not in state or (named and not (is_loop and len(calls) <= _LISTED_CALLS)):
            continue
        # A statement that failed has set no variable, and may not have got to its print.
        everything = not printed or steps.is_open(state)
        listed = [(key, call) for key, call in calls if call.write or (everything and not named)]
        if len(listed) > _LISTED_CALLS:
            values[f"{_where(state)} made calls that gave"] = [journal.value(k) for k, _ in listed]
            continue
        for key, call in listed:
            text = _result_label(run, call)
            values[f"{text} next" if text in values else text] = journal.value(key)
    return values


def _computed_writes(run: Run, states: list[StepState], shown: dict[str, Any]) -> str | None:
    """The round's writes whose arguments the plan's text does not spell out."""
    computed = [
        state
        for state in states
        if ("code" not in state and ("for_each" in state or Step.read(state).item_names))
        or (state.get("variables") and " for " in state.get("code", ""))
    ]
    calls = (call for state in computed for _, call in run.journal.calls_of(state["key"]))
    made = [c for c in calls if c.write and not c.failure and _result_label(run, c) not in shown]
    listed = "; ".join(_call_text(run, call) for call in made[:_LISTED_STEPS])
    return f"Writes made: {data(clip(listed, _GLIMPSE))}" if made else None


def _value_lines(labelled: list[tuple[str, str]]) -> list[str]:
    """A long value that has just been shown, alone or within another, is not shown again."""
    seen: dict[str, str] = {}
    lines = []
    for label, text in labelled:
        shown = data(text)
        if len(shown) > _LONG_VALUE and text in seen:
            shown = f"the same as {seen[text]}"
        elif len(shown) > _LONG_VALUE and text.startswith(("[", "{")):
            start = text[:_PART_START]
            holders = (n for whole, n in seen.items() if text in whole and whole.count(start) == 1)
            if holder := next(holders, None):
                shown = f"the part of {holder} that starts {data(start)}"
        lines.append(f"{label}{' =' * label.isidentifier()} {shown}")
        seen.setdefault(text, label)
    return lines


def _where(state: StepState) -> str:
    return f"line {line}" if (line := state.get("line")) else state["id"]


def _failure_lines(run: Run, states: list[StepState]) -> list[str]:
    lines, held = [], []
    for state in states:
        name = "A statement" if "code" in state else state["id"]
        if state["status"] == "skipped" and "code" not in state:
            lines.append(f"{name} was skipped")
        elif state["status"] == "partial":
            lines.append(f"{name} has None where {data(state['error'])}")
        elif "error" in state and state.get("failure") != "blocked":
            lines.append(f"{name} {state['status']}: {data(state['error'])}")
        elif steps.is_open(state):
            held.append(_where(state))
        calls = run.journal.calls_of(state["key"])[:_LISTED_STEPS]
        for _, call in calls:
            told = len(calls) == 1 and state.get("failure") == call.failure
            if call.failure and call.tool and "code" in state and not told:
                lines.append(f"{_call_text(run, call)} failed: {data(preview(call.error, 300))}")
            lines += (f"{call.tool} notes: {data(remark)}" for remark in call.remarks)
    return [*dict.fromkeys(lines), *([f"Did not run: {', '.join(held)}"] if held else [])]


def _replan_message(run: Run, note: ReplanReason | None, plan_id: str, failed: bool) -> str:
    reused = list_writes(
        "These calls equal earlier writes, so they got those results and were not made again. "
        "If one was meant anew, send it as again(call):",
        reused_writes(run, plan_id),
    )
    todo = run.plan.get("todo") and f"Still to do: {compact(run.plan['todo'])}"
    if not note or (note["reason"] == "round" and not failed):
        return sections(reused, todo or None)
    from_user = note["reason"] in FROM_USER
    said = note["text"] if from_user or not note["text"] else data(note["text"])
    inputs = run.scope.inputs if note["reason"] == "message" else {}
    keeps_lessons = run.runtime.store is not None and run.settings.user_id and not from_user
    return sections(
        f"{_LEADS[note['reason']]} {said}".strip(),
        f"The inputs are now: {', '.join(inputs)}" if inputs else None,
        reused,
        earlier_writes(run),
        prompt("replan") if run.steps else None,
        "Once you know the cause, add lesson(one sentence of advice for similar goals)."
        if keeps_lessons
        else None,
        todo or None,
    )


def show_round(run: Run, round_: Round, limit: int, final: bool = False) -> Shown:
    """Within about `limit` tokens. For a `final` answer, a long table is not shortened."""
    states = _round_steps(run, round_["plan"])
    outputs = [(state, run.journal.step(state["key"]).output.printed) for state in states]
    # A failed statement's calls are listed, which says all that it had printed of them.
    printed = "".join(
        text for state, text in outputs if not (steps.is_open(state) and "tools" in state)
    ).strip()
    values, used = _results(run, states, bool(printed)), used_names(states)
    troubles = clip("\n".join(_failure_lines(run, states)), limit // 4)
    failed = any(map(steps.has_failed, states)) or run.has_failed_write(round_["plan"])
    news = clip(_replan_message(run, round_["note"], round_["plan"], failed), limit // 2)
    limit = max(limit - estimate(troubles) - estimate(news) - 8 * len(values), 200)

    def most_for(name: str) -> int:
        if is_table(values[name]) and not (final and name not in used):
            return min(limit, _GLIMPSE)
        return min(limit, _USED) if name in used else limit

    views = {name: fitted(value, most_for(name)) for name, value in values.items()}
    most = allowance([printed, *(text for text, _ in views.values())], limit)
    views |= {n: fitted(values[n], most) for n, (text, _) in views.items() if estimate(text) > most}
    labelled = [(name, text) for name, (text, _) in views.items()]
    if printed:
        labelled.insert(0, ("Printed:", shown := clip(printed, most)))
    lines = _value_lines(labelled)
    cut = [name for name, (_, whole) in views.items() if not whole]
    if cut or (printed and shown != printed):
        lines.append("Some of that is cut. Code still has all of it: print a slice, or use think.")

    stubs = [f"{name}: {preview(shape(value), 100)}" for name, value in values.items()]
    stub = f"(No longer shown: print what you need.) {data(clip('; '.join(stubs), 100))}"
    said = round_["note"] and round_["note"]["reason"] in FROM_USER
    media = [s["key"] for s in states if any(media_in(values.get(name)) for name in names_of(s))]
    feedback = Feedback(
        sections(
            clip("\n".join(lines), limit * 2),
            _computed_writes(run, states, values),
            troubles,
            news,
        )
        or "It ran, with no result.",
        sections(stub, clip(troubles, 100), clip(news, 500) if said else None),
        media,
    )
    return Shown(feedback, [name for name in cut if name not in used])
