"""Replies that a capable model gave to the real prompts, played back through today's runtime."""

import json
from pathlib import Path

import pytest

from benchmarks.evaluation.runs import replay

RECORDINGS = sorted(Path(__file__).with_name("replays").glob("*.json"))


@pytest.mark.parametrize("file", RECORDINGS, ids=lambda file: file.stem)
async def test_a_recorded_run_still_meets_its_goal(file):
    recorded = json.loads(file.read_text(encoding="utf-8"))
    again = await replay(recorded)
    assert again["success"], again["fault"]
    assert again["outcome"]["status"] == recorded["status"]
    assert again["model_calls"] == recorded["model_calls"]
