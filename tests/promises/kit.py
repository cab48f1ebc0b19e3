"""A bank that fails as it is told to, and an agent whose judges pass everything."""

from langchain_core.tools import ToolException

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, say

DECLINED = ToolException("declined")


class Bank:
    def __init__(self, **faults):
        """By name: a list of what its next calls raise or return, before they go through."""
        self.paid, self.faults = [], faults

        def pay(to: str, note: str = ""):
            """Pay the fee."""
            if waiting := self.faults.get(to):
                if isinstance(fault := waiting.pop(0), Exception):
                    raise fault
                return fault
            self.paid.append(to)
            return {"ok": True}

        self.pay = pay


def code(*lines):
    return "\n".join(["```plan", *lines, "```"])


def pay_each(*names, note="Fee.", then="answer('Paid.')"):
    return code(f"sent = [pay(n, {note!r}) for n in {list(names)}]", then)


def pay_json(*names, note="Fee.", **fields):
    step = {"tool": "pay", "for_each": list(names), "args": {"to": "{{item}}", "note": note}}
    return {"steps": [step | fields]}


def pay_catching(*names, note="Fee.", then="answer('Paid.')"):
    loop = f"for n in {list(names)}:\n  try: pay(n, {note!r})\n  except Exception: pass"
    return code(loop, then)


def agent(tools, *replies, critic=None, judge=None, **options):
    """The agent and its planner, which claims success once its replies have run out."""
    planner = ScriptedModel(*replies, default="Paid.")
    models = {
        "critic": critic or ScriptedModel(default={"replan": "no small change"}),
        "goal_check": judge or ScriptedModel(default=OK),
        "respond": ScriptedModel(default="Finished."),
    }
    options = {"checkpointer": ":memory:", "retry_delay": 0} | options
    return create_plan_agent(planner, tools, models=models, **options), planner


def ending(state):
    pauses = state.get("__interrupt__")
    return pauses[0].value["kind"] if pauses else state["outcome"]["status"]


def turn(graph, text="Pay them."):
    return ending(graph.invoke(say(text), THREAD))
