import pytest

from planloom import ModelError
from planloom.llm.client import PromptTooLongError
from tests.providers.wire import *

WHOLE = {CLAUDE: anthropic("Hi."), GEMINI: gemini("Hi."), RESPONSES: responses("Hi.")}


def error(status, code, message="no", **more):
    return Json(status, {"error": {"code": code, "message": message, **more}})


def in_stream(code, message="no"):
    return [delta(content="Ha"), {"choices": [], "error": {"code": code, "message": message}}]


def in_claudes_stream(kind):
    return [anthropic("")[0], {"type": "error", "error": {"type": kind, "message": "no"}}]


def in_flight(reason):
    return error(
        402, 402, metadata={"limit_source": "openrouter_in_flight_budget", "reason": reason}
    )


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        (ROUTER, in_stream(502)),
        (ROUTER, in_stream(429)),
        (GPT, in_stream("server_error")),
        (QWEN, in_stream("internal_error")),
        (CLAUDE, in_claudes_stream("overloaded_error")),
        (CLAUDE, in_claudes_stream("rate_limit_error")),
        (GEMINI, [{"error": {"code": 503, "message": "busy", "status": "UNAVAILABLE"}}]),
        (RESPONSES, responses("Ha", "failed", error={"code": "server_error", "message": "no"})),
        (RESPONSES, [{"type": "error", "code": "rate_limit_exceeded", "message": "no"}]),
        (DEEPSEEK, [": keep-alive"]),
        (CLAUDE, error(529, None)),
        (GEMINI, error(503, 503)),
        (QWEN, error(429, "insufficient_quota", "You exceeded your current quota")),
        (ROUTER, in_flight("in_flight_budget_exhausted")),
    ],
)
async def test_a_transient_error_is_retried(serve, waits, name, fault):
    server = serve(fault, WHOLE.get(name, openai("Hi.")))
    ear = Ear()
    assert (await ask(server.model(name), ear=ear))["text"] == ear.text == "Hi."
    assert (len(server.requests), len(waits)) == (2, 1)


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        (GPT, error(429, "insufficient_quota"), "no quota"),
        (QWEN, error(429, "insufficient_quota", "Free allocated quota exceeded."), "no quota"),
        (QWEN, error(400, "Arrearage"), "no quota"),
        (ROUTER, in_flight("weight_exceeds_budget"), "no quota"),
        (ROUTER, in_stream(402), "no quota"),
        (CLAUDE, error(400, None, "Your credit balance is too low"), "no quota"),
        (CLAUDE, error(401, None, f"bad key {KEY}"), "refused the API key"),
        (GEMINI, error(403, 403, f"bad key {KEY}"), "refused the API key"),
        (GEMINI, error(404, 404), "not found"),
        (QWEN, in_stream("data_inspection_failed"), "refused the content"),
        (CLAUDE, in_claudes_stream("invalid_request_error"), "failed"),
    ],
)
async def test_a_lasting_error_is_named_at_once_without_the_key(serve, name, fault, cause):
    server = serve(fault)
    with pytest.raises(ModelError, match=cause) as raised:
        await ask(server.model(name))
    assert len(server.requests) == 1
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        (GPT, error(400, "context_length_exceeded")),
        (DEEPSEEK, error(400, None, "This model's maximum context length is 9 tokens")),
        (QWEN, error(400, None, "Range of input length should be [1, 9]")),
        (CLAUDE, error(400, None, "prompt is too long: 10 tokens > 9 maximum")),
        (GEMINI, error(400, 400, "The input exceeds the maximum number of tokens allowed")),
    ],
)
async def test_a_prompt_that_is_too_long_is_told_apart(serve, name, fault):
    with pytest.raises(PromptTooLongError):
        await ask(serve(fault).model(name))


async def test_a_throttle_is_waited_out_for_over_a_minute_and_no_longer(serve, waits):
    with pytest.raises(ModelError, match="limiting requests"):
        await ask(serve(error(429, "limit_requests")).model(QWEN))
    assert 60 < sum(waits) <= 90


@pytest.mark.parametrize("name", [QWEN, CLAUDE, GEMINI])
async def test_with_no_retries_a_request_is_sent_once(serve, name):
    server = serve(error(429, 429))
    with pytest.raises(ModelError, match="limiting requests"):
        await ask(server.model(name), model_retries=0)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        (GPT, Json(429, {}, {"Retry-After": "34"})),
        (CLAUDE, Json(429, {}, {"retry-after-ms": "34000"})),
        (GEMINI, error(429, 429, "over the token limit", details=[{}, {"retryDelay": "34s"}])),
    ],
)
async def test_the_wait_that_a_provider_asks_for_is_obeyed(serve, waits, name, fault):
    await ask(serve(fault, WHOLE.get(name, openai("Hi."))).model(name))
    assert waits == [34]


@pytest.mark.parametrize(
    ("name", "alive"), [(DEEPSEEK, ": keep-alive"), (CLAUDE, {"type": "ping"})]
)
async def test_keep_alives_are_not_silence(serve, name, alive):
    server = serve([alive, 0.1] * 12 + WHOLE.get(name, openai("Hi.")))
    assert (await ask(server.model(name), model_timeout=1, model_retries=0))["text"] == "Hi."


@pytest.mark.parametrize(
    ("name", "events"),
    [(DEEPSEEK, [9.0]), (CLAUDE, [9.0]), (GEMINI, [9.0]), (DEEPSEEK, [": alive", 0.02] * 400)],
    ids=["openai", "anthropic", "gemini", "only keep-alives"],
)
async def test_a_model_that_never_answers_is_given_up(serve, name, events):
    server = serve(events + WHOLE.get(name, openai("Hi.")))
    with pytest.raises(ModelError, match="did not answer in time"):
        await ask(server.model(name), model_timeout=0.2, model_retries=0)
