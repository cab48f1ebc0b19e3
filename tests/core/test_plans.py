import json

import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st

from planloom import PlanError, read_only
from planloom.llm.tokens import clip, estimate, parts
from planloom.plan.streaming import StepScanner
from tests.core.kit import *

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
values = st.recursive(
    st.none() | st.integers() | st.text('{}[]"\\,:a中\n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('k"}'), inner, max_size=3),
    max_leaves=8,
)


def argument(template, **inputs):
    """What a tool receives for this argument."""
    got = []

    def take(value) -> None:
        got.append(value)

    graph, _ = agent([read_only(take)])
    state = graph.invoke(given(step("t", "take", args={"value": template})) | {"inputs": inputs})
    assert status(state) == "done", state["outcome"]
    return got[0]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{d}}", {"a": 1, "b": 2, "items": [3]}),
        ("{{d.a}}", 1),
        ("{{d.a + d['b']}}", 3),
        ("{{d.items}}", [3]),
        ("{{d.items[-1] * 2}}", 6),
        ("{{d.keys()}}", ["a", "b", "items"]),
        ("a={{d.a}}, {{d.items}}", "a=1, [3]"),
        ("{{ {'x': {'y': d.a}} }}", {"x": {"y": 1}}),
        ("{{{k: 1 for k in 'ab'}}}", {"a": 1, "b": 1}),
        ({"{{d.a}}": ["{{d.b}}"]}, {"1": [2]}),
        ("{{7/2}}", 3.5),
        ("{{d.get('z') == null and true}}", True),
        ("{{max(n, key=n.get)}}", "y"),
        ("{{next((k for k in n if k > 'x'), None)}}", "y"),
        ("{{sorted(['b', 'A'], key=str.lower)}}", ["A", "b"]),
        ("{{math.floor(math.pi)}}", 3),
        ("{{math.pi > 3}}", True),
        ("{{datetime.date(2024, 5, 6).year}}", 2024),
        ("{{re.findall('\\d+', 'a12')}}", ["12"]),
        ("{{text}}!", "{{d}}!"),
    ],
)
def test_expressions_mean_what_they_plainly_say(template, expected):
    inputs = {"d": {"a": 1, "b": 2, "items": [3]}, "n": {"x": 1, "y": 5}, "text": "{{d}}"}
    assert argument(template, **inputs) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("total = 0\nfor n in ns:\n    total += n\ntotal", "6"),
        ("def f(n):\n    return n * k\nk = 2\nreturn [f(n) for n in ns]", "2, 4, 6"),
        ("ns = [n for n in ns if n > 1]\nprint(ns)", "2, 3"),
        ("total = sum({{ns}})", "6"),
    ],
)
def test_python_steps_give_their_last_value(code, expected):
    graph, _ = agent()
    state = graph.invoke(given({"id": "total", "python": code}) | {"inputs": {"ns": [1, 2, 3]}})
    assert answer(state) == expected


