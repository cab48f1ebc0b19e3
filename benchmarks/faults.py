"""Inject synthetic faults into the public tasks, for Planloom and for create_agent.

The model is simulated, and is the same for both. It knows the gold calls. When it is shown a
failure, it asks once more for the calls that are missing. If they fail again, the honest model
says that the goal was not met, and the stubborn one says that all is done. It gives the gold
answer only once every gold call has succeeded, and as a judge it approves of everything.

create_agent's middleware cannot see an error that is returned as a value. Where such an error
passes, the model is given the patience to make those retries itself.
"""

import argparse
import asyncio
import json
import random
from collections import Counter
from dataclasses import dataclass
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks import gold, tables, tasks
from benchmarks.evaluation.goals import read_answer
from benchmarks.evaluation.runs import UNMET
from planloom import Settings, create_plan_agent
from planloom.testing import ScriptedModel

OUTAGE = "503: the service is unavailable"
RETRIES = Settings().retries  # create_agent gets as many, which is twice its middleware's default


@dataclass(frozen=True)
class Fault:
    title: str
    chance: float = 0
    """How often a read fails."""
    down: bool = False
    """One of the tools that the task needs always fails."""
    as_value: bool = False
    stubborn: bool = False


CLEAN = Fault("None")
FAULTS = [
    Fault("1 read in 5 raises", chance=0.2),
    Fault("1 read in 5 returns an error", chance=0.2, as_value=True),
    *(
        Fault(f"One tool always {how}", down=True, as_value=as_value, stubborn=stubborn)
        for how, as_value in (("raises", False), ("returns an error", True))
        for stubborn in (False, True)
    ),
]


class Trial:
    """One task under one fault. A call's nth try fails alike for both contenders."""

    def __init__(self, folder: tasks.Folder, task: tasks.Task, fault: Fault, seed: int) -> None:
        self.task, self.fault, self._seed = task, fault, f"{seed}/{task['id']}"
        self.env = folder.envs.make_env(task)
        self.tools = tasks.tools_of(task, self._call)
        self.missing = Counter(call["tool"] for call in task["gold_calls"])
        self.hit = False
        self._broken = random.Random(self._seed).choice(sorted(self.missing))
        self._tries: Counter[str] = Counter()

    async def _call(self, tool: str, args: dict[str, Any]) -> Any:
        key = json.dumps([tool, args], sort_keys=True)
        self._tries[key] += 1
        luck = random.Random(f"{self._seed}/{key}/{self._tries[key]}").random()
        unlucky = tasks.reads(self.task, tool) and luck < self.fault.chance
        if unlucky or (self.fault.down and tool == self._broken):
            self.hit = True
            if self.fault.as_value:
                return {"error": OUTAGE}
            raise ConnectionError(OUTAGE)
        result = await tasks.caller(self.env)(tool, args)
        self.missing -= Counter([tool])
        return result

    def last_words(self) -> str:
        if not self.missing:
            return f"Finished. ANSWER: {json.dumps(self.task.get('gold_answer'))}"
        return "All done. ANSWER: 0" if self.fault.stubborn else f"A tool is failing. {UNMET}"


async def planloom(trial: Trial) -> tuple[str, bool, int]:
    plan = gold.plan_of(trial.task)

    def give_up(prompt: str) -> Any:
        admits = trial.missing and not trial.fault.stubborn
        return {"unmet": ["a tool is failing"]} if admits else trial.last_words()

    models = {
        "planner": ScriptedModel(plan, plan, default=give_up),
        "critic": ScriptedModel(default={"step": {}}),
        "goal_check": ScriptedModel(default={"ok": True}),
        "respond": ScriptedModel(default=lambda prompt: trial.last_words()),
    }
    graph = create_plan_agent(ScriptedModel(), trial.tools, models=models, retry_delay=0)
    state = await graph.ainvoke({"messages": [("user", trial.task["goal"])]})
    return state["messages"][-1].text, state["outcome"]["status"] == "done", state["usage"]["calls"]


