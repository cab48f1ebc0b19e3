"""Every prompt, as a model receives it. After a change that is meant, rewrite the snapshots:

UPDATE_SNAPSHOTS=1 pytest tests/test_prompts.py
"""

import contextlib
import os
import re
import tempfile
from importlib.resources import files
from pathlib import Path

import pytest

from planloom import UsageError, create_plan_agent, read_only
from planloom.saving import save_plan
from planloom.testing import ScriptedModel
from tests.core.kit import IDS, OK, THREAD, Shop, order, plan, python, say

SNAPSHOTS = Path(__file__).with_name("prompts")
PROMPTS = {
    file.name.removesuffix(".txt"): file.read_text(encoding="utf-8")
    for file in (files("planloom.llm") / "prompts").iterdir()
}
GOAL = say("Refund the orders over 15.")
READ = python("orders = [get_order(id) for id in list_orders()]")
REFUND = 'receipts = [refund(o["id"], o["total"]) for o in orders if o["total"] > 15]'
GIVE_UP = python('unmet("order z")', 'answer("There is no such order.")')


def request_to(role, *plans, reply=OK, tools=(), goals=(GOAL,), at=0, **options):
    """One request to the model of this role, in a run whose planner gives these replies."""
    models = {"planner": ScriptedModel(*plans, default="Done.")}
    models.setdefault(role, ScriptedModel(default=reply))
    others = None if "respond" in models else {"respond": models["planner"]}
    graph = create_plan_agent(
        ScriptedModel(default=OK),
        tools or Shop().tools,
        models=models | (others or {}),
        checkpointer=":memory:",
        max_concurrency=1,
        system_prompt="Amounts are in euros.",
        **options,
    )
    for goal in goals:
        graph.invoke(goal, THREAD)
    return (models[role].requests or models[role].claim_checks)[at]


def charge(id: str) -> str:
    """Charge an order."""
    return "Error: the card is not accepted here"


@read_only
def read_log() -> str:
    """The whole log."""
    return "All is well. " * 700


def long_talk():
    goals = [say(text) for text in ("Say a lot.", "Say more.", "And more.", "Sum it up.")]
    replies = ["Well, well. " * 250] * 3
    return request_to("executor", *replies, goals=goals, reply="Talk.", context_window=6000)


def saving():
    by_eye = python('refund("b", 20)')
    model = ScriptedModel(READ, by_eye, "Done.", "That takes judgement.")
    graph = create_plan_agent(model, Shop().tools, checkpointer=":memory:")
    graph.invoke(GOAL, THREAD)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UsageError):
        save_plan(graph, THREAD, Path(folder, "refunds.py"))
    return model.requests[-1]


REQUESTS = {
    "planner": lambda: request_to("planner"),
    "planner.next_round": lambda: request_to("planner", READ, python(REFUND), at=2),
    "planner.guarded": lambda: request_to(
        "planner", read_only=True, review_plan=True, mode="react"
    ),
    "replan": lambda: request_to("planner", python('o = get_order("z")'), GIVE_UP, at=1),
    "earlier_writes": lambda: request_to(
        "planner", python('refund("a", 10)', 'refund("b", -1)'), GIVE_UP, at=1
    ),
    "answer_now": lambda: request_to("planner", plan(IDS), at=1),
    "respond": lambda: request_to("respond", plan(IDS, order("b")), reply="Done."),
    "repair": lambda: request_to("critic", plan(IDS, order("{{ids[7]}}"))),
    "repair_code": lambda: request_to(
        "critic", python('o = get_order("b")', 'refund(o["id"], o["price"])', 'answer("Done.")')
    ),
    "returned_error": lambda: request_to("critic", python('charge("a")'), tools=[charge]),
    "judge": lambda: request_to("goal_check", plan(IDS, criteria="every order is listed")),
    "judge.claim": lambda: request_to("goal_check", "I have refunded them."),
    "judge.writes": lambda: request_to("goal_check", python('refund("b", 20)', 'answer("Done.")')),
    "judge.plan": lambda: request_to("critic", READ, critique_plan=True),
    "judge.answer": lambda: request_to("critic", READ, refine=1),
    "think": lambda: request_to(
        "executor", python('mood = think("Is this dear?", get_order("c"))'), reply="Yes."
    ),
    "think_each": lambda: request_to(
        "executor",
        python('moods = think_each("Its mood", ["Fine!", "Awful."], returns=["good", "bad"])'),
    ),
    "condense": lambda: request_to(
        "executor",
        python('found = think("Find the errors", read_log())'),
        tools=[read_log],
        reply="nothing",
        context_window=3000,
    ),
    "summarise": long_talk,
    "generalise": saving,
}


def shown(request):
    text = "\n\n".join(f"=== {message.type} ===\n{message.text}" for message in request)
    text = re.sub(r"Today: \w+ [\d-]{10}", "Today: DATE", text)
    return re.sub(r"(.{6,20}?)\1{20,}", r"\1[many times over] ", text) + "\n"


@pytest.mark.parametrize("name", REQUESTS)
def test_the_model_receives_the_prompt_of_the_snapshot(name):
    text, snapshot = shown(REQUESTS[name]()), SNAPSHOTS / f"{name}.txt"
    wording = re.split(r"\$\w+", PROMPTS[name.partition(".")[0]].strip())
    assert [part for part in wording if part not in text] == []
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text, encoding="utf-8")
    assert text == snapshot.read_text(encoding="utf-8")


def test_every_prompt_has_a_snapshot_and_every_snapshot_a_request():
    assert PROMPTS.keys() == {name.partition(".")[0] for name in REQUESTS}
    assert {file.stem for file in SNAPSHOTS.iterdir()} == REQUESTS.keys()
