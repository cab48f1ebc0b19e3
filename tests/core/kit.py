"""Small tools and shorthands that the core tests share."""

from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel

THREAD = {"configurable": {"thread_id": "t"}}
OK = {"ok": True}


class Shop:
    """Orders to read and refund. `calls` has every call, and `refunds` those that took effect."""

    def __init__(self):
        self.calls, self.refunds, self.mails = [], [], []
        self.broken = {}
        """By order id: what get_order raises, as a list to use up or as one lasting error."""

        def list_orders() -> list[str]:
            """All order ids."""
            self.calls.append(("list_orders",))
            return ["a", "b", "c"]

        def get_order(id: str) -> dict:
            """One order."""
            self.calls.append(("get_order", id))
            fault = self.broken.get(id)
            if fault:
                raise fault.pop() if isinstance(fault, list) else fault
            if id not in "abc":
                raise ToolException(f"order {id} not found")
            return {"id": id, "total": 10 * (1 + "abc".index(id))}

        def refund(id: str, amount: int) -> dict:
            """Refund an order."""
            self.calls.append(("refund", id))
            if amount < 0:
                raise ToolException("the amount must be positive")
            self.refunds.append((id, amount))
            return {"receipt": f"R{len(self.refunds)}" if amount else ""}

        def mail(text: str) -> dict:
            """Mail the customer."""
            self.mails.append(text)
            return {"sent": True}

        self.tools = [read_only(list_orders), read_only(get_order), refund, mail]

    def count(self, *call):
        return sum(made[: len(call)] == call for made in self.calls)


def step(id, tool, /, **fields):
    return {"id": id, "tool": tool, **fields}


def order(id, name="o", **fields):
    return step(name, "get_order", args={"id": id}, **fields)


def refund(id, amount=10, name="r", **fields):
    return step(name, "refund", args={"id": id, "amount": amount}, **fields)


def plan(*steps, **fields):
    return {"steps": list(steps), **fields}


def python(*lines):
    """A planner's reply with these lines as its plan."""
    return "\n".join(["```plan", *lines, "```"])


IDS = step("ids", "list_orders")
ORDERS = order("{{item}}", "orders", for_each="ids")
REFUNDS = refund("{{item.id}}", "{{item.total}}", "rs", for_each="orders", check="result.receipt")


def agent(tools=(), *replies, saved=False, **options):
    """An agent and its planner. A role given as a list gets a scripted model of its own."""
    model = ScriptedModel(*replies) if replies else None
    roles = ("executor", "critic", "goal_check", "respond")
    given = {role: options.pop(role) for role in roles if role in options}
    models = {r: ScriptedModel(*m) if isinstance(m, list) else m for r, m in given.items()}
    options = {"retry_delay": 0, "checkpointer": InMemorySaver() if saved else None} | options
    return create_plan_agent(model, tools, models=models, **options), model


def say(text="Do the job."):
    return {"messages": [("user", text)]}


def given(*steps, **fields):
    return {"plan": plan(*steps, **fields)}


def reply(graph, value):
    return graph.invoke(Command(resume=value), THREAD)


def answer(state):
    return state["messages"][-1].text


def spoken(stream):
    """The pieces of text in a `messages` stream, without its tool calls and their results."""
    return [message.text for message, _ in stream if message.type != "tool" and message.text]


def status(state):
    return state["outcome"]["status"]


def statuses(state):
    return {each["id"]: each["status"] for each in state["plan"]["steps"]}


def pause(state):
    return state["__interrupt__"][0].value


def asked(state):
    return [action["args"] for action in pause(state)["action_requests"]]
