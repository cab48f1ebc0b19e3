"""A function that is written, tested and revised, in a loop of one plan.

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


PLAN = """```plan
code = think("Write is_leap(year) in Python.")
for attempt in range(3):
    failed = run_tests(code)["failed"]
    if not failed:
        break
    code = think("Correct this code, so that these tests pass.", code, failed)
assert not failed
answer(f"The tests pass:\\n{code}")
```"""
SCRIPT = ScriptedModel(
    PLAN,
    "def is_leap(year):\n    return year % 4 == 0",
    "def is_leap(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
)

graph = create_plan_agent(os.environ.get("PLANLOOM_MODEL") or SCRIPT, [run_tests])
goal = {"messages": [("user", "Write is_leap(year) and make sure that it passes the tests.")]}
for message in graph.invoke(goal)["messages"][1:]:
    if message.text:
        print("Tests:" if message.type == "tool" else "Answer:", message.text)
