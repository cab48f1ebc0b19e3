import socket
import time
import traceback

import pytest
from langchain_openai import ChatOpenAI

from planloom import ModelError, chat_model, create_plan_agent
from tests.core.kit import *
from tests.endpoint import Endpoint, Refusal, Stream

KEY = "sk-not-a-real-key-123456"


def on(endpoint, tools=(), **options):
    return create_plan_agent(chat_model("m", base_url=endpoint.url, api_key=KEY), tools, **options)


def test_a_name_a_url_and_a_key_are_enough_and_the_request_is_plain(shop, monkeypatch):
    with Endpoint(plan(step("x", "nope")), plan(IDS), "Three.") as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        state = create_plan_agent("qwen3:8b", shop.tools).invoke(say())
    assert answer(state) == "Three."
    assert {name for r in endpoint.requests for name in r} == {
        "model",
        "messages",
        "stream",
        "stream_options",
    }
    assert (endpoint.requests[0]["model"], endpoint.headers[0]["Authorization"]) == (
        "qwen3:8b",
        f"Bearer {KEY}",
    )
    assert (state["usage"]["calls"], state["usage"]["total_tokens"]) == (4, endpoint.tokens)
    assert (len(endpoint.requests), len(endpoint.claim_checks)) == (3, 1)


def test_a_users_own_chat_model_reports_usage_too():
    with Endpoint("Hi.") as endpoint:
        model = ChatOpenAI(model="m", base_url=endpoint.url, api_key=KEY)
        assert create_plan_agent(model).invoke(say())["usage"]["total_tokens"] == endpoint.tokens


def test_unknown_usage_is_not_zero():
    with Endpoint(Stream("Hi.", usage=False)) as endpoint:
        usage = on(endpoint).invoke(say())["usage"]
    assert (usage["calls"], usage["total_tokens"]) == (1, None)


@pytest.mark.parametrize(
    ("name", "variables", "url", "key"),
    [
        ("deepseek:deepseek-flash", {"DEEPSEEK_API_KEY": "d"}, "https://api.deepseek.com/v1", "d"),
        (
            "qwen:qwen-plus",
            {"DASHSCOPE_API_KEY": "q"},
            "https://dashscope.aliyuncs.com/compatible-mode/v1",
            "q",
        ),
        ("openrouter:a/b:free", {"OPENROUTER_API_KEY": "r"}, "https://openrouter.ai/api/v1", "r"),
        ("ollama:qwen3:8b", {}, "http://localhost:11434/v1", "none"),
        ("vllm:m", {}, "http://localhost:8000/v1", "none"),
        (
            "m",
            {"OPENAI_BASE_URL": "https://x.openai.azure.com"},
            "https://x.openai.azure.com/openai/v1",
            KEY,
        ),
    ],
)
def test_each_provider_gets_its_own_url_and_key(monkeypatch, name, variables, url, key):
    for variable, value in ({"OPENAI_API_KEY": KEY} | variables).items():
        monkeypatch.setenv(variable, value)
    model = chat_model(name)
    assert (model.openai_api_base, model.openai_api_key.get_secret_value()) == (url, key)
    assert model.model_name == name.split(":", 1)[-1]


def test_azure_is_reached_through_its_v1_api(monkeypatch):
    with Endpoint("Hi.") as endpoint:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", endpoint.url.removesuffix("/v1"))
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
        assert answer(create_plan_agent("azure:mine").invoke(say())) == "Hi."
    assert (endpoint.paths, endpoint.requests[0]["model"]) == (
        ["/openai/v1/chat/completions"],
        "mine",
    )


def test_no_key_is_named_when_a_model_is_first_needed(shop):
    graph = create_plan_agent("gpt-6-luna", shop.tools)
    assert status(graph.invoke(given(IDS))) == "done"
    with pytest.raises(ModelError, match="set OPENAI_API_KEY"):
        graph.invoke(say())


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (Refusal(401, f"Incorrect API key: {KEY}"), "refused the API key"),
        (Refusal(429, "pay up", "insufficient_quota"), "no quota"),
        (Refusal(402, "Insufficient Balance"), "no quota"),
        (Refusal(404, "no such model"), "not found"),
    ],
)
def test_a_fault_to_mend_is_raised_at_once_and_the_thread_resumes(refusal, cause, tmp_path):
    with Endpoint(refusal, "Hi.") as endpoint:
        graph = on(endpoint, checkpointer=tmp_path / "runs.db")
        with pytest.raises(ModelError, match=cause) as raised:
            graph.invoke(say(), THREAD)
        assert "\n" not in str(raised.value)
        assert KEY not in "".join(traceback.format_exception(raised.value))
        assert answer(graph.invoke(None, THREAD)) == "Hi."
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_an_endpoint_that_wants_a_key_says_that_none_is_set():
    with Endpoint(Refusal(401)) as endpoint, pytest.raises(ModelError, match="none is set"):
        create_plan_agent(chat_model("m", base_url=endpoint.url)).invoke(say())


def test_an_endpoint_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = chat_model("m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
        with pytest.raises(ModelError, match=r"at 127\.0\.0\.1:\d+ cannot be reached"):
            create_plan_agent(model, model_retries=0).invoke(say())


def test_retries_obey_retry_after():
    times = []

    def stamped(then):
        return lambda _: times.append(time.monotonic()) or then

    with Endpoint(stamped(Refusal(429, headers={"Retry-After": "1"})), stamped("Hi.")) as endpoint:
        assert answer(on(endpoint).invoke(say())) == "Hi."
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    "first",
    [
        Stream("Half an ans", finish=None),
        Stream("Half an ans", finish="length"),
        Stream("x", silence=3),
    ],
    ids=["stream cut", "output limit", "silence"],
)
def test_a_reply_that_is_not_whole_is_never_used(first):
    with Endpoint(first, "Whole.") as endpoint:
        assert answer(on(endpoint, model_timeout=1).invoke(say())) == "Whole."


def test_an_answer_cut_off_while_streaming_is_no_success(shop):
    cut = Stream("There are many orders. " * 5 + "In all there are thr", finish="length")
    with Endpoint(plan(IDS), cut) as endpoint:
        *_, (_, state) = on(endpoint, shop.tools).stream(say(), stream_mode=["messages", "values"])
    assert status(state) == "partial" and "cut off" in answer(state)


def test_reasoning_is_never_streamed(shop):
    with Endpoint(plan(IDS), "<think>" + "secret " * 9 + "</think>\n\nThree.") as endpoint:
        chunks = on(endpoint, shop.tools).stream(say(), stream_mode="messages")
        assert "".join(spoken(chunks)) == "Three."
