"""The planner's one conversation: what it keeps, what it costs, and what it remembers for whom."""

import itertools
import json

import pytest
from langchain_core.tools import ToolException
from langgraph.store.memory import InMemoryStore

from planloom import read_only
from planloom.llm.tokens import size_of
from planloom.testing import ScriptedModel
from tests.core.kit import *


def page(number: int) -> str:
    return "\n".join(f"Page {number}, line {line}: nothing of note here." for line in range(100))


def search(rounds):
    """The planner's requests in a job that reads one page a round, and the run's usage."""
    plans = [python(f"page_{number} = page({number})") for number in range(rounds)]
    graph, model = agent([read_only(page)], *plans, "Found.", goal_check=ScriptedModel(default=OK))
    state = graph.invoke(say())
    assert (answer(state), status(state)) == ("Found.", "done")
    return model.requests, state["usage"]


@pytest.fixture(scope="module")
def long_search():
    return search(100)


def extends(later, earlier):
    return [each.text for each in later[: len(earlier)]] == [each.text for each in earlier]


def test_each_request_extends_the_one_before_except_at_a_few_compactions(long_search):
    pairs = list(itertools.pairwise(long_search[0]))
    compactions = [(old, new) for old, new in pairs if not extends(new, old)]
    assert 0 < len(compactions) <= len(pairs) // 7
    for old, new in compactions:
        assert extends(new, old[:2]) and size_of(new) < size_of(old)


def test_the_newest_result_is_whole_in_every_round_and_old_ones_are_gone(long_search):
    requests, _ = long_search
    assert [n for n in range(100) if page(n) not in requests[n + 1][-1].text] == []
    last = "\n".join(each.text for each in requests[-1])
    assert "Do the job." in last and "Page 50, line" not in last


def test_tokens_grow_in_line_with_the_rounds(long_search):
    requests, usage = long_search
    third, last = (sum(map(size_of, requests[at : at + 25])) for at in (50, 75))
    assert last < 1.2 * third
    assert usage["total_tokens"] < 2.5 * sum(map(size_of, requests[:50]))


def test_a_variable_outlasts_the_showing_of_its_value():
    plans = [python(f"page_{number} = page({number})") for number in range(8)]
    last = python("answer(page_0.splitlines()[-1])")
    judge = ScriptedModel(default=OK)
    graph, model = agent([read_only(page)], *plans, last, goal_check=judge, context_window=8000)
    assert answer(graph.invoke(say())) == "Page 0, line 99: nothing of note here."
    assert "Page 0, line 99" not in model.prompts[-1]


def test_the_answer_is_written_in_the_planners_conversation_unless_respond_has_a_model(shop):
    graph, model = agent(shop.tools, plan(IDS), "Three.")
    graph.invoke(say())
    assert extends(model.requests[1], model.requests[0])
    writer = ScriptedModel("Three.")
    graph, model = agent(shop.tools, plan(IDS), respond=writer)
    assert answer(graph.invoke(say())) == "Three."
    assert "Tools:" not in writer.prompts[0] and '"a","b","c"' in writer.prompts[0]


def test_a_result_shape_is_remembered_for_that_user_only_and_without_its_values():
    def account() -> str:
        return json.dumps({"secret_project": {"budget": 4417}})

    store = InMemoryStore()

    def first_prompt(user, *replies):
        graph, model = agent([read_only(account)], *replies, "Hi.", store=store)
        graph.invoke(say(), context={"user_id": user})
        return model.prompts[0]

    first_prompt(None, python("found = account()"))
    assert store.list_namespaces() == []
    assert "secret_project" not in first_prompt("ann", python("found = account()"))
    known = first_prompt("ann")
    assert "account -> {secret_project:{budget:int}}" in known and "4417" not in known
    assert "secret_project" not in first_prompt("annie") + first_prompt(None)


def test_a_small_round_does_not_push_out_the_large_one_before_it():
    plans = [python("pages = [page(n) for n in range(11)]"), python("more = page(20) + page(21)")]
    graph, model = agent([read_only(page)], *plans, "Found.")
    graph.invoke(say())
    assert model.prompts[2].startswith(model.prompts[1])


def test_a_part_of_a_result_that_is_shown_is_not_shown_again():
    def search() -> dict:
        return {"hits": [{"id": n, "title": f"Title number {n}"} for n in range(20)], "total": 20}

    graph, model = agent(
        [read_only(search)], python("found = search()\nhits = found['hits']"), "So."
    )
    graph.invoke(say())
    assert model.prompts[1].count("Title number 19") == 1
    assert "hits = the part of found that starts" in model.prompts[1]


def test_the_last_lesson_about_a_tool_reaches_a_goal_in_other_words():
    def ship(city: str) -> str:
        if city != "OSL":
            raise ToolException("E23")
        return "sent"

    store, me = InMemoryStore(), {"configurable": {"user_id": "li"}}
    plans = [
        python("ship('Oslo')"),
        python("lesson('Look up the code.')\nprint('OSL')"),
        python("ship('OSL')\nlesson('ship takes an airport code.')\nanswer('Sent.')"),
    ]
    judges = {"critic": ScriptedModel(default=OK), "goal_check": ScriptedModel(default=OK)}
    graph, _ = agent([ship], *plans, store=store, **judges)
    assert status(graph.invoke(say("Send Mia a parcel."), me)) == "done"

    for tools, shown in (([ship], True), ([read_only(page)], False)):
        graph, model = agent(tools, "Later.", store=store)
        graph.invoke(say("样品准备好了"), me)
        assert ("takes an airport code" in model.prompts[0]) == shown
        assert "Look up the code" not in model.prompts[0]
