"""Shorthands for the middleware tests."""

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from planloom.testing import ScriptedModel

APPROVE = {"decisions": [{"type": "approve"}]}


def middleware(name="Custom", /, *, is_async=False, **members):
    """Middleware with these functions as its hooks, which take no `self`."""

    def method(function):
        async def hook(self, *args):
            return function(*args)

        return hook if is_async else lambda self, *args: function(*args)

    hooks = {key: each for key, each in members.items() if key.startswith(("before", "after"))}
    fields = {key: each for key, each in members.items() if key not in hooks}
    methods = {"a" * is_async + key: method(each) for key, each in hooks.items()}
    return type(name, (AgentMiddleware,), fields | methods)()


def all_prompts(model: ScriptedModel):
    return "\n".join(each.text for r in (*model.requests, *model.claim_checks) for each in r)


def tool_calls(state):
    return [(c["name"], c["args"]) for m in state["messages"] for c in getattr(m, "tool_calls", ())]


def results(state):
    return [each for each in state["messages"] if each.type == "tool"]


class ToolCaller(BaseChatModel):
    """A model for `create_agent`. `reply` makes a message of the conversation."""

    reply: object

    @property
    def _llm_type(self):
        return "tool-caller"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])


def calling(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"{name}{args}"}])


def native(*calls):
    """A reply of native tool calls, each given as its name, arguments and id."""
    return AIMessage("", tool_calls=[{"name": n, "args": args, "id": id} for n, args, id in calls])


def fake(*replies):
    return GenericFakeChatModel(messages=iter(replies))
