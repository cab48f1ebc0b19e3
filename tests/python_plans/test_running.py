"""Names, variables and failures in Python plans."""

import pytest
from langchain_core.tools import StructuredTool, ToolException

from planloom import read_only
from tests.python_plans.kit import (
    OK,
    THREAD,
    Shop,
    agent,
    answer,
    asked,
    block,
    errors,
    reply,
    run,
    say,
    status,
)


def named(name, result):
    tool = StructuredTool.from_function(lambda: result, name=name, description="A value.")
    return read_only(tool)


def test_tools_may_have_the_names_of_built_ins_or_names_that_python_lacks():
    tools = [named(name, name) for name in ("answer", "print", "list", "get-user", "len")]
    source = "xs = [f() for f in (answer, print, list)] + [get_user() + len() for _ in 'a']"
    state = run(f"{source}\nplan_answer(' '.join(xs))", tools)
    assert answer(state) == "answer print list get-userlen"


def test_variables_may_shadow_tools_built_ins_and_modules():
    shop = Shop()
    source = """
        list_orders = list_orders()
        list, len, isinstance, range, min, RuntimeError = 1, 2, 3, 4, 5, 6
        mail = "a@example.com"
        json = [get_order(i)["total"] for i in list_orders]
        json.append(list + len)
        answer(f"{mail} {json}")
    """
    assert answer(run(source, shop.tools, read_only=True)) == "a@example.com [10, 20, 30, 3]"


@pytest.mark.parametrize(
    "line", ["_python = 1", "def _boundary(): pass", "f = lambda _plan: 1", "import re as _methods"]
)
def test_the_runtimes_own_names_are_refused(line):
    with pytest.raises(Exception, match=r"line 2: the name _.* is reserved"):
        run(f"x = 1\n{line}")


def test_modules_need_no_import_and_json_that_is_parsed_already_loads():
    source = "o = json.loads(get_order('a'))\nanswer(re.sub('a', lambda m: 'b', o['id']))"
    assert answer(run(source, Shop().tools)) == "b"


def test_changing_a_result_leaves_the_journals_copy_alone():
    shop = Shop()
    graph, _ = agent(shop.tools, saved=True, interrupt_on={"refund": True})
    source = """
        o = get_order("a")
        o["total"] += 1
        for _ in range(2):
            fresh = get_order("b")
            fresh["total"] += o["total"]
        refund("a", fresh["total"])
    """
    assert asked(graph.invoke({"plan": source}, THREAD)) == [{"id": "a", "amount": 31}]
    reply(graph, "yes")
    assert shop.refunds == [("a", 31)] and shop.count("get_order") == 3


def test_an_input_may_be_changed_or_bound_in_a_branch():
    given = {"ids": ["a"], "limit": 3}
    source = "ids.append('b')\nif not ids:\n    limit = 0\nanswer(f'{ids} {limit}')"
    assert answer(run(source, inputs=given)) == "['a', 'b'] 3"
    assert given["ids"] == ["a"]


def test_the_next_turn_sees_variables_as_the_last_one_left_them():
    first = """orders = [get_order(i) for i in list_orders()]
seen = []
def note(o):
    seen.append(o["id"])
for o in orders:
    o["total"] = 0
    note(o)
answer("Read.")"""
    second = "seen.append('d')\nanswer(f\"{seen} {sum(o['total'] for o in orders)}\")"
    graph, _ = agent(Shop().tools, block(first), block(second), saved=True)
    graph.invoke(say(), THREAD)
    assert answer(graph.invoke(say("And now?"), THREAD)) == "['a', 'b', 'c', 'd'] 0"


def test_showing_a_variable_does_not_use_it_up_or_lose_the_others():
    source = """
        held = {"it": iter([1, 2])}
        loop = []
        loop.append(loop)
        deep = []
        for _ in range(600):
            deep = [deep]
        answer(f"{list(held['it'])} {len(loop)} {len(deep)}")
    """
    assert answer(run(source)) == "[1, 2] 1 1"


def test_random_numbers_are_the_same_after_a_pause():
    shop = Shop()
    graph, _ = agent(shop.tools, saved=True, interrupt_on={"refund": True})
    source = """
        from random import gauss
        o = get_order("a")
        first = gauss(o["total"], 1000)
        second = gauss(0, 1000)
        mail(f"{first} {second}")
        refund("a", 1)
        mail(f"{first} {second}")
    """
    graph.invoke({"plan": source}, THREAD)
    reply(graph, "yes")
    assert len(shop.mails) == 2 and len(set(shop.mails)) == 1


