import random
from typing import ClassVar

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from planloom.llm.client import Models
from planloom.llm.tokens import size_of
from planloom.testing import ScriptedModel
from tests.providers.wire import *

pytestmark = pytest.mark.usefixtures("waits")


class Chunks(BaseChatModel):
    """Each of its `messages` is a list of the contents to stream."""

    messages: object
    _llm_type: ClassVar = "chunks"

    def _generate(self, *_, **__):
        raise NotImplementedError

    def _stream(self, *_, **__):
        for content in next(self.messages):
            yield ChatGenerationChunk(message=AIMessageChunk(content=content))


def chunks(*replies):
    return Chunks(messages=iter(replies))


@pytest.mark.parametrize(
    ("name", "events"),
    [
        (GPT, openai),
        (DEEPSEEK, openai),
        (CLAUDE, anthropic),
        (GEMINI, gemini),
        (RESPONSES, responses),
    ],
)
async def test_each_api_gives_its_text_usage_and_message(serve, name, events):
    ear = Ear()
    reply = await ask(serve(events("你好 there")).model(name), ear=ear)
    assert reply["text"] == reply["message"].text == ear.text == "你好 there"
    assert (reply["problem"], reply["tool_calls"]) == (None, [])
    assert reply["usage"]["total_tokens"] == reply["message"].usage_metadata["total_tokens"] == 12


def incomplete(reason):
    return responses("Half", "incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("name", "events", "problem"),
    [
        (GPT, openai("Half", "length"), "output limit"),
        (CLAUDE, anthropic("Half", "max_tokens"), "output limit"),
        (GEMINI, gemini("Half", "MAX_TOKENS"), "output limit"),
        (RESPONSES, incomplete("max_output_tokens"), "output limit"),
        (GPT, openai("Half", "content_filter"), "content filter"),
        (GEMINI, gemini("Half", "RECITATION"), "content filter"),
        (RESPONSES, incomplete("content_filter"), "content filter"),
        (CLAUDE, anthropic("Half", "model_context_window_exceeded"), "window was full"),
        (CLAUDE, anthropic("Half", "refusal"), "refused"),
        (GEMINI, gemini("Half", "SAFETY"), "refused"),
        (GEMINI, [{"promptFeedback": {"blockReason": "SAFETY"}}], "refused"),
        (GPT, [delta(refusal="Not "), delta(refusal="that."), delta("stop")], "refused: Not that."),
    ],
)
async def test_an_ending_that_no_retry_cures_is_the_replys_problem(serve, name, events, problem):
    server = serve(events)
    reply = await ask(server.model(name))
    assert problem in reply["problem"]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "events", "finish"),
    [
        (DEEPSEEK, openai, "insufficient_system_resource"),
        (ROUTER, openai, "error"),
        (ROUTER, openai, "a_reason_nobody_knows"),
        (GEMINI, gemini, "MALFORMED_FUNCTION_CALL"),
        (GPT, openai, None),
        (CLAUDE, anthropic, None),
        (GEMINI, gemini, None),
    ],
)
async def test_a_reply_that_was_broken_off_is_asked_for_again(serve, name, events, finish):
    ear = Ear()
    reply = await ask(serve(events("Half", finish), events("Whole.")).model(name), ear=ear)
    assert (reply["text"], ear.text, reply["problem"]) == ("Whole.", "Whole.", None)


@pytest.mark.parametrize(("may_restart", "tries"), [(True, 4), (False, 1)])
async def test_a_reply_that_stays_broken_has_a_problem_and_every_try_is_counted(
    serve, may_restart, tries
):
    server = serve(openai("Half", "insufficient_system_resource"))
    reply = await ask(server.model(DEEPSEEK), ear=Ear(may_restart))
    assert reply["problem"] == "the provider broke it off (insufficient_system_resource)"
    assert (len(server.requests), reply["usage"]["total_tokens"]) == (tries, 12 * tries)


@pytest.mark.parametrize("finish", ["eos", "STOP", "end_turn"])
async def test_a_servers_own_word_for_a_normal_end_is_no_problem(serve, finish):
    assert (await ask(serve(openai("Hi.", finish)).model("vllm:m")))["problem"] is None


async def test_running_totals_of_usage_are_not_added_up(serve):
    events = [delta(content="a", usage=(10, n)) for n in (1, 2, 3)] + [delta("stop", (10, 3))]
    usage = (await ask(serve(events).model(QWEN)))["usage"]
    assert usage == {"input_tokens": 10, "output_tokens": 3, "total_tokens": 13}


def calling(arguments):
    first = {"index": 0, "id": "a", "function": {"name": "look", "arguments": ""}}
    second = {"index": 1, "id": "b", "function": {"name": "pay", "arguments": ""}}
    rest = [{"index": 1, "function": {"arguments": piece}} for piece in arguments]
    calls = [delta(tool_calls=[call]) for call in (first, second, *rest)]
    return [delta(content="Paying."), *calls, delta("tool_calls")]


