"""PII that the middleware is set to hide reaches no model, whatever its role."""

import json
from decimal import Decimal

import pytest
from langchain.agents.middleware import PIIDetectionError, PIIMiddleware
from langchain_core.tools import ToolException

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, Shop, agent, python, reply, say, status
from tests.middleware.kit import all_prompts, results

MAIL, HIDDEN = "li@example.com", "[REDACTED_EMAIL]"
INPUT = PIIMiddleware("email")
RESULTS = PIIMiddleware("email", apply_to_input=False, apply_to_tool_results=True)
OUTPUT = PIIMiddleware("email", apply_to_input=False, apply_to_output=True)


@read_only
def customer(id: int) -> dict:
    """A customer."""
    if id < 0:
        raise ToolException(f"{MAIL} is locked")
    return {"id": id, "email": MAIL}


def is_hidden(*models):
    return all(HIDDEN in all_prompts(m) and MAIL not in all_prompts(m) for m in models)


def test_the_goal_is_hidden_from_every_role():
    plan = python('criteria("it is found")', 'o = get_order("a")', 't = think(f"Sum up {o}")')
    planner, others = ScriptedModel(plan, default="It is 10."), ScriptedModel(default=OK)
    writer = ScriptedModel(default="Ten.")
    models = {"critic": others, "goal_check": others, "executor": writer, "respond": writer}
    graph = create_plan_agent(
        planner, Shop().tools, models=models, middleware=[INPUT], critique_plan=True, refine=1
    )
    state = graph.invoke(say(f"I am {MAIL}. Find order a."))
    assert status(state) == "done"
    assert is_hidden(planner, others)
    assert writer.requests
    assert MAIL not in all_prompts(writer) + state["messages"][0].text


def test_a_goal_that_comes_with_a_plan_is_hidden():
    graph, model = agent([customer], "Found.", middleware=[INPUT])
    graph.invoke(say(f"I am {MAIL}") | {"plan": "c = customer(1)['id']"})
    assert MAIL not in all_prompts(model)
    assert model.requests


def test_a_summary_of_the_conversation_is_written_without_it():
    model = ScriptedModel(default="Fine.")
    history = [(role, f"{MAIL} " + "word " * 200) for role in ["user"] * 9]
    history = [each for said in history for each in (said, ("ai", "Fine."))]
    graph = create_plan_agent(model, middleware=[INPUT], context_window=4000)
    graph.invoke({"messages": [*history, ("user", "And now?")]})
    assert len(model.requests) > 1
    assert MAIL not in all_prompts(model)


@pytest.mark.parametrize(
    "words",
    [
        lambda graph: reply(graph, {"decisions": [{"type": "reject", "message": f"Ask {MAIL}"}]}),
        lambda graph: graph.invoke(say(f"No, ask {MAIL}"), THREAD),
    ],
    ids=["rejection", "message"],
)
def test_what_the_user_says_at_an_approval_is_hidden(words):
    replies = (python('refund("a", 1)'), "I will not.")
    options = {"interrupt_on": {"refund": True}, "goal_check": ScriptedModel(default=OK)}
    graph, model = agent(Shop().tools, *replies, middleware=[INPUT], saved=True, **options)
    graph.invoke(say(), THREAD)
    words(graph)
    assert is_hidden(model)


def test_the_answer_to_a_question_is_hidden():
    graph, model = agent([], python('ask("Who?")'), "Thanks.", middleware=[INPUT], saved=True)
    graph.invoke(say(), THREAD)
    reply(graph, MAIL)
    assert is_hidden(model)


def test_an_input_reaches_tools_and_no_model():
    shop, plan = Shop(), python('t = think(f"Greet {to}")', "mail(to)")
    graph, model = agent(shop.tools, plan, "Hello.", "Sent.", middleware=[INPUT])
    graph.invoke(say() | {"inputs": {"to": f"Li\n{MAIL}"}})
    assert (is_hidden(model), shop.mails) == (True, [f"Li\n{MAIL}"])


def test_results_are_hidden_from_models_and_the_thread_and_stay_data():
    plan = python("c = customer(1)", "t = think(f\"Greet {c['email']}\")", "print(c, t)")
    graph, model = agent([customer], plan, "Hello.", "Done.", middleware=[RESULTS])
    state = graph.invoke(say())
    assert (is_hidden(model), status(state)) == (True, "done")
    assert HIDDEN in results(state)[0].text


