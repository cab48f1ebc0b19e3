"""A fan-out against a service that throttles or is down. `retry_delay` scales the waits down."""

import time

import pytest

from benchmarks.unruly.service import http_error
from planloom import create_plan_agent, read_only
from tests.core.kit import THREAD, asked
from tests.promises.kit import ending

ITEMS = 90
PLANS = {
    "python": f"sent = [send(n) for n in range({ITEMS})]",
    "json": {"steps": [{"tool": "send", "for_each": [*range(ITEMS)], "args": {"n": "{{item}}"}}]},
}
pytestmark = pytest.mark.parametrize("dialect", PLANS)


def run(dialect, refuse, writes=True, retry_delay=0.004):
    """The last state, and the items that went through."""
    sent = []

    async def send(n: int) -> int:
        """Send an item."""
        refuse(len(sent))
        sent.append(n)
        return n

    tools = [send if writes else read_only(send)]
    graph = create_plan_agent(tools=tools, checkpointer=":memory:", retry_delay=retry_delay)
    return graph.invoke({"plan": PLANS[dialect]}, THREAD), sorted(sent)


@pytest.mark.parametrize("writes", [False, True], ids=["reads", "writes"])
@pytest.mark.parametrize(
    "error",
    [http_error(429), http_error(429, **{"Retry-After": "0.5"}), ConnectionRefusedError(111, "no")],
    ids=["limit", "retry-after", "outage"],
)
def test_a_fan_out_outlasts_a_pause_that_is_longer_than_a_calls_own_retries(dialect, error, writes):
    closed_at, refused = [], []

    def refuse(sent):
        if sent == 40:
            closed_at.append(time.monotonic())
            if time.monotonic() < closed_at[0] + 0.5:
                refused.append(sent)
                raise error

    state, sent = run(dialect, refuse, writes)
    assert (ending(state), sent) == ("done", [*range(ITEMS)])
    assert len(refused) < 50  # fewer than the items that wait, so the whole tool has slowed down


def test_a_service_that_refuses_every_connection_leaves_no_doubt(dialect):
    def refuse(_):
        raise ConnectionRefusedError(111, "no")

    state, _ = run(dialect, refuse, retry_delay=0.0002)
    assert ending(state) == "failed" and not state["outcome"]["writes"]


def test_a_service_that_never_answers_leaves_only_a_few_writes_in_doubt(dialect):
    def refuse(_):
        raise http_error(504)

    state, _ = run(dialect, refuse)
    assert ending(state) == "in_doubt" and len(asked(state)) <= 32
