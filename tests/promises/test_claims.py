"""What is said of a run's writes, and what a later request is told of them."""

import pytest
from langgraph.types import Command
from pydantic import BaseModel

from planloom import Checks, PlanError, UsageError, create_plan_agent
from planloom.testing import ScriptedModel
from planloom.tools.files import file_tools
from tests.core.kit import THREAD, say
from tests.promises.kit import DECLINED, Bank, agent, code, pay_each, turn

NO = {"ok": False, "reason": "it was not paid"}


@pytest.mark.parametrize("result", [{"paid": False}, "Card expired", "卡已过期"])
def test_counting_results_is_not_reading_them(result):
    bank = Bank(a=[result])
    plan = pay_each("a", then="answer(f'Paid {len(sent)}.')")
    graph, _ = agent([bank.pay], plan, judge=ScriptedModel(default=NO), max_replans=0)
    assert turn(graph) == "partial"


def test_a_given_plan_with_work_left_is_not_done():
    graph = create_plan_agent(tools=[Bank().pay])
    outcome = graph.invoke({"plan": "pay('a')\ntodo('pay b')"})["outcome"]
    assert (outcome["status"], outcome["unmet"]) == ("partial", ["pay b"])


def test_an_answer_beside_work_left_goes_to_the_goal_check():
    plan = code("pay('a')", "todo('pay b')", "answer('Paid.')")
    graph, _ = agent([Bank().pay], plan, judge=ScriptedModel(default=NO), max_replans=0)
    assert turn(graph) == "partial"


def test_a_claim_found_false_is_not_streamed_again():
    claim = "I have paid the full amount that was owed, and it should be in the account soon."
    graph, _ = agent([Bank().pay], claim, claim, judge=ScriptedModel(default=NO))
    stream = graph.stream(say("Pay a"), THREAD, stream_mode="messages")
    assert "".join(message.text for message, _ in stream).count(claim) <= 1


def test_with_no_checkpointer_the_planner_sees_the_calls_of_the_history():
    bank, gives_up = Bank(b=[DECLINED]), {"unmet": ["b"], "answer": "No."}
    graph, planner = agent([bank.pay], pay_each("a", "b"), gives_up, checkpointer=None)
    history = graph.invoke(say("Pay them."))["messages"]
    graph.invoke({"messages": [*history, ("user", "Try again.")]})
    assert 'Called pay with {"to":"a"' in planner.prompts[2]


def test_a_plan_check_finds_a_tool_in_python_as_in_json():
    bank = Bank()
    checks = Checks(plan=lambda plan: all(step.get("tool") != "pay" for step in plan["steps"]))
    with pytest.raises(PlanError, match="refused"):
        create_plan_agent(tools=[bank.pay], checks=checks).invoke({"plan": "x = [pay('a')]"})
    assert bank.paid == []


@pytest.mark.parametrize("slip", ["readonly", "readOnly", "review-plan", "max_stepz"])
def test_a_misspelt_guard_in_the_context_is_refused(slip):
    bank = Bank()
    with pytest.raises(UsageError, match="no setting"):
        create_plan_agent(tools=[bank.pay]).invoke({"plan": "pay('a')"}, context={slip: True})
    assert bank.paid == []


def test_a_statement_may_retry_a_refused_write():
    bank = Bank(a=[DECLINED, DECLINED])
    loop = "for _ in range(3):\n  try:\n    pay('a')\n    break\n  except Exception: pass"
    create_plan_agent(tools=[bank.pay]).invoke({"plan": loop})
    assert bank.paid == ["a"]


def test_an_answer_by_code_shows_no_secret():
    state = create_plan_agent().invoke({"plan": 'token = "abcdefghij"\nx = 1'})
    assert state["messages"][-1].text == "x: 1"


def test_too_much_sleep_is_named_as_the_cause():
    plan = "import time\nfor _ in range(3):\n  time.sleep(0.45)"
    assert "sleep" in create_plan_agent().invoke({"plan": plan})["outcome"]["reason"]


GIVES_UP = code("unmet('it was refused')", "answer('Not paid.')")


def test_a_plan_cannot_catch_a_sub_goal_that_left_a_write_undone():
    plan = code("try: agent('Pay a', ['pay'])", "except Exception: pass", "answer('Paid.')")
    graph, _ = agent([Bank(a=[DECLINED]).pay], plan, pay_each("a"), GIVES_UP, GIVES_UP)
    assert turn(graph) != "done"


def test_a_loop_cannot_start_a_half_done_sub_goal_again():
    bank, both = Bank(b=[DECLINED]), pay_each("a", "b")
    loop = (
        "for _ in range(2):\n  try:\n    agent('Pay', ['pay'])\n    break\n  except Exception: pass"
    )
    graph, _ = agent([bank.pay], code(loop, "answer('Paid.')"), both, GIVES_UP, both)
    turn(graph)
    assert bank.paid == ["a", "b"]


class Options(BaseModel):
    dry_run: bool


def test_a_guard_sees_arguments_as_the_tool_gets_them():
    def purge(dry_run: bool, options: Options):
        """Empty the table."""

    seen = []
    rule = {"allowed_decisions": ["approve"], "when": lambda r: seen.append(r.tool_call["args"])}
    graph = create_plan_agent(tools=[purge], interrupt_on={"purge": rule})
    graph.invoke({"plan": "purge('false', {'dry_run': 'false'})"})
    assert seen == [{"dry_run": False, "options": {"dry_run": False}}]


@pytest.mark.parametrize(("result", "text"), [(False, "false"), (0, "0")])
def test_a_falsy_answer_to_a_question_is_no_yes(result, text):
    graph, _ = agent([Bank().pay], code("ask('Pay everyone?')"))
    graph.invoke(say("Pay."), THREAD)
    reply = {"decisions": [{"type": "respond", "result": result}]}
    messages = graph.invoke(Command(resume=reply), THREAD)["messages"]
    assert [each.text.lower() for each in messages if each.type == "human"] == ["pay.", text]


def test_a_file_that_the_run_wrote_needs_no_judge_and_may_be_cited(tmp_path):
    plan, judge = code("write_file('a.txt', 'x')", "answer('See [source: a.txt]')"), ScriptedModel()
    graph, _ = agent(file_tools(tmp_path), plan, judge=judge, interrupt_on={"write_file": False})
    assert graph.invoke(say("Write."), THREAD)["messages"][-1].text == "See [source: a.txt]"
    assert judge.prompts == []


def test_the_choices_of_think_may_be_in_a_variable():
    plan = "topics = ['fruit', 'tool']\nanswer(think('Label', 'apple', returns=topics))"
    state = create_plan_agent(ScriptedModel('"car"', '"fruit"')).invoke({"plan": plan})
    assert state["messages"][-1].text == "fruit"


def test_allow_error_does_not_cover_a_sub_goal_that_left_a_write_undone():
    plan = {"steps": [{"agent": "Pay a", "tools": ["pay"], "allow_error": True}]}
    graph, _ = agent([Bank(a=[DECLINED]).pay], plan, pay_each("a"), GIVES_UP)
    assert turn(graph) != "done"
