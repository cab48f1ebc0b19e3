import asyncio
import json
import os
import subprocess
import sys

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from openai import DefaultAsyncHttpxClient

from planloom.llm.client import Models, PromptTooLongError
from planloom.testing import ScriptedModel
from tests.providers.wire import *

APIS = [(GPT, openai), (CLAUDE, anthropic), (GEMINI, gemini)]
LONG = "word " * 4000


async def test_an_option_of_zero_is_sent(serve):
    server = serve(anthropic("Hi."))
    model = server.model("anthropic:claude-haiku-4-5", temperature=0, max_retries=0)
    await ask(model)
    assert (server.requests[0]["temperature"], model.max_retries) == (0, 0)


@pytest.mark.parametrize(
    ("name", "path"),
    [(RESPONSES, "responses"), (GPT, "chat/completions"), ("vllm:my-codex", "chat/completions")],
)
async def test_only_openais_responses_only_models_use_that_api(serve, name, path):
    server = serve(responses("Hi.") if path == "responses" else openai("Hi."))
    await ask(server.model(name))
    assert server.paths == [f"/v1/{path}"]


@pytest.mark.parametrize(
    ("name", "key"),
    [(OLLAMA, "max_tokens"), (DEEPSEEK, "max_tokens"), (GPT, "max_completion_tokens")],
)
async def test_the_output_limit_has_the_name_that_the_server_reads(serve, name, key):
    server = serve(openai("Hi."))
    await ask(server.model(name, max_tokens=50))
    assert {k: v for k, v in server.requests[0].items() if k.startswith("max_")} == {key: 50}


async def test_a_request_may_name_another_model_and_options(serve):
    server, usual = serve(openai("Hi.")), ScriptedModel()
    given = {"model": server.model(QWEN).bind(seed=7), "options": {"temperature": 0.5}}
    await ask(usual, given=given)
    (sent,) = server.requests
    assert (sent["seed"], sent["temperature"], usual.requests) == (7, 0.5, [])


@pytest.mark.parametrize(("role", "end_is_marked"), [("planner", True), ("critic", False)])
async def test_claude_caches_the_system_prompt_and_a_growing_conversation(
    serve, role, end_is_marked
):
    server = serve(anthropic("Hi."))
    messages = [SystemMessage(LONG), HumanMessage("a"), AIMessage("b"), HumanMessage("c")]
    await ask(server.model(CLAUDE), messages, role=role)
    (sent,) = server.requests
    marks = ["cache_control" in json.dumps(part) for part in (sent["system"], *sent["messages"])]
    assert marks == [True, False, False, end_is_marked]
    assert messages[-1].content == "c"


async def test_a_callers_own_cache_marks_are_the_only_ones(serve):
    server = serve(anthropic("Hi."))
    own = HumanMessage([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}])
    await ask(server.model(CLAUDE), [SystemMessage(LONG), own])
    assert json.dumps(server.requests).count("cache_control") == 1


@pytest.mark.parametrize(("name", "events"), [(GEMINI, gemini), (DEEPSEEK, openai)])
async def test_a_provider_that_caches_by_itself_gets_no_mark(serve, name, events):
    server = serve(events("Hi."))
    await ask(server.model(name), [SystemMessage(LONG), HumanMessage("a")])
    assert "cache" not in json.dumps(server.requests)


def load(server, window):
    others = {"name": "other:1b", "context_length": 99_000}
    server.pages["/api/ps"] = {
        "models": [others, {"name": "qwen3:latest", "context_length": window}]
    }


async def test_a_prompt_that_ollama_would_cut_is_not_sent(serve):
    load(server := serve(openai("Hi.")), 4096)
    models = Models(server.model(OLLAMA), {})
    assert await models.window("planner") == 4096
    with pytest.raises(PromptTooLongError):
        await ask(models, LONG)
    assert server.requests == []
    load(server, 16_384)
    assert (await ask(models, LONG))["text"] == "Hi."


@pytest.mark.parametrize("window", [4096, 16_384])
async def test_the_reply_of_a_model_that_was_not_loaded_waits_for_its_window(serve, window):
    server = serve(lambda: load(server, window) or openai("Hi.", usage=(4000, 2)))
    models, ear = Models(server.model(OLLAMA), {}), Ear()
    (result,) = await asyncio.gather(ask(models, LONG, ear=ear), return_exceptions=True)
    fits = window > 4096
    assert (isinstance(result, dict), ear.ever) == (fits, "Hi." if fits else "")
    assert await models.window("planner") == window


async def test_where_the_window_is_hidden_usage_shows_a_cut(serve):
    model = serve(*(openai("Hi.", usage=(read, 2)) for read in (4096, 300, 4500))).model(OLLAMA)
    for _ in range(2):
        with pytest.raises(PromptTooLongError):
            await ask(model, LONG)
    assert (await ask(model, LONG))["text"] == "Hi."


@pytest.mark.parametrize(("name", "events"), APIS)
def test_each_event_loop_has_connections_of_its_own_and_reuses_them(serve, caplog, name, events):
    server = serve(events("Hi."))
    model = server.model(name)
    shared = Models(model, {})

    async def turn(models):
        return [(await ask(models, model_retries=0))["text"] for _ in range(2)]

    for models in (shared, shared, Models(model, {})):
        assert asyncio.run(turn(models)) == ["Hi.", "Hi."]
    assert server.ports[::2] == server.ports[1::2] and len(set(server.ports)) == 3
    assert "Event loop is closed" not in caplog.text


async def test_a_users_own_http_client_is_kept(serve):
    server, seen = serve(openai("Hi.")), []

    async def note(request):
        seen.append(request.url.path)

    async with DefaultAsyncHttpxClient(event_hooks={"request": [note]}) as own:
        await ask(ChatOpenAI(model="m", base_url=server.url, api_key=KEY, http_async_client=own))
    assert seen == ["/chat/completions"]


FORKING = """
import os, signal, sys
from planloom import chat_model, create_plan_agent
graph = create_plan_agent(chat_model("m", base_url=sys.argv[1]), model_retries=0)
def turn():
    signal.alarm(60)
    print(graph.invoke({"messages": [("user", "Hello")]})["messages"][-1].text, flush=True)
turn()
if os.fork() == 0:
    turn()
    os._exit(0)
os.wait()
turn()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_does_not_share_its_parents_connection(serve):
    server = serve(openai("Hi."))
    output = subprocess.check_output([sys.executable, "-c", FORKING, server.url], text=True)
    assert output.split() == ["Hi."] * 3
    assert server.ports[0] == server.ports[2] != server.ports[1]
