"""Each application is built twice, by `create_agent` and by `create_plan_agent`.

Only the factory and the hints differ. A script of turns stands in for the model: each is an answer,
or a tool's name and arguments, which become a native call for the one and a plan for the other.
"""

import uuid

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import python
from tests.middleware.kit import ToolCaller


class LangChain:
    create = staticmethod(create_agent)

    def __init__(self):
        self.prompts = []

    def read_only(self, tool):
        return tool

    def model(self, *turns):
        left = list(turns)

        def reply(messages):
            self.prompts.append("\n".join(each.text for each in messages))
            if isinstance(turn := left.pop(0), str):
                return AIMessage(turn)
            call = {"name": turn[0], "args": turn[1], "id": str(uuid.uuid4())}
            return AIMessage("", tool_calls=[call])

        return ToolCaller(reply=reply)


class Planloom:
    create = staticmethod(create_plan_agent)
    read_only = staticmethod(read_only)

    def __init__(self):
        self.prompts = []

    def model(self, *turns):
        left = list(turns)

        def reply(prompt):
            if "```plan" not in prompt:  # a judge
                return {"ok": True}
            self.prompts.append(prompt)
            if isinstance(turn := left.pop(0), str):
                return turn
            args = ", ".join(f"{name}={value!r}" for name, value in turn[1].items())
            return python(f"print({turn[0]}({args}))")

        return ScriptedModel(default=reply)


@pytest.fixture(params=[LangChain, Planloom])
def kit(request):
    return request.param()
