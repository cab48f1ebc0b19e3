"""The job of `planloom demo`: its files, goal and check, and the model's replies to replay.

`replies.json` is a list of {role, text}, in the order in which each role was asked.
"""

import json
from pathlib import Path
from typing import Any

from planloom.graphs.compiled import PlanGraph
from planloom.graphs.factory import create_plan_agent
from planloom.llm.client import ROLES, ModelLike
from planloom.run.agent import Checks
from planloom.storage.savers import Saver
from planloom.testing import ScriptedModel
from planloom.tools.files import file_tools

FILES = Path(__file__).with_name("files")
REPLIES = Path(__file__).with_name("replies.json")
GOAL = (
    "Read tasks.csv and the notes folder, and write the team a text message with the open tasks "
    "due from 2 to 6 March 2026 and any reminder."
)
_LONGEST = 320
_DUE = ("OPS-101", "OPS-102", "OPS-104", "OPS-105", "OPS-107")


def fits_a_text_message(answer: str, results: dict[str, Any]) -> str | None:
    """The model is not told these rules: it learns of them from the check."""
    faults = []
    if len(answer) > _LONGEST:
        faults.append(f"it has {len(answer)} characters, and two text messages hold {_LONGEST}")
    if missing := [ticket for ticket in _DUE if ticket not in answer]:
        faults.append(f"it does not name {', '.join(missing)}")
    if "dock" not in answer.lower():
        faults.append("it leaves out the reminder about the loading dock")
    return "; ".join(faults) or None


def replayed_models() -> dict[str, ModelLike]:
    replies = json.loads(REPLIES.read_text(encoding="utf-8"))
    return {
        role: ScriptedModel(*(each["text"] for each in replies if each["role"] == role))
        for role in ROLES
    }


def build(models: dict[str, ModelLike], saver: Saver | None = None) -> PlanGraph:
    return create_plan_agent(
        tools=file_tools(FILES, write=False),
        models=models,
        checkpointer=saver,
        checks=Checks(answer=fits_a_text_message),
    )
