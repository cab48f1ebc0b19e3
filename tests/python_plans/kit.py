"""Shorthands for running Python plans."""

from tests.core.kit import OK, THREAD, Shop, agent, answer, asked, pause, reply, say, status

__all__ = ["OK", "THREAD", "Shop", "agent", "answer", "asked", "pause", "reply", "say", "status"]


def block(source):
    return f"```plan\n{source}\n```"


def run(source, tools=(), inputs=None, **options):
    """The state after a given plan, with no model."""
    return agent(tools, **options)[0].invoke({"plan": source, "inputs": inputs or {}}, THREAD)


def errors(state):
    steps = state["plan"]["steps"]
    return [step["error"] for step in steps if step.get("failure") not in (None, "blocked")]
