"""What outlasts a turn: findings for the thread's follow-ups, and lessons for similar goals."""

import asyncio
import re
import time
from typing import Any

from langgraph.store.base import BaseStore

from planloom.execution.failures import OWN_FAULTS
from planloom.execution.results import has_value
from planloom.execution.run import Run
from planloom.plan.schema import Step
from planloom.plan.values import fingerprint, preview, shape
from planloom.state import Finding

MAX_LESSONS = 50
_FINDINGS, _TURNS, _SHAPES = 30, 3, 30
_SHOWN_LESSONS, _SIMILAR = 3, 0.25


def keep_findings(run: Run) -> None:
    new = [
        Finding(
            id=entry["id"], action=Step.read(entry).action, turn=run.turn["id"], key=entry["key"]
        )
        for entry in run.steps[-_FINDINGS:]
        if has_value(entry) and entry["status"] != "skipped"
    ]
    ids = {finding["id"] for finding in new}
    findings = [each for each in run.memory.get("findings", ()) if each["id"] not in ids] + new
    turns = list(dict.fromkeys(finding["turn"] for finding in findings))[-_TURNS:]
    seen = {
        name: preview(shape(records[-1]["value"]), 400)
        for name, records in run.books.results.items()
        if name in run.tools and not run.tools[name].result_type
    }
    run.memory["findings"] = [each for each in findings if each["turn"] in turns][-_FINDINGS:]
    run.memory["shapes"] = dict(list((run.memory.get("shapes", {}) | seen).items())[-_SHAPES:])
    run.memory["called"] = sorted(run.called)


def namespace(user_id: str) -> tuple[str, ...]:
    # Hashed, since a store refuses dots in a namespace and searches it by prefix.
    return ("planloom", "lessons", fingerprint(user_id))


def _shelf(run: Run) -> tuple[BaseStore, tuple[str, ...]] | None:
    store, user = run.place.runtime.store, run.settings.user_id
    return (store, namespace(user)) if store is not None and user and not run.sub else None


def _terms(text: str) -> set[str]:
    """Words, and pairs of characters for Chinese, which has no spaces."""
    pairs = re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)
    return {*re.findall(r"[^\W\u4e00-\u9fff]{3,}", text.casefold()), *pairs}


async def recall_lessons(run: Run) -> list[str]:
    if not (shelf := _shelf(run)):
        return []
    goal = _terms(run.turn["goal"])

    def likeness(lesson: dict[str, Any]) -> float:
        other = _terms(lesson["goal"])
        return len(goal & other) / (len(goal | other) or 1)

    items = await asyncio.to_thread(shelf[0].search, shelf[1], limit=2 * MAX_LESSONS)
    lessons = sorted((item.value for item in items), key=likeness, reverse=True)[:_SHOWN_LESSONS]
    return [lesson["lesson"] for lesson in lessons if likeness(lesson) >= _SIMILAR]


async def keep_lessons(run: Run) -> None:
    if not (shelf := _shelf(run)):
        return
    lessons = [
        revision["lesson"] or f"Assumed: {revision['assumption']}. Found: {revision['evidence']}"
        for revision in run.revisions
        if revision["reason"] in ("failure", "goal_check", "evidence")
    ]
    lessons += [
        f"{Step.read(entry).action} failed: {entry['error']}"
        for entry in run.steps
        if entry.get("failure") in OWN_FAULTS and not entry.get("kept")
    ]
    if lessons and run.turn["goal"]:
        await asyncio.to_thread(_store, *shelf, preview(run.turn["request"], 500), lessons[:3])


def _store(store: BaseStore, where: tuple[str, ...], goal: str, lessons: list[str]) -> None:
    for lesson in lessons:
        value = {"format": 1, "goal": goal, "lesson": preview(lesson, 400), "at": time.time()}
        store.put(where, fingerprint(goal, lesson)[:8], value, index=False)
    kept = sorted(store.search(where, limit=2 * MAX_LESSONS), key=lambda item: -item.value["at"])
    for item in kept[MAX_LESSONS:]:
        store.delete(where, item.key)
