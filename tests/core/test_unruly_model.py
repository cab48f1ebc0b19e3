"""Whatever a model and a person reply, a run ends, and its outcome agrees with what happened."""

import random
from collections import Counter

import pytest

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.core.kit import *

JUNK = [None, True, 0, -1, "", "{{", "{{x.y}}", "a", [], [1], ["a"], {}, {"a": 1}, "{{item}}", "中"]
FIELDS = [
    "id",
    "args",
    "for_each",
    "when",
    "check",
    "after",
    "returns",
    "fallback",
    "tools",
    "literal",
]
DECISIONS = ["yes", "yes", "no", "again", "skip", "happened", "try b", "yes except 1", "stop", 3]


def random_step(rng, ids):
    name = rng.choice("abcdefgh") + rng.choice(["", "", "1", "2"])
    used = rng.choice(ids) if ids else "'a'"
    id = rng.choice(["a", "b", "c", "z", f"{{{{{used}}}}}", f"{{{{{used}.id}}}}"])
    made = rng.choice(
        [
            IDS,
            order(id),
            order("{{item}}", for_each=rng.choice([used, ["a", "b", "z"]])),
            refund(id, rng.choice([1, 0, -1])),
            refund("{{item}}", for_each=["a", "b"], serial=rng.random() < 0.5),
            step("", "flaky_write", args={"n": rng.randrange(3)}),
            {"python": rng.choice([used, "1/0", f"[{used}]"])},
            {"think": f"On {{{{{used}}}}}"},
            {"agent": "Part", "tools": ["get_order", "refund"]},
        ]
    ) | {"id": name}
    extras = [
        {"check": "result"},
        {"check": "result.receipt"},
        {"when": used},
        {"done_when": "fine"},
    ]
    extras += [{"independent": True}, {"allow_error": True}, {"fallback": {"python": "1"}}]
    made |= rng.choice([*extras, *[{}] * 7])
    if rng.random() < 0.04:
        made[rng.choice(FIELDS)] = rng.choice(JUNK)
    ids.append(name)
    return made


def unruly(rng):
    def reply(seen):
        if rng.random() < 0.08:
            return rng.choice(
                [{rng.choice(["steps", "ask", "unmet", "step", "redo"]): j} for j in JUNK]
            )
        if seen.startswith("You plan") and rng.random() < 0.85:
            ids = []
            steps = [random_step(rng, ids) for _ in range(rng.randint(1, 4))]
            return plan(*steps, open=rng.random() < 0.25, answer=rng.choice([None, "{{a}}", "ok"]))
        if seen.startswith("A step"):
            patch = {rng.choice(FIELDS): rng.choice(JUNK)}
            fixes = [{"step": patch}, {"step": {}}, {"args": {"id": "a"}}, {"replan": "x"}]
            return rng.choice([*fixes, {"redo": rng.choice("abcdefgh")}])
        if seen.startswith("You judge"):
            return {"ok": rng.random() < 0.7}
        return rng.choice(["Fine.", "Fine.", "", {"missing": "more"}])

    return ScriptedModel(default=reply)


@pytest.mark.parametrize("seed", range(60))
def test_a_run_ends_with_a_true_outcome(shop, seed):
    rng = random.Random(seed)
    shop.broken["c"] = ConnectionError("down")

    def flaky_write(n: int) -> int:
        return 1 // n

    graph = create_plan_agent(
        unruly(rng),
        [*shop.tools, flaky_write],
        checkpointer=rng.choice([None, ":memory:", ":memory:"]),
        interrupt_on={"refund": rng.random() < 0.4},
        mode=rng.choice(["auto", "auto", "react", "plan_once"]),
        refine=rng.choice([0, 0, 1]),
        max_tool_calls=rng.choice([3, 100, 100]),
        max_rounds=4,
        retry_delay=0,
    )
    state = graph.invoke(say(), THREAD)
    for _ in range(100):
        if "__interrupt__" not in state:
            break
        typed = rng.random() < 0.1
        state = graph.invoke(say("Go on"), THREAD) if typed else reply(graph, rng.choice(DECISIONS))
    assert answer(state)
    ended = set(statuses(state).values())
    assert not ended & {"pending", "running", "waiting"}
    assert status(state) != "done" or ended <= {"done", "skipped", "partial"}
    listed = [w["args"] for w in state["outcome"]["writes"] if w["tool"] == "refund"]
    assert Counter((each["id"], each["amount"]) for each in listed) == Counter(shop.refunds)
