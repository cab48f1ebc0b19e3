"""A supervisor with two sub-agents as its tools, one of which needs approval to send mail."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from tests.core.kit import THREAD, answer, asked, reply, say

DRAFT = {"to": "li", "text": "We meet at 9."}


def office(kit, done):
    @tool
    def add_event(hour: int) -> str:
        """Put a meeting in the calendar."""
        done.append(hour)
        return "added"

    @tool
    def send_mail(to: str, text: str) -> str:
        """Send a mail."""
        done.append(text)
        return "sent"

    calendar = kit.create(kit.model(("add_event", {"hour": 9}), "It is at 9."), [add_event])
    approval = HumanInTheLoopMiddleware({"send_mail": True})
    mailer = kit.create(
        kit.model(("send_mail", DRAFT), "Li has been told."), [send_mail], middleware=[approval]
    )

    @tool
    def schedule(request: str) -> str:
        """Arrange a meeting."""
        return answer(calendar.invoke(say(request)))

    @tool
    def write_to(request: str) -> str:
        """Write to someone."""
        return answer(mailer.invoke(say(request)))

    model = kit.model(
        ("schedule", {"request": "Meet at 9"}), ("write_to", {"request": "Tell Li"}), "All set."
    )
    return kit.create(model, [schedule, write_to], checkpointer=InMemorySaver())


EDIT = {"name": "send_mail", "args": DRAFT | {"text": "At 9, please."}}


@pytest.mark.parametrize(
    ("decision", "sent"),
    [({"type": "approve"}, DRAFT), ({"type": "edit", "edited_action": EDIT}, EDIT["args"])],
    ids=["approve", "edit"],
)
def test_a_sub_agents_question_reaches_the_user_and_nothing_is_done_twice(kit, decision, sent):
    done = []
    graph = office(kit, done)
    assert (asked(graph.invoke(say("Arrange a meeting with Li."), THREAD)), done) == ([DRAFT], [9])
    state = reply(graph, {"decisions": [decision]})
    assert (done, answer(state)) == ([9, sent["text"]], "All set.")
    assert "Li has been told." in kit.prompts[-1]