def test_nothing_runs_after_an_answer():
    shop = Shop()
    source = "if list_orders():\n    answer('Enough.')\n    mail('no')\nmail('nor this')"
    state = run(source, shop.tools)
    assert (answer(state), status(state), shop.mails) == ("Enough.", "done", [])


def test_a_failure_stops_later_writes_and_its_users_but_not_other_lines():
    shop = Shop()
    source = "o = get_order('x')\nn = o['total']\nids = list_orders()\nmail('hello')"
    steps = run(source, shop.tools)["plan"]["steps"]
    assert [step["status"] for step in steps] == ["failed", "blocked", "done", "blocked"]
    assert shop.mails == []


def test_a_failed_statement_changes_no_variable_and_no_finished_call_is_made_again():
    shop = Shop()
    first = "ids = list_orders()\nmail('hi')\nfor i in ['a', 'x']:\n    ids.append(get_order(i))"
    second = "get_order('b')\nanswer(str(ids))"
    graph, model = agent(shop.tools, block(first), block(second), goal_check=[OK, OK])
    assert answer(graph.invoke(say())) == "['a', 'b', 'c']"
    assert "line 4: get_order" in model.prompts[1]
    assert (shop.count("list_orders"), shop.mails) == (1, ["hi"])


def test_a_repair_replaces_one_statement_and_repeats_none_of_its_writes():
    shop = Shop()
    loop = "for o in orders:\n    r = refund(o['id'], o['total'])\n    got.append(r[{!r}])"
    source = (
        f"orders = [get_order(i) for i in 'ab']\ngot = []\n{loop.format('id')}\nanswer(str(got))"
    )
    repair = {"step": {"code": loop.format("receipt")}}
    graph, _ = agent(shop.tools, block(source), critic=[repair], goal_check=[OK, OK])
    assert answer(graph.invoke(say())) == "['R1', 'R2']"
    assert shop.refunds == [("a", 10), ("b", 20)] and shop.count("get_order") == 2


def test_a_read_may_be_tried_as_often_as_the_code_says():
    shop = Shop()
    source = """
        n = 0
        for _ in range(4):
            try:
                get_order("x")
            except Exception:
                n += 1
        answer(str(n))
    """
    assert answer(run(source, shop.tools)) == "4"


GUARDED = "try:\n    {}\nexcept BaseException:\n    mail('caught')\nfinally:\n    mail('after')"


def test_except_cannot_catch_a_rejection():
    shop = Shop()
    graph, _ = agent(shop.tools, saved=True, interrupt_on={"refund": True})
    graph.invoke({"plan": GUARDED.format("refund('a', 1)")}, THREAD)
    assert status(reply(graph, "no")) != "done" and shop.mails == shop.refunds == []


def test_except_cannot_catch_a_doubt():
    shop = Shop()

    def pay() -> str:
        """Pay."""
        raise RuntimeError("the line went dead")

    state = run(GUARDED.format("pay()"), [*shop.tools, pay])
    assert status(state) != "done" and shop.mails == []


def test_except_cannot_catch_a_budget():
    shop = Shop()
    state = run(GUARDED.format("[get_order(i) for i in 'abc']"), shop.tools, max_tool_calls=2)
    assert "max_tool_calls" in errors(state)[0] and shop.mails == []


def test_except_catches_a_refusal():
    shop = Shop()
    run(GUARDED.format("refund('a', -1)"), shop.tools)
    assert shop.mails == ["caught", "after"]


def test_a_write_of_an_earlier_round_is_repeated_only_when_that_is_meant():
    shop = Shop()
    plans = ["mail('hi')", "mail('hi')", "again(mail('hi'))\nanswer('Twice.')"]
    graph, model = agent(shop.tools, *map(block, plans), goal_check=[OK] * 3)
    assert answer(graph.invoke(say())) == "Twice."
    assert shop.mails == ["hi", "hi"] and "held back" in model.prompts[2]


def test_a_replay_that_strays_makes_no_write():
    shop, asked_for = Shop(), []

    def stamp(value: int) -> str:
        """Stamp something."""
        asked_for.append(value)
        return "stamped"

    source = "o = [get_order(i) for i in 'abc']\nstamp(id([]))\nx = 1\nfor _ in 'a':\n    1 / 0"
    graph, _ = agent([*shop.tools, stamp], block(source), block("y = x"), "No.", critic=[OK])
    graph.invoke(say())
    assert len(asked_for) == 1


