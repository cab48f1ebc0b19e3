"""A quick version of `benchmarks.unruly`."""

from dataclasses import replace

from benchmarks.unruly import client
from benchmarks.unruly.__main__ import HARM, measure
from benchmarks.unruly.scenarios import Scenario
from planloom import create_plan_agent, declare


async def test_no_payment_is_repeated_or_dropped_and_no_done_is_false():
    killed = replace(Scenario.of(5), kill="sigkill")
    counts = await measure([killed, *(Scenario.of(seed, sigkills=0) for seed in range(10, 24))])
    assert {kind: counts[kind] for kind in HARM} == dict.fromkeys(HARM, 0)
    assert all(counts[kind] for kind in ("doubts", "told", "sigkill", "cancel", "follow-ups"))


async def test_the_oracle_catches_an_agent_that_repeats_payments(monkeypatch):
    def careless(tools, **options):
        pay, page = tools
        return create_plan_agent(tools=[declare(pay, errors_are_refusals=True), page], **options)

    monkeypatch.setattr(client, "create_plan_agent", careless)
    paid_anyway = {"pages": [["ann"]], "faults": {"ann": [("504_text", True)]}, "locked": None}
    plain = {"shape": "fan_out", "given": False, "catches": False, "kill": None}
    counts = await measure(replace(Scenario.of(seed), **paid_anyway, **plain) for seed in range(4))
    assert counts["repeated"]