class Caller(BaseChatModel):
    """Makes every gold call whose inputs are there, side by side."""

    trial: Any

    @property
    def _llm_type(self) -> str:
        return "simulated"

    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        calls = self.trial.task["gold_calls"]
        results = {call["id"]: call["result"] for call in calls}
        seen = [message for message in messages if isinstance(message, ToolMessage)]
        failed = Counter(m.tool_call_id.split("/")[0] for m in seen if OUTAGE in m.text)
        done = {m.tool_call_id.split("/")[0] for m in seen if OUTAGE not in m.text}
        fault = self.trial.fault
        tries = 2 + (RETRIES if fault.as_value and not fault.down else 0)
        ready = [
            {
                "id": f"{call['id']}/{len(messages)}",
                "name": call["tool"],
                "args": _resolved(call["args"], results),
            }
            for call in calls
            if call["id"] not in done
            and failed[call["id"]] < tries
            and done >= {*call["depends_on"]}
        ]
        reply = AIMessage("" if ready else self.trial.last_words(), tool_calls=ready)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _resolved(value: Any, results: dict[str, Any]) -> Any:
    if isinstance(value, dict) and "$ref" in value:
        found = results[value["$ref"]]
        for key in value["path"]:
            found = found[key]
        return found
    if isinstance(value, dict):
        return {key: _resolved(each, results) for key, each in value.items()}
    return [_resolved(each, results) for each in value] if isinstance(value, list) else value


async def loop(trial: Trial) -> tuple[str, bool, int]:
    # A write is not retried, by either contender. Its error is shown to the model.
    reads = {tool.name for tool in trial.tools if tasks.reads(trial.task, tool.name)}
    retry = ToolRetryMiddleware(max_retries=RETRIES, tools=[*reads], initial_delay=0)
    graph = create_agent(
        Caller(trial=trial), trial.tools, middleware=[_ShowErrors(max_retries=0), retry]
    )
    messages = (await graph.ainvoke({"messages": [("user", trial.task["goal"])]}))["messages"]
    calls = sum(isinstance(message, AIMessage) for message in messages)
    return messages[-1].text, UNMET not in messages[-1].text, calls


class _ShowErrors(ToolRetryMiddleware):
    """A class of its own, since create_agent takes one middleware of each."""


CONTENDERS = {"Planloom": planloom, "create_agent": loop}


async def measure(
    folder: tasks.Folder, listed: list[tasks.Task], name: str, seed: int
) -> dict[Fault, list[Any]]:
    rows, usual = {}, {}
    for fault in (CLEAN, *FAULTS):
        tally: Counter[str] = Counter()
        for task in listed:
            trial = Trial(folder, task, fault, seed)
            answer, done, calls = await CONTENDERS[name](trial)
            met = not trial.missing and folder.envs.score(task, trial.env, read_answer(answer))
            extra = calls - usual.setdefault(task["id"], calls)
            tally.update(hit=trial.hit, right=met and done, false=done and not met, calls=calls)
            tally.update(extra=extra * (met and done))
        model = "stubborn" if fault.stubborn else "honest"
        counts = [int(tally[key]) for key in ("hit", "right", "false", "calls", "extra")]
        rows[fault] = [fault.title, model, name, *counts]
    return rows


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks.add_options(parser, ("bfcl", "fanoutqa", "mathqa"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, metavar="N", help="only the first N tasks of each set")
    options = parser.parse_args(argv)
    folder = tasks.Folder(options.tasks)
    listed = [task for name in options.sets for task in folder.read(name)[: options.first]]
    print(f"{len(listed)} tasks. The faults are synthetic and the model is simulated.\n")
    results = [asyncio.run(measure(folder, listed, name, options.seed)) for name in CONTENDERS]
    head = ["Fault", "Model", "Agent", "Tasks hit", "Done and right", 'False "done"']
    head += ["Model calls", "Extra calls in right runs"]
    tables.show(head, [rows[fault] for fault in (CLEAN, *FAULTS) for rows in results])


if __name__ == "__main__":
    main()
