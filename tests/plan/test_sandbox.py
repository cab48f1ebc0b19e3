"""The interpreter: its globals, its calls to the host, its errors, and the workers under it."""

import asyncio
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest

from planloom.plan.sandbox.interpreter import CodeError, Interpreter, Raise
from planloom.plan.sandbox.pool import max_workers

NOW = "2027-01-04T09:30:00+08:00"


@dataclass(frozen=True)
class Handle:
    type: str
    text: str


@pytest.fixture
async def interpreter():
    made = Interpreter(NOW, "seed")
    yield made
    await made.close()


async def echo(value):
    return value


async def once(code, seed="seed", **functions):
    interpreter = Interpreter(NOW, seed)
    try:
        return await interpreter.run(code, functions=functions)
    finally:
        await interpreter.close()


async def test_a_function_of_an_earlier_run_calls_this_runs_host(interpreter):
    async def double(value):
        return value * 2

    await interpreter.run("def f(n):\n    return tool(n + k)", {"k": 1}, {"tool": echo})
    assert await interpreter.run("f(1)", functions={"tool": double}) == 4
    with pytest.raises(CodeError, match="NameError: name 'tool' is not defined"):
        await interpreter.run("f(1)")


async def test_values_cross_unchanged(interpreter):
    dates = [date(2027, 1, 2), time(3), datetime.fromisoformat(NOW), timedelta(1)]
    value = {1: b"\xff", (2, None): Decimal("5.10"), "s": [{1}, frozenset({2.5}), True, 10**30]}
    back = await interpreter.run("tool(v)", {"v": [value, dates]}, {"tool": echo})
    assert repr(back) == repr([value, dates])


async def test_an_error_has_its_line_in_this_run_and_leaves_the_globals(interpreter):
    await interpreter.run("\n\n\n\n\ndef old(d):\n    return d['x']")
    with pytest.raises(CodeError) as caught:
        await interpreter.run("n = 1\ndef new():\n    return old({})\nnew()")
    assert (str(caught.value), caught.value.line, caught.value.fatal) == ("KeyError: 'x'", 3, False)
    assert await interpreter.run("n") == 1


async def test_a_limit_is_fatal(interpreter):
    with pytest.raises(CodeError) as caught:
        await interpreter.run("'x' * 10**11")
    assert (caught.value.kind, caught.value.fatal) == ("MemoryError", True)
    with pytest.raises(CodeError, match="stopped earlier"):
        await interpreter.run("1")


async def test_the_host_raises_in_the_code():
    async def fail(kind):
        raise Raise(kind, "no")

    code = "try:\n    fail({!r})\nexcept Exception as e:\n    caught = repr(e)\ncaught"
    assert await once(code.format("TypeError"), fail=fail) == "TypeError('no')"
    with pytest.raises(CodeError, match="KeyboardInterrupt: no"):
        await once(code.format("KeyboardInterrupt"), fail=fail)


@pytest.mark.parametrize("error", [OSError("down"), CodeError("KeyError", "of another")], ids=str)
async def test_any_other_error_of_the_host_ends_the_run(error):
    calls = []

    async def fail():
        calls.append(1)
        raise error

    with pytest.raises(type(error)) as caught:
        await once("try:\n    fail()\nexcept BaseException:\n    fail()", fail=fail)
    assert caught.value is error and calls == [1]


async def test_a_result_that_cannot_cross_is_an_error():
    async def odd():
        return object()

    with pytest.raises(CodeError, match=r"TypeError.*object"):
        await once("odd()", odd=odd)


async def test_a_frozen_dataclass_comes_back_as_itself(interpreter):
    handle = Handle("Socket", "<socket>")
    back = await interpreter.run("[tool(v), v['h']]", {"v": {"h": handle}}, {"tool": echo})
    assert back[0]["h"] is handle and back[1] is handle


@pytest.mark.parametrize(
    "code",
    ["str(h)", "f'{h}'", "f'{[h]}'", "f'{h:>9}'", "'%s' % h", "h + 1", "h == 1", "h[0]", "h.text"],
)
async def test_a_frozen_dataclass_cannot_be_computed_on(interpreter, code):
    with pytest.raises(CodeError, match=r"TypeError|AttributeError"):
        await interpreter.run(code, {"h": Handle("Socket", "<socket>")})


