"""Run goals against any OpenAI-compatible endpoint, or through a relay, and score the runs by code.

Each run's trace goes to OUT/CONTENDER/GOAL.json, with a readable GOAL.txt beside it. A run that
already has one is not made again, unless it ended in an error. The tables cover every trace in OUT,
so several processes can each take a --slice of the same goals.
"""

import argparse
import asyncio
import contextlib
import json
from pathlib import Path
from typing import Any

from benchmarks import relay, tasks
from benchmarks.evaluation import goals, runs, timing, warming
from benchmarks.evaluation.scores import report
from benchmarks.evaluation.traces import as_text, load, load_all, save, verdict
from benchmarks.evaluation.workflows import Workflows
from planloom import PlanloomError, chat_model

_RELAY_TIMEOUT = 3600


def _slice(text: str) -> slice:
    part, parts = map(int, text.split("/"))
    if not 1 <= part <= parts:
        raise argparse.ArgumentTypeError("write it as 2/3, for the second of three slices")
    return slice(part - 1, None, parts)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("--goals", type=Path, help="a JSONL file, as in benchmarks/goals")
    source("--draw", type=int, metavar="N", help="draw N tasks; with no model, only save the draw")
    source("--drawn", type=Path, metavar="OUT", help="the tasks of an earlier draw")
    source("--replay", type=Path, nargs="+", metavar="TRACE", help="needs no model")
    source("--report", action="store_true", help="only print the tables of OUT")
    source("--time", action="store_true", help="time OUT's replies at the speed benchmark's pace")
    tasks.add_options(parser, ("bfcl", "fanoutqa", "mathqa"))
    add = parser.add_argument
    add("--workflows", type=Path, metavar="DIR", help="AutomationBench, in place of --tasks")
    add("--seed", type=int, default=0)
    add("--exclude", type=Path, nargs="+", default=[], metavar="OUT", help="earlier draws")
    add("--only", nargs="+", metavar="ID", help="run just these of the goals")
    add("--slice", type=_slice, default="1/1", metavar="K/N", help="run the Kth of N parts")
    add(
        "--relay",
        type=Path,
        metavar="DIR",
        help="take the replies from files: see benchmarks.relay",
    )
    add("--model", help="the model's name; its key is read from OPENAI_API_KEY")
    add("--base-url", help="by default OPENAI_BASE_URL")
    add("--model-timeout", type=float, metavar="SECONDS", help="also lifts the time budgets")
    add("--max-tokens", type=int, help="the longest reply, for a model that may not stop")
    add("--temperature", type=float)
    add("--settings", type=json.loads, default={}, metavar="JSON", help="Planloom's settings")
    add("--contenders", nargs="+", choices=runs.CONTENDERS, default=["planloom", runs.PEER])
    add("--warm-from", type=Path, nargs="+", default=[], metavar="OUT", help=f"for {runs.WARM}")
    add("--parallel", type=int, default=4, help="runs at once")
    add("--pace", type=float, default=1, help="scales every delay of --time")
    add("--out", type=Path, help="the folder for traces")
    options = parser.parse_args(argv)
    if options.relay:
        options.model = options.model or "relay"
        options.model_timeout = options.model_timeout or _RELAY_TIMEOUT
    if not (options.replay or options.out):
        parser.error("give a folder for the traces with --out")
    if (options.goals or options.drawn) and not options.model:
        parser.error("name the model with --model, or a folder with --relay")
    if options.parallel < 1:
        parser.error("--parallel must be at least 1")
    if not isinstance(options.settings, dict):
        parser.error('--settings takes a JSON object, such as {"max_rounds": 10}')
    return options


def _drawn(options: argparse.Namespace, workflows: Workflows | None) -> list[goals.Goal]:
    if workflows:
        piles = workflows.piles()
    else:
        folder = tasks.Folder(options.tasks)
        piles = [[goals.public(folder, t) for t in folder.read(name)] for name in options.sets]
    if options.drawn:
        names, known = load(options.drawn / "draw.json"), {g.id: g for p in piles for g in p}
        if stray := set(names) - known.keys():
            raise SystemExit(f"{min(stray)} is not among the tasks: check --workflows or --sets.")
        chosen = [known[name] for name in names]
    else:
        spent = {name for out in options.exclude for name in load(out / "draw.json")}
        chosen = goals.draw(piles, options.draw, options.seed, spent)
    drawn = options.out / "draw.json"
    save(drawn, sorted({*(load(drawn) if drawn.exists() else ()), *(g.id for g in chosen)}))
    return chosen


def choose(options: argparse.Namespace, workflows: Workflows | None) -> list[goals.Goal]:
    chosen = goals.from_file(options.goals) if options.goals else _drawn(options, workflows)
    if stray := set(options.only or ()) - {goal.id for goal in chosen}:
        raise SystemExit(f"{min(stray)} is not among the goals: check --only.")
    return [goal for goal in chosen if not options.only or goal.id in options.only][options.slice]


def _connect(options: argparse.Namespace, contender: str, relayed: str | None) -> Any:
    about: dict[str, Any] = {"timeout": options.model_timeout or 900, "stream_usage": True}
    # Planloom retries by itself; create_agent leaves that to the client.
    about["max_retries"] = 3 if contender == runs.PEER else 0
    if options.max_tokens:
        about["extra_body"] = {"max_tokens": options.max_tokens}
    if options.temperature is not None:
        about["temperature"] = options.temperature
    if relayed:
        return chat_model("relay", base_url=relayed, api_key="none", **about)
    return chat_model(options.model, base_url=options.base_url, **about)


async def run_all(
    options: argparse.Namespace, chosen: list[goals.Goal], workflows: Workflows | None
) -> None:
    slots = asyncio.Semaphore(options.parallel)
    settings = runs.patience(options.model_timeout) | options.settings
    history = [trace for out in options.warm_from for trace in load_all(out)]

    async def one(goal: goals.Goal, contender: str, model: Any) -> None:
        path = options.out / contender / f"{goal.id}.json"
        if path.exists() and not load(path)["error"]:
            return
        async with slots:
            met = warming.earlier_calls(goal, history, workflows) if contender == runs.WARM else []
            trace = await (await runs.prepare(goal, contender, model, settings, met))()
        save(path, trace | {"model": options.model})
        path.with_suffix(".txt").write_text(as_text(trace), encoding="utf-8")
        print(f"{contender} {goal.id}: {verdict(trace)}", flush=True)

    with relay.serving(options.relay) if options.relay else contextlib.nullcontext() as url:
        models = {name: _connect(options, name, url) for name in options.contenders}
        await asyncio.gather(*(one(goal, *each) for goal in chosen for each in models.items()))


def evaluate(options: argparse.Namespace) -> None:
    if options.replay:
        print("The model's replies are a replay.")
        return report([asyncio.run(runs.replay(load(path))) for path in options.replay])
    if not (options.report or options.time):
        workflows = Workflows(options.workflows) if options.workflows else None
        chosen = choose(options, workflows)
        if not options.model:
            return print(f"Drew {len(chosen)} tasks. Run them with --drawn {options.out}.")
        asyncio.run(run_all(options, chosen, workflows))
    if not (traces := load_all(options.out)):
        raise SystemExit(f"{options.out} holds no trace: check --out.")
    if options.time:
        print(f"Replayed at a hosted model's pace, with {timing.TOOL_SECONDS} s for a tool call.")
        traces = asyncio.run(timing.retime(traces, options.pace))
    return report(traces)


def main(argv: list[str] | None = None) -> None:
    try:
        evaluate(parse(argv))
    except PlanloomError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
