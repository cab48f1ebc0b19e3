"""How a run ended, for a person and for a program."""

from typing import Any

from planloom.cli.board import usage_text
from planloom.cli.changes import changes_of, tell_changes
from planloom.cli.questions import choices, show_request
from planloom.cli.runs import Runs, StoredRun
from planloom.cli.terminal import counted, print_answer, print_json, safe, say

EXIT = {"done": 0, "failed": 1, "partial": 3, "waiting": 4}
INTERRUPTED = 130


def how_to_resume(runs: Runs, thread: str) -> str:
    return f"To go on: {runs.command('resume', thread)}"


def answer_of(runs: Runs, run: StoredRun) -> str | None:
    if not run.state["outcome"]:
        return None
    from planloom.run.turns import answer_text

    return answer_text(runs.values(run)["messages"])


def as_data(runs: Runs, run: StoredRun) -> dict[str, Any]:
    data: dict[str, Any] = {"run": run.id, "status": run.status, "goal": run.goal}
    data["answer"] = answer_of(runs, run)
    values = runs.values(run)
    data |= {name: values.get(name) for name in ("outcome", "plan", "revisions", "usage")}
    resume = None if run.state["outcome"] else runs.command("resume", run.id)
    data["changed_files"] = [file.path for file in changes_of(run)]
    return data | {"request": run.pause.value if run.pause else None, "resume": resume}


def totals(run: StoredRun) -> str:
    usage = run.state["usage"]
    return f"{usage_text(usage)}, {counted(usage['tool_calls'], 'tool call')}"


def tell_waiting(runs: Runs, run: StoredRun) -> None:
    assert run.request
    first, *others = choices(run.request)
    word = "ANSWER" if run.request["kind"] in ("question", "tool") else first
    say(f"Run {run.id} is waiting. To answer: {runs.command('resume', run.id, word)}")
    if others:
        say(f"In place of {word}: {' / '.join(others)}")


def _print_plan(state: dict[str, Any], goal: str) -> None:
    """In a form that `--plan` takes."""
    from planloom.plan.schema import Plan
    from planloom.saving.files import as_source
    from planloom.saving.inputs import escape

    plan = Plan.read(state | {"goal": escape(goal) or None})
    print(safe(source), end="") if (source := as_source(plan, {})) else print_json(plan.dump())


def tell(
    runs: Runs, run: StoredRun, as_json: bool, *, seconds: float = 0, asked: bool = False
) -> int:
    """Print the result, and return the exit status."""
    to_plan = run.options and run.options.settings.get("plan_only") and run.state["outcome"]
    plan = runs.values(run)["plan"] if to_plan or run.request else {}
    only_planned = bool(to_plan and plan["steps"])
    if as_json:
        print_json(as_data(runs, run))
    elif only_planned:
        _print_plan(plan, run.goal)
    elif (answer := answer_of(runs, run)) is not None:
        print_answer(answer)
    if run.request:
        if "error" in run.request:
            say(run.request["error"])
        if not asked:
            show_request(run.request, plan["steps"])
        tell_waiting(runs, run)
    else:
        tell_changes(runs, run)
        took = f" in {seconds:.1f} s" if seconds else ""
        say(f"Run {run.id}: {'planned' if only_planned else run.status}{took}, {totals(run)}.")
    return 0 if only_planned else EXIT.get(run.status, 1)