@pytest.mark.parametrize(
    ("check", "shown"),
    [
        ("sum(o['total'] for o in orders) < limit", "in orders)) is 60; limit is 25"),
        ("all(o['total'] < limit for o in orders), 'big'", "big (o is {'id': 'c', 'total': 30}"),
        ("not any(o['id'] == 'b' for o in orders)", "o is {'id': 'b', 'total': 20}"),
        ("orders and get_order('a').get('paid')", "get_order('a') is {'id': 'a', 'total': 10}"),
    ],
)
def test_a_failed_assert_shows_the_values_that_failed_it(check, shown):
    shop = Shop()
    source = f"orders = [get_order(i) for i in 'abc']\nlimit = 25\nassert {check}\nmail('ok')"
    [error] = errors(run(source, shop.tools))
    assert error.startswith("line 3: AssertionError") and shown in error and shop.mails == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x = (1,", "line 2: '(' was never closed"),
        ("x = nope + 1", "line 2: unknown name 'nope'"),
        ("total += 1", "line 2: unknown name 'total'"),
        ("get_ordr('a')", "line 2: there is no tool or function 'get_ordr' (did you mean"),
        ("import requests", "line 2: there is no module requests"),
        ("refund('a')", "line 2: "),
        ("if 1:\n    raise SystemExit", "line 3: SystemExit is not supported"),
        ("while True:\n    list_orders()", "line 2: this loop never ends"),
    ],
)
def test_a_plan_that_is_wrong_goes_back_before_anything_is_written(line, cause):
    shop = Shop()
    graph, model = agent(shop.tools, block(f"mail('hi')\n{line}"), "I cannot.")
    graph.invoke(say())
    assert cause in model.prompts[1] and shop.mails == []


@pytest.mark.parametrize(
    "loop",
    [
        "while list_orders():\n    pass",
        "for n in itertools.count():\n    list_orders()",
        "while True:\n    try:\n        get_order('x')\n        break\n"
        "    except Exception:\n        pass",
    ],
)
def test_an_endless_loop_of_calls_is_stopped_and_goes_back_with_its_line(loop):
    shop = Shop()
    graph, model = agent(shop.tools, block(f"x = 1\n{loop}\nmail('hi')"), "No.", goal_check=[OK])
    graph.invoke(say())
    assert "line 2: its loop does not end" in model.prompts[1]
    assert shop.mails == [] and len(shop.calls) < 250


def test_a_loop_that_fills_the_memory_goes_back_with_its_line():
    shop = Shop()
    source = "x = 'a'\nwhile x:\n    x += x\nmail('hi')"
    graph, model = agent(shop.tools, block(source), "No.", goal_check=[OK])
    graph.invoke(say())
    assert "line 3: MemoryError" in model.prompts[1] and shop.mails == []


def test_a_long_loop_may_get_the_same_result_for_many_items():
    def exists(n: int) -> bool:
        """Whether it exists."""
        if n < 0:
            raise ToolException("negative")
        return False

    source = "n = 0\nwhile n < 150 and not exists(n):\n    n += 1\nanswer(str(n))"
    assert answer(run(source, [read_only(exists)])) == "150"


def test_the_planner_is_shown_what_was_printed():
    graph, model = agent(Shop().tools, block("print(*list_orders(), None, sep='|')"), "Three.")
    graph.invoke(say())
    assert "a|b|c|" in model.prompts[1]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("x = 1\ndel x\nmail(str(x is None))", "NameError"),
        ("mail(format(None, '>5'))", "TypeError"),
        ("mail(f'{datetime.date(2026, 3, 1):>12}')", "to pad it"),
        ("mail(f'Orders: {list_orders}')", "a function is not text"),
        ("name = 'a'\nmail(f'Dear {name.upper}')", "a function is not text"),
    ],
)
def test_what_the_sandbox_would_do_otherwise_than_cpython_is_an_error(source, error):
    shop = Shop()
    assert error in errors(run(source, shop.tools))[0] and shop.mails == []


@pytest.mark.parametrize(
    "head", ["for i in 'ax':", "if (i := 'x'):", "i = 'x'\nwhile i:", "for _, i in zip('a', 'x'):"]
)
@pytest.mark.parametrize("fault", ["get_order(i)", "assert i == 'a'", "[get_order(i) for _ in i]"])
def test_an_error_inside_a_block_has_its_own_line(head, fault):
    source = f"x = 1\n{head}\n    x += 1\n\n    {fault}\n    x += 1"
    [error] = errors(run(source, Shop().tools))
    assert error.startswith(f"line {source.count(chr(10))}: ")


def test_a_call_whose_argument_changes_a_variable_records_that_variable():
    graph, _ = agent(Shop().tools, block("answer(str(ids))"), saved=True)
    graph.invoke({"plan": "ids = list_orders()\nget_order(ids.pop())\nanswer('Read.')"}, THREAD)
    assert answer(graph.invoke(say(), THREAD)) == "['a', 'b']"
