"""What the next request may make of the writes that an unfinished turn left."""

from dataclasses import dataclass

import pytest
from langchain.tools import ToolRuntime

from planloom import ModelError
from tests.core.kit import OK, THREAD, agent, answer, python, say, status


@dataclass
class User:
    name: str


def test_a_question_before_trying_again_does_not_close_the_job():
    paid = []

    def pay(to: str) -> None:
        paid.append(to)

    replies = python("pay('a')"), ValueError("down"), "It failed.", python("pay('a')", "pay('b')")
    graph, _ = agent([pay], *replies, "Paid.", saved=True, goal_check=[OK] * 2)
    with pytest.raises(ModelError):
        graph.invoke(say("Pay a and b."), THREAD)
    graph.invoke(say("What happened?"), THREAD)
    assert (status(graph.invoke(say("Try again."), THREAD)), paid) == ("done", ["a", "b"])


def test_one_users_write_does_not_answer_anothers_call():
    def sign_up(runtime: ToolRuntime) -> str:
        return f"ticket of {runtime.context.name}"

    plain, meant = (python(f"answer({call})") for call in ("sign_up()", "again(sign_up())"))
    replies = python("sign_up()"), ValueError("down"), plain, meant
    graph, model = agent([sign_up], *replies, saved=True, context_schema=User, goal_check=[OK] * 3)
    with pytest.raises(ModelError):
        graph.invoke(say("Sign me up."), THREAD, context=User("li"))
    assert answer(graph.invoke(say("Me too."), THREAD, context=User("mia"))) == "ticket of mia"
    assert "perhaps for another user" in model.prompts[-1]
