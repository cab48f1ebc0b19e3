import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import UsageError, create_plan_agent, read_only
from planloom.saving import saved_plan
from planloom.testing import ScriptedModel
from tests.saving.world import block

CONFIG = {"configurable": {"thread_id": "t"}}
HEAT = '''"""Warn me if {{city}} is over {{limit}} degrees"""
city = "Beijing"
limit = 25
seen = []

import math
degrees = math.floor(temperature(city))
seen.append(city)
if degrees <= limit:
    answer("cool")
send(f"{seen}: {degrees}")
answer(f"{city} is at {degrees}.")
'''


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "heat.py").write_text(HEAT)
    sent = []

    def temperature(city: str):
        return {"Beijing": 30, "Cairo": 41, "Oslo": 3}[city]

    def send(text: str):
        sent.append(text)

    def build(*replies, **options):
        model = ScriptedModel(*replies)
        options = {"checkpointer": InMemorySaver(), "plans": tmp_path} | options
        return create_plan_agent(model, [read_only(temperature), send], **options), model, sent

    return build


def ask(graph):
    return graph.invoke({"messages": [("user", "Is it too hot?")]}, CONFIG)


def test_a_repeated_job_costs_one_short_call(agent):
    graph, model, sent = agent(block('answer(heat("Cairo", limit=40))'))
    state = ask(graph)
    assert (state["messages"][-1].text, sent) == ("Cairo is at 41.", ["['Cairo']: 41"])
    (prompt,) = model.prompts
    assert "heat(city='Beijing', limit=25, seen=[]) [writes]: Warn me if {{city}}" in prompt


def test_a_run_that_called_a_saved_plan_is_saved_with_its_definition(agent):
    graph, _, _ = agent(block('answer(heat("Cairo"))'))
    ask(graph)
    saved = saved_plan(*graph.read(CONFIG), {"place": "Cairo"}, graph)
    state = agent(plans=None)[0].invoke({"plan": saved.source, "inputs": {"place": "Oslo"}}, CONFIG)
    assert state["messages"][-1].text == "cool"


def test_calls_share_no_state_and_an_answer_ends_only_its_own(agent):
    first = block('said = [heat(c) for c in ["Oslo", "Cairo"]]')
    graph, _, sent = agent(first, block('answer(" ".join([*said, heat()]))'))
    state = ask(graph)
    assert state["messages"][-1].text == "cool Cairo is at 41. Beijing is at 30."
    assert sent == ["['Cairo']: 41", "['Beijing']: 30"]
    assert sum(step["code"].startswith("def ") for step in state["plan"]["steps"]) == 1


def test_a_write_inside_is_approved_and_made_once_across_pauses(agent):
    plan = block('answer(heat("Cairo") + heat())')
    graph, _, sent = agent(plan, interrupt_on={"send": True})
    (request,) = ask(graph)["__interrupt__"][0].value["action_requests"]
    assert (request["args"], sent) == ({"text": "['Cairo']: 41"}, [])
    graph.invoke(Command(resume="yes"), CONFIG)
    assert graph.invoke(Command(resume="yes"), CONFIG)["outcome"]["status"] == "done"
    assert sent == ["['Cairo']: 41", "['Beijing']: 30"]


def test_a_read_only_run_can_neither_see_nor_call_a_plan_that_writes(agent):
    graph, model, sent = agent(block("answer(heat())"), "I cannot.", read_only=True)
    ask(graph)
    assert "heat(city" not in model.prompts[0] and "read-only run" in model.prompts[1]
    assert sent == []


def test_a_plan_that_does_not_fit_is_left_out_with_a_warning(agent, tmp_path, caplog):
    (tmp_path / "other.py").write_text("answer(gone())")
    (tmp_path / "keyed.py").write_text("password = 'hunter2'\nanswer(password)")
    (tmp_path / "broken.py").write_text("x = (")
    (tmp_path / "send.py").write_text("token: str\nsize = len(token)")
    graph, model, _ = agent(block("answer(f\"{send_plan(token='abc')}\")"))
    assert ask(graph)["messages"][-1].text == "3"
    assert "other(" not in model.prompts[0] and "broken(" not in model.prompts[0]
    assert "hunter2" not in model.prompts[0] + caplog.text and "keyed.py" in caplog.text
    assert "no tool or function 'gone'" in caplog.text and "broken.py" in caplog.text
    with pytest.raises(UsageError, match="must be a folder"):
        agent(plans=tmp_path / "nowhere")


def test_a_docstring_is_a_given_plans_goal_and_a_bare_annotation_a_required_input(agent):
    graph, model, _ = agent(block('answer("Unknown.")'))
    plan = '"""How warm is {{city}}, in {{unit}}?"""\ncity: str\nunit = "C"\nanswer(gone(city))'
    with pytest.raises(UsageError, match="city has no default"):
        graph.invoke({"plan": plan}, CONFIG)
    graph.invoke({"plan": plan, "inputs": {"city": "Oslo"}}, CONFIG)
    assert "How warm is Oslo, in C?" in model.prompts[0]
