"""A summary whose first draft misses the reminder, and is corrected by a check in code.

The model is scripted. Set PLANLOOM_MODEL to use a real one.
"""

import os

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel


@read_only
def list_todos() -> list[dict]:
    """Today's to-dos, each {text, remind_at}."""
    return [
        {"text": "Send the invoice", "remind_at": None},
        {"text": "Call the dentist", "remind_at": "15:30"},
    ]


PLAN = """
todos = list_todos()
times = [todo["remind_at"] for todo in todos if todo["remind_at"]]
summary = think("Sum up these to-dos in one sentence.", todos)
missing = [time for time in times if time not in summary]
if missing:
    summary = think(f"Sum up these to-dos in one sentence, and mention {missing}.", todos)
assert all(time in summary for time in times)
answer(summary)
"""
SCRIPT = ScriptedModel(
    "Send the invoice and call the dentist.",
    "Send the invoice, and call the dentist at 15:30.",
)

graph = create_plan_agent(os.environ.get("PLANLOOM_MODEL") or SCRIPT, [list_todos])
state = graph.invoke({"plan": PLAN})
print("Drafts:", state["usage"]["calls"])
print("Answer:", state["messages"][-1].text)
