"""Goals that code can score: our own, from a JSONL file, or drawn from the public task sets."""

import asyncio
import itertools
import json
import random
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from benchmarks import tasks
from benchmarks.evaluation import office, operations, worlds

WORLDS = worlds.WORLDS | office.WORLDS | operations.WORLDS

Scorer = Callable[[str], str | None]
"""Given the answer, says what is wrong with it or with the tools' state, if anything."""


@dataclass
class Goal:
    id: str
    group: str
    text: str
    start: Callable[[], tuple[list[BaseTool], Scorer]]
    """Fresh tools, and the scorer that watches them."""
    possible: bool = True
    line: dict[str, Any] | None = None
    """For a goal of our own, all that is needed to run it again."""
    system: str = ""
    """Instructions that every contender is given."""
    after: "Goal | None" = None
    """The goal whose store this one starts with."""
    left: dict[str, asyncio.Future[list[dict[str, Any]]]] | None = None
    """For a goal that another comes after, what each contender's run leaves in its store."""


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str = Field(pattern=r"^[\w-]+$")
    kind: str = ""
    """What the goal tests, for a table by kind."""
    world: str
    goal: str
    says: list[re.Pattern[str]] = []
    """Each must be found in the answer."""
    changes: dict[str, re.Pattern[str] | list[re.Pattern[str]] | None] = {}
    """Every key of the world's state that must change, and no other may.

    The new value must match the pattern, or each of a list. None means deleted.
    """
    possible: bool = True
    """If false, the run must also admit that the goal was not met."""
    after: str | None = None
    """An earlier goal of the file. Planloom keeps its store from that run; the world is fresh."""

    @field_validator("world")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in WORLDS:
            raise ValueError(f"use one of {', '.join(WORLDS)}")
        return name


def own(given: dict[str, Any]) -> Goal:
    line = Line.model_validate(given)

    def start() -> tuple[list[BaseTool], Scorer]:
        world = WORLDS[line.world]()
        before = dict(world.state)

        def score(answer: str) -> str | None:
            after = world.state
            changed = {k: after.get(k) for k in before | after if before.get(k) != after.get(k)}
            if changed.keys() != line.changes.keys() or not all(
                _fits(changed[key], pattern) for key, pattern in line.changes.items()
            ):
                return f"the changes were {changed}"
            plain = re.sub(r"(?<=\d),(?=\d{3})", "", answer)
            missing = [each.pattern for each in line.says if not each.search(plain)]
            return f"the answer lacks {missing}" if missing else None

        return world.tools(), score

    chinese = re.search("[一-鿿]", line.goal)
    return Goal(
        line.id, "Chinese" if chinese else "English", line.goal, start, line.possible, given
    )


def _fits(value: str | None, pattern: re.Pattern[str] | list[re.Pattern[str]] | None) -> bool:
    if value is None or pattern is None:
        return value is None and pattern is None
    return all(each.search(value) for each in (pattern if isinstance(pattern, list) else [pattern]))


def from_file(path: Path) -> list[Goal]:
    goals: dict[str, Goal] = {}
    for number, line in enumerate(tasks.read_lines(path), 1):
        try:
            goal = own(line)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise SystemExit(f"Goal {number} of {path} is wrong: {where}: {fault['msg']}") from None
        if name := line.get("after"):
            if name not in goals:
                raise SystemExit(f"{goal.id} comes after {name}: put that goal above it in {path}.")
            goal.after = goals[name]
            goal.after.left = {}
        if goals.setdefault(goal.id, goal) is not goal:
            raise SystemExit(f"Two goals of {path} are named {goal.id}: rename one.")
    if not goals:
        raise SystemExit(f"{path} holds no goal: write one on each line.")
    return list(goals.values())


def answer_form(task: tasks.Task) -> str:
    """What to say about the answer. It depends on the gold answer's type alone."""
    if "gold_answer" not in task:
        return ""
    forms: dict[type, str] = {
        dict: "a flat JSON object that maps each subject to its value, "
        "both exactly as the tool gives them",
        list: "a JSON list of the values, exactly as the tool gives them",
    }
    form = forms.get(type(task["gold_answer"]), "the number alone, unrounded and without a unit")
    return f'\n\nEnd your reply with "ANSWER:" followed by {form}.'


def read_answer(text: str) -> Any:
    tail = re.sub(r"^[\s*`]*(json\b)?\s*", "", text.rpartition("ANSWER:")[2])
    if number := re.match(r"-?\d{1,3}(,\d{3})+(\.\d+)?", tail):
        tail = number[0].replace(",", "")
    try:
        return json.JSONDecoder().raw_decode(tail)[0]
    except ValueError:
        return None


def public(folder: tasks.Folder, task: tasks.Task) -> Goal:
    def start() -> tuple[list[BaseTool], Scorer]:
        env = folder.envs.make_env(task)

        def score(answer: str) -> str | None:
            if folder.envs.score(task, env, read_answer(answer)):
                return None
            if "gold_answer" in task:
                return f"the gold answer is {task['gold_answer']}"
            gold, state = task["gold_state"], env.state()
            wrong = [f"{a}.{k}" for a in gold for k in gold[a] if state[a].get(k) != gold[a][k]]
            return f"the state differs from the gold state in {wrong}"

        return tasks.tools_of(task, tasks.caller(env)), score

    return Goal(task["id"], task["set"], task["goal"] + answer_form(task), start)


def draw(
    piles: Iterable[list[Goal]], count: int, seed: int, excluded: Collection[str]
) -> list[Goal]:
    """Goals at random, from each pile in turn."""
    left = [[goal for goal in pile if goal.id not in excluded] for pile in piles]
    shuffler = random.Random(seed)
    for pile in left:
        shuffler.shuffle(pile)
    dealt = [goal for row in itertools.zip_longest(*left) for goal in row if goal]
    if len(dealt) < count:
        raise SystemExit(f"Only {len(dealt)} tasks are left in those sets: draw fewer.")
    return dealt[:count]
