"""What LangChain's tools can do, and how their calls appear in `messages`."""

import operator
from typing import Annotated, NotRequired

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import PIIMiddleware, ToolCallLimitMiddleware
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain.tools import ToolRuntime, tool
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.core.kit import THREAD, Shop, agent, answer, pause, python, reply, say, status
from tests.middleware.kit import calling, middleware, results, tool_calls

with_and_without_middleware = pytest.mark.parametrize(
    "hooks",
    [[], [middleware(wrap_tool_call=lambda _, r, handler: handler(r))]],
    ids=["bare", "wrapped"],
)


class Cart(AgentState):
    items: NotRequired[Annotated[list[str], operator.add]]
    last: NotRequired[str]
    secret: NotRequired[Annotated[str, PrivateStateAttr]]
    total: Annotated[NotRequired[int], OmitFromInput]


def add(item: str, runtime: ToolRuntime) -> Command:
    """Add to the cart."""
    done = ToolMessage(f"added {item}", tool_call_id=runtime.tool_call_id)
    return Command(update={"items": [item], "last": item, "secret": "s", "messages": [done]})


@read_only
def look(runtime: ToolRuntime) -> list:
    """What is in the cart."""
    return runtime.state["items"]


@with_and_without_middleware
def test_a_commands_update_is_seen_by_the_next_call_and_is_in_the_result(hooks):
    graph, _ = agent([add, look], state_schema=Cart, middleware=hooks)
    plan = 'said = [add(each) for each in "ab"]\nadd("c")\nanswer(f"{said} {sorted(look())}")'
    state = graph.invoke({"plan": plan, "items": ["0"]})
    assert answer(state) == "['added a', 'added b'] ['0', 'a', 'b', 'c']"
    assert (sorted(state["items"]), state["last"]) == (["0", "a", "b", "c"], "c")
    assert [each.name for each in results(state)] == ["add", "add", "add", "look"]


def test_private_keys_are_neither_taken_nor_given():
    graph, _ = agent([add], state_schema=Cart)
    state = graph.invoke({"plan": 'add("a")', "total": 5})
    assert ("secret" in state, "total" in state) == (False, False)
    assert {"items", "last"} == {*graph.get_input_jsonschema()["properties"]} & {
        *Cart.__annotations__
    } - {"messages"}


def test_an_update_is_applied_once_across_a_pause():
    graph, _ = agent(
        [add, *Shop().tools], state_schema=Cart, interrupt_on={"mail": True}, saved=True
    )
    graph.invoke({"plan": 'for each in "ab":\n    add(each)\n    mail(each)'}, THREAD)
    reply(graph, "yes")
    assert reply(graph, "yes")["items"] == ["a", "b"]


def test_a_command_that_steers_is_a_failure_with_a_remedy():
    def transfer() -> Command:
        """Hand over."""
        return Command(goto="sales", graph=Command.PARENT)

    state = agent([transfer])[0].invoke({"plan": "transfer()"})
    assert status(state) != "done"
    assert "only an `update`" in state["outcome"]["reason"]


@with_and_without_middleware
def test_the_messages_that_a_tool_sees_end_with_its_own_call(hooks):
    def whoami(runtime: ToolRuntime) -> bool:
        """Whether the last message is this call."""
        return runtime.state["messages"][-1].tool_calls[0]["id"] == runtime.tool_call_id

    graph, _ = agent([read_only(whoami)], middleware=hooks)
    assert answer(graph.invoke({"plan": "answer(str(whoami()))"})) == "True"


@with_and_without_middleware
def test_each_interrupt_in_a_tool_gets_its_own_answer(hooks):
    booked = []

    def book(who: str) -> str:
        """Book a table."""
        booked.append((who, interrupt(f"{who}: day?"), interrupt(f"{who}: time?")))
        return "booked"

    graph, _ = agent([book], middleware=hooks, saved=True)
    state = graph.invoke({"plan": '[book(who) for who in ("Li", "Bo")]'}, THREAD)
    for _ in range(4):
        state = reply(graph, pause(state).upper())
    assert sorted(booked) == [("Bo", "BO: DAY?", "BO: TIME?"), ("Li", "LI: DAY?", "LI: TIME?")]
    assert (status(state), len(results(state))) == ("done", 2)


