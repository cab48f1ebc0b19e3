"""Each contender: how it is built, and what a flawless model would reply to it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import BaseTool
from langchain_openai import ChatOpenAI

from benchmarks.endpoint import (
    SATISFIED,
    Model,
    Reply,
    Request,
    asks_a_judge,
    compact,
    text_of,
    turn_of,
)
from benchmarks.simulation.jobs import Job
from planloom import Settings, create_plan_agent

_ITEM = re.compile(r'^<item id="(\d+)">"?(.*?)"?</item>$', re.MULTILINE)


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
        return not asks and (not self.saved or bool(job.reports))

    def input(self, job: Job) -> dict[str, Any]:
        if self.saved and job.rounds:
            return {"plan": job.plans()[0]}
        return {"messages": [("user", job.goal)]}


def chat(url: str) -> ChatOpenAI:
    return ChatOpenAI(model="simulated", base_url=url, api_key="none", use_responses_api=False)


def parallel_calls(job: Job) -> Model:
    replies: list[Reply] = [*job.waves, job.answer]
    return lambda request: replies[turn_of(request)]


def one_script(job: Job) -> Model:
    replies: list[Reply] = [[("eval", {"code": job.script})], job.answer]
    return (lambda request: replies[turn_of(request)]) if job.script else parallel_calls(job)


def plans(job: Job, answers: bool = True) -> Model:
    replies = [*(f"```plan\n{source}\n```" for source in job.plans(answers)), job.answer]
    prompts = job.solution.prompts

    def reply(request: Request) -> Reply:
        if asks_a_judge(request):
            return SATISFIED
        if turn := turn_of(request):
            return replies[turn]
        asked = text_of(request["messages"][-1])
        if items := _ITEM.findall(asked):
            return compact({key: job.thought(text) for key, text in items})
        return next((job.thought(each) for each in prompts if each in asked), replies[0])

    return reply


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
    rounds = max(Settings().max_rounds, len(job.rounds) + 1)
    return create_plan_agent(chat(url), tools, checkpointer=saver, max_rounds=rounds)


PEERS = {
    "create_agent": Contender(loop, parallel_calls),
    "deepagents": Contender(deep, parallel_calls),
    "code_mode": Contender(code_mode, one_script),
}
OURS = {
    "planloom": Contender(planloom, plans),
    "no_hints": Contender(planloom, plans, hints=False),
    "no_answer": Contender(planloom, partial(plans, answers=False)),
    "saved_plan": Contender(planloom, plans, saved=True),
}
CONTENDERS = PEERS | OURS
