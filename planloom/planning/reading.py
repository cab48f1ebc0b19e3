"""What a reply of the planner is: a plan, a question or an answer."""

import ast
import contextlib
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from planloom.errors import PlanError
from planloom.llm.prompting import without_example
from planloom.plan.expressions import ExpressionError
from planloom.plan.library import with_definitions
from planloom.plan.python.compiler import compile_plan
from planloom.plan.python.program import functions_of
from planloom.plan.python.syntax import called_name, parse_code
from planloom.plan.replies import has_steps, json_reply, looks_like_calls, plan_block, texts_of
from planloom.plan.schema import Plan
from planloom.plan.values import as_text
from planloom.planning.dispatch import with_direct_calls
from planloom.run.run import Run

_NOT_A_PLAN = (
    "nothing in it was run: write calls as Python in a block that opens with ```plan. "
    "If you only mean to show them, pass your text to answer(…) in such a block"
)


@dataclass
class Proposal:
    text: str
    plan: Plan | None = None
    question: str | None = None
    answer: str | None = None
    template: str | None = None
    """An answer with holes for results that are already there."""
    unmet: list[str] = field(default_factory=list)
    call_ids: dict[str, str] = field(default_factory=dict)
    """By step id: the ids of the native tool calls that the plan was made from."""


def read_proposal(run: Run, text: str) -> Proposal:
    """Raises ValueError, with what to tell the planner, if the reply is none of them."""
    block = plan_block(without_example(text))
    data = json_reply(text if block is None else block)
    if data is not None and not _is_structured_answer(run, text, data):
        proposal = _from_json(run, text, data)
    elif block is not None:
        proposal = _from_python(run, text, block)
    elif is_garbled_call(run, text):
        raise PlanError(_NOT_A_PLAN)
    else:
        proposal = Proposal(text, answer=text)
    if proposal.question and run.scope.parent:
        raise PlanError("nobody can answer a question here: plan, or use unmet(…)")
    return proposal


def is_garbled_call(run: Run, text: str) -> bool:
    tools, form = run.scope.tools, run.response_format
    if form and text.startswith(("{", "[", "`")) and form.fits(text):
        return False
    names = {*tools, *(tool.python_name for tool in tools.values())}
    # An answer may quote a plan that has been run.
    for record in filter(None, (run.journal.plan(each["plan"]) for each in run.turn["history"])):
        text = text.replace(record.text, "") if text != record.text else text
    return looks_like_calls(without_example(text), names)


def _is_structured_answer(run: Run, text: str, data: dict[str, Any]) -> bool:
    """The user's own format may have a field named steps."""
    form = run.response_format
    return bool(
        form and not (has_steps(data) or data.keys() & {"ask", "unmet"}) and form.fits(text)
    )


def _from_json(run: Run, text: str, data: dict[str, Any]) -> Proposal:
    if data.get("steps"):
        plan = Plan.read(data)
        plan.open |= run.settings.mode == "react"
        return Proposal(text, plan)
    if data.get("ask"):
        return Proposal(text, question=as_text(data["ask"]))
    unmet = texts_of(data.get("unmet"))
    answer = as_text(data["answer"]) if data.get("answer") not in (None, "") else None
    if answer and "{{" in answer:
        return Proposal(text, template=answer, unmet=unmet)
    if not (answer or unmet or (run.steps and data)):
        raise PlanError("it has no steps: give some, or answer in plain text")
    return Proposal(text, answer=answer, unmet=unmet)


def _from_python(run: Run, text: str, source: str) -> Proposal:
    plan = compile_plan(with_direct_calls(run, source))
    if not plan.steps:
        raise PlanError("its plan block is empty: give a plan, or answer in plain text")
    said = list(_literal_notes(run, plan))
    notes = {name: [t for n, texts in said if n == name for t in texts] for name, _ in said}
    plan.lesson = next(iter(notes.get("lesson", ())), None)
    held = any(step.get("failure") == "repeat" for step in run.steps)
    if len(said) == len(plan.steps) and notes.keys() & {"answer", "ask"} and not held:
        question, answer = (next(iter(notes.get(name, ())), None) for name in ("ask", "answer"))
        return Proposal(text, None, question, answer, unmet=notes.get("unmet", []))
    earlier = (step["code"] for step in run.steps if "code" in step and step["status"] == "done")
    plan.steps = with_definitions(plan.steps, run.agent.plans, earlier, run.outside_names())
    answers = re.search(r"\b(plan_)?answer\(", source)
    plan.open = not answers and run.settings.mode != "plan_once"
    return Proposal(text, plan)


def _literal_notes(run: Run, plan: Plan) -> Iterator[tuple[str, list[str]]]:
    """The statements like `answer("…")`, which need no sandbox."""
    functions = functions_of(run.scope.tools)
    for step in plan.steps:
        with contextlib.suppress(ExpressionError, ValueError, TypeError):
            call: Any = getattr(parse_code(step.code or "").body[0], "value", None)
            function = functions.get(called_name(call))
            if function and not function.is_tool and len(call.args) == 1:
                texts = texts_of(ast.literal_eval(call.args[0]))
                if function.name in ("answer", "ask", "unmet", "lesson") and len(texts) == 1:
                    yield function.name, texts


def plan_of_native_calls(run: Run, calls: list[dict[str, Any]]) -> str:
    """Native tool calls are a plan of one round."""
    lines = []
    for number, call in enumerate(calls, len(run.steps) + 1):
        tool = run.scope.tools.get(call["name"])
        name = tool.python_name if tool else re.sub(r"\W", "_", call["name"])
        args = [
            f"{key}={value!r}"
            if key.isidentifier() and not keyword.iskeyword(key)
            else f"**{ {key: value}!r}"
            for key, value in call["args"].items()
        ]
        lines.append(f"result_{number} = {name}({', '.join(args)})")
    return "\n".join(["```plan", *lines, "```"])
