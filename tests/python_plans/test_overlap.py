"""Which calls are under way together. Tools wait for each other, so nothing here is timed."""

import asyncio
import threading

import pytest

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel
from tests.python_plans.kit import OK, Shop, agent, answer, block, run, say


def meeting(count):
    """A read that returns only once so many calls of it are under way."""
    barrier = threading.Barrier(count, timeout=5)

    def meet(n: int) -> int:
        """Wait for the others."""
        barrier.wait()
        return n * 10

    return read_only(meet)


@pytest.mark.parametrize(
    "source",
    [
        "a = meet(0)\nb = meet(1)\nc = meet(2)\nout = [a, b, c]",
        "out = [meet(n) for n in range(3)]",
        "out = list({n: meet(n) for n in range(3)}.values())",
        "def f(n):\n    return meet(n)\nout = sorted(f(n) for n in range(3))",
        "out = [meet(m) for n in [[0], [1, 2]] for m in n]",
        "out = [v for n in range(3) if (v := meet(n)) >= 0]",
        "pairs = zip('abc', range(3))\nout = [meet(n) for _, n in pairs]",
        "g = collections.defaultdict(int, a=0, b=1, c=2)\nout = [meet(g[k]) for k in g]",
        "out = []\nfor n in range(3):\n    out.append(meet(n))",
        "out = []\nfor n, _ in enumerate('abc'):\n    v = meet(n)\n    out += [v]",
        "out = []\nfor k, ns in {'a': [0], 'b': [1, 2]}.items():\n"
        "    for n in ns:\n        out.append(meet(n))",
        "out = []\nfor n in range(2):\n    out.append(meet(n))\nc = meet(2)\nout.append(c)",
        "out = []\nwhile not out:\n    out.append(meet(0))\nrest = [meet(1), 20]\nlast = meet(2)\n"
        "out += rest",
    ],
)
def test_reads_overlap_and_give_their_values_in_order(source):
    assert answer(run(f"{source}\nanswer(str(out))", [meeting(3)])) == "[0, 10, 20]"


@pytest.mark.parametrize(
    "source",
    [
        "out = [meet(0), meet(1), meet(2)]",
        "a, b, c = meet(0), meet(1), meet(2)\nout = [a, b, c]",
        "out = list({'a': meet(0), **{'b': meet(1)}, 'c': meet(2)}.values())",
        "def f(n):\n    return meet(n), meet(n + 1), meet(n + 2)\nout = list(f(0))",
    ],
)
def test_reads_side_by_side_overlap(source):
    assert answer(run(f"{source}\nanswer(str(out))", [meeting(3)])) == "[0, 10, 20]"


def test_calls_side_by_side_keep_their_order_if_one_writes_or_uses_up_an_iterator():
    shop = Shop()

    def count() -> int:
        return len(shop.mails)

    source = """
        ids = iter(["a", "b"])
        first, second = get_order(next(ids)), get_order(next(ids))
        before, _, after = count(), mail("Hi"), count()
        answer(f"{first['id']}{second['id']} {before} {after}")
    """
    assert answer(run(source, [*shop.tools, read_only(count)])) == "ab 0 1"


def test_a_loop_makes_each_read_once():
    shop = Shop()
    source = "n = 0\nfor _, i in enumerate(list_orders()):\n    n += get_order(i)['total']"
    assert answer(run(f"{source}\nanswer(str(n))", shop.tools)) == "60"
    assert len(shop.calls) == 4


def test_a_wrong_guess_about_a_loops_reads_changes_no_value():
    source = """
        ids = ["a", "a", "x"]
        same, out = ids, []
        for at, i in enumerate(ids):
            out.append(get_order(i)["total"])
            same[-1] = "c"
            if at == 0:
                same.append("b")
                same[2] = "b"
        answer(str(out))
    """
    assert answer(run(source, Shop().tools)) == "[10, 10, 20, 30]"


def test_a_read_that_was_made_ahead_is_not_used_after_a_write():
    cell = [0]

    def look(n: int) -> int:
        """Read."""
        return cell[0]

    def bump() -> None:
        """Write."""
        cell[0] += 1

    source = """
        def each(then):
            out = []
            for n in range(3):
                out.append(look(n))
                then()
            return out
        out = each(bump)
        answer(str(out))
    """
    assert answer(run(source, [read_only(look), bump])) == "[0, 1, 2]"


class Pausing(ScriptedModel):
    """Stops in the middle of its first reply, until `going_on` is set."""

    going_on: threading.Event
    waited: list | None = None

    async def _astream(self, *args, **keywords):
        text = ""
        async for chunk in super()._astream(*args, **keywords):
            text += chunk.text
            if "# wait" in text and not self.waited:
                self.waited = [await asyncio.to_thread(self.going_on.wait, 20)]
            yield chunk


WAIT = "x = 0\n" + "#" * 40 + "\n# wait\n" + "#" * 40


@pytest.mark.parametrize("read", ["v = look(1)", "v = 0\nfor n in [1]:\n    v += look(n)"])
def test_reads_start_while_the_plan_streams_and_are_made_once(read):
    started, calls = threading.Event(), []

    def look(n: int) -> int:
        """Read."""
        calls.append(n)
        started.set()
        return 7

    model = Pausing(block(f"{read}\n{WAIT}\nanswer(str(v))"), going_on=started)
    assert answer(create_plan_agent(model, [read_only(look)]).invoke(say())) == "7"
    assert (model.waited, calls) == ([True], [1])


def test_what_a_refused_plan_began_leaves_no_trace_in_the_variables():
    started = threading.Event()

    def look(n: int) -> int:
        """Read."""
        started.set()
        return n

    refused = f"xs = [1]\nxs.append(2)\nv = look(len(xs))\n{WAIT}\nnope()"
    second = "xs = [1]\nxs.reverse()\nv = look(len(xs))\nanswer(f'{xs} {v}')"
    model = Pausing(block(refused), block(second), going_on=started)
    assert answer(create_plan_agent(model, [read_only(look)]).invoke(say())) == "[1] 1"
    assert model.waited == [True]


def test_no_write_starts_before_the_whole_plan_is_checked():
    shop = Shop()
    source = "def tell():\n    mail('hi')\ntell()\n" + "x = 1\n" * 30 + "nope()"
    agent(shop.tools, block(source), "I cannot.", goal_check=[OK])[0].invoke(say())
    assert shop.mails == []
