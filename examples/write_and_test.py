"""A function that is written, tested and revised. The critic traces the failure to the draft.

The model is scripted. Set PLANLOOM_MODEL to use a real one.
"""

import os

from pydantic_monty import Monty, MontyError

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel

CASES = {2024: True, 2023: False, 1900: False, 2000: True}


@read_only
def run_tests(code: str) -> dict:
    """Test the source of is_leap(year) in a sandbox. Returns {failed: [str]}."""
    with Monty() as pool, pool.checkout(limits={"max_feed_duration_secs": 2}) as sandbox:
        try:
            got = sandbox.feed_run(f"{code}\n[is_leap(year) for year in {list(CASES)}]")
        except MontyError as error:
            return {"failed": [str(error)]}
    wrong = [year for year, value in zip(CASES, got, strict=True) if value != CASES[year]]
    return {"failed": [f"is_leap({year}) should be {CASES[year]}" for year in wrong]}


SCRIPT = ScriptedModel(
    {
        "steps": [
            {"id": "code", "think": "Write is_leap(year) in Python."},
            {"tool": "run_tests", "args": {"code": "{{code}}"}, "check": "not result['failed']"},
        ],
        "answer": "The tests pass:\n{{code}}",
    },
    "def is_leap(year):\n    return year % 4 == 0",
    {"redo": "code", "why": "centuries are leap years only if 400 divides them"},
    "def is_leap(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
)

graph = create_plan_agent(os.environ.get("PLANLOOM_MODEL") or SCRIPT, [run_tests])
goal = {"messages": [("user", "Write is_leap(year) and make sure that it passes the tests.")]}
for mode, data in graph.stream(goal, stream_mode=["custom", "messages"]):
    if mode == "messages":
        print(data[0].text, end="")
    elif data["type"] == "retry":
        print(f"{data['remedy']} {data['id']}: {data['error']}")
print()
