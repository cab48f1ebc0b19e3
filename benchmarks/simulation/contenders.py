"""Each contender: how it is built, and what a flawless model would reply to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import BaseTool
from langchain_openai import ChatOpenAI

from benchmarks.endpoint import Model, Reply, Request, compact
from benchmarks.simulation.jobs import Job
from planloom import Settings, create_plan_agent
from planloom.llm.client import ROLES


@dataclass
class Contender:
    build: Callable[[Job, str, list[BaseTool], Any], Any]
    """From a job, the endpoint's URL, tools and a checkpointer to a graph."""
    model: Callable[[Job], Model]
    hints: bool = True
    saved: bool = False
    """It is given the job's plan, and no goal to plan for."""

    def takes(self, job: Job) -> bool:
        # A tool with no hint that raises may have had its effect, so the run would ask a person.
        asks = not self.hints and any(tool.flaky for tool in job.tools)
        return not asks and (not self.saved or len(job.rounds) == 1)

    def input(self, job: Job) -> dict[str, Any]:
        if self.saved and job.rounds:
            return {"plan": {**plans_of(job)[0], "goal": job.goal}}
        return {"messages": [("user", job.goal)]}


def chat(url: str, name: str = "simulated") -> ChatOpenAI:
    return ChatOpenAI(model=name, base_url=url, api_key="none", use_responses_api=False)


def _turn(request: Request) -> int:
    return sum(message["role"] == "assistant" for message in request["messages"])


def parallel_calls(job: Job) -> Model:
    replies: list[Reply] = [*job.waves, job.answer]
    return lambda request: replies[_turn(request)]


def one_script(job: Job) -> Model:
    replies: list[Reply] = [[("eval", {"code": job.script})], job.answer]
    return (lambda request: replies[_turn(request)]) if job.script else parallel_calls(job)


def plans_of(job: Job, template: bool = True) -> list[dict[str, Any]]:
    ending: dict[str, Any] = {"open": True} if len(job.rounds) > 1 else {}
    if template and job.reports and not ending:
        ending = {"answer": f"{job.wording} {{{{{job.reports}}}}}"}
    return [{"steps": steps, **ending} for steps in job.rounds]


def plans(job: Job, template: bool = True) -> Model:
    """A request's model name tells which role is asking."""
    rounds = [*map(compact, plans_of(job, template)), job.answer]
    others = {"goal_check": compact({"ok": True}), "executor": job.thought, "respond": job.answer}
    return lambda request: (
        rounds[_turn(request)] if request["model"] == "planner" else others[request["model"]]
    )


def _retries(job: Job) -> list[Any]:
    """As quick as Planloom's, and only where tools fail, so that no other job pays for it."""
    flaky: list[Any] = [tool.run.__name__ for tool in job.tools if tool.flaky]
    return [ToolRetryMiddleware(tools=flaky, initial_delay=Settings().retry_delay)] if flaky else []


def loop(job: Job, url: str, tools: list[BaseTool], saver: Any) -> Any:
    return create_agent(chat(url), tools, middleware=_retries(job), checkpointer=saver)


def deep(job: Job, url: str, tools: list[BaseTool], saver: Any) -> Any:
    from deepagents import create_deep_agent

    return create_deep_agent(chat(url), tools, middleware=_retries(job), checkpointer=saver)


def code_mode(job: Job, url: str, tools: list[BaseTool], saver: Any) -> Any:
    from langchain_quickjs import CodeInterpreterMiddleware

    scripts = CodeInterpreterMiddleware(ptc=list(tools), timeout=600, max_result_chars=80_000)
    return create_agent(chat(url), tools, middleware=[scripts, *_retries(job)], checkpointer=saver)


def planloom(job: Job, url: str, tools: list[BaseTool], saver: Any) -> Any:
    models = {role: chat(url, role) for role in ROLES}
    return create_plan_agent(tools=tools, models=models, checkpointer=saver)


PEERS = {
    "create_agent": Contender(loop, parallel_calls),
    "deepagents": Contender(deep, parallel_calls),
    "code_mode": Contender(code_mode, one_script),
}
OURS = {
    "planloom": Contender(planloom, plans),
    "no_hints": Contender(planloom, plans, hints=False),
    "no_template": Contender(planloom, partial(plans, template=False)),
    "saved_plan": Contender(planloom, plans, saved=True),
}
CONTENDERS = PEERS | OURS
