import jsonschema
import pytest
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver

from planloom import UsageError, create_plan_agent, read_only
from planloom.saving import plan_schema, save_plan
from planloom.testing import ScriptedModel

CONFIG = {"configurable": {"thread_id": "first"}}
AGAIN = {"configurable": {"thread_id": "again"}}
OK = {"ok": True}


def block(source):
    return f"```plan\n{source}\n```"


class World:
    def __init__(self, path, name="job.json"):
        self.file, self.done, self.late = path / "plans" / name, [], [17]

        def weather(city: str):
            if city == "Peking":
                raise ToolException("no such city")
            return {"temp": {"Beijing": 30, "Cairo": 41}[city]}

        def forecast(place: str):
            return weather(place)

        def orders():
            return [{"id": id} for id in self.late]

        def echo(value):
            return value

        def broken(city: str):
            raise ToolException("retired")

        def send(text: str):
            self.done.append(text)
            return OK

        def refund(order: int):
            self.done.append(order)
            return OK

        def pay(amount: int, days: int = 0, token: str = ""):
            self.done.append((amount, days, token))
            return OK

        reads = map(read_only, (weather, forecast, orders, echo, broken))
        self.tools = {tool.name: tool for tool in reads} | {
            "send": send,
            "refund": refund,
            "pay": pay,
        }

    def agent(self, *replies, without=None, checkpointer=None, **options):
        self.model = ScriptedModel(*replies)
        tools = [tool for name, tool in self.tools.items() if name != without]
        saver = checkpointer or InMemorySaver()
        self.graph = create_plan_agent(self.model, tools, checkpointer=saver, **options)
        return self.graph

    def run(self, goal, *replies, inputs=None, **options):
        graph = self.agent(*replies, **options)
        return graph.invoke({"messages": [("user", goal)], "inputs": inputs}, CONFIG)

    def save(self, config=CONFIG, **inputs):
        done = list(self.done)
        saved = save_plan(self.graph, config, self.file, inputs, force=True)
        jsonschema.validate(saved.plan, plan_schema())
        assert self.done == done
        return saved

    def again(self, *replies, inputs=None, **options):
        self.done.clear()
        plan = self.file
        return self.agent(*replies, **options).invoke({"plan": plan, "inputs": inputs}, AGAIN)

    def refuses(self, why, **inputs):
        with pytest.raises(UsageError, match=why):
            self.save(**inputs)
        assert not self.file.exists()
