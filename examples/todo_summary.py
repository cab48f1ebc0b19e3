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


PLAN = {
    "steps": [
        {"id": "todos", "tool": "list_todos"},
        {
            "id": "summary",
            "think": "Sum up these to-dos in one sentence: {{todos}}",
            "check": "all(t['remind_at'] in result for t in todos if t['remind_at'])",
        },
    ],
    "answer": "{{summary}}",
}
SCRIPT = ScriptedModel(
    "Send the invoice and call the dentist.",
    "Send the invoice, and call the dentist at 15:30.",
)

graph = create_plan_agent(os.environ.get("PLANLOOM_MODEL") or SCRIPT, [list_todos])
for mode, data in graph.stream({"plan": PLAN}, stream_mode=["custom", "messages"]):
    if mode == "messages":
        print("Answer:", data[0].text)
    elif data["type"] == "retry":
        print("Sent back:", data["error"])
