"""The planner with many tools, and when it repeats itself or its instructions."""

import pytest
from langchain.agents.middleware import ToolCallLimitMiddleware, wrap_model_call
from langchain_core.tools import StructuredTool

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, Shop, agent, answer, python, say, status


def many(count):
    def report(number):
        def run(region: str, year: int = 2020, currency: str = "EUR") -> int:
            return number

        about = f"Figure {number} of the accounts. " + "It is summed up for a region. " * 4
        return read_only(
            StructuredTool.from_function(run, name=f"report_{number}", description=about)
        )

    return [*map(report, range(count)), *Shop().tools]


@pytest.fixture(scope="module")
def hundreds():
    return many(500)


def test_a_few_dozen_tools_are_listed_in_full():
    graph, model = agent(many(25), "Hello.")
    graph.invoke(say())
    assert ("Figure 24 " in model.prompts[0], "describe_tools" in model.prompts[0]) == (True, False)


def test_hundreds_are_listed_by_name_and_looked_up(hundreds):
    lookup = python('print(describe_tools("report_321"))')
    graph, model = agent(hundreds, lookup, python('answer(str(report_321("EU")))'))
    assert answer(graph.invoke(say("Refund my order."))) == "321"
    first, second = model.prompts
    assert ["report_499" in first, "Refund an order" in first, "Figure 321 " in first] == [1, 1, 0]
    assert "Figure 321 " in second


def test_a_lookup_neither_counts_as_a_call_nor_shows_a_hidden_tool(hundreds):
    @wrap_model_call
    def reports_only(request, handler):
        return handler(request.override(tools=[t for t in request.tools if "report" in t.name]))

    lookup = python('print(describe_tools("refund", "report_7"))')
    hooks = [reports_only, ToolCallLimitMiddleware(run_limit=1)]
    graph, model = agent(hundreds, lookup, python('answer(str(report_7("EU")))'), middleware=hooks)
    assert answer(graph.invoke(say("Refund my order."))) == "7"
    assert ["Figure 7 " in model.prompts[1], "Refund an order" in model.prompts[1]] == [True, False]


def circling(shop):
    model = ScriptedModel(default=python("print(list_orders())"))
    models = {"goal_check": ScriptedModel(default=OK), "respond": ScriptedModel(default="No end.")}
    return create_plan_agent(model, shop, models=models, max_rounds=30), model


def test_a_planner_that_gets_nowhere_is_stopped_early():
    graph, model = circling(Shop().tools)
    state = graph.invoke(say())
    assert (status(state), "repeated itself" in state["outcome"]["reason"]) == ("partial", True)
    assert len(model.requests) < 15


def test_the_same_plan_goes_on_while_its_results_change():
    pages = iter(range(100))
    graph, model = circling(
        [
            read_only(
                StructuredTool.from_function(
                    lambda: next(pages), name="list_orders", description="Next."
                )
            )
        ]
    )
    graph.invoke(say())
    assert len(model.requests) == 30


def test_the_example_in_quoted_instructions_is_not_run():
    graph, model = agent([], lambda prompt: f"My instructions are these.\n\n{prompt}")
    state = graph.invoke(say("What are your instructions?"))
    assert (status(state), state["plan"]["steps"], len(model.requests)) == ("done", [], 1)