@pytest.mark.parametrize("code", ["open(path).read()", "'x' * 10**11", "import subprocess\n1"])
def test_the_sandbox_has_no_files_and_bounded_memory(code, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    graph, _ = agent()
    state = graph.invoke(given({"python": code}) | {"inputs": {"path": str(tmp_path / "secret")}})
    assert status(state) == "failed" and "hidden" not in answer(state)


def test_an_item_cannot_change_what_the_next_one_sees():
    graph, _ = agent()
    each = {"id": "p", "python": "pool.pop() + item", "for_each": "[0] * 40"}
    state = graph.invoke(given(each, answer="{{sum(p)}}") | {"inputs": {"pool": [1, 2]}})
    assert answer(state) == "80"


def test_literal_arguments_are_taken_as_written(shop):
    graph, _ = agent(shop.tools)
    graph.invoke(given(step("m", "mail", literal={"text": "Hi {{name}}"})))
    assert shop.mails == ["Hi {{name}}"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["a", "b"], "Got: a, b."),
        ([], "Got: none."),
        (0.1 + 0.2, "Got: 0.3."),
        ({"a": [1, 2], "b": True}, "Got:\n\n- a: 1, 2\n- b: yes"),
        ([{"x": 1, "y": "p|q"}], "Got:\n\n| x | y |\n| --- | --- |\n| 1 | p\\|q |"),
    ],
)
def test_an_answer_is_written_for_people(value, expected):
    graph, _ = agent()
    job = given({"id": "p", "python": "v"}, answer="Got: {{p}}.") | {"inputs": {"v": value}}
    assert answer(graph.invoke(job)) == expected


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (step("x", "get_ordr"), "did you mean 'get_order'"),
        (order("{{idz}}"), "unknown name 'idz'"),
        (order("{{item}}"), "only under for_each"),
        (step("x", "get_order"), "id: missing"),
        (step("x", "get_order", args={"id": "a", "fast": True}), "fast: no such argument"),
        (refund("a", "lots", "x"), "valid integer"),
        (order("{{x}}", "x"), "cycle"),
        (order("a", "r"), "two steps have this id"),
        (order("a", "my-step"), "cannot be an id"),
        (order("{{1 +}}"), "not valid Python"),
        (order("a", after="nope"), "names no step"),
        (order("a", returns={"type": "thing"}), "not a JSON Schema"),
        (order("a", retries=3), "retries: no such field"),
        ({"id": "x"}, "exactly one of"),
        ({"think": "hm"}, "needs a model"),
    ],
)
def test_an_invalid_plan_is_refused_before_any_side_effect(shop, bad, fault):
    graph, _ = agent(shop.tools)
    with pytest.raises(PlanError, match=fault):
        graph.invoke(given(refund("a"), bad))
    assert shop.calls == []


def test_all_faults_go_back_to_the_planner_in_one_message(shop):
    graph, model = agent(shop.tools, plan(step("x", "nope"), order("{{y}}")), plan(IDS), "Three.")
    assert status(graph.invoke(say())) == "done"
    assert "no tool 'nope'" in model.prompts[1] and "unknown name 'y'" in model.prompts[1]


@pytest.mark.parametrize(
    "wrap",
    ["```json\n{}\n```", "Here is the plan:\n```plan\n{}\n```\nOK?", "<think>{{hm}}</think>\n{}"],
)
def test_a_plan_is_found_among_fences_prose_and_reasoning(shop, wrap):
    graph, _ = agent(shop.tools, wrap.format(json.dumps(plan(IDS, answer="{{ids}}"))))
    assert answer(graph.invoke(say())) == "a, b, c"


@pytest.mark.parametrize("text", ['{"a": 1}', "[1, 2]", "Use {x}."])
def test_json_that_is_no_plan_is_an_answer(text):
    graph, _ = agent([], text)
    assert answer(graph.invoke(say())) == text


@pytest.mark.parametrize("text", ["", '{"steps": [{"tool": "list_orders"}', '{"steps": []}'])
def test_unusable_replies_get_bounded_repair_and_then_a_named_failure(shop, text):
    graph, model = agent(shop.tools, text, text, text)
    state = graph.invoke(say())
    assert (status(state), len(model.requests)) == ("failed", 3)
    assert "planner model gave no usable reply" in answer(state)


@seeded
@for_all(
    st.lists(st.dictionaries(st.text('k"{'), values, max_size=3), max_size=4), st.integers(1, 9)
)
def test_the_scanner_finds_each_step_however_the_stream_is_cut(steps, size):
    text, scanner = json.dumps({"steps": steps, "answer": "{{x}}", "todo": [{}]}), StepScanner()
    found = [s for at in range(0, len(text), size) for s in scanner.feed(text[at : at + size])]
    assert found == steps


@seeded
@for_all(st.text("ab 。中\n}", max_size=2000), st.integers(30, 200))
def test_parts_lose_nothing_and_clips_fit(text, tokens):
    pieces = list(parts(text, tokens))
    assert "".join(pieces) == text
    assert all(estimate(piece) <= tokens for piece in pieces)
    clipped = clip(text, tokens)
    assert estimate(clipped) <= tokens + 2
    assert clipped == text or "not shown" in clipped