@with_and_without_middleware
def test_return_direct_ends_the_run_with_the_tools_words(hooks):
    terms = tool("terms", description="The terms.", return_direct=True)(lambda: "EXACT")
    graph, model = agent([read_only(terms)], python("terms()"), middleware=hooks)
    assert (answer(graph.invoke(say())), len(model.requests)) == ("EXACT", 1)


@with_and_without_middleware
def test_a_handled_error_is_a_refusal_in_the_handlers_words(hooks):
    @tool
    def pay() -> str:
        """Pay."""
        raise ToolException("code 51")

    pay.handle_tool_error = lambda error: f"Declined ({error})"
    state = agent([pay], middleware=hooks)[0].invoke({"plan": "pay()"})
    assert (status(state), state["outcome"]["writes"]) == ("failed", [])
    assert [(each.text, each.status) for each in results(state)] == [
        ("Declined (code 51)", "error")
    ]


def test_the_models_cache_serves_plans_and_answers():
    shop, hook = Shop(), middleware(before_model=lambda *_: None)
    model = ScriptedModel(python('o = get_order("a")'), "It is 10.", cache=InMemoryCache())
    graph = create_plan_agent(model, shop.tools[:2], middleware=[hook])
    assert [answer(graph.invoke(say())) for _ in range(2)] == ["It is 10."] * 2
    assert (len(model.requests), shop.count("get_order")) == (2, 2)


def test_langchains_fake_model_can_call_tools():
    shop, model = Shop(), GenericFakeChatModel(messages=iter([calling("mail", text="hi"), "Sent."]))
    state = create_plan_agent(model, shop.tools).invoke(say())
    assert (answer(state), shop.mails) == ("Sent.", ["hi"])


def test_a_response_format_may_come_in_openais_wrapping():
    schema = {"type": "object", "required": ["n"]}
    form = {"type": "json_schema", "json_schema": {"name": "count", "schema": schema}}
    graph, _ = agent([], {"n": 1}, response_format=form)
    assert graph.invoke(say())["structured_response"] == {"n": 1}


def shown(state):
    return [
        (name, each.status)
        for (name, _), each in zip(tool_calls(state), results(state), strict=True)
    ]


@pytest.mark.parametrize(
    ("decision", "ending"), [("again", "success"), ("happened", "success"), ("skip", "error")]
)
def test_a_write_in_doubt_is_among_the_messages_and_is_settled_there(decision, ending):
    errors = [TimeoutError()]

    def pay() -> str:
        """Pay."""
        if errors:
            raise errors.pop()
        return "paid"

    graph, _ = agent([pay], saved=True)
    assert shown(graph.invoke({"plan": "pay()"}, THREAD)) == [("pay", "error")]
    assert shown(reply(graph, decision)) == [("pay", ending)]


@pytest.mark.parametrize(
    ("decision", "ending"),
    [({"type": "reject"}, "error"), ({"type": "respond", "message": "Done by hand."}, "success")],
)
def test_a_call_that_a_person_answered_is_among_the_messages(decision, ending):
    graph, _ = agent(Shop().tools, interrupt_on={"mail": True}, saved=True)
    graph.invoke({"plan": 'mail("hi")'}, THREAD)
    assert shown(reply(graph, {"decisions": [decision]})) == [("mail", ending)]


def test_every_call_in_the_stream_gets_its_result():
    limit = ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")
    graph, _ = agent(Shop().tools, middleware=[limit], name="clerk")
    stream = list(graph.stream({"plan": 'mail("a")\nmail("b")'}, stream_mode="messages"))
    state = {"messages": [message for message, _ in stream]}
    assert shown(state) == [("mail", "success"), ("mail", "error")]
    assert {metadata["lc_agent_name"] for _, metadata in stream} == {"clerk"}


