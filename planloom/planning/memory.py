"""What outlasts a turn: findings for the thread, and lessons and result shapes for the user."""

import asyncio
import re
import time
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.store.base import BaseStore

from planloom.plan.schema import Step
from planloom.plan.values import fingerprint, preview, shape
from planloom.planning.catalogue import terms
from planloom.run import steps
from planloom.run.results import named_values, value_of
from planloom.run.run import Run
from planloom.state import CALL_MESSAGE, Finding, Memory

MAX_LESSONS = 50
_FINDINGS, _TURNS = 30, 3
_THREAD_SHAPES, _USER_SHAPES, _SHAPE_LENGTH = 30, 1000, 700
_SHOWN_LESSONS, _SIMILAR = 3, 0.25


def namespace(user_id: str, kind: str = "lessons") -> tuple[str, ...]:
    # Hashed, since a store refuses dots in a namespace and searches it by prefix.
    return ("planloom", kind, fingerprint(user_id))


def _store(run: Run) -> tuple[BaseStore, str] | None:
    store, user = run.root.runtime.store, run.settings.user_id
    return (store, user) if store is not None and user else None


def _new_findings(run: Run) -> list[Finding]:
    findings: dict[str, Finding] = {}
    for step in run.steps[-_FINDINGS:]:
        if step["status"] == "skipped" or ("code" in step and not step.get("variables")):
            continue
        for name in named_values(run.journal, [step]):
            action = Step.read(step).action
            findings[name] = Finding(id=name, action=action, turn=run.turn["id"], key=step["key"])
            if len(step.get("variables", ())) > 1:
                findings[name]["variable"] = name
    return list(findings.values())


def _text_hash(message: BaseMessage) -> str:
    return fingerprint(message.text)[:8]


def _new_sources(run: Run) -> dict[str, str]:
    ids = {f"{CALL_MESSAGE}{call.call_id}-result" for _, call in run.journal.calls()}
    messages = run.services.shared.state.get("messages", ())
    return {m.id: _text_hash(m) for m in messages if m.id in ids or m.id == run.turn["message"]}


def standing_findings(run: Run) -> list[Finding]:
    """Without those of a turn whose goal or results have been removed from the thread or edited."""
    memory, messages = run.state.get("memory", {}), run.services.shared.state.get("messages", ())
    if not (findings := memory.get("findings")):
        return []
    by_id = {each.id: each for each in messages}

    def stands(turn: str) -> bool:
        if not (sources := memory.get("sources", {}).get(turn)):
            return any(each.type == "ai" for each in messages)
        return all(id in by_id and _text_hash(by_id[id]) == text for id, text in sources.items())

    turns = set(filter(stands, {each["turn"] for each in findings}))
    return [each for each in findings if each["turn"] in turns]


def calls_in_findings(run: Run) -> set[str]:
    """The ids of the messages of earlier calls whose results the planner is shown as variables."""
    ids: set[str] = set()
    for finding in standing_findings(run):
        journal = run.earlier_journals[finding["turn"]]
        value = value_of(journal, finding)
        held = [value, *(value if isinstance(value, list) else ())]
        for key, call in journal.calls_of(finding["key"]):
            if call.call_id and not call.failure and journal.value(key) in held:
                ids |= {f"{CALL_MESSAGE}{call.call_id}", f"{CALL_MESSAGE}{call.call_id}-result"}
    return ids


def _new_shapes(run: Run) -> dict[str, str]:
    return {
        name: preview(max((shape(each.data) for each in records[-5:]), key=len), _SHAPE_LENGTH)
        for name, records in run.meter.results.items()
        if name in run.agent.tools and run.agent.tools[name].result_type in ("", "str")
        if run.agent.tools[name].result_type == "" or records[-1].json_text
    }


def _merged(old: dict[str, str], new: dict[str, str], most: int) -> dict[str, str]:
    """An empty result says less than a full one, so it replaces no shape."""
    merged = dict(old)
    for name, found in new.items():
        known = merged.pop(name, "")
        merged[name] = known if re.search(r"\[]|\{}", found) and len(known) > len(found) else found
    return dict(list(merged.items())[-most:])


