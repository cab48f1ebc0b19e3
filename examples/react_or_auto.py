"""One goal in two modes: `react` asks the model after every round, and `auto` plans it whole.

The model is scripted. Set PLANLOOM_MODEL to use a real one.
"""

import os

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel


@read_only
def parent_of(team: str) -> str:
    """The unit that a team or unit belongs to."""
    return {"search": "platform", "platform": "engineering", "engineering": "product"}[team]


STEPS = [
    {"id": id, "tool": "parent_of", "args": {"team": team}}
    for id, team in [("first", "search"), ("second", "{{first}}"), ("third", "{{second}}")]
]
SCRIPTS = {
    "react": ScriptedModel(*({"steps": [step]} for step in STEPS), "It is product."),
    "auto": ScriptedModel({"steps": STEPS, "answer": "It is {{third}}."}),
}

for mode, script in SCRIPTS.items():
    graph = create_plan_agent(os.environ.get("PLANLOOM_MODEL") or script, [parent_of], mode=mode)
    state = graph.invoke({"messages": [("user", "Which unit is three levels above search?")]})
    calls, tokens = state["usage"]["calls"], state["usage"]["total_tokens"]
    print(f"{mode}: {state['messages'][-1].text} Model calls: {calls}. Tokens: {tokens}.")
