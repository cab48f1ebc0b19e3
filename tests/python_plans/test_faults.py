"""A plan that would go wrong is refused, put in order or stopped, with its true cause and line."""

import pytest

from planloom import PlanError, read_only
from tests.python_plans.kit import THREAD, Shop, agent, answer, block, errors, run, say, status
from tests.python_plans.test_overlap import meeting


def bank():
    paid = []

    def pay(to: str, amount: int) -> None:
        """Pay someone."""
        paid.append((to, amount))

    def balance(account: str = "") -> int:
        """What is left."""
        return 100 - sum(amount for _, amount in paid)

    return paid, [pay, read_only(balance)]


@pytest.mark.parametrize(
    "source",
    [
        "[pay(k, 60) for k in 'abc' if balance() >= 60]",
        "{k: pay(k, balance('main') // 2) for k in 'abc'}",
        "[pay(k, n) for k in 'abc' for n in [balance() // 2]]",
        "[pay(k, n) for k in 'a' for n in (60, 61) if balance(k) >= 60]",
        "list(pay(k, 60) for k in 'abc' if balance() >= 60)",
        "[pay(k, 60) for k in (x for x in 'abc' if balance() >= 60)]",
        "[pay(k, 60) for k in filter(lambda _: balance() >= 60, 'abc')]",
        "due = (x for x in 'abc' if balance() >= 60)\n[pay(k, 60) for k in due]",
        "seen = [balance() for _ in (pay(k, 10) for k in 'abc')]\npay('d', sum(seen))",
        "[pay(k, 60) for k, account in ['am', 'bm'] if balance(account) >= 60]",
        "def f(o):\n    if balance(o[1]) >= 60:\n        pay(o[0], 60)\n"
        "[f(o) for o in ['am', 'bm']]",
        "def can(k):\n    return balance() >= 60\n[pay(k, 60) for k in 'abc' if can(k)]",
        "can = lambda k, a: balance(a) >= 60\n[pay(k, 60) for k in 'abc' if can(k, 'main')]",
        "def f(k):\n    to = k\n    k = 'main'\n    if balance(k) >= 60:\n        pay(to, 60)\n"
        "[f(k) for k in 'abc']",
    ],
)
def test_a_read_in_a_comprehension_sees_the_writes_of_earlier_items(source):
    (paid, tools), (expected, (pay, _)) = bank(), bank()
    exec(source, {"pay": pay, "balance": lambda *_: 100 - sum(n for _, n in expected)})
    assert status(run(source, tools)) == "done"
    assert paid == expected


@pytest.mark.parametrize(
    "source",
    [
        "[pay('a', meet(n)) for n in range(3)]",
        "[pay('a', m * 10) for n in [[0], [1, 2]] for m in n if meet(m) >= 0]",
        "[pay('a', meet(n)) for n, _ in enumerate(str(balance()))]",
        "def f(n):\n    m = meet(n) // 10\n    pay('a', meet(m))\n[f(n) for n in range(3)]",
    ],
)
def test_items_whose_reads_take_the_item_overlap(source):
    paid, tools = bank()
    run(source, [*tools, meeting(3)])
    assert sorted(amount for _, amount in paid) == [0, 10, 20]


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    pay('a', 1)\n    f()\nf()",
        "def f():\n    pay('a', 1)\n    g()\ndef g():\n    f()\nf()",
        "f = lambda: pay('a', 1) or f()\nf()",
        "def f():\n    def g():\n        pay('a', 1)\n        g()\n    g()\nf()",
        "class A:\n    def f(self):\n        pay('a', 1)\n        self.f()\nA().f()",
    ],
)
def test_an_endless_recursion_is_stopped_like_an_endless_loop(source):
    paid, tools = bank()
    assert "its recursion does not end" in errors(run(source, tools))[0]
    assert len(paid) == 20


def test_a_recursion_that_uses_up_the_stack_does_not_blame_its_arguments():
    source = (
        "def f(n):\n    if n > 900:\n        print([[n]])\n        todo('a')\n    f(n + 1)\nf(0)"
    )
    assert "RecursionError" in errors(run(source))[0]


