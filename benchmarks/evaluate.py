"""Run goals against any OpenAI-compatible endpoint, and score the runs by code.

Each run's trace goes to OUT/CONTENDER/GOAL.json. A run that already has one is not made again,
unless it ended in an error, and the tables cover every trace in OUT.
"""

import argparse
import asyncio
import json
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from benchmarks import tables, tasks
from benchmarks.evaluation import goals, runs
from benchmarks.evaluation.traces import Trace
from planloom import PlanloomError, chat_model


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--goals", type=Path, help="a JSONL file, as in benchmarks/goals")
    source.add_argument("--draw", type=int, metavar="N", help="draw N public tasks at random")
    source.add_argument("--replay", type=Path, nargs="+", metavar="TRACE", help="needs no model")
    source.add_argument("--report", action="store_true", help="only print the tables of OUT")
    tasks.add_options(parser, ("bfcl", "fanoutqa", "mathqa"))
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--exclude", type=Path, nargs="+", default=[], metavar="OUT", help="earlier draws")
    add("--only", nargs="+", metavar="ID", help="run just these of the goals")
    add("--model", help="the model's name; its key is read from OPENAI_API_KEY")
    add("--base-url", help="by default OPENAI_BASE_URL")
    add("--model-timeout", type=float, metavar="SECONDS", help="also lifts the time budgets")
    add("--max-tokens", type=int, help="the longest reply, for a model that may not stop")
    add("--contenders", nargs="+", choices=runs.CONTENDERS, default=["auto", "create_agent"])
    add("--parallel", type=int, default=4, help="runs at once")
    add("--out", type=Path, help="the folder for traces")
    options = parser.parse_args(argv)
    if not (options.replay or options.out):
        parser.error("give a folder for the traces with --out")
    if not (options.replay or options.report or options.model):
        parser.error("name the model with --model")
    if options.parallel < 1:
        parser.error("--parallel must be at least 1")
    return options


def load(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from None


def save(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(value, ensure_ascii=False, indent=1, default=str), encoding="utf-8")
    draft.replace(path)


def choose(options: argparse.Namespace) -> list[goals.Goal]:
    if options.goals:
        chosen = goals.from_file(options.goals)
    else:
        earlier = {name for out in options.exclude for name in load(out / "draw.json")}
        folder = tasks.Folder(options.tasks)
        chosen = goals.draw(folder, options.sets, options.draw, options.seed, earlier)
        drawn = options.out / "draw.json"
        save(drawn, sorted({*(load(drawn) if drawn.exists() else ()), *(g.id for g in chosen)}))
    if stray := set(options.only or ()) - {goal.id for goal in chosen}:
        raise SystemExit(f"{min(stray)} is not among the goals: check --only.")
    return [goal for goal in chosen if not options.only or goal.id in options.only]


async def run_all(options: argparse.Namespace) -> None:
    limit = {"extra_body": {"max_tokens": options.max_tokens}} if options.max_tokens else {}
    wait = options.model_timeout
    slots = asyncio.Semaphore(options.parallel)

    def connect(contender: str) -> Any:
        # Planloom retries by itself; create_agent leaves that to the client.
        retries = 3 if contender == "create_agent" else 0
        about = {"timeout": wait or 900, "max_retries": retries, **limit}
        return chat_model(options.model, base_url=options.base_url, **about)

    models = {contender: connect(contender) for contender in options.contenders}

    async def one(goal: goals.Goal, contender: str) -> None:
        path = options.out / contender / f"{goal.id}.json"
        if path.exists() and not load(path)["error"]:
            return
        async with slots:
            trace = await runs.run(goal, contender, models[contender], wait)
        save(path, trace | {"model": options.model})
        print(f"{contender} {goal.id}: {verdict(trace)}", flush=True)

    await asyncio.gather(*(one(goal, name) for goal in choose(options) for name in models))


def verdict(trace: Trace) -> str:
    fault = trace["error"] or trace["fault"]
    return "right" if trace["success"] else f"{'FALSE DONE, ' * trace['false_done']}{fault!r:.200}"


def summary(traces: list[Trace]) -> list[Any]:
    def total(key: str) -> str:
        values = [trace[key] for trace in traces]
        return "unknown" if None in values else f"{sum(values):,}"

    plans = [t["first_plan_valid"] for t in traces if t["first_plan_valid"] is not None]
    answers = Counter(trace["answered_by"] for trace in traces)
    return [
        len(traces),
        *map(total, ("success", "false_done")),
        sum(bool(trace["error"]) for trace in traces),
        *map(total, ("model_calls", "input_tokens", "output_tokens")),
        f"{statistics.median(trace['seconds'] for trace in traces):.1f}",
        f"{sum(plans)} of {len(plans)}" if plans else "",
        answers["template"],
        answers["direct"],
    ]


def report(traces: list[Trace]) -> None:
    groups = defaultdict(list)
    for trace in traces:
        groups[trace["group"], trace["contender"]].append(trace)
    rows = [[*key, *summary(group)] for key, group in sorted(groups.items())]
    if len({group for group, _ in groups}) > 1:
        for name in sorted({name for _, name in groups}):
            rows.append(["all", name, *summary([t for t in traces if t["contender"] == name])])
    head = ["Goals", "Contender", "Runs", "Right", 'False "done"', "Errors", "Model calls"]
    head += ["Tokens in", "Tokens out", "Median s", "First plan valid", "Template", "Direct"]
    print()
    tables.show(head, rows)
    for trace in traces:
        if not trace["success"]:
            print(f"- {trace['contender']} {trace['id']}: {verdict(trace)}")


def main(argv: list[str] | None = None) -> None:
    options = parse(argv)
    if options.replay:
        print("The model's replies are a replay.")
        report([asyncio.run(runs.replay(load(path))) for path in options.replay])
        return
    if not options.report:
        try:
            asyncio.run(run_all(options))
        except PlanloomError as error:
            raise SystemExit(str(error)) from None
    report([load(path) for path in sorted(options.out.glob("*/*.json"))])


if __name__ == "__main__":
    main()
