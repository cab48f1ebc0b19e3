"""What middleware says in the place of a read that failed is data only if it is a fallback."""

import pytest
from langchain_core.messages import ToolMessage

from planloom import read_only
from planloom.testing import ScriptedModel
from tests.core.kit import OK, Shop, agent, status
from tests.middleware.kit import middleware

MAIL = {"plan": "mail(report())"}


@read_only
def report() -> str:
    """The report."""
    raise KeyError("quarterly figures")


def saying(words):
    def wrap(_, request, handler):
        try:
            return handler(request)
        except Exception as error:
            return ToolMessage(words.replace("ERROR", str(error)), tool_call_id="any")

    return [middleware(wrap_tool_call=wrap)]


@pytest.mark.parametrize(
    "words", ["Tool error: check your input.", "Oops (ERROR)", '{"ok": false}', "查询失败"]
)
def test_an_error_in_other_words_reaches_no_write(words):
    shop = Shop()
    state = agent([report, *shop.tools], middleware=saying(words))[0].invoke(MAIL)
    assert (status(state), shop.mails) == ("failed", [])


@pytest.mark.parametrize("words", ["Sales rose.", '{"id":1,"status":"failed"}', "[]"])
def test_a_fallback_is_the_result(words):
    shop = Shop()
    state = agent([report, *shop.tools], middleware=saying(words))[0].invoke(MAIL)
    assert (status(state), shop.mails) == ("done", [words])


@pytest.mark.parametrize("verdict", [OK, {"ok": False, "reason": "it is an apology"}])
def test_the_critic_reads_words_that_code_cannot_place(verdict):
    shop, critic = Shop(), ScriptedModel(default=verdict)
    graph, _ = agent([report, *shop.tools], middleware=saying("One moment."), critic=critic)
    graph.invoke(MAIL)
    assert shop.mails == ["One moment."] * verdict["ok"]


def test_an_error_status_outlasts_a_wrapper_that_rebuilds_the_message():
    @read_only
    def report() -> ToolMessage:
        """The report."""
        return ToolMessage("Come back on Monday.", tool_call_id="any", status="error")

    def rebuild(_, request, handler):
        return ToolMessage(handler(request).content, tool_call_id="any")

    shop, hooks = Shop(), [middleware(wrap_tool_call=rebuild)]
    state = agent([report, *shop.tools], middleware=hooks)[0].invoke(MAIL)
    assert (status(state), shop.mails) == ("failed", [])
