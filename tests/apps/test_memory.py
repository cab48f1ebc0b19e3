"""An assistant that remembers each user across threads, in a LangGraph store."""

from dataclasses import dataclass

from langchain.agents.middleware import dynamic_prompt
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from tests.core.kit import say


@dataclass
class Context:
    user_id: str


@tool
def remember(topic: str, fact: str, runtime: ToolRuntime[Context]) -> str:
    """Keep a fact about the user."""
    runtime.store.put(("facts", runtime.context.user_id), topic, {"fact": fact})
    return "kept"


@tool
def recall(topic: str, runtime: ToolRuntime[Context]) -> str:
    """What is known of the user on a topic."""
    item = runtime.store.get(("facts", runtime.context.user_id), topic)
    return item.value["fact"] if item else "nothing"


@dynamic_prompt
def with_topics(request):
    items = request.runtime.store.search(("facts", request.runtime.context.user_id))
    return f"Known topics: {[item.key for item in items]}"


def assistant(kit, model):
    return kit.create(
        model,
        [remember, kit.read_only(recall)],
        middleware=[with_topics],
        context_schema=Context,
        store=InMemoryStore(),
        checkpointer=InMemorySaver(),
    )


def test_a_fact_reaches_the_same_user_in_another_thread_and_nobody_else(kit):
    look = ("recall", {"topic": "diet"})
    keep = ("remember", {"topic": "diet", "fact": "no peanuts"})
    graph = assistant(kit, kit.model(keep, "Noted.", look, "Try the soup.", look, "Anything."))

    def last_prompt(user, thread, text):
        graph.invoke(say(text), {"configurable": {"thread_id": thread}}, context=Context(user))
        return kit.prompts[-1]

    last_prompt("li", "1", "I cannot eat peanuts.")
    same, other = (last_prompt(user, user, "What shall I eat?") for user in ("li", "bo"))
    assert ("Known topics: ['diet']" in same, "no peanuts" in same) == (True, True)
    assert ("Known topics: []" in other, "no peanuts" in other) == (True, False)