@pytest.mark.parametrize(
    ("source", "nearby"),
    [
        ("from math import sqroot", "sqrt"),
        ("from statistics import NormalDist", "stdev"),
        ("math.sqroot(4)", "sqrt"),
        ("import math as m\ndef f():\n    return m.sqroot(4)", "sqrt"),
        ("def f():\n    import heapq\n    heapq.push([], 1)", "heappush"),
        ("import urllib.parse\nurllib.parse.qoute('a')", "quote"),
    ],
)
def test_a_name_that_a_module_lacks_is_refused_before_any_write(source, nearby):
    paid, tools = bank()
    with pytest.raises(PlanError, match=rf"line \d: the sandbox's .* has no .*\b{nearby}\b"):
        run(f"pay('a', 1)\n{source}", tools)
    assert paid == []


@pytest.mark.parametrize(
    "step",
    [
        {"python": "from math import sqroot\nsqroot(4)"},
        {"tool": "pay", "args": {"to": "b", "amount": "{{math.sqroot(4)}}"}},
    ],
)
def test_a_json_step_may_not_use_a_name_that_a_module_lacks(step):
    with pytest.raises(PlanError, match="math has no 'sqroot'"):
        run({"steps": [step]}, bank()[1])


@pytest.mark.parametrize(
    "source",
    [
        "math = 'a'\nout = math.upper()",
        "def f():\n    return math.upper()\nmath = 'a'\nout = f()",
        "out = [re.upper() for re in 'a'][0]",
        "out = json.upper()",
        "from datetime import datetime\nout = datetime.now() and 'A'",
    ],
)
def test_a_variable_with_a_modules_name_is_not_taken_for_it(source):
    inputs = {"json": "a"} if "json" in source else {}
    assert answer(run(f"{source}\nanswer(out)", inputs=inputs)) == "A"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("{'x': a}['None_left']", "failed"),
        ("int(a or 'None of them')", "failed"),
        ("(a or 0) + 'x'", "failed"),
        ("a + 1", "skipped"),
        ("a.total", "skipped"),
        ("{'x': a}['None']", "failed"),
    ],
)
def test_only_an_error_from_a_skipped_steps_none_skips_a_step(code, expected):
    steps = [{"id": "a", "python": "1", "when": "False"}, {"id": "b", "python": code}]
    assert run({"steps": steps})["plan"]["steps"][1]["status"] == expected


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("try:\n  get_order('x')\nexcept ValueError as e:\n  print(e)", 2),
        ("try:\n  a = 1\n  1 / 0\n  a = 2\nfinally:\n  a = 3", 3),
        ("try:\n  1 / 0\nexcept ZeroDivisionError:\n  a = 1\n  raise", 2),
        ("try:\n  1 / 0\nexcept ZeroDivisionError:\n  a = 1\n  [][0]", 5),
        ("for i in 'ax':\n  try:\n    get_order(i)\n  except KeyError:\n    pass", 3),
        ("def f():\n  try:\n    1 / 0\n  except KeyError:\n    pass\nif 1:\n  f()", 7),
    ],
)
def test_an_error_that_passes_a_handler_keeps_its_line(source, line):
    assert errors(run(source, Shop().tools))[0].startswith(f"line {line}: ")


@pytest.mark.parametrize(
    "change",
    [
        "o = orders[0]\no['x'] = 1",
        "late = [o for o in orders if o['id'] == 'a']\nfor o in late:\n    o['x'] = 1",
        "def mark(o):\n    o['x'] = 1\nmark(orders[0])",
        "held = {'all': orders}\nheld['all'][0].update(x=1)",
        "first = orders\norders = [first[0]]\nfirst[0]['x'] = 1",
    ],
)
def test_the_next_turn_sees_a_change_that_was_made_through_another_name(change):
    first = f"orders = [get_order(i) for i in list_orders()]\n{change}\nanswer('Read.')"
    second = "answer(str(orders[0].get('x')))"
    graph, _ = agent(Shop().tools, block(first), block(second), saved=True)
    graph.invoke(say(), THREAD)
    assert answer(graph.invoke(say("And now?"), THREAD)) == "1"


def test_filling_a_new_list_does_not_store_its_source_again():
    source = "rows = [{'n': 1}]\nout = []\nn = 0\n"
    source += "for r in rows:\n    out.append(r)\n    n += 1"
    assert run(source)["plan"]["steps"][-1]["variables"] == ["n", "out"]