def test_a_tools_error_is_hidden():
    model = ScriptedModel(python("c = customer(-1)"), default="It is locked.")
    state = create_plan_agent(model, [customer], middleware=[RESULTS]).invoke(say())
    assert is_hidden(model)
    assert MAIL not in str(state["messages"])


def test_results_stay_whole_if_only_input_is_covered():
    graph, model = agent([customer], python("c = customer(1)"), "Done.", middleware=[INPUT])
    graph.invoke(say())
    assert MAIL in model.prompts[1]


@pytest.mark.parametrize(
    "replies",
    [
        [f"After a long look through all of our many records, I can tell you that it is {MAIL}."],
        [python("answer(customer(1)['email'])")],
        [python("ask(customer(1)['email'])")],
        [python(f"unmet('{MAIL} is away')"), "Sorry."],
    ],
    ids=["model", "plan", "question", "shortfall"],
)
def test_the_answer_is_hidden_in_the_stream_too(replies):
    graph, _ = agent([customer], *replies, middleware=[OUTPUT])
    stream = graph.stream(say(), stream_mode="messages")
    text = "".join(each.text for each, _ in stream if each.type != "tool")
    assert (HIDDEN in text, MAIL in text) == (True, False)


def test_blocked_input_reaches_no_model():
    graph, model = agent([], "unused", middleware=[PIIMiddleware("email", strategy="block")])
    with pytest.raises(PIIDetectionError):
        graph.invoke(say(MAIL))
    assert model.requests == []


@pytest.mark.parametrize(
    ("kind", "value", "hidden"),
    [
        ("email", {"note": f"To:\n{MAIL}"}, {"note": f"To:\n{HIDDEN}"}),
        ("email", json.dumps([f"To:\t{MAIL}"]), [f"To:\t{HIDDEN}"]),
        ("email", {MAIL: 1, f"x{MAIL}": 2}, {HIDDEN: 1, f"{HIDDEN} 2": 2}),
        ("email", ["Hi\n@team.lead"], ["Hi\n@team.lead"]),
        ("email", [MAIL, Decimal("1.10")], [HIDDEN, Decimal("1.10")]),
        ("credit_card", ["Card:\n4111111111111111"], ["Card:\n[REDACTED_CREDIT_CARD]"]),
        ("credit_card", {"n": 4111111111111111}, {"n": "[REDACTED_CREDIT_CARD]"}),
        ("url", {"at": "https://example.com/a", "n": 1}, {"at": "[REDACTED_URL]", "n": 1}),
    ],
)
def test_a_structured_result_is_redacted_value_by_value(kind, value, hidden):
    def record():
        """A record."""
        return value

    hooks = [PIIMiddleware(kind, apply_to_input=False, apply_to_tool_results=True)]
    graph, _ = agent([read_only(record)], middleware=hooks)
    state = graph.invoke({"plan": "assert record() == hidden", "inputs": {"hidden": hidden}})
    assert status(state) == "done"


@pytest.mark.parametrize("strategy", ["redact", "mask", "hash"])
@pytest.mark.parametrize("plan", ["mail(to)", "try:\n    mail(to)\nexcept Exception:\n    pass"])
def test_a_placeholder_is_not_written(strategy, plan):
    shop, hooks = Shop(), [PIIMiddleware("email", strategy=strategy, apply_to_tool_results=True)]
    graph, _ = agent([customer, *shop.tools], middleware=hooks)
    state = graph.invoke({"plan": f"to = customer(1)['email']\n{plan}"})
    assert (status(state), shop.mails) == ("partial", [])
    assert "hidden personal data" in state["outcome"]["reason"]


def test_a_masked_value_may_be_quoted_in_a_write():
    shop, hooks = Shop(), [PIIMiddleware("email", strategy="mask", apply_to_tool_results=True)]
    graph, _ = agent([customer, *shop.tools], middleware=hooks)
    graph.invoke({"plan": "mail('We have ' + customer(1)['email'])"})
    assert shop.mails == ["We have li@****.com"]
