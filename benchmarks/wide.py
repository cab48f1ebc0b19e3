"""Time features on a large input and on a tenth of it, through Python, the CLI and the server."""

import argparse
import contextlib
import itertools
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import doors, tables
from benchmarks.simulation import varied
from benchmarks.simulation.jobs import prose
from benchmarks.simulation.standard import get_weather
from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel

Plan = dict[str, Any]
Work = Callable[[], str]
"""What is timed. Its text must hold "size=N;", as proof that the whole input was used."""


def _plan(count: str, *steps: dict[str, Any]) -> Plan:
    return {"steps": steps, "answer": f"size={{{{str({count})}}}};"}


def table(folder: Path, size: int) -> Plan:
    rows = (f"{n},2031-03-{n % 28 + 1:02},shop {n % 50},{n % 997}.50,1\n" for n in range(size))
    (folder / f"{size}.csv").write_text("id,day,shop,amount,units\n" + "".join(rows))
    code = "by = {}\nfor r in rows: by[r['shop']] = by.get(r['shop'], 0) + r['units']\nby"
    read = {"id": "rows", "tool": "read_table", "args": {"path": f"{size}.csv"}}
    return _plan("sum(units.values())", read, {"id": "units", "python": code})


def _tree(folder: Path, name: str, size: int) -> str:
    for n in range(size):
        path = folder / name / str(n // 100) / f"{n}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{prose(n % 100, 400)}\n{'needle' if n == size - 1 else ''}\n")
    return name


def workspace(folder: Path, size: int) -> Plan:
    where = {"path": _tree(folder, f"tree-{size}", size)}
    return _plan(
        "len(paths) * len(hits['matches'])",
        {"id": "paths", "tool": "list_files", "args": where},
        {"id": "hits", "tool": "search_files", "args": {**where, "pattern": "needle"}},
    )


def reading(folder: Path, size: int) -> Plan:
    return _plan(
        "len(texts)",
        {"id": "paths", "tool": "list_files", "args": {"path": _tree(folder, f"f-{size}", size)}},
        {"id": "texts", "tool": "read_file", "for_each": "paths", "args": {"path": "{{item}}"}},
    )


def inputs(folder: Path, size: int) -> Plan:
    plan = _plan("total", {"id": "total", "python": "sum(record['n'] for record in records)"})
    return plan | {"inputs": {"records": [{"id": f"r{n}", "n": 1} for n in range(size)]}}


def _ask(graph: Any, given: Any, thread: str = "1") -> str:
    state = graph.invoke(given, {"configurable": {"thread_id": thread}})
    return str(state["messages"][-1].text)


_WEATHER = {"id": "w", "tool": "get_weather", "args": {"city": "Oslo"}}


def turns(folder: Path, size: int) -> Work:
    plan = {"steps": [_WEATHER], "answer": prose("turn", 400) + " {{w['celsius']}}"}
    models = {"planner": ScriptedModel(default=plan)}
    graph = create_plan_agent(
        ScriptedModel(default="A summary."),
        [read_only(get_weather)],
        models=models,
        checkpointer=folder / f"turns-{size}.db",
    )

    def work() -> str:
        answers = [_ask(graph, {"messages": [("user", f"And on day {n}?")]}) for n in range(size)]
        return f"size={sum(str(get_weather('Oslo')['celsius']) in each for each in answers)};"

    return work


def tools(folder: Path, size: int) -> Work:
    def work() -> str:
        model = ScriptedModel(_plan("w['celsius']", _WEATHER))
        box = [read_only(tool.run) for tool in varied.toolbox(size)]
        database = folder / f"tools-{size}.db"
        graph = create_plan_agent(model, box, checkpointer=database, context_window=128_000)
        _ask(graph, {"messages": [("user", "How warm is Oslo?")]})
        return f"size={model.prompts[0].count('get_report_') + 1};"

    return work


def writes(folder: Path, size: int) -> Work:
    send = {"id": "sent", "tool": "send_reply", "for_each": f"range({size})"}
    plan = _plan("len(sent)", send | {"args": {"ticket_id": "T{{item}}", "text": "Hello"}})
    graph = create_plan_agent(tools=[varied.send_reply], checkpointer=folder / f"writes-{size}.db")
    return partial(_ask, graph, {"plan": plan})


def history(folder: Path, size: int) -> Work:
    database = folder / f"history-{size}.db"
    graph = create_plan_agent(checkpointer=database)
    for n in range(size):
        _ask(graph, {"plan": _plan("n", {"id": "n", "python": str(n + 1)})}, f"run-{n}")

    def work() -> str:
        doors.command(folder, "runs", "--db", str(database))
        return doors.command(folder, "show", "last", "--db", str(database))

    return work


# Each with its title and its large size.
PLANS: dict[str, tuple[str, Callable[[Path, int], Plan], int]] = {
    "table": ("Read and group a table of {:,} rows", table, 100_000),
    "workspace": ("List and search {:,} files", workspace, 50_000),
    "reading": ("Read each of {:,} files", reading, 5000),
    "inputs": ("Sum an input of {:,} records", inputs, 100_000),
}
OTHERS: dict[str, tuple[str, Callable[[Path, int], Work], int]] = {
    "turns": ("A thread of {:,} turns", turns, 100),
    "tools": ("Build and run an agent with {:,} tools", tools, 1000),
    "writes": ("A fan-out of {:,} writes", writes, 5000),
    "history": ("`planloom runs` and `show` with {:,} stored runs", history, 5000),
}


def seconds(work: Work, size: int) -> float:
    start = time.perf_counter()
    text = work()
    if f"size={size};" not in text:
        raise RuntimeError(f"The answer for a size of {size} is wrong: {text[:1000]}")
    return time.perf_counter() - start


def stored(folder: Path) -> float:
    """MB in the folder's databases. Counted in pages, since a log file's size says little."""
    query, total = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", 0
    for path in (*folder.glob("*.db"), *folder.glob(".planloom/*.db")):
        with contextlib.closing(sqlite3.connect(path)) as database:
            total += database.execute(query).fetchone()[0]
    return total / 1e6


def measure(folder: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    def cell(size: int, work: Work) -> str:
        before = stored(folder)
        return f"{seconds(work, size):.2f} s, {stored(folder) - before:.1f} MB"

    def row(title: str, way: str, works: dict[int, Work]) -> list[str]:
        return [title.format(max(works)), way, *itertools.starmap(cell, works.items())]

    def sizes(large: int) -> tuple[int, int]:
        small = max(1, round(large * options.scale / 10))
        return small, 10 * small

    with contextlib.ExitStack() as stack:
        opened = {way: stack.enter_context(doors.DOORS[way](folder)) for way in options.through}
        for door in opened.values():
            door(inputs(folder, 1))  # to warm up
        for name in filter(PLANS.__contains__, options.cases):
            title, make, large = PLANS[name]
            plans = {size: make(folder, size) for size in sizes(large)}
            for way, door in opened.items():
                yield row(title, way, {size: partial(door, plan) for size, plan in plans.items()})
    for name in filter(OTHERS.__contains__, options.cases):
        title, prepare, large = OTHERS[name]
        way = "cli" if name == "history" else "python"
        if way in options.through:
            yield row(title, way, {size: prepare(folder, size) for size in sizes(large)})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = [*PLANS, *OTHERS]
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--through", nargs="+", choices=doors.DOORS, default=list(doors.DOORS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        head = ["What", "Through", "A tenth of it: time, storage", "All of it"]
        tables.show(head, measure(Path(folder), options))


if __name__ == "__main__":
    main()
