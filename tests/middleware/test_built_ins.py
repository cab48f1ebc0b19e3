"""LangChain's own middleware. PII, approval and limits on calls have files of their own."""

import sys
from types import SimpleNamespace

import pytest
from langchain.agents.middleware import (
    AutoModeMiddleware,
    ContextEditingMiddleware,
    FilesystemFileSearchMiddleware,
    LLMToolEmulator,
    LLMToolSelectorMiddleware,
    ModelCallLimitMiddleware,
    ModelChoice,
    ModelFallbackMiddleware,
    ModelRefusalMiddleware,
    ModelRetryMiddleware,
    ModelRouterMiddleware,
    ShellToolMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
    ToolSearchMiddleware,
)
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

from planloom import ModelError, create_plan_agent
from planloom.testing import ScriptedModel
from tests.core.kit import OK, THREAD, Shop, agent, answer, python, reply, say, status
from tests.middleware.kit import APPROVE, ToolCaller, results

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
LOOK = python('o = get_order("a")')


def test_a_limit_on_model_calls_counts_those_inside_a_plan():
    plan = python('for i in "abc":', '    mail(think(f"Write about {i}"))')
    shop, limit = Shop(), ModelCallLimitMiddleware(run_limit=3)
    graph, model = agent(shop.tools, plan, "One.", "Two.", "Three.", middleware=[limit])
    state = graph.invoke(say())
    assert (len(model.requests), shop.mails, status(state)) == (3, ["One.", "Two."], "partial")
    assert "limits exceeded" in answer(state)


def test_a_limit_on_model_calls_holds_when_they_overlap():
    plan = python('texts = [think(f"Write about {i}") for i in range(12)]')
    model = ScriptedModel(plan, default="Text.", delay=0.01)
    graph = create_plan_agent(model, middleware=[ModelCallLimitMiddleware(run_limit=4)])
    assert (status(graph.invoke(say())), len(model.requests)) == ("partial", 4)


def test_a_limit_on_model_calls_does_not_count_tool_calls():
    plan = python('os = [get_order(i) for i in "abc"]', "answer(str(len(os)))")
    graph, _ = agent(Shop().tools[:2], plan, middleware=[ModelCallLimitMiddleware(run_limit=1)])
    assert answer(graph.invoke(say())) == "3"


def test_a_retry_goes_by_the_providers_own_exception():
    retry = ModelRetryMiddleware(retry_on=(KeyError,), initial_delay=0)
    graph, _ = agent([], KeyError("flaky"), "Hello.", middleware=[retry])
    assert answer(graph.invoke(say())) == "Hello."


def test_a_retry_that_gives_up_is_no_success_and_no_result():
    shop, retry = Shop(), ModelRetryMiddleware(max_retries=1, initial_delay=0)
    model = ScriptedModel(python('mail(think("Write it"))'), default=ConnectionError("down"))
    state = create_plan_agent(model, shop.tools, middleware=[retry]).invoke(say())
    assert (status(state), shop.mails, len(model.requests)) == ("partial", [], 3)


def test_a_fallback_model_plans_and_answers():
    spare, broken = ScriptedModel(LOOK, "It is 10."), ScriptedModel(default=ValueError("gone"))
    graph = create_plan_agent(broken, Shop().tools[:2], middleware=[ModelFallbackMiddleware(spare)])
    assert answer(graph.invoke(say())) == "It is 10."
    with pytest.raises(ModelError):
        graph.invoke(say())


def test_a_refusal_can_be_an_error():
    metadata = {"stop_reason": "refusal", "model_provider": "anthropic"}
    model = ToolCaller(reply=lambda _: AIMessage("No.", response_metadata=metadata))
    with pytest.raises(ModelRefusalError):
        create_plan_agent(model, middleware=[ModelRefusalMiddleware()]).invoke(say())


def test_a_router_chooses_the_model():
    choices = {n: ModelChoice(ScriptedModel(f"I am {n}."), n) for n in ("small", "large")}
    verdict = SimpleNamespace(choices={"model_route": SimpleNamespace(choice="large")})
    router = ModelRouterMiddleware(
        choices=choices, instructions="Choose.", classifier=RunnableLambda(lambda _: verdict)
    )
    assert answer(agent([], "unused", middleware=[router])[0].invoke(say())) == "I am large."


def test_auto_mode_blocks_the_risky_calls_of_a_plan():
    def classify(asked):
        risk = asked["state"]["tool_call"]["args"]["amount"] / 100
        return SimpleNamespace(nouls={"is_risky": SimpleNamespace(noul=risk)})

    shop = Shop()
    guard = AutoModeMiddleware(tools=["refund"], classifier=RunnableLambda(classify))
    state = agent(shop.tools, middleware=[guard])[0].invoke(
        {"plan": 'refund("a", 5)\nrefund("b", 90)'}
    )
    assert (shop.refunds, status(state)) == ([("a", 5)], "partial")


def test_a_summary_takes_the_place_of_old_messages():
    summary = SummarizationMiddleware(
        ScriptedModel(default="SUMMARY"), trigger=("messages", 4), keep=("messages", 1)
    )
    graph, model = agent([], "One.", "Two.", "Three.", middleware=[summary], saved=True)
    for text in ("first", "second", "third"):
        state = graph.invoke(say(text), THREAD)
    assert [word in model.prompts[2] for word in ("SUMMARY", "second", "third")] == [1, 0, 1]
    assert [each.text for each in state["messages"][1:]] == ["third", "Three."]


