"""What must not get out, and what a caller cannot switch off."""

from dataclasses import dataclass

import pytest
from langchain_core.tools import ToolException, tool
from langgraph.types import Command

from planloom import UsageError, create_plan_agent, declare, read_only
from tests.core.kit import THREAD, answer, pause, reply, say
from tests.promises.kit import Bank, agent, code, ending, pay_each

SECRET = "hunter2-made-up"


def test_an_artifact_reaches_no_model():
    @tool(response_format="content_and_artifact")
    def export() -> tuple[str, dict]:
        """Export the rows."""
        return "2 rows", {"rows": SECRET}

    graph, planner = agent([read_only(export)], code("rows = export()"))
    graph.invoke(say(), THREAD)
    graph.invoke(say("And now?"), THREAD)
    assert "2 rows" in planner.prompts[1] and SECRET not in "".join(planner.prompts)


@pytest.mark.parametrize("plan", ["look()", {"steps": [{"tool": "look"}]}], ids=["python", "json"])
def test_an_exceptions_own_text_stays_out_of_the_answer(plan):
    @read_only
    def look() -> int:
        """Look."""
        raise RuntimeError("table accounts_v2 is missing")

    state = create_plan_agent(tools=[look], retry_delay=0).invoke({"plan": plan})
    assert ending(state) == "failed" and "accounts_v2" not in answer(state)


def test_a_handled_error_is_seen_only_as_its_handler_words_it():
    @tool
    def look() -> int:
        """Look."""
        raise ToolException("table accounts_v2 is missing")

    look.handle_tool_error = "It is unavailable."
    graph, planner = agent([read_only(look)], code("look()"))
    state = graph.invoke(say(), THREAD)
    assert "unavailable" in planner.prompts[1]
    assert "accounts_v2" not in "".join(planner.prompts) + str(state)


def test_a_password_in_an_exception_reaches_no_question_or_prompt():
    bank = Bank(ann=[RuntimeError(f"lost postgresql://app:{SECRET}@db/bank")])
    graph, planner = agent([bank.pay], pay_each("ann"))
    asked = pause(graph.invoke(say(), THREAD))
    state = graph.invoke(say("Leave it."), THREAD)
    assert "db/bank" in str(asked) and SECRET not in f"{asked}{state}{planner.prompts}"


@pytest.mark.parametrize(
    ("built", "wanted"),
    [({"read_only": True}, {"read_only": False}), ({"max_tool_calls": 1}, {"max_tool_calls": 9})],
)
def test_a_run_cannot_loosen_what_the_agent_was_built_with(built, wanted):
    graph = create_plan_agent(tools=[Bank().pay], **built)
    with pytest.raises(UsageError, match="cannot loosen"):
        graph.invoke({"plan": "pay('a')\npay('b')"}, context=wanted)


@dataclass
class Tenant:
    name: str


@pytest.mark.parametrize("other", [None, Tenant("b")])
def test_an_approved_write_runs_only_in_the_context_that_it_was_asked_in(other):
    bank = Bank()
    graph, _ = agent([bank.pay], pay_each("ann"), interrupt_on={"pay": True}, context_schema=Tenant)
    graph.invoke(say(), THREAD, context=Tenant("a"))
    with pytest.raises(UsageError, match="same `context`"):
        graph.invoke(Command(resume="yes"), THREAD, context=other)
    assert not bank.paid
    graph.invoke(Command(resume="yes"), THREAD, context=Tenant("a"))
    assert bank.paid == ["ann"]


def test_a_yes_after_a_no_holds_even_if_the_tool_has_stopped_asking():
    bank, trusted = Bank(), set()
    pay = declare(bank.pay, ask=lambda args, seen: None if args["to"] in trusted else "Pay?")
    graph = create_plan_agent(tools=[pay], checkpointer=":memory:")
    steps = [{"tool": "pay", "args": {"to": name}} for name in ("ann", "bob")]
    graph.invoke({"plan": {"steps": steps}}, THREAD)
    reply(graph, "no")
    trusted.add("bob")
    reply(graph, "yes")
    assert bank.paid == ["bob"]
