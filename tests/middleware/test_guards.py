"""What a hook rejects is not delivered, and what it redacts reaches no model."""

import pytest
from langchain.agents.middleware import after_model, before_model, wrap_model_call
from langchain_core.messages import HumanMessage, RemoveMessage

from planloom import read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, Shop, agent, answer, python, say, status
from tests.middleware.kit import all_prompts

SSN = "123-45-6789"


def rejecting(update):
    @after_model(can_jump_to=["model"])
    def guard(state, runtime):
        last = state["messages"][-1]
        return update(last) if "BAD" in last.text else None

    return [guard]


ASK_AGAIN = rejecting(lambda _: {"messages": [HumanMessage("Be polite.")], "jump_to": "model"})
REMOVE = rejecting(lambda last: {"messages": [RemoveMessage(last.id)]})


def test_a_plans_rejected_answer_is_written_again_and_its_write_is_not_repeated():
    shop, plan = Shop(), python("mail('hi')", "answer('BAD')")
    graph, model = agent(shop.tools, plan, "Good.", goal_check=[OK] * 3, middleware=ASK_AGAIN)
    state = graph.invoke(say())
    assert (answer(state), status(state), shop.mails) == ("Good.", "done", ["hi"])
    assert "Be polite." in model.prompts[1]


@pytest.mark.parametrize("hooks", [ASK_AGAIN, REMOVE])
def test_a_rejected_answer_that_cannot_be_replaced_is_withheld(hooks):
    state = agent([], middleware=hooks)[0].invoke({"plan": "answer('BAD')"})
    assert status(state) != "done"
    assert "BAD" not in answer(state) and "rejected the answer" in answer(state)


def test_a_planner_that_keeps_its_rejected_answer_is_not_done():
    replies = [python("answer('BAD')")] * 9
    graph, _ = agent([], *replies, goal_check=[OK] * 9, middleware=ASK_AGAIN)
    state = graph.invoke(say())
    assert status(state) != "done" and "BAD" not in answer(state)


@read_only
def customer(id: int, padding: int = 0) -> dict:
    """One customer."""
    return {"name": f"Bob{id}", "notes": "so " * padding, "about": f"line\n{SSN}"}


@before_model
def redact(state, runtime):
    found = [m for m in state["messages"] if m.type == "tool" and SSN in m.text]
    return {"messages": [m.model_copy(update={"content": m.text.replace(SSN, "X")}) for m in found]}


@pytest.mark.parametrize(
    "lines",
    [
        ["c = customer(1)"],
        ["customer(1)"],
        ["c = customer(1)", "print(c['name'], c['about'].split()[-1])"],
        ["c = customer(1, 1000)"],
        ["cs = [customer(n) for n in range(25)]", "print(cs[1]['name'], cs[-1])"],
        ["c = customer(1)", "t = think(f'Sum up {c}', c)"],
        ["c = customer(1)", "criteria('It is found')"],
    ],
)
def test_what_before_model_takes_out_of_a_result_reaches_no_model(lines):
    others = {"executor": ScriptedModel(default="Fine."), "goal_check": ScriptedModel(default=OK)}
    replies = python(*lines), "Found.", "Again."
    graph, model = agent([customer], *replies, saved=True, middleware=[redact], **others)
    assert status(graph.invoke(say(), THREAD)) == "done"
    graph.invoke(say("And now?"), THREAD)
    assert "Bob1" in model.prompts[1]
    assert not any("6789" in all_prompts(each) for each in (model, *others.values()))


def test_a_result_is_redacted_in_the_next_turn_if_no_request_followed_it():
    plan = python("c = customer(1)", "tail = c['about'][-3:]", "answer('Found.')")
    graph, model = agent([customer], plan, "Again.", saved=True, middleware=[redact])
    graph.invoke(say(), THREAD)
    graph.invoke(say("And now?"), THREAD)
    assert "Bob1" in model.prompts[1] and "789" not in model.prompts[1]


def test_a_wrapper_that_sends_the_thread_leaves_think_its_data():
    @wrap_model_call
    def last_few(request, handler):
        return handler(request.override(messages=request.state["messages"][-3:]))

    plan = python("answer(think('Translate', 'THE-DATA'))")
    graph, model = agent([], plan, "Done.", middleware=[last_few])
    graph.invoke(say())
    assert "THE-DATA" in model.prompts[1]