def test_a_summary_in_the_middle_of_a_turn_keeps_the_goal_and_the_results():
    summary = SummarizationMiddleware(
        ScriptedModel(default="SUMMARY"), trigger=("messages", 4), keep=("messages", 2)
    )
    plan = python('os = [get_order(i) for i in "abc"]')
    graph, model = agent(Shop().tools[:2], plan, "60.", middleware=[summary])
    assert answer(graph.invoke(say("Add up the orders."))) == "60."
    assert ("Add up the orders." in model.prompts[1], "30" in model.prompts[1]) == (True, True)


def test_context_editing_leaves_the_newest_results():
    graph, model = agent(Shop().tools[:2], LOOK, "10.", middleware=[ContextEditingMiddleware()])
    assert (answer(graph.invoke(say())), "total" in model.prompts[1]) == ("10.", True)


def test_a_todo_list_can_be_written_again_and_again():
    def todos(state):
        return f"write_todos([{{'content': 'Look', 'status': '{state}'}}])"

    plan = python(todos("pending"), todos("completed"), todos("pending"), todos("completed"))
    graph, model = agent([], plan, "Done.", middleware=[TodoListMiddleware()])
    state = graph.invoke(say())
    assert state["todos"] == [{"content": "Look", "status": "completed"}]
    assert (status(state), len(results(state))) == ("done", 4)
    assert "## `write_todos`" in model.prompts[0]


def test_a_selector_chooses_by_the_goal_in_every_round():
    asked = []

    class Selector(ScriptedModel):
        def with_structured_output(self, *_, **__):
            return RunnableLambda(lambda m: asked.append(m[-1].text) or {"tools": ["get_order"]})

    selector = LLMToolSelectorMiddleware(model=Selector())
    graph, model = agent(Shop().tools, LOOK, "It is 10.", middleware=[selector])
    graph.invoke(say("Find a."))
    assert asked == ["Find a.", "Find a."]
    assert ("get_order(" in model.prompts[0], "refund(" in model.prompts[0]) == (True, False)


def test_a_tool_that_a_search_has_found_can_be_called():
    shop, search = Shop(), ToolSearchMiddleware(searchable_tools=["refund"])
    replies = (python('print(tool_search("refund"))'), python('refund("a", 1)'), "Refunded.")
    graph, model = agent(shop.tools, *replies, middleware=[search])
    assert (status(graph.invoke(say())), shop.refunds) == ("done", [("a", 1)])
    assert ["Refund an order" in each[0].text for each in model.requests] == [False, True, True]


def test_an_emulated_write_is_not_made():
    shop, emulator = Shop(), LLMToolEmulator(model=ScriptedModel({"receipt": "FAKE"}))
    graph, _ = agent(shop.tools, middleware=[emulator])
    state = graph.invoke({"plan": 'answer(refund("a", 1)["receipt"])'})
    assert (answer(state), shop.calls) == ("FAKE", [])


def test_a_retry_of_a_read_is_not_multiplied_by_our_own():
    shop = Shop()
    shop.broken["a"] = ConnectionError("down")
    graph, _ = agent(shop.tools, middleware=[ToolRetryMiddleware(max_retries=2, initial_delay=0)])
    state = graph.invoke({"plan": 'get_order("a")'})
    assert (status(state), shop.count("get_order")) == ("failed", 3)


def test_the_planner_reads_an_error_as_the_middleware_words_it():
    shop = Shop()
    shop.broken["a"] = KeyError("secret_table")
    hide = ToolErrorMiddleware(lambda *_: "No such order.")
    critic = ScriptedModel(default=OK)
    graph, model = agent(shop.tools[:2], LOOK, "Sorry.", critic=critic, middleware=[hide])
    graph.invoke(say())
    assert ("No such order" in model.prompts[1], "secret_table" in model.prompts[1]) == (1, 0)


def test_files_can_be_searched_in_a_read_only_run(tmp_path):
    (tmp_path / "notes.md").write_text("Error: a needle", encoding="utf-8")
    search = FilesystemFileSearchMiddleware(root_path=str(tmp_path), use_ripgrep=False)
    graph, _ = agent([], middleware=[search], read_only=True)
    assert "notes.md" in answer(graph.invoke({"plan": 'answer(grep_search("needle"))'}))


@pytest.mark.skipif(sys.platform == "win32", reason="it runs bash")
def test_a_shell_keeps_its_session_and_runs_each_command(tmp_path):
    graph, _ = agent([], middleware=[ShellToolMiddleware(tmp_path)], saved=True)
    plan = 'shell("N=x")\nshell("echo $N >> log")\nshell("echo $N >> log")'
    assert status(graph.invoke({"plan": plan}, THREAD)) == "done"
    assert (tmp_path / "log").read_text(encoding="utf-8") == "x\nx\n"


@pytest.mark.skipif(sys.platform == "win32", reason="it runs bash")
def test_a_shell_command_can_wait_for_approval(tmp_path):
    shell = ShellToolMiddleware(tmp_path)
    graph, _ = agent([], middleware=[shell], interrupt_on={"shell": True}, saved=True)
    graph.invoke({"plan": 'shell("echo x >> log")'}, THREAD)
    assert not (tmp_path / "log").exists()
    assert (status(reply(graph, APPROVE)), (tmp_path / "log").exists()) == ("done", True)