async def test_the_clock_and_the_seed_are_fixed():
    code = "import random\nrandom.random(), datetime.datetime.now().astimezone().isoformat()"
    first, again, other = [await once(code, seed) for seed in "aab"]
    assert first == again and first[0] != other[0] and first[1] == NOW


async def test_a_run_may_call_the_host_thousands_of_times():
    assert await once("sum([tool(1) for _ in range(3000)])", tool=echo) == 3000


async def test_more_interpreters_than_workers_keep_their_state():
    count = 3 * max_workers()
    idle, calling = asyncio.Barrier(count), asyncio.Barrier(count)
    handle = Handle("Socket", "")

    async def wait(value):
        await calling.wait()
        return value

    async def one(n):
        interpreter = Interpreter(NOW, "seed")
        first = await interpreter.run("import random\nrandom.random()", {"n": n, "h": handle})
        await idle.wait()
        code = "wait(n)\nimport heapq\nwait(n), wait(h), random.random()"
        *values, second = await interpreter.run(code, functions={"wait": wait})
        await interpreter.close()
        return *values, first, second

    draws = await once("import random\nrandom.random(), random.random()")
    assert await asyncio.gather(*map(one, range(count))) == [
        (n, handle, *draws) for n in range(count)
    ]


async def test_cancelled_runs_give_their_workers_back_and_harm_no_other(interpreter):
    await interpreter.run("kept = 7")
    for pause in (0, 0.001, 0.01, 0.1):
        codes = ["while True: pass", "tool(60)", "1"] * max_workers()
        tasks = [asyncio.create_task(once(code, tool=asyncio.sleep)) for code in codes]
        await asyncio.sleep(pause)
        for task in tasks:
            task.cancel()
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(end == 1 or isinstance(end, asyncio.CancelledError) for end in ends)
    assert await interpreter.run("kept") == 7


async def test_endless_code_does_not_hold_up_other_code():
    slow = [asyncio.create_task(once("while True: pass")) for _ in range(5)]
    assert await once("1 + 1") == 2
    assert not any(task.done() for task in slow)
    for task in slow:
        task.cancel()
    await asyncio.wait(slow)


def test_interpreters_move_between_loops_in_several_threads():
    def turns(_):
        made = [Interpreter(NOW, "seed") for _ in range(max_workers())]
        for n, each in enumerate(made):
            asyncio.run(each.run("total = n", {"n": n}))
        values = [asyncio.run(each.run("tool(total)", None, {"tool": echo})) for each in made]
        for each in made:
            asyncio.run(each.close())
        return values

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(turns, range(3))) == [list(range(max_workers()))] * 3


def output_of(script, first=""):
    start = f"""{first}
import asyncio, os, signal
from planloom.plan.sandbox.interpreter import Interpreter
signal.alarm(40)
async def once(code="re.findall('a+', tool(0.01, 'baa'))[0]"):
    interpreter = Interpreter({NOW!r}, "seed")
    value = await interpreter.run(code, functions={{"tool": asyncio.sleep}})
    await interpreter.close()
    return value
"""
    command = [sys.executable, "-u", "-c", start + textwrap.dedent(script)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=50)
    assert ended.returncode == 0 and "Traceback" not in ended.stderr, ended.stderr
    return ended.stdout.split()


posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and resource limits")


@posix
def test_hundreds_of_interpreters_fit_a_small_limit_on_files():
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        async def main():
            print(*set(await asyncio.gather(*(once() for _ in range(200)))))
        asyncio.run(main())
    """
    assert output_of(script) == ["aa"]


@posix
def test_a_child_and_a_grandchild_run_code_and_leave_the_parent_working():
    script = f"""
        kept = Interpreter({NOW!r}, "seed")
        asyncio.run(kept.run("n = 7"))
        def family(depth):
            print(asyncio.run(once()))
            if depth and not os.fork():
                signal.alarm(20)
                family(depth - 1)
                raise SystemExit
            if depth:
                print(os.wait()[1])
        family(2)
        print(asyncio.run(kept.run("n")), asyncio.run(once()))
    """
    assert output_of(script) == ["aa", "aa", "aa", "0", "0", "7", "aa"]


@posix
def test_code_runs_under_gevent():
    pytest.importorskip("gevent")
    script = """
        async def main():
            print(*set(await asyncio.gather(*(once() for _ in range(40)))))
        asyncio.run(main())
        asyncio.run(main())
    """
    assert output_of(script, "from gevent import monkey; monkey.patch_all()") == ["aa", "aa"]