def updated_memory(run: Run) -> Memory:
    """The thread's memory at the end of this turn."""
    memory, new = run.state.get("memory", {}), _new_findings(run)
    ids = {finding["id"] for finding in new}
    findings = [each for each in standing_findings(run) if each["id"] not in ids] + new
    turns = list(dict.fromkeys(finding["turn"] for finding in findings))[-_TURNS:]
    sources = memory.get("sources", {}) | {run.turn["id"]: _new_sources(run)}
    return {
        **memory,
        "sources": {turn: sources[turn] for turn in turns if turn in sources},
        "findings": [each for each in findings if each["turn"] in turns][-_FINDINGS:],
        "shapes": _merged(memory.get("shapes", {}), _new_shapes(run), _THREAD_SHAPES),
        "called": sorted(run.called_tools),
    }


async def recall(run: Run) -> tuple[list[str], dict[str, str]]:
    """Lessons from similar goals, and the shapes of the results of this goal's tools."""
    lessons: list[str] = []
    shapes = run.root.state.get("memory", {}).get("shapes", {})
    if found := _store(run):
        shapes = await asyncio.to_thread(_stored_shapes, *found) | shapes
        if not run.scope.parent:
            goal = run.turn["goal"]
            lessons = await asyncio.to_thread(_similar_lessons, *found, goal, {*run.scope.tools})
    return lessons, {name: shapes[name] for name in run.scope.tools if name in shapes}


def _stored_shapes(store: BaseStore, user: str) -> dict[str, str]:
    item = store.get(namespace(user, "shapes"), "tools")
    return dict(item.value["shapes"]) if item else {}


def _similar_lessons(store: BaseStore, user: str, goal: str, tools: set[str]) -> list[str]:
    """Those of like goals, by meaning or else by shared words, and those about these tools."""
    wanted = terms(goal)

    def likeness(item: Any) -> float:
        other = terms(item.value["goal"])
        return max(item.score or 0, len(wanted & other) / (len(wanted | other) or 1))

    query = goal[:2000] if getattr(store, "index_config", None) else None
    items = store.search(namespace(user), query=query, limit=2 * MAX_LESSONS)
    fitting = [
        item
        for item in items
        if likeness(item) >= _SIMILAR or tools.intersection(item.value.get("tools", ()))
    ]
    best = sorted(fitting, key=lambda item: (likeness(item), item.value["at"]), reverse=True)
    return [item.value["lesson"] for item in best[:_SHOWN_LESSONS]]


async def keep_for_user(run: Run) -> None:
    if not (found := _store(run)):
        return
    lessons = [
        revision["lesson"] or f"Assumed: {revision['assumption']}. Found: {revision['evidence']}"
        for revision in run.state["revisions"]
        if revision["lesson"] or revision["reason"] in ("failure", "goal_check", "evidence")
    ]
    lessons += [
        f"{Step.read(step).action} failed: {step['error']}"
        for step in run.steps
        if steps.has_failed(step) and steps.is_open(step)
    ]
    # The cause is often found some rounds after the failure, so the last word counts most.
    later = [run.journal.step(step["key"]).output.lesson for step in run.steps] if lessons else []
    written = [each for each in (*(r["lesson"] for r in run.state["revisions"]), *later) if each]
    kept = [each for each in lessons if each not in written][:2] + written[-1:]
    about = {each: _tools_named(run, each) if each in written else [] for each in kept}
    if about and run.turn["goal"]:
        await asyncio.to_thread(_keep_lessons, *found, preview(run.turn["request"], 500), about)
    if shapes := _new_shapes(run):
        await asyncio.to_thread(_keep_shapes, *found, shapes)


def _tools_named(run: Run, lesson: str) -> list[str]:
    words = set(re.findall(r"\w+", lesson, re.ASCII))
    return [tool.name for tool in run.agent.tools.values() if tool.python_name in words]


def _keep_shapes(store: BaseStore, user: str, new: dict[str, str]) -> None:
    old = _stored_shapes(store, user)
    if (shapes := _merged(old, new, _USER_SHAPES)) != old:
        store.put(namespace(user, "shapes"), "tools", {"format": 2, "shapes": shapes}, index=False)


def _keep_lessons(store: BaseStore, user: str, goal: str, lessons: dict[str, list[str]]) -> None:
    """Each lesson comes with the tools that it is about."""
    where = namespace(user)
    for lesson, tools in lessons.items():
        value = {"format": 1, "goal": goal, "lesson": preview(lesson, 400), "at": time.time()}
        value |= {"tools": tools} if tools else {}
        store.put(where, fingerprint(goal, lesson)[:8], value, index=["goal"])
    kept = sorted(store.search(where, limit=2 * MAX_LESSONS), key=lambda item: -item.value["at"])
    for item in kept[MAX_LESSONS:]:
        store.delete(where, item.key)