async def test_native_tool_calls_come_whole_and_their_words_are_no_answer(serve):
    note = "n" * 200
    reply = await ask(serve(calling(f'{{"sum": 1250, "note": "{note}"}}')).model(GPT))
    pay = {"name": "pay", "args": {"sum": 1250, "note": note}}
    assert reply["tool_calls"] == [{"name": "look", "args": {}}, pay]
    assert (reply["text"], reply["problem"]) == ("", None)


@pytest.mark.parametrize("arguments", ['{"sum": 12', "sum=1250", "[1250]"])
async def test_no_call_of_a_batch_runs_if_one_is_malformed(serve, arguments):
    reply = await ask(serve(calling(arguments)).model(GPT))
    assert "tool call" in reply["problem"]
    assert (reply["text"], reply["tool_calls"]) == ("", [])


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        (" <think>\nhm\n</think>\n\nYes.", "Yes."),
        ("<think>a</think> <think>b</think>Yes.", "Yes."),
        ("<think>Is `</think>` a tag?</think>Yes.", "Yes."),
        ("hm\n</think>\nYes.", "Yes."),
        ("I could pay, but no.</think>好。", "好。"),
        ("```plan\npay()\n```</think>```plan\nlook()\n```", "```plan\nlook()\n```"),
        ('I could send "pay()"</think>', ""),
        ("hm</think>It ends with </think> there.", "It ends with </think> there."),
        ("Like so:\n<think>\nsteps\n</think>\nthen the answer.", None),
        ("用`</think>`结束。", None),
        ('parts = text.split("</think>")', None),
        ("<th", None),
    ],
)
async def test_reasoning_is_left_out_however_the_stream_is_split(said, meant):
    meant, rng = said if meant is None else meant, random.Random(said)
    splits = [[], range(1, len(said)), *(sorted(rng.sample(range(len(said)), 3)) for _ in range(8))]
    for cuts in splits:
        pieces = [said[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        reply = await ask(chunks(pieces), ear=(ear := Ear()))
        assert (reply["text"], reply["message"].text, ear.text) == (meant, meant, meant), pieces


async def test_a_reply_that_ends_inside_its_reasoning_has_no_text():
    reply = await ask(ScriptedModel("<think>I could pay"))
    assert (reply["text"], reply["message"].text) == ("", "")
    assert "reasoning" in reply["problem"]


async def test_once_a_model_has_left_out_the_opening_tag_its_text_is_held_back():
    thinking = ["a secret", " thought</th", "ink>", "Yes."]
    models = Models(chunks(thinking, thinking, ["No ", "thought."]), {})
    await ask(models)
    for meant in ("Yes.", "No thought."):
        reply = await ask(models, ear=(ear := Ear()))
        assert reply["text"] == ear.ever == meant


async def test_blocks_and_citations_survive_a_long_stream():
    cited = {"type": "text", "text": "", "index": 1, "annotations": [{"type": "citation"}]}
    pieces = [[{"type": "reasoning", "reasoning": "hm", "index": 0}]]
    pieces += [[{"type": "text", "text": t, "index": 1}] for t in ["<think>x</think>", *"ab" * 150]]
    reply = await ask(chunks([*pieces, [cited]]))
    assert reply["message"].content == [pieces[0][0], cited | {"text": "ab" * 150}]


async def test_a_model_that_does_not_stream_is_read_in_the_same_way():
    class Whole(BaseChatModel):
        _llm_type = property(lambda _: "whole")

        def _generate(self, *_, **__):
            message = AIMessage("<think>x</think>Half", response_metadata={"done_reason": "length"})
            return ChatResult(generations=[ChatGeneration(message=message)])

    reply = await ask(Whole(), ear=(ear := Ear()))
    assert (reply["text"], ear.text) == ("Half", "Half")
    assert "output limit" in reply["problem"]


async def test_the_models_cache_keeps_whole_replies_only(serve):
    server = serve(openai("Half", "length"), openai("<think>x</think>Use </think> there."))
    model = server.model(GPT, cache=InMemoryCache())
    await ask(model)
    for tokens in (12, 0):
        reply = await ask(model, ear=(ear := Ear()))
        assert reply["text"] == ear.text == "Use </think> there."
        assert (reply["usage"]["total_tokens"], len(server.requests)) == (tokens, 2)
    await ask(model, "Another question")
    await ask(model, given={"options": {"temperature": 1}})
    assert len(server.requests) == 4


def test_an_image_has_a_flat_size_and_a_calls_arguments_count():
    def image(size):
        return size_of([HumanMessage([{"type": "image", "base64": "A" * size}])])

    assert 1000 < image(10) == image(10**6) < 2000
    call = {"name": "write", "args": {"text": "word " * 600}, "id": "1"}
    assert size_of([AIMessage("", tool_calls=[call])]) > 1000