def test_a_large_fan_out_shows_its_first_calls_and_a_count():
    graph, _ = agent(Shop().tools)
    texts = [m.text for m in results(graph.invoke({"plan": "[mail(str(n)) for n in range(50)]"}))]
    assert (len(texts), texts[-1]) == (21, "30 more calls")


def test_a_steps_status_changes_in_values_while_the_run_goes_on():
    graph, _ = agent(Shop().tools)
    stream = graph.stream({"plan": 'a = mail("a")\nb = mail("b")'}, stream_mode="values")
    seen = [[step["status"] for step in each.get("plan", {}).get("steps", ())] for each in stream]
    assert ["done", "running"] in seen


@pytest.mark.parametrize("hidden", [False, True])
def test_calls_are_in_the_tools_stream_unless_their_results_are_redacted(hidden):
    hooks = [PIIMiddleware("email", apply_to_tool_results=hidden)]
    stream = agent(Shop().tools, middleware=hooks)[0].stream(
        {"plan": 'mail("a")'}, stream_mode="tools"
    )
    assert [each["event"] for each in stream] == (
        [] if hidden else ["tool-started", "tool-finished"]
    )


@pytest.mark.filterwarnings("ignore")  # LangChain has deprecated this stream
def test_the_event_stream_has_the_calls():
    run = agent(Shop().tools)[0].stream_events({"plan": 'mail("a")'}, version="v3")
    assert [call.tool_name for call in run.tool_calls] == ["mail"]


def test_a_call_that_a_limit_ends_has_the_result_that_the_limit_gave_it():
    limit = ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")
    state = agent(Shop().tools, middleware=[limit])[0].invoke({"plan": 'mail("a")\nmail("b")'})
    assert "Do not" in results(state)[1].text and "run limit" in answer(state)


def test_a_parameter_named_runtime_is_injected_unless_it_has_a_type_of_its_own():
    @tool
    def whoami(greeting: str, runtime) -> str:
        """Greet the user."""
        return f"{greeting} {runtime.context['user']}"

    def hours(runtime: int) -> int:
        """A film's length in hours."""
        return runtime // 60

    plan = """answer(f"{whoami('Hi')} {hours(120)}")"""
    state = agent([whoami, hours])[0].invoke({"plan": plan}, context={"user": "Li"})
    assert answer(state) == "Hi Li 2"


def test_a_result_of_text_blocks_stays_so_in_its_message():
    blocks = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    state = agent([tool("notes", description="Notes.")(lambda: blocks)])[0].invoke(
        {"plan": "notes()"}
    )
    assert results(state)[0].content == blocks


@with_and_without_middleware
def test_a_graph_inside_a_tool_has_the_runs_recursion_limit(hooks):
    loop = StateGraph(int).add_node("up", lambda n: n + 1).set_entry_point("up")
    inner = loop.add_conditional_edges("up", lambda n: "up" if n < 40 else "__end__").compile()

    @read_only
    def count(runtime: ToolRuntime) -> list:
        """Count."""
        return [inner.invoke(0), inner.invoke(0, runtime.config)]

    graph, _ = agent([count], middleware=hooks)
    assert answer(graph.invoke({"plan": "answer(str(count()))"})) == "[40, 40]"
    assert status(graph.invoke({"plan": "count()"}, {"recursion_limit": 30})) == "failed"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "declared", [ToolMessage, Command, Command[str], ToolMessage | str, list[Command | ToolMessage]]
)
def test_a_message_or_a_command_is_not_listed_as_the_type_of_a_result(declared):
    def note():
        """Take a note."""

    note.__annotations__["return"] = declared
    graph, model = agent([note], "Hello.")
    graph.invoke(say())
    assert "note() [writes]: Take a note." in model.prompts[0]
