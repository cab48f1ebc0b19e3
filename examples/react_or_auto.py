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


def plan(*lines: str) -> str:
    return "\n".join(["```plan", *lines, "```"])


LINES = ['first = parent_of("search")', "second = parent_of(first)", "third = parent_of(second)"]
SCRIPTS = {
    "react": ScriptedModel(*map(plan, LINES), "It is product."),
    "auto": ScriptedModel(plan(*LINES, 'answer(f"It is {third}.")')),
}

for mode, script in SCRIPTS.items():
    graph = create_plan_agent(os.environ.get("PLANLOOM_MODEL") or script, [parent_of], mode=mode)
    state = graph.invoke({"messages": [("user", "Which unit is three levels above search?")]})
    calls, tokens = state["usage"]["calls"], state["usage"]["total_tokens"]
    print(f"{mode}: {state['messages'][-1].text} Model calls: {calls}. Tokens: {tokens}.")
